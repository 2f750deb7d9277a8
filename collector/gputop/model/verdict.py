"""The answer of `gputop why`. Field names are the JSON keys."""

import msgspec

from gputop.base.enums import StrEnum
from gputop.errors.failure import Failure
from gputop.model.ending import EndedProcess
from gputop.model.evidence import Phase, Wait
from gputop.model.gpu import GpuState
from gputop.model.stacks import Stack


class Verdict(StrEnum):
    """The most pressing first."""

    HUNG = "hung"
    SLOW = "slow"
    ENDED = "ended"
    UNKNOWN = "unknown"
    IDLE = "idle"
    HEALTHY = "healthy"


class Culprit(msgspec.Struct, frozen=True):
    """A process, a missing rank or a host that the job waits for."""

    host: str | None
    pid: int | None = None
    rank: int | None = None
    gpu: int | None = None


class RelatedThread(msgspec.Struct, frozen=True):
    """A loader's worker that a group waits for, or another of its threads that is at a lock."""

    pid: int
    name: str | None
    waits_on: Wait | None
    frames: Stack


class RankGroup(msgspec.Struct, frozen=True, kw_only=True):
    """The processes that do the same thing at the same place."""

    ranks: tuple[int, ...]
    pids: tuple[int, ...]
    hosts: tuple[str, ...]  # of each pid
    label: str
    state: str
    frames: Stack  # the user's own, from the innermost
    stack: Stack  # all
    is_moving: bool
    waits_on: Wait | None
    call: str | None
    phase: Phase | None
    gpu_state: GpuState | None
    still_s: float | None
    related: tuple[RelatedThread, ...] = ()


class UnreachableHost(msgspec.Struct, frozen=True):
    host: str
    error: Failure


class JobVerdict(msgspec.Struct, frozen=True, kw_only=True):
    """What one job does, and the evidence."""

    verdict: Verdict
    message: str
    culprits: tuple[Culprit, ...] = ()
    groups: tuple[RankGroup, ...] = ()  # the odd one first
    still_s: float | None = None  # a lower bound on how long it has made no progress
    notes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    command: str | None = None
    user: str | None = None
    hosts: tuple[str, ...] = ()
    missing_ranks: tuple[int, ...] = ()
    ended: EndedProcess | None = None


class WhyReport(JobVerdict, frozen=True, kw_only=True):
    """The most pressing job's verdict, and then every job's."""

    schema: int = 1
    jobs: tuple[JobVerdict, ...] = ()
    unreachable: tuple[UnreachableHost, ...] = ()
