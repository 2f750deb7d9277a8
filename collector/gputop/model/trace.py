"""A trace: events as numpy columns, and their packing into chunks."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import msgspec
import numpy as np

from gputop.base.arrays import Array
from gputop.base.enums import StrEnum
from gputop.model.capture import EVENTS_PER_CHUNK, CaptureInfo, Chunk, Device
from gputop.model.stacks import StackTable

# Each process numbers its GPUs from 0, so a combined trace adds this for each process before it.
PROCESS_STRIDE = 1 << 16


class EventKind(IntEnum):
    """The values of the `kind` column. CALL and those after it happen on the host."""

    KERNEL = 0
    COPY = 1
    MEMSET = 2
    CALL = 3  # to CUDA or HIP
    RANGE = 4  # an annotation
    OPERATOR = 5  # of a framework
    FRAME = 6  # a Python function's call, or the agent's sample of a thread's stack


class TraceFormat(StrEnum):
    """What wrote a trace file. A reader needs a member only if other code must tell it apart."""

    GPUTOP = "gputop"
    KINETO = "kineto"
    JAX = "jax"
    OTHER = "other"


class ColumnType(NamedTuple):
    dtype: str
    width: int = 1  # values for each event


@dataclass(frozen=True)
class TraceOrigin:
    """What a file says beyond its events."""

    path: str
    format: TraceFormat
    untimed: int = 0  # events left out because they have no valid time
    threads: dict[int, str] = field(default_factory=dict)
    counters: list[tuple[str, dict[str, float]]] = field(default_factory=list)  # by kernel run
    how_to_record: str = ""  # how its profiler is told to trace kernels


@dataclass(frozen=True, eq=False)
class Trace:
    """Events in order of start. Times are Unix nanoseconds, and `name` indexes `names`.

    `graph` and `node` are 0 outside a CUDA graph. `grid`, `block`, `registers` and `shared`
    hold for kernels only, `bytes` for copies and memsets only; each is 0 where a file omits it.
    `collective` and `group` are 1 more than the index of a name, such as "allreduce" and that of a
    process group, and `stack` is an id in `stacks`. These three are 0 for an event that has none,
    and may be None if no event has one.

    `host` holds the host's events, if any, with the same `names` and `stacks`. They have a `thread`
    in place of a `stream`, and a call has the `correlation` of the work that it launched.

    A field with a ColumnType is a column. That alone has it sliced, combined and sent in chunks.
    """

    info: CaptureInfo
    names: list[str]
    start: Annotated[Array, ColumnType("<i8")]
    end: Annotated[Array, ColumnType("<i8")]
    kind: Annotated[Array, ColumnType("u1")]
    name: Annotated[Array, ColumnType("<u4")]
    device: Annotated[Array, ColumnType("<u4")]
    context: Annotated[Array, ColumnType("<u4")]
    stream: Annotated[Array, ColumnType("<u4")]
    correlation: Annotated[Array, ColumnType("<u4")]
    graph: Annotated[Array, ColumnType("<u4")]
    node: Annotated[Array, ColumnType("<u8")]
    grid: Annotated[Array, ColumnType("<u4", width=3)]
    block: Annotated[Array, ColumnType("<u4", width=3)]
    registers: Annotated[Array, ColumnType("<u2")]
    shared: Annotated[Array, ColumnType("<u4")]
    bytes: Annotated[Array, ColumnType("<u8")]
    collective: Annotated[Array | None, ColumnType("<u4")] = None
    group: Annotated[Array | None, ColumnType("<u4")] = None
    stack: Annotated[Array | None, ColumnType("<u4")] = None
    stacks: StackTable = field(default_factory=StackTable)
    host: "Trace | None" = None
    origin: TraceOrigin | None = None
    members: tuple[tuple[CaptureInfo, TraceOrigin | None], ...] = ()  # of a combined trace

    def __len__(self) -> int:
        return len(self.start)

    @property
    def thread(self) -> Array:
        """The thread id of each host event, which is stored in the `stream` column."""
        return self.stream

    @property
    def columns(self) -> dict[str, Any]:
        """The columns that this trace has, by name."""
        return {key: values for key in ALL_COLUMNS if (values := getattr(self, key)) is not None}

    @property
    def processes(self) -> tuple[tuple[CaptureInfo, TraceOrigin | None], ...]:
        """What is known of each process, indexed by `device // PROCESS_STRIDE`."""
        return self.members or ((self.info, self.origin),)

    def process_of(self, device: int) -> CaptureInfo:
        return self.processes[device // PROCESS_STRIDE][0]

    def gpu_of(self, device: int) -> Device:
        """Return the GPU with this id. All is unknown of one that the trace does not describe."""
        return next((each for each in self.info.devices if each.id == device), Device(device))

    @property
    def first_ns(self) -> int:
        """The start of the first event, on a GPU or on the host."""
        starts = [int(part.start[0]) for part in (self, self.host) if part]
        return min(starts, default=self.info.start_ns)

    @property
    def false_gap_cause(self) -> str | None:
        """What makes gaps in the trace that are not the job's own, if anything does."""
        if self.info.dropped:
            return "lost events"
        if any(info.counters and info.counters.during_window for info, _ in self.processes):
            return "the holds for counters"
        return None

    @cached_property
    def used_names(self) -> list[int]:
        """The indexes in `names` that these events have."""
        return list(np.flatnonzero(np.bincount(self.name)).tolist())

    def name_matches(self, pattern: str | re.Pattern[str]) -> Array:
        """Return for each event whether the pattern is found in its name."""
        search = re.compile(pattern).search
        hits = np.zeros(len(self.names), bool)
        hits[self.used_names] = [bool(search(self.names[name])) for name in self.used_names]
        return np.take(hits, self.name) if hits.any() else np.zeros(len(self), bool)

    def find_launches(self, name: str, grid: tuple[int, ...], block: tuple[int, ...]) -> Array:
        """Return the rows in which this kernel ran at this shape, outside graphs."""
        name_ids = [name_id for name_id, each in enumerate(self.names) if each == name]
        rows = np.flatnonzero(np.isin(self.name, name_ids) & (self.graph == 0))
        return np.compress(((self.grid[rows] == grid) & (self.block[rows] == block)).all(1), rows)

    def with_warnings(self, *warnings: str) -> "Trace":
        info = msgspec.structs.replace(self.info, warnings=(*self.info.warnings, *warnings))
        return replace(self, info=info)

    def take(self, rows: Array | slice) -> "Trace":
        """Return the trace with only these rows. `host` is left whole."""
        return replace(self, **{key: values[rows] for key, values in self.columns.items()})

    def between(self, start_ns: int, end_ns: int) -> "Trace":
        """Return the events that touch this stretch, whole, and the calls that launched them."""

        def narrow(info: CaptureInfo) -> CaptureInfo:
            return msgspec.structs.replace(info, start_ns=start_ns, end_ns=end_ns)

        part = self.take((self.end >= start_ns) & (self.start < end_ns))
        if host := self.host:
            launched = np.isin(host.correlation, part.correlation[part.correlation != 0])
            host = host.take(launched | (host.end >= start_ns) & (host.start < end_ns))
        members = tuple((narrow(info), origin) for info, origin in self.members)
        return replace(part, host=host, info=narrow(self.info), members=members)

    @classmethod
    def from_chunks(cls, info: CaptureInfo, chunks: Iterable[Chunk]) -> "Trace":
        chunks = list(chunks)
        names = [name for chunk in chunks for name in chunk.names]
        tables = [chunk.stacks for chunk in chunks if chunk.stacks]
        stacks = StackTable(
            frames=tuple(frame for table in tables for frame in table.frames),
            sites=tuple(site for table in tables for site in table.sites),
        )
        on_gpu = _unpack_columns([chunk.columns for chunk in chunks])
        on_host = [chunk.host for chunk in chunks if chunk.host]
        host = cls(info, names, **_unpack_columns(on_host), stacks=stacks) if on_host else None
        return cls(info, names, **on_gpu, stacks=stacks, host=host)

    def to_chunks(self, events: int = EVENTS_PER_CHUNK) -> list[Chunk]:
        """Split the trace into chunks of at most this many events. The first has the tables."""
        slices = [
            part.take(slice(first, first + events)).columns
            for part in filter(None, (self, self.host))
            for first in range(0, len(part), events)
        ]
        stacks = self.stacks if self.stacks.sites else None
        return [
            pack_chunk([], part) if number else pack_chunk(self.names, part, stacks)
            for number, part in enumerate(slices)
        ]


_COLUMN_FIELDS = [each for each in fields(Trace) if get_origin(each.type) is Annotated]
ALL_COLUMNS: dict[str, ColumnType] = {each.name: get_args(each.type)[1] for each in _COLUMN_FIELDS}
# The columns that every trace has.
COLUMNS = {each.name: ALL_COLUMNS[each.name] for each in _COLUMN_FIELDS if each.default is MISSING}
OPTIONAL_NAME_COLUMNS = "collective", "group"


def zero_column(key: str, count: int) -> Array:
    """Return a read-only column of zeros that takes no memory."""
    dtype, width = ALL_COLUMNS[key]
    return np.broadcast_to(np.zeros((), dtype), count if width == 1 else (count, width))


def unique_call_ids(trace: Trace) -> Array:
    """Return the correlation ids that name exactly one call. CUPTI can repeat one for ever."""
    ids, counts = np.unique(trace.correlation[trace.kind == EventKind.CALL], return_counts=True)
    return np.compress((counts == 1) & (ids != 0), ids)


def pack_chunk(
    names: list[str], columns: Mapping[str, Array], stacks: StackTable | None = None
) -> Chunk:
    """Pack events into a chunk, those of the host apart from those of the GPU."""

    def pack(rows: Array | slice) -> dict[str, bytes]:
        return {
            key: columns[key][rows].astype(dtype).tobytes()
            for key, (dtype, _) in ALL_COLUMNS.items()
            if key in columns
        }

    on_host = columns["kind"] >= EventKind.CALL
    if not on_host.any():
        return Chunk(names, pack(slice(None)), stacks=stacks)
    return Chunk(names, pack(~on_host), pack(on_host), stacks)


def concat_column(parts: list[dict[str, bytes]], key: str) -> Array:
    """Join one column of several chunks. It is 0 for the events of a chunk that lacks it."""
    dtype, width = ALL_COLUMNS[key]
    event_bytes = np.dtype(dtype).itemsize * width
    pieces = (part.get(key) or bytes(len(part["kind"]) * event_bytes) for part in parts)
    values = np.frombuffer(b"".join(pieces), dtype)
    return values if width == 1 else values.reshape(-1, width)


def _unpack_columns(parts: list[dict[str, bytes]]) -> dict[str, Any]:
    order = np.argsort(concat_column(parts, "start"), kind="stable")
    keys = [key for key in ALL_COLUMNS if key in COLUMNS or any(key in part for part in parts)]
    return {key: concat_column(parts, key)[order] for key in keys}
