import pytest

from gputop.linux.ranks import parse_rank

TORCHRUN = "TORCHELASTIC_RUN_ID=none MASTER_PORT=29500 WORLD_SIZE=16 LOCAL_WORLD_SIZE=8"
SRUN = "SLURM_JOB_ID=812 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4"


def parse(text):
    return parse_rank(dict(word.split("=") for word in text.split()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{TORCHRUN} RANK=11 LOCAL_RANK=3 {SRUN} SLURM_PROCID=1", (11, 16, (8, 8))),
        (f"{TORCHRUN} RANK=1 LOCAL_RANK=3", (1, 16, None)),
        ("RANK=11 LOCAL_RANK=3 WORLD_SIZE=16 LOCAL_WORLD_SIZE=8", (11, 16, None)),
        (f"{SRUN} SLURM_PROCID=3 SLURM_STEP_TASKS_PER_NODE=2(x2)", (3, 4, None)),
        (f"{SRUN} SLURM_PROCID=3 SLURM_STEP_TASKS_PER_NODE=4", (3, 4, (0, 4))),
        ("RANK=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1", (1, 2, (0, 2))),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2", (1, 2, None)),
        ("SLURM_PROCID=0 SLURM_NTASKS=4", (0, None, None)),  # a batch script
        ("RANK=0 WORLD_SIZE=1", (0, None, None)),
        ("RANK=5 WORLD_SIZE=4", (5, None, None)),
        ("RANK=0 WORLD_SIZE=999999999", (0, None, None)),
        ("RANK=high WORLD_SIZE=4", (None, None, None)),
        ("", (None, None, None)),
    ],
)
def test_a_launchers_variables(text, expected):
    info = parse(text)
    assert (info.rank, info.world_size, info.local_ranks) == expected
    assert (info.group is None) == (info.world_size is None)


def test_ranks_share_a_group_whatever_they_call_their_master():
    first = parse(f"{TORCHRUN} RANK=0 MASTER_ADDR=localhost")
    assert first.group == parse(f"{TORCHRUN} RANK=9 MASTER_ADDR=n1").group
    assert first.group != parse(f"{TORCHRUN} RANK=0 MASTER_PORT=29501").group
