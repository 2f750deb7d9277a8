"""Asks Slurm where a job runs, and which GPUs it has there."""

import asyncio
import os
import re
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from gputop.base.hostlist import MAX_HOSTS, expand_hostlist
from gputop.base.text import safe_text
from gputop.base.timeouts import wait_for
from gputop.errors.failure import GputopError

_COMMAND_TIMEOUT_S = 30.0
_FINISHED_STATE = re.compile("COMPLET|CANCELLED|FAIL|TIMEOUT|OUT_OF_MEMORY|PREEMPTED|DEADLINE")
_JOB_HEADER = re.compile(r"^JobId=([0-9]+) ", re.MULTILINE)
_NODE_DETAIL = re.compile(r"^ +Nodes=(\S+) CPU_IDs=\S* Mem=[0-9]+ GRES=(\S*)$", re.MULTILINE)
# gpu:2(IDX:0-1) and gpu:a100:2(IDX:0,3), or gpu(CNT:2) where gres.conf names no device files.
_GPU_GRES = re.compile(r"(?:^|,)(gpu(?::[\w.+-]+)?)(?::|\(CNT:)([1-9][0-9]*)(?=[(),]|$)")
# Slurm 22.05 takes several types only as the job has them: named if it named them or has whole
# nodes, and otherwise added up.
_TYPED_GRES = re.compile(r"^ +(OverSubscribe=NO |TresPer\w+=\S*gpu:[0-9]*[A-Za-z])", re.MULTILINE)

NodeKey = tuple[str, str]  # a job's id and one of its nodes


class SlurmJob(NamedTuple):
    """A job, an element of an array or a component of a heterogeneous job."""

    id: str  # as its processes know it
    name: str  # as in 81234_7
    state: str
    nodes: list[str]  # none unless it is running


def _parse_squeue_line(line: str) -> SlurmJob:
    number, name, state, nodes, reason = line.split("|", 4)
    if not (number.isascii() and number.isdecimal()):
        raise ValueError(f"{number[:80]!r} is not a job's id")
    description = state.lower() if reason == "None" else f"{state.lower()} ({reason})"
    hosts = expand_hostlist(nodes)  # checked in any state
    running_on = hosts if state == "RUNNING" else []
    return SlurmJob(number, safe_text(name), safe_text(description), running_on)


async def _run_command(program: str, *arguments: str) -> str:
    """Return the output of a Slurm command, which is empty for a job that Slurm does not know."""
    # SQUEUE_STATES and the like would filter the answer.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(f"{program.upper()}_")}
    try:
        process = await asyncio.create_subprocess_exec(
            program, *arguments, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, env=environment
        )
    except OSError as error:
        raise GputopError("program_missing", program=program, cause=error.strerror) from None
    try:
        output, stderr = await wait_for(process.communicate(), _COMMAND_TIMEOUT_S)
    except asyncio.TimeoutError:
        cause = f"no answer in {_COMMAND_TIMEOUT_S:.0f} s"
        raise GputopError("slurm_failed", cause=cause) from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode and b"Invalid job id" not in stderr:
        last = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise GputopError("slurm_failed", cause=last[:300] or f"status {process.returncode}")
    return output.decode(errors="replace")


async def query_jobs(job: str) -> list[SlurmJob]:
    """Return the parts of a job that have not ended. Raise GputopError if there is none."""
    output = await _run_command(
        "squeue", "--noheader", "--all", f"--jobs={job}", "--format=%A|%i|%T|%N|%r"
    )
    try:
        parts = [_parse_squeue_line(line) for line in output.splitlines() if "|" in line]
        if sum(len(part.nodes) for part in parts) > MAX_HOSTS:
            raise ValueError(f"the job is on over {MAX_HOSTS:,} nodes; name one of its tasks")
    except ValueError as error:
        raise GputopError("slurm_failed", cause=error) from None
    parts = [part for part in parts if not _FINISHED_STATE.search(part.state.upper().split()[0])]
    if not parts:
        raise GputopError("no_such_job", job=job)
    return parts


def _format_gres(allocated: str, by_type: bool) -> str:
    gpus = _GPU_GRES.findall(allocated)
    if by_type and len(gpus) > 1:
        return ",".join(f"{kind}:{count}" for kind, count in gpus)
    return f"gpu:{sum(int(count) for _, count in gpus)}" if gpus else "none"


def parse_gpu_options(details: str) -> dict[NodeKey, tuple[str, ...]]:
    """Return srun's options by job id and node, from `scontrol --details show job`.

    A job without GPUs has no entry. Raises ValueError.
    """
    options: dict[NodeKey, tuple[str, ...]] = {}
    _, *parts = _JOB_HEADER.split(details)
    for job, record in zip(parts[::2], parts[1::2], strict=True):
        by_type = bool(_TYPED_GRES.search(record))
        groups: dict[str, list[str]] = {}
        for nodes, allocated in _NODE_DETAIL.findall(record):
            groups.setdefault(_format_gres(allocated, by_type), []).append(nodes)
        if list(groups) == ["none"]:
            continue
        for gres, own in groups.items():
            # Slurm 22.05 refuses a step if any node that is not excluded has too few GPUs for it.
            others = ",".join(nodes for key in groups if key != gres for nodes in groups[key])
            flags = (f"--gres={gres}", f"--exclude={others}") if others else (f"--gres={gres}",)
            options |= {(job, node): flags for node in expand_hostlist(",".join(own))}
    return options


async def query_gpu_options(job: str) -> dict[NodeKey, tuple[str, ...]]:
    """Return the options that give a step all of the job's GPUs on a node.

    A step that names no GPUs inherits the job's request. On one node and with one task, --gpus=N
    is then more than the node has, and --gpus-per-task is one task's share.
    """
    try:
        details = await _run_command("scontrol", "--all", "--details", "show", "job", job)
        return parse_gpu_options(details)
    except ValueError as error:
        raise GputopError("slurm_failed", cause=error) from None
