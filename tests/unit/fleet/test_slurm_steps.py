"""The GPUs that a step asks for, from what scontrol prints."""

import pytest

from gputop.errors.failure import GputopError
from gputop.fleet.slurm import parse_gpu_options
from gputop.fleet.targets import HostSelection


def record(*details, job=7, more="OverSubscribe=OK Contiguous=0"):
    lines = (f"     Nodes={nodes} CPU_IDs=0-3 Mem=400 GRES={gres}\n" for nodes, gres in details)
    return f"JobId={job} JobName=train\n   NumNodes=3 NumCPUs=12\n{''.join(lines)}   {more}\n\n"


MIXED = "gpu:a100:3(IDX:0,2-3),gpu:1g.5gb:1(IDX:4)"


@pytest.mark.parametrize(
    ("allocated", "more", "gres"),
    [
        ("gpu:2(IDX:0-1)", "TresPerJob=gres/gpu:2", "gpu:2"),
        ("gpu:2080:2(IDX:0,3),gpu:t4:0(IDX:)", "TresPerTask=gres/gpu=1", "gpu:2"),
        ("nic:1(IDX:0),gpu(CNT:12)", "", "gpu:12"),
        ("gpu:t4(CNT:2),gpumem(CNT:9)", "", "gpu:2"),
        (MIXED, "TresPerNode=gres:gpu:4", "gpu:4"),
        (MIXED, "TresPerNode=gres:gpu:1g.5gb:1,gres:gpu:a100:3", "gpu:a100:3,gpu:1g.5gb:1"),
        (MIXED, "OverSubscribe=NO Contiguous=0", "gpu:a100:3,gpu:1g.5gb:1"),
    ],
)
def test_a_step_asks_for_all_of_a_nodes_gpus(allocated, more, gres):
    options = parse_gpu_options(record(("n[1-2]", allocated), more=more))
    assert options == {("7", "n1"): (f"--gres={gres}",), ("7", "n2"): (f"--gres={gres}",)}


def test_each_node_of_each_task_has_its_own_count():
    details = (
        record(("n[1,3]", "gpu:4(IDX:0-3)"), ("n2", "gpu:1(IDX:2)"), ("n4", ""))
        + record(("n2", "gpu:3(IDX:0-1,3)"), job=8)
        + record(("n5", "shard:2(2/4,0/4)"), job=9)
        + record(job=10)
    )
    assert parse_gpu_options(details) == {
        ("7", "n1"): ("--gres=gpu:4", "--exclude=n2,n4"),
        ("7", "n3"): ("--gres=gpu:4", "--exclude=n2,n4"),
        ("7", "n2"): ("--gres=gpu:1", "--exclude=n[1,3],n4"),
        ("7", "n4"): ("--gres=none", "--exclude=n[1,3],n2"),
        ("8", "n2"): ("--gres=gpu:3",),
    }


async def test_scontrol_is_asked_until_it_answers_and_ssh_serves_meanwhile(tmp_path, monkeypatch):
    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("GPUTOP_SSH", raising=False)
    install("squeue", "echo '7|7|RUNNING|n1|None'")
    install("scontrol", "echo 'Socket timed out' >&2; exit 1")
    selection = HostSelection(job="7")
    (target,) = await selection.resolve_targets()
    with pytest.raises(GputopError, match="Socket timed out"):
        target.routes[0].command(None, 1)
    assert target.routes[1].command(None, 1)[0] == "ssh"

    install("scontrol", f"echo '{record(('n1', 'gpu:2(IDX:0-1)'))}'")
    (target,) = await selection.resolve_targets()
    assert "--gres=gpu:2" in target.routes[0].command(None, 1)
    install("scontrol", "exit 1")
    assert await selection.resolve_targets() == [target]
