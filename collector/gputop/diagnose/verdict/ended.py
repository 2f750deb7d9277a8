"""Explains a process that has ended, from what a collector recorded of it."""

from collections.abc import Iterator, Sequence

from gputop.base.units import format_bytes, format_local_time, format_rough_time
from gputop.diagnose.verdict import wording
from gputop.model.ending import SAME_END_S, EndedProcess, Exhausted
from gputop.model.snapshot import Event
from gputop.model.verdict import Culprit, JobVerdict, Verdict
from gputop.sources.health.xids import explain_xid

_DATED_AFTER_S = 12 * 3600
_ADVICE = {
    Exhausted.GPU: "Use a smaller batch. If memory grew all along, look for kept tensors.",
    Exhausted.HOST: "Raise its memory limit, or use fewer loader workers. See dmesg.",
    None: "Its own log may tell why it ended.",
}


def _describe_end(event: Event, process: EndedProcess, now: float, name: str) -> Iterator[str]:
    ago = format_rough_time(max(0, now - event.time))
    ran = "" if process.run_time_s is None else f", after {format_rough_time(process.run_time_s)}"
    clock = format_local_time(event.time, dated=now - event.time > _DATED_AFTER_S)
    yield f"{wording.capitalize(name)} ended {ago} ago, at {clock}{ran}."
    if process.exit_status is not None:
        yield f"It {wording.describe_exit(process.exit_status)}."
    yield process.describe_cause() or "Nothing that was sampled shows a cause."
    if process.peak_gpu_memory_bytes is not None:
        yield f"It held at most {format_bytes(process.peak_gpu_memory_bytes)}."
    if process.neighbours:
        held = format_bytes(sum(each.gpu_memory_bytes for each in process.neighbours))
        yield f"Others held {held} of that GPU."


def find_first_to_end(event: Event, ends: Sequence[tuple[str, Event]]) -> tuple[str, Event] | None:
    """Return the rank of the same job that ended with a cause, or else first, with its host."""
    own = event.process
    siblings = [
        (host, other)
        for host, other in ends
        if own and other.process and own.rank_group and abs(other.time - event.time) <= SAME_END_S
        if (other.process.uid, other.process.rank_group) == (own.uid, own.rank_group)
    ]
    with_cause = [(host, e) for host, e in siblings if e.process and e.process.describe_cause()]
    earlier = [(host, other) for host, other in siblings if other.time < event.time]
    first = min(with_cause or earlier, key=lambda pair: pair[1].time, default=None)
    return first if first and first[1] != event else None


def describe_ended(
    host: str, event: Event, now: float, ends: Sequence[tuple[str, Event]], is_remote: bool
) -> JobVerdict:
    """Explain one end. `ends` are all that are known, with their hosts."""
    process = event.process
    assert process
    culprit = Culprit(host, process.pid, process.rank if process.rank_group else None, event.gpu)
    name = wording.name_culprits([Culprit(host, process.pid)], is_remote)
    sentences = list(_describe_end(event, process, now, name))
    culprits = [culprit] if process.describe_cause() else []
    if not culprits and (first := find_first_to_end(event, ends)) and (other := first[1].process):
        culprits = [Culprit(first[0], other.pid, other.rank, first[1].gpu)]
        subject = f"Of its job, {wording.name_culprits(culprits, is_remote)} (process {other.pid})"
        cause = other.describe_cause()
        sentences.append(f"{subject} ended too. {cause}" if cause else f"{subject} ended first.")
    return JobVerdict(
        verdict=Verdict.ENDED,
        message=" ".join(sentences),
        culprits=tuple(culprits),
        notes=tuple(explain_xid(xid)[1] for xid in process.xids),
        advice=(_ADVICE[process.out_of_memory],),
        command=process.command,
        user=process.user,
        hosts=(host,),
        ended=process,
    )
