"""A capture's request, limits, stages and metadata: all but its events."""

from dataclasses import dataclass
from typing import IO, Annotated

import msgspec

from gputop.base.enums import StrEnum
from gputop.base.units import MILLISECOND, SECOND
from gputop.model.counters import CounterRun
from gputop.model.stacks import StackTable

MAX_TARGETS = 64
DEFAULT_WINDOW_NS = 500 * MILLISECOND
MIN_WINDOW_NS = MILLISECOND
MAX_WINDOW_NS = 60 * SECOND
MAX_STEPS_WINDOW_NS = 10 * SECOND  # to which a window extends by itself
DEFAULT_LIVE_WINDOW_NS = 200 * MILLISECOND
MAX_LIVE_WINDOW_NS = 900 * MILLISECOND
MAX_TIME_NS = 1 << 62  # the year 2116; a sum of two such times still fits a column
MAX_TRACE_EVENTS = 2_000_000
EVENTS_PER_CHUNK = 16384
MAX_KINETO_TRACE_BYTES = 4 << 30

MAX_ITERATIONS = 1000
MAX_ROUND_UP = 100_000
DEFAULT_WAIT_S = 30.0
MAX_WAIT_S = 3600.0

_Count = Annotated[int, msgspec.Meta(ge=0, lt=MAX_TIME_NS)]


class CaptureStage(StrEnum):
    ATTACHING = "attaching"
    PREPARING = "preparing"
    DRAINING = "draining"  # CUPTI waits for a pause in the GPU's work before it attaches
    READY = "ready"  # attached, and waiting for other hosts
    RECORDING = "recording"
    EXTENDING = "extending"  # still recording, since the window holds too few steps
    FLUSHING = "flushing"
    COUNTING = "counting"  # reading counters, after the window
    FAILED = "failed"  # set by the client of a multi-host capture
    POLLING = "polling"  # waiting for Kineto's next poll
    HELD = "held"  # the job's own profiler is running
    QUEUED = "queued"  # behind an abandoned Kineto trace, which cannot be cancelled
    WARMING = "warming"
    WRITING = "writing"


class CaptureRoute(StrEnum):
    """What records a capture: gputop's agent or PyTorch's Kineto."""

    AUTO = "auto"
    AGENT = "agent"
    KINETO = "kineto"


class CaptureTarget(msgspec.Struct, frozen=True):
    pid: int
    start_ticks: int | None = None  # if given, a later process with this pid is refused


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which route a capture takes, and what it records."""

    via: str = CaptureRoute.AUTO.value  # users of the Python API pass plain strings
    iterations: int | None = None  # in place of the duration
    shapes: bool = False
    stacks: bool = False
    flops: bool = False
    modules: bool = False
    wait_s: float = DEFAULT_WAIT_S  # for the job's poll, for it to be free, and for its steps
    round_up: int | None = None  # begin at a multiple of this many iterations, as all ranks can
    lines: bool = True  # whether the agent records stacks, operators and ranges
    whole_steps: bool = False  # whether the agent outlasts the duration until it has three steps
    must_detach: bool = False  # whether the agent refuses a job in which CUPTI could stay attached

    @property
    def detail_flags(self) -> list[str]:
        """The flags of the options that are set, and that need PyTorch's operators or stacks."""
        names = "iterations", "shapes", "stacks", "flops", "modules"
        return [f"--{name}" for name in names if getattr(self, name)]

    @property
    def needs_kineto(self) -> bool:
        return self.via == CaptureRoute.KINETO

    def uses_kineto(self, by_default: bool) -> bool:
        """Return whether Kineto records, given whether it would in a plain capture of the job."""
        return self.needs_kineto or (by_default and self.via != CaptureRoute.AGENT)

    def check(self) -> None:
        """Raise ValueError if an option is out of range, or two conflict."""
        if self.via not in tuple(CaptureRoute):
            raise ValueError(f"via is one of {', '.join(CaptureRoute)}")
        if self.detail_flags and not self.lines:
            raise ValueError(f"{self.detail_flags[0]} does not go with --no-lines")
        if self.iterations is not None and not 1 <= self.iterations <= MAX_ITERATIONS:
            raise ValueError(f"a capture takes 1 to {MAX_ITERATIONS} iterations")
        if self.round_up is not None and not (
            self.iterations and 1 <= self.round_up <= MAX_ROUND_UP
        ):
            raise ValueError(f"round-up needs iterations, and is from 1 to {MAX_ROUND_UP:,}")
        if not 1 <= self.wait_s <= MAX_WAIT_S:
            raise ValueError(f"a capture waits from 1 to {MAX_WAIT_S:.0f} s for its job")


class Device(msgspec.Struct, frozen=True):
    """A GPU of the job. `id` is the job's own number for it, `gpu` the monitor's."""

    id: int
    uuid: str | None = None
    name: str | None = None
    gpu: int | None = None
    sm_count: int | None = None
    shared: bool | None = None  # whether several processes were running kernels on it


class HostSample(msgspec.Struct, frozen=True, array_like=True):
    """The CPU use of a job and its descendants. All times but `time_ns` are running totals."""

    time_ns: _Count
    job_cpu_ns: _Count
    workers_cpu_ns: _Count
    workers: _Count
    in_io: _Count  # how many of the processes are waiting for a disk or a network file system
    throttled_ns: _Count | None
    main_cpu_ns: _Count | None = None  # of the job's first thread alone
    main_queued_ns: _Count | None = None  # in which that thread waited for a free core


class ClockOffset(msgspec.Struct, frozen=True):
    """A host's clock minus that of the machine which asked for the capture."""

    offset_ns: Annotated[int, msgspec.Meta(ge=-(1 << 62), le=1 << 62)]
    error_ns: Annotated[int, msgspec.Meta(ge=0)]  # at most, either way: half a round trip


class CaptureInfo(msgspec.Struct, frozen=True, kw_only=True):
    pid: int  # 0 if a file does not say
    command: str | None = None
    host: str | None = None
    start_ns: int  # the window in which launches were recorded, in Unix time
    end_ns: int
    devices: tuple[Device, ...] = ()
    cupti_version: int | None = None
    dropped: int = 0
    unfinished: int = 0
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # why stacks, operators or shapes are missing
    cupti_attached: bool | None = None  # whether it stayed so afterwards
    lasting_cost: str | None = None  # if it did: why, and what that costs
    host_samples: tuple[HostSample, ...] = ()
    rank: int | None = None
    via: str | None = None  # "kineto" on that route, and None on the agent's
    counters: CounterRun | None = None  # if they were asked for
    clock: ClockOffset | None = None  # if it was taken from another host
    env_rank: int | None = None  # as its environment says, which it may only have inherited
    world_size: int | None = None  # how many ranks its job has, captured or not

    @property
    def likely_rank(self) -> int | None:
        return self.env_rank if self.rank is None else self.rank


class Chunk(msgspec.Struct, frozen=True):
    """A batch of events, as little-endian columns. `names` continues the earlier chunks' list."""

    names: list[str]
    columns: dict[str, bytes]
    host: dict[str, bytes] | None = None  # calls and ranges, in the same columns
    stacks: StackTable | None = None  # continues the earlier chunks' table


@dataclass(frozen=True)
class RawCapture:
    """A capture as it arrived; Trace.from_chunks puts it together."""

    info: CaptureInfo
    chunks: list[Chunk]


@dataclass(frozen=True)
class RawKinetoCapture(RawCapture):
    """A capture that PyTorch wrote: its file, and no chunks. gputop.store reads either kind."""

    file: IO[bytes]
