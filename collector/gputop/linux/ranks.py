"""Reads a process's place in a distributed job from the environment that its launcher gave it."""

import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gputop.linux.procfs import parse_environment, read_or_empty

MAX_WORLD_SIZE = 1 << 18
_LOOPBACK = "localhost", "127.0.0.1", "::1"


class _Launcher(NamedTuple):
    """The names of the variables that a launcher sets."""

    rank: str
    size: str
    local_size: str
    job: tuple[str, ...]  # the same in all ranks of one job


# The second is a plain number only in a step of one node.
_SLURM_SIZES = "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"
# The launcher that is nearest to the process first: torchrun is often one task of Slurm's.
_LAUNCHERS = (
    _Launcher("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", ("TORCHELASTIC_RUN_ID", "MASTER_PORT")),
    _Launcher("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
        ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")),
    _Launcher("PMIX_RANK", *_SLURM_SIZES, ("PMIX_NAMESPACE",)),
    _Launcher("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", ("PMI_KVSNAME", "PMI_JOBID")),
    _Launcher("SLURM_PROCID", *_SLURM_SIZES, ("SLURM_STEP_ID",)),
)  # fmt: skip


class RankInfo(NamedTuple):
    """What the environment says. All but `rank` are known only in a job of several ranks."""

    rank: int | None = None
    world_size: int | None = None
    group: str | None = None  # a digest that the job's ranks share, on every host
    master: str | None = None  # a digest of the address at which they meet
    local_ranks: tuple[int, int] | None = None  # the first rank on this host, and their number


def _parse_number(variables: Mapping[str, str], name: str) -> int | None:
    given = variables.get(name, "")
    return int(given) if re.fullmatch("[0-9]{1,9}", given) else None


def _digest(*words: str) -> str:
    """Return a short name for these words. Others may see it, though not the environment."""
    return f"{zlib.crc32(os.fsencode(' '.join(words))):08x}"


def parse_rank(variables: Mapping[str, str]) -> RankInfo:
    launcher = next((each for each in _LAUNCHERS if each.rank in variables), None)
    if launcher is None:
        return RankInfo()
    rank, size = _parse_number(variables, launcher.rank), _parse_number(variables, launcher.size)
    if rank is None or size is None or not max(rank, 1) < size <= MAX_WORLD_SIZE:
        return RankInfo(rank)
    names = launcher.size, "SLURM_JOB_ID", *launcher.job
    group = _digest(*(variables.get(name, "") for name in names))
    local = _parse_number(variables, "LOCAL_RANK")
    count = _parse_number(variables, launcher.local_size)
    master, local_ranks = variables.get("MASTER_ADDR", ""), None
    # Only torchrun is known to give each host a run of consecutive ranks.
    if "TORCHELASTIC_RUN_ID" in variables and local is not None and count:
        local_ranks = (rank - local, count) if 0 <= rank - local <= size - count else None
    elif count == size or (not count and launcher.rank == "RANK" and master in _LOOPBACK):
        local_ranks = 0, size
    return RankInfo(rank, size, group, _digest(master), local_ranks)


def read_rank(proc: Path) -> RankInfo:
    """Read the environment that a process began with. It blocks while the process is stuck."""
    return parse_rank(parse_environment(read_or_empty(f"{proc}/environ")))
