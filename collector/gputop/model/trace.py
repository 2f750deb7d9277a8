"""A trace: GPU events as numpy columns."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputop.model.capture import EVENTS_PER_CHUNK, CaptureInfo, Chunk, Device

Array = NDArray[Any]


class EventKind(IntEnum):
    """The values of the `kind` column. CALL and those after it happen on the host."""

    KERNEL = 0
    COPY = 1
    MEMSET = 2
    CALL = 3  # to CUDA or HIP
    RANGE = 4  # an annotation
    OPERATOR = 5  # of a framework
    FRAME = 6  # a Python function


# Each process numbers its GPUs from 0, so a combined trace adds this for each process before it.
PROCESS_STRIDE = 1 << 16

# column: (type, values for each event)
COLUMNS: dict[str, tuple[str, int]] = {
    "start": ("<i8", 1),
    "end": ("<i8", 1),
    "kind": ("u1", 1),
    "name": ("<u4", 1),
    "device": ("<u4", 1),
    "context": ("<u4", 1),
    "stream": ("<u4", 1),
    "correlation": ("<u4", 1),
    "graph": ("<u4", 1),
    "node": ("<u8", 1),
    "grid": ("<u4", 3),
    "block": ("<u4", 3),
    "registers": ("<u2", 1),
    "shared": ("<u4", 1),
    "bytes": ("<u8", 1),
}


def _pack_columns(columns: Mapping[str, Array]) -> dict[str, bytes]:
    return {key: columns[key].astype(kind).tobytes() for key, (kind, _) in COLUMNS.items()}


def pack_chunk(names: list[str], columns: Mapping[str, Array]) -> Chunk:
    on_host = columns["kind"] >= EventKind.CALL
    if not on_host.any():
        return Chunk(names, _pack_columns(columns))
    gpu, host = ({key: columns[key][rows] for key in COLUMNS} for rows in (~on_host, on_host))
    return Chunk(names, _pack_columns(gpu), _pack_columns(host))


def concat_column(parts: list[dict[str, bytes]], key: str) -> Array:
    """One column of several chunks."""
    kind, width = COLUMNS[key]
    values = np.frombuffer(b"".join(part[key] for part in parts), kind)
    return values if width == 1 else values.reshape(-1, width)


def _unpack_columns(parts: list[dict[str, bytes]]) -> dict[str, Any]:
    columns = {key: concat_column(parts, key) for key in COLUMNS}
    order = np.argsort(columns["start"], kind="stable")
    return {key: values[order] for key, values in columns.items()}


def stable_argsort(keys: Array) -> Array:
    """Of one or more integers. numpy sorts 16-bit ones by radix, which is many times as fast."""
    lowest = keys.min()
    narrow = int(keys.max()) - int(lowest) < 1 << 16
    return np.argsort((keys - lowest).astype(np.uint16) if narrow else keys, kind="stable")


def group_by(keys: Array, events: Array) -> list[tuple[int, Array]]:
    """These events, split by their value in a column. Each group keeps their order."""
    if not len(events):
        return []
    order = stable_argsort(keys := keys[events])
    keys, events = keys[order], events[order]
    firsts = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    return list(zip(keys[np.append(0, firsts)].tolist(), np.split(events, firsts), strict=True))


def occurrence_index(*keys: Array) -> Array:
    """For each row, how many earlier rows have the same keys."""
    order = np.lexsort(keys)
    places = np.arange(len(order))
    opens = np.zeros(len(order), bool)
    for key in keys:
        ordered = key[order]
        opens[1:] |= ordered[1:] != ordered[:-1]
    counts = np.empty(len(order), np.int64)
    counts[order] = places - np.maximum.accumulate(places * opens)
    return counts


def hash64(values: Array) -> Array:
    """A 64-bit hash of each value (SplitMix64), so that sums of them tell collections apart."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return mixed


def _with_window(info: CaptureInfo, start_ns: int, end_ns: int) -> CaptureInfo:
    return msgspec.structs.replace(info, start_ns=start_ns, end_ns=end_ns)


@dataclass(frozen=True)
class TraceOrigin:
    """What a file says beyond its events."""

    path: str
    format: str
    untimed: int = 0  # events left out for want of a sound time
    threads: dict[int, str] = field(default_factory=dict)
    counters: list[tuple[str, dict[str, float]]] = field(default_factory=list)  # by kernel run
    how_to_record: str = ""  # how its profiler is told to trace kernels


@dataclass(frozen=True, eq=False)
class Trace:
    """Events in order of start. Times are Unix nanoseconds, and `name` indexes `names`.

    `graph` and `node` are 0 outside a CUDA graph. `grid`, `block`, `registers` and `shared`
    hold for kernels only, `bytes` for copies and memsets only; each is 0 where a file omits it.
    `collective`, where a file names them, is 1 more than the index of a name such as "allreduce".

    `host` holds the host's events, if any, under the same names. There `stream` is the thread's
    id, and a call has the `correlation` of the work that it launched.
    """

    info: CaptureInfo
    names: list[str]
    start: Array
    end: Array
    kind: Array
    name: Array
    device: Array
    context: Array
    stream: Array
    correlation: Array
    graph: Array
    node: Array
    grid: Array
    block: Array
    registers: Array
    shared: Array
    bytes: Array
    host: "Trace | None" = None
    collective: Array | None = None
    origin: TraceOrigin | None = None
    members: tuple[tuple[CaptureInfo, TraceOrigin | None], ...] = ()  # of a combined trace

    def __len__(self) -> int:
        return len(self.start)

    @property
    def processes(self) -> tuple[tuple[CaptureInfo, TraceOrigin | None], ...]:
        """Indexed by `device // PROCESS_STRIDE`."""
        return self.members or ((self.info, self.origin),)

    def process_of(self, device: int) -> CaptureInfo:
        return self.processes[device // PROCESS_STRIDE][0]

    def gpu_of(self, device: int) -> Device:
        """All is unknown of one that the trace does not describe."""
        return next((each for each in self.info.devices if each.id == device), Device(device))

    @property
    def first_ns(self) -> int:
        """The start of the first event, on a GPU or on the host."""
        starts = [int(part.start[0]) for part in (self, self.host) if part]
        return min(starts, default=self.info.start_ns)

    @property
    def false_gap_cause(self) -> str | None:
        """What makes gaps in it that are not the job's own."""
        held = any(info.counters and info.counters.during_window for info, _ in self.processes)
        return "lost events" if self.info.dropped else "the holds for counters" if held else None

    def name_matches(self, pattern: str | re.Pattern[str]) -> Array:
        """Whether each event's name has this in it."""
        search, hits = re.compile(pattern).search, np.zeros(len(self.names), bool)
        used = np.flatnonzero(np.bincount(self.name)).tolist()
        hits[used] = [bool(search(self.names[name])) for name in used]
        return np.take(hits, self.name)

    def find_launches(self, name: str, grid: tuple[int, ...], block: tuple[int, ...]) -> Array:
        """The rows in which this kernel ran at this shape, outside graphs."""
        numbers = [number for number, each in enumerate(self.names) if each == name]
        rows = np.flatnonzero(np.isin(self.name, numbers) & (self.graph == 0))
        return np.compress(((self.grid[rows] == grid) & (self.block[rows] == block)).all(1), rows)

    def with_warnings(self, *warnings: str) -> "Trace":
        info = msgspec.structs.replace(self.info, warnings=(*self.info.warnings, *warnings))
        return replace(self, info=info)

    def take(self, rows: Array) -> "Trace":
        columns: dict[str, Any] = {key: getattr(self, key)[rows] for key in COLUMNS}
        collective = None if self.collective is None else self.collective[rows]
        return replace(self, **columns, collective=collective)

    def between(self, start_ns: int, end_ns: int) -> "Trace":
        """The events that touch this stretch, whole, and the calls that launched them."""
        part = self.take((self.end >= start_ns) & (self.start < end_ns))
        if host := self.host:
            launched = np.isin(host.correlation, part.correlation[part.correlation != 0])
            host = host.take(launched | (host.end >= start_ns) & (host.start < end_ns))
        members = tuple(
            (_with_window(each, start_ns, end_ns), origin) for each, origin in self.members
        )
        return replace(
            part, host=host, info=_with_window(self.info, start_ns, end_ns), members=members
        )

    @classmethod
    def from_chunks(cls, info: CaptureInfo, chunks: Iterable[Chunk]) -> "Trace":
        chunks = list(chunks)
        names = [name for chunk in chunks for name in chunk.names]
        on_host = [chunk.host for chunk in chunks if chunk.host]
        host = cls(info, names, **_unpack_columns(on_host)) if on_host else None
        return cls(info, names, **_unpack_columns([chunk.columns for chunk in chunks]), host=host)

    def to_chunks(self, events: int = EVENTS_PER_CHUNK) -> list[Chunk]:
        slices = [
            {key: getattr(part, key)[first : first + events] for key in COLUMNS}
            for part in filter(None, (self, self.host))
            for first in range(0, len(part), events)
        ]
        return [
            pack_chunk([] if number else self.names, part) for number, part in enumerate(slices)
        ]


def unique_call_ids(trace: Trace) -> Array:
    """The correlation ids that name exactly one call. CUPTI can repeat one for ever."""
    ids, counts = np.unique(trace.correlation[trace.kind == EventKind.CALL], return_counts=True)
    return np.compress((counts == 1) & (ids != 0), ids)
