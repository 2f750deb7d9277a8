"""Says in words which ranks are meant, where they are, and what they wait on."""

import signal
from collections.abc import Iterable, Sequence
from itertools import groupby

from gputop.base.hostlist import natural_sort_key
from gputop.base.text import join_names
from gputop.base.units import format_count
from gputop.diagnose.verdict.jobs import GoneRank
from gputop.diagnose.verdict.ranks import Rank, Status
from gputop.model.evidence import Phase, Wait
from gputop.model.gpu import GpuState
from gputop.model.stacks import Frame
from gputop.model.verdict import Culprit
from gputop.sources.health.spinning import SPINNING_STATES
from gputop.stacks.frames import short_file

WAITS = {
    Wait.COLLECTIVE: "in a collective",
    Wait.BACKWARD: "in the backward pass",
    Wait.GPU: "waiting for the GPU",
    Wait.LOADER: "waiting for the data loader",
    Wait.DEAD_WORKER: "waiting for a worker that has died",
    Wait.LOCK: "waiting for a lock",
    Wait.DISK: "waiting for a disk",
    Wait.NETWORK_FILE_SYSTEM: "waiting for NFS or another network file system",
    Wait.DRIVER: "waiting in the GPU's driver",
    Wait.NETWORK: "waiting for the network",
    Wait.PIPE: "waiting on a pipe",
    Wait.QUEUE: "waiting on a queue or a thread",
    Wait.CHILD: "waiting for a child process",
    Wait.SLEEP: "asleep",
    Wait.REQUESTS: "waiting for requests or input",
    Wait.DEBUGGER: "held by a debugger",
    Wait.STOPPED: "stopped by a signal",
}
_PHASES = {
    Phase.CHECKPOINT: "writing a checkpoint",
    Phase.COMPILATION: "compiling",
    Phase.DATA_LOADING: "loading data",
    Phase.START_UP: "starting up",
}
_MAX_SPANS = 6


def capitalize(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_numbers(numbers: Iterable[int]) -> str:
    """Format as in "0-5, 7-15"."""
    spans = []
    for _, run in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ", ".join(spans[:_MAX_SPANS]) + (", ..." if len(spans) > _MAX_SPANS else "")


def name_culprits(culprits: Sequence[Culprit], with_hosts: bool) -> str:
    """Name processes as in "rank 6 on n1", or where ranks are unknown, "process 711"."""
    numbers = [each.rank for each in culprits if each.rank is not None]
    nouns = "rank", "ranks"
    if len(numbers) < len(culprits):
        numbers, nouns = [each.pid or 0 for each in culprits], ("process", "processes")
    hosts = sorted({each.host for each in culprits if each.host}, key=natural_sort_key)
    place = join_names(hosts) if len(hosts) < 3 else format_count(len(hosts), "host")
    where = f" on {place}" if with_hosts and hosts else ""
    return f"{nouns[len(culprits) > 1]} {format_numbers(numbers)}{where}"


def name_ranks(ranks: Sequence[Rank], with_hosts: bool) -> str:
    return name_culprits([rank.to_culprit() for rank in ranks], with_hosts)


def _format_line(frame: Frame) -> str:
    return short_file(frame.file) + (f":{frame.line}" if frame.line else "")


def format_place(rank: Rank) -> str:
    """Return " in fetch_shard (data.py:88)", or "" if there is no stack."""
    if not rank.frames:
        return ""
    frame = rank.frames[0]
    name = "the backward pass" if rank.thread.waits_on is Wait.BACKWARD else rank.thread.call
    if not name and frame.function == "<module>":
        return f" at {_format_line(frame)}"
    return f" in {name or frame.function} ({_format_line(frame)})"


def describe_state(rank: Rank) -> str:
    """Return what a process does, in words that can follow "is"."""
    thread, phase = rank.thread, _PHASES.get(rank.thread.phase) if rank.thread.phase else None
    if rank.status is Status.MOVING:
        return phase or ("running" if rank.gpu_state is not GpuState.IDLE else "running on the CPU")
    if rank.status is not Status.HALTED:
        if thread.call:
            return f"waiting in {thread.call}"
        if rank.gpu_state in SPINNING_STATES and thread.waits_on is not Wait.BACKWARD:
            return "waiting for a GPU that spins"
    if worker := rank.worker:
        if thread.waits_on is Wait.DEAD_WORKER:
            return f"waiting for worker {worker.pid}, which has died"
        doing = f", which is {WAITS[worker.waits_on]}" if worker.waits_on else ""
        return f"waiting for loader worker {worker.pid}{doing}"
    state = WAITS[thread.waits_on] if thread.waits_on else "blocked"
    if not thread.waits_on and (thread.is_running or rank.status is Status.UNCLEAR):
        state = "at one line" if thread.frames else "running"
    return f"{state} while {phase}" if phase and thread.phase is not Phase.DATA_LOADING else state


def describe_ranks(ranks: Sequence[Rank], subject: str) -> str:
    """Return a sentence on processes that do the same."""
    first, is_plural = ranks[0], len(ranks) > 1
    place, state, verb = format_place(first), describe_state(first), "are" if is_plural else "is"
    if first.status is Status.WAITING and first.thread.waits_on in (Wait.COLLECTIVE, Wait.BACKWARD):
        return f"{capitalize(subject)} {'wait' if is_plural else 'waits'}{place}."
    worker = first.worker
    if first.status is Status.STUCK and worker and first.frames[:1] != first.own_frames[:1]:
        doing = f", {WAITS[worker.waits_on]}" if worker.waits_on else ""
        owner = (
            "their loaders' workers, which are" if is_plural else "its loader's worker, which is"
        )
        return (
            f"{capitalize(subject)} {'wait' if is_plural else 'waits'} for {owner}{place}{doing}."
        )
    if first.status in (Status.MOVING, Status.WAITING) or not place:
        joint = "," if place and first.status is Status.WAITING else ""
        return f"{capitalize(subject)} {verb} {state}{joint}{place}."
    return f"{capitalize(subject)} {verb}{place}, {state}."


def describe_exit(status: int | None) -> str:
    """Return how a process ended, in words that can follow its name."""
    if status is None:
        return "has ended"
    if status >= 0:
        return f"exited with status {status}"
    known = -status in set(signal.Signals)
    return f"was killed by {signal.Signals(-status).name if known else f'signal {-status}'}"


def describe_gone(gone: Sequence[GoneRank], with_hosts: bool) -> str:
    subject = capitalize(name_culprits([each.culprit for each in gone], with_hosts))
    if len(gone) > 1:
        return f"{subject} were not found running."
    ending = describe_exit(gone[0].exit_status) if gone[0].culprit.pid else "was not found running"
    return f"{subject} {ending}. {gone[0].cause}".rstrip()
