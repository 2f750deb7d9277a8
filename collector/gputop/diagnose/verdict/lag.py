"""Judges a job that moves: does a rank or a GPU hold the others back, and why?"""

from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from gputop.base.text import join_names
from gputop.diagnose.verdict.jobs import Job
from gputop.diagnose.verdict.judgement import Judgement
from gputop.diagnose.verdict.ranks import Rank, Status
from gputop.model.evidence import GpuEvidence, Phase
from gputop.model.gpu import GpuState
from gputop.model.verdict import Verdict

_MIN_SHARED_PCT = 10
_MIN_LIMITED_PCT = 20
_FULL_GPU_PCT = 90
_STARVED_GPU_PCT = 50
_LINK_ALERTS = "pcie_degraded", "nvlink_down"


def _gpu_figure(read: Callable[[GpuEvidence], float | None]) -> Callable[[Rank], float | None]:
    return lambda rank: read(rank.seen.gpu) if rank.seen.gpu else None


class _Sign(NamedTuple):
    """A figure in which a rank that lags differs from the median of its job."""

    read: Callable[[Rank], float | None]
    is_odd: Callable[[float, float], bool]
    text: str


# The ranks that wait keep their GPUs spinning, so the one that lags may be the only one at rest,
# or the only one at work.
_SIGNS = (
    _Sign(
        lambda rank: rank.seen.peer_wait_pct,
        lambda own, usual: own <= usual - 35,
        "It waits {own:.0f}% of the time, and the others {usual:.0f}%.",
    ),
    _Sign(
        _gpu_figure(lambda gpu: gpu.utilization_pct),
        lambda own, usual: own <= usual - 30,
        "Its GPU is busy {own:.0f}% of the time, and the others {usual:.0f}%.",
    ),
    _Sign(
        _gpu_figure(lambda gpu: gpu.sm_clock_mhz if gpu.state is GpuState.WORKING else None),
        lambda own, usual: own <= 0.8 * usual,
        "Its GPU runs at {own:.0f} MHz, and the others at {usual:.0f}.",
    ),
    _Sign(
        _gpu_figure(
            lambda g: g.sm_active_pct if (g.utilization_pct or 0) >= _FULL_GPU_PCT else None
        ),
        lambda own, usual: own >= usual + 25,
        "Its SMs are active {own:.0f}% of the time, and the others' {usual:.0f}%.",
    ),
)


def _find_laggards(ranks: Sequence[Rank]) -> tuple[list[Rank], str]:
    """Return the ranks that differ by the first sign that shows any, and a sentence on it."""
    one_model = len({rank.seen.gpu.name for rank in ranks if rank.seen.gpu}) < 2
    for sign in _SIGNS if one_model else _SIGNS[:2]:
        known = [(rank, value) for rank in ranks if (value := sign.read(rank)) is not None]
        values = [value for _, value in known]
        usual = [values[1], values[0]] if len(known) == 2 else [median(values or [0])] * len(known)
        odd = [(r, own, u) for (r, own), u in zip(known, usual, strict=True) if sign.is_odd(own, u)]
        if odd:
            return [rank for rank, *_ in odd], sign.text.format(own=odd[0][1], usual=odd[0][2])
    return [], ""


def _find_causes(rank: Rank, job: Job, links: bool) -> Iterator[str]:
    """Yield a sentence for each thing that is known to slow a process down."""
    gpu = rank.seen.gpu
    if gpu:
        for alert in gpu.alerts:
            if alert.kind == "throttled":
                yield f"GPU {gpu.index} is throttled ({alert.summary})."
            elif links and alert.kind in _LINK_ALERTS:
                yield f"GPU {gpu.index} has a slow link ({alert.summary})."
        own = {other.seen.pid for other in job.ranks if other.host == rank.host}
        shares = {pid: share for pid, share in gpu.shares.items() if pid not in own}
        if sum(shares.values()) >= _MIN_SHARED_PCT and gpu.state is not GpuState.IDLE:
            pids = join_names(list(map(str, shares)), 3)
            yield f"GPU {gpu.index} is shared with process {pids}."
    is_fed = gpu and (gpu.utilization_pct or 0) >= _FULL_GPU_PCT
    if (limited := rank.seen.cpu_limited_pct or 0) >= _MIN_LIMITED_PCT and not is_fed:
        yield f"A CPU limit on its cgroup holds it back {limited:.0f}% of the time."


def _has_slow_link(rank: Rank) -> bool:
    return bool(rank.seen.gpu and any(a.kind in _LINK_ALERTS for a in rank.seen.gpu.alerts))


def _judge_waited_for(moving: list[Rank], job: Job) -> Judgement:
    """Most ranks wait for a few that are at work."""
    if all(rank.thread.phase in (Phase.CHECKPOINT, Phase.COMPILATION) for rank in moving):
        return Judgement(Verdict.HEALTHY, "Not hung.")
    causes = list(_find_causes(moving[0], job, links=True))
    odd = moving + job.select(Status.STUCK)
    return Judgement(
        Verdict.SLOW,
        "Slow: most ranks wait for work on another.",
        odd,
        reasons=causes,
        needs_repeat=True,
    )


def _is_starved(rank: Rank) -> bool:
    used_pct = rank.seen.gpu.utilization_pct if rank.seen.gpu else None
    is_loading = rank.thread.phase is Phase.DATA_LOADING
    return is_loading and used_pct is not None and used_pct < _STARVED_GPU_PCT


def _describe_use(ranks: Sequence[Rank]) -> list[str]:
    read = _gpu_figure(lambda gpu: gpu.utilization_pct)
    known = [value for value in map(read, ranks) if value is not None]
    subject = "Its GPUs are" if len(known) > 1 else "Its GPU is"
    return [f"{subject} busy {median(known):.0f}% of the time."] if known else []


def judge_progress(job: Job) -> Judgement:
    moving, waiting = job.select(Status.MOVING), job.select(Status.WAITING)
    if len(waiting) >= len(moving) > 0:
        return _judge_waited_for(moving, job)
    laggards, sign = _find_laggards(job.ranks)
    # A slot that is narrow for every GPU is no fault.
    links = 2 * sum(map(_has_slow_link, job.ranks)) <= len(job.ranks)
    slowed = [rank for rank in job.ranks if any(_find_causes(rank, job, links))]
    if not (laggards or slowed):
        if all(map(_is_starved, job.ranks)):
            headline = "Slow: it waits for data."
            use = _describe_use(job.ranks)
            return Judgement(Verdict.SLOW, headline, job.ranks, reasons=use, needs_repeat=True)
        if any(gone.exit_status for gone in job.gone):
            return Judgement(Verdict.UNKNOWN, "Not hung yet, but it has lost a rank.")
        return Judgement(Verdict.HEALTHY, "Healthy.", reasons=_describe_use(job.ranks))
    odd = laggards or slowed
    causes = list(dict.fromkeys(c for rank in odd for c in _find_causes(rank, job, links)))[:3]
    headline = "Slow."
    if laggards:
        count = "one rank holds" if len(odd) == 1 else f"{len(odd):,} ranks hold"
        headline = f"Slow: {count} up the others."
    reasons = [sign, *causes] if sign else causes
    return Judgement(Verdict.SLOW, headline, odd, reasons=reasons, needs_repeat=True)
