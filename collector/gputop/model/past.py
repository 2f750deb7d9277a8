"""The questions that a stored history answers, and its answers. Field names are the JSON keys."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from gputop.base.enums import StrEnum
from gputop.model.snapshot import MAX_TIMESTAMP_S, Event, Snapshot, SnapshotFilter

MAX_PLOT_POINTS = 500

Time = Annotated[float, msgspec.Meta(ge=0, lt=MAX_TIMESTAMP_S)]  # in Unix seconds
Span = tuple[Time, Time]
Direction = Literal[-1, 0, 1]


class Grouping(StrEnum):
    USER = "user"
    JOB = "job"
    GPU = "gpu"


class PeriodQuestion(msgspec.Struct, frozen=True, kw_only=True):
    """The period that a question is about, and the GPUs and processes that count."""

    since: Time
    until: Time
    selection: SnapshotFilter = SnapshotFilter()
    slurm_job: str | None = None


class AccountQuestion(PeriodQuestion, frozen=True, kw_only=True, tag="account"):
    points: Annotated[int, msgspec.Meta(ge=1, le=MAX_PLOT_POINTS)] = 60  # in each plot
    trim: bool = False  # begin with the history, if that is later than `since`


class UsageQuestion(PeriodQuestion, frozen=True, kw_only=True, tag="usage"):
    by: Grouping = Grouping.USER


class MomentQuestion(msgspec.Struct, frozen=True, tag="moment"):
    """Asks for the sample nearest to `time`, or with a `direction`, the nearest on that side."""

    time: Time
    direction: Direction = 0
    to_event: bool = False  # go to the nearest event on that side instead
    selection: SnapshotFilter = SnapshotFilter()  # of the events


Question = AccountQuestion | UsageQuestion | MomentQuestion


class PastEvent(Event, frozen=True):
    """A stored event. A slowdown may have the largest changes between its two captures."""

    diff: dict[str, Any] | None = None

    def without_diff(self) -> Event:
        return Event(*msgspec.structs.astuple(self)[:-1])


class PastProcess(msgspec.Struct, frozen=True, kw_only=True):
    """A process that the driver listed in a period. Its hours and `last_seen` are the period's."""

    pid: int
    user: str | None = None
    uid: int | None = None
    command: str | None = None
    job: str | None = None  # its Slurm job, else its pod, else its container
    slurm_job: str | None = None
    rank: int | None = None
    rank_group: str | None = None
    started: Time | None = None
    ended: Time | None = None  # if a collector saw that
    peak_gpu_memory_bytes: int | None = None
    gpus: tuple[int, ...] = ()
    first_seen: Time = 0
    last_seen: Time = 0
    gpu_hours: float = 0
    idle_gpu_hours: float | None = None


def number_runs(processes: Sequence[PastProcess]) -> list[int]:
    """Return a number for each process, which the ranks of one run of a job share.

    A job that is run again has the same `rank_group`, so a rank that comes twice begins a new run.
    """
    numbers = list(range(len(processes)))
    runs: dict[tuple[int | None, str], tuple[int, set[int | None]]] = {}
    for number in sorted(numbers, key=lambda number: processes[number].started or 0):
        if (process := processes[number]).rank_group:
            key = process.uid, process.rank_group
            if key not in runs or process.rank in runs[key][1]:
                runs[key] = number, set()
            numbers[number] = runs[key][0]
            runs[key][1].add(process.rank)
    return numbers


Private = TypeVar("Private", bound=Snapshot | Event | PastProcess)  # what not all users may see


class PastGpu(msgspec.Struct, frozen=True, kw_only=True):
    """One GPU over a period. Each series has a mean for each equal part of it, or None."""

    index: int
    name: str | None
    mean_utilization_pct: float | None
    memory_total_bytes: int | None
    peak_memory_bytes: int | None
    peak_memory_time: Time | None
    utilization_pct: list[float | None]
    memory_used_bytes: list[float | None]


class Coverage(msgspec.Struct, frozen=True, kw_only=True):
    """The part of a period that a host's history covers."""

    host: str
    since: Time
    until: Time
    recorded_s: float
    gaps: list[Span]  # in which no collector recorded
    stored: Span  # the times of the first and the last of all its samples
    is_filtered: bool = False  # whether only some users' or processes' figures count
    warnings: list[str] = []


class Account(Coverage, frozen=True, kw_only=True):
    """What happened on a host."""

    schema: int = 1
    gpus: list[PastGpu]
    processes: list[PastProcess]
    events: list[PastEvent]


class UsageRow(msgspec.Struct, frozen=True, kw_only=True):
    """The share of a user, a job or a GPU. What does not apply to the grouping is None."""

    user: str | None = None
    job: str | None = None
    pid: int | None = None  # of a job that has no name: its first
    command: str | None = None
    host: str | None = None
    gpu: int | None = None
    gpu_hours: float
    idle_gpu_hours: float | None
    energy_kwh: float | None


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """Who held the GPUs of one or more hosts. The free figures are of the time that nobody did."""

    schema: int = 1
    by: Grouping
    rows: list[UsageRow]
    free_gpu_hours: float
    free_energy_kwh: float | None
    hosts: list[Coverage]


class Moment(msgspec.Struct, frozen=True, kw_only=True):
    """A stored sample, with the events that led up to it."""

    snapshot: Snapshot
    time: Time  # the sample's, or that of the event which was asked for
    spacing_s: Annotated[float, msgspec.Meta(gt=0, le=86400)]  # of the samples around it
    stored: Span
    is_found: bool = True  # if not, there is none where it was sought, and this is the nearest
