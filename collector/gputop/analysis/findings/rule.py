"""The one shape of a rule: `(TraceIndex, device) -> Fault | None`."""

from collections.abc import Callable
from dataclasses import dataclass

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.core.stats import pct, to_us
from gputop.analysis.host.idle import break_down_idle
from gputop.base.arrays import Array
from gputop.base.units import format_pct_of
from gputop.model.report import Cause, Finding, HostActivity, Location

MIN_MENTION_PCT = 3  # of a GPU's time; a fault that costs less is not even listed as minor


@dataclass(frozen=True)
class Fault:
    """What a rule's function saw on one GPU, however little it costs."""

    stake_ns: float  # what the remedy is expected to save; no other rule may count the same time
    example_ns: tuple[int, int]  # the start and end of an instance, for the timeline to show
    summary: str  # with no full stop; "{share}" stands for the stake's share of the time
    remedy: str  # a clause that begins with a verb in lower case, with no full stop
    evidence: list[str]
    where: Location | None = None
    host_activity: HostActivity | None = None
    numerics: str | None = None  # a sentence on what the remedy does to results
    min_pct: float | None = None  # in place of the rule's own
    kernels: tuple[Array, Array] | None = None  # events, and the part of the stake that each has


FaultFinder = Callable[[TraceIndex, int], Fault | None]


def share_of_time(index: TraceIndex, device: int, ns: float) -> float:
    """Return a time as a percentage of all that a GPU's findings can save."""
    return pct(ns, break_down_idle(index, device).span_ns) or 0


@dataclass(frozen=True)
class Rule:
    """Looks for one kind of fault on a GPU."""

    kind: str
    title: str
    find: FaultFinder
    min_pct: float  # of the GPU's time; what saves less is minor
    cause: Cause | None = None  # several rules may share a kind if they differ in this
    per_gpu: bool = True  # False if the finding is about the whole job
    is_limit: bool = False  # whether the stake is only the most that any cure could save

    def describe(self, index: TraceIndex, device: int, fault: Fault) -> Finding:
        span_ns = break_down_idle(index, device).span_ns
        summary = fault.summary.replace("{share}", format_pct_of(fault.stake_ns, span_ns), 1)
        if index.trace.gpu_of(device).shared:
            summary += " (or other processes have their turn: the GPU is shared)"
        return Finding(
            kind=self.kind,
            cause=self.cause,
            title=self.title,
            message=f"{summary}: {fault.remedy}.",
            summary=f"{summary}.",
            remedy=f"{fault.remedy[0].upper()}{fault.remedy[1:]}.",
            numerics=fault.numerics,
            evidence=fault.evidence,
            stake_us=to_us(fault.stake_ns),
            stake_pct=pct(fault.stake_ns, span_ns),
            stake_is_limit=self.is_limit,
            at_us=index.offset_us(fault.example_ns[0]),
            duration_us=to_us(fault.example_ns[1] - fault.example_ns[0]),
            label=index.labels[device],
            host_activity=fault.host_activity,
            where=fault.where,
        )


def rule(
    kind: str,
    title: str,
    *,
    min_pct: float = 10,
    cause: Cause | None = None,
    per_gpu: bool = True,
    is_limit: bool = False,
) -> Callable[[FaultFinder], Rule]:
    """Return a decorator that makes a Rule of a function."""
    return lambda find: Rule(kind, title, find, min_pct, cause, per_gpu, is_limit)
