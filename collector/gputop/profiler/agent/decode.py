"""Decodes the agent's records into chunks of trace columns.

This module loads numpy, so it is imported only once the job is being recorded.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gputop.base.arrays import Array
from gputop.base.text import safe_text
from gputop.base.units import MILLISECOND
from gputop.kernels.mangling import demangle_name
from gputop.model.capture import EVENTS_PER_CHUNK, Chunk
from gputop.model.trace import COLUMNS, EventKind, pack_chunk
from gputop.profiler.agent.shared_memory import RecordKind
from gputop.profiler.agent.sites import SiteDecoder

logger = logging.getLogger(__name__)

RECORD_DTYPE = np.dtype(
    [
        *((field, "<i8") for field in ("start", "end", "bytes", "node")),
        *((f, "<u4") for f in ("name", "device", "context", "stream", "correlation", "graph")),
        ("grid", "<u4", 3),
        ("block", "<u4", 3),
        ("shared", "<u4"),
        ("registers", "<u2"),
        *((field, "u1") for field in ("kind", "direction", "source", "destination")),
        *((field, "u1") for field in ("is_later_launch", "is_collecting_garbage")),
        ("site", "<u4"),
    ]
)
# A RANGE_END is no event: it gives its RANGE_BEGIN an end time.
_EVENT_KIND_BY_RECORD_KIND: dict[int, EventKind] = {
    RecordKind.KERNEL: EventKind.KERNEL,
    RecordKind.COPY: EventKind.COPY,
    RecordKind.MEMSET: EventKind.MEMSET,
    RecordKind.CALL: EventKind.CALL,
    RecordKind.RANGE_BEGIN: EventKind.RANGE,
    RecordKind.SAMPLE: EventKind.FRAME,
}
# CUPTI's enumerations from 1 on, in the words that Kineto's traces use.
_COPY_DIRECTIONS = ("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP")
_MEMORY_KINDS = (
    "Pageable",
    "Pinned",
    "Device",
    "Array",
    "Managed",
    "Device Static",
    "Managed Static",
)
# A launch may be traced this long before the window's start is read.
_ENABLE_MARGIN_NS = 20 * MILLISECOND


def parse_records(data: bytes) -> Array:
    return np.frombuffer(data, RECORD_DTYPE)


class RecordGroups(NamedTuple):
    work: Array  # on the GPU
    calls: Array
    marks: Array  # the begins and ends of ranges
    samples: Array
    nodes: Array  # of backward passes


def split_records(records: Array) -> RecordGroups:
    """Sort records by what is done with them, and drop those of unknown kinds."""
    kind = records["kind"].copy()  # contiguous, and so quick to compare
    if unknown := np.count_nonzero(kind > max(RecordKind)):
        logger.debug("Dropped %d records of unknown kinds", unknown)
    return RecordGroups(
        work=records[kind < RecordKind.CALL],
        calls=records[kind == RecordKind.CALL],
        marks=records[(kind == RecordKind.RANGE_BEGIN) | (kind == RecordKind.RANGE_END)],
        samples=records[kind == RecordKind.SAMPLE],
        nodes=records[kind == RecordKind.NODE],
    )


def decode_kernel_name(recorded: bytes) -> str:
    return demangle_name(safe_text(recorded) or "(unnamed kernel)")


def _enum_name(names: tuple[str, ...], value: int) -> str:
    return names[value - 1] if 0 < value <= len(names) else "Unknown"


class RecordDecoder:
    """Turns one capture's records into chunks, numbering the names as they first appear."""

    def __init__(self, read_name: Callable[[int], bytes], sites: SiteDecoder | None = None) -> None:
        self._read_name = read_name
        self._sites = sites
        self._id_by_key: dict[int, int] = {}
        self._id_by_name: dict[str, int] = {}

    def _name(self, key: int) -> str:
        """Name a key: a record's kind in the high half, its name, route or site in the low."""
        kind, detail = divmod(key, 1 << 32)
        if kind == RecordKind.KERNEL:
            return decode_kernel_name(self._read_name(detail))
        if kind == RecordKind.COPY:
            direction, *ends = detail.to_bytes(3, "big")
            source, destination = (_enum_name(_MEMORY_KINDS, end) for end in ends)
            return f"Memcpy {_enum_name(_COPY_DIRECTIONS, direction)} ({source} -> {destination})"
        if kind == RecordKind.MEMSET:
            return "Memset"
        if kind == RecordKind.SAMPLE and self._sites:
            return self._sites.name_sample(detail)
        return safe_text(self._read_name(detail)) or "(unnamed)"

    def decode(self, records: Array) -> Chunk:
        """Decode GPU work, calls, samples or matched ranges. Any other kind raises KeyError."""
        kind, direction, source, destination = (
            records[field].astype(np.int64)
            for field in ("kind", "direction", "source", "destination")
        )
        route = direction << 16 | source << 8 | destination
        detail = np.where(kind == RecordKind.COPY, route, records["name"])
        detail = np.where(kind == RecordKind.SAMPLE, records["site"], detail)
        distinct, key_of_record = np.unique(kind << 32 | detail, return_inverse=True)
        keys = distinct.tolist()
        known = len(self._id_by_name)
        for key in keys:
            if key not in self._id_by_key:
                name = self._name(key)
                self._id_by_key[key] = self._id_by_name.setdefault(name, len(self._id_by_name))
        columns = {column: records[column] for column in COLUMNS}
        columns["name"] = np.array([self._id_by_key[key] for key in keys])[key_of_record]
        event_kinds = [_EVENT_KIND_BY_RECORD_KIND[key >> 32] for key in keys]
        columns["kind"] = np.array(event_kinds, np.uint8)[key_of_record]
        stacks = None
        if self._sites and records["site"].any():
            columns["stack"] = self._sites.stack_column(records)
            stacks = self._sites.table.take_new()
        return pack_chunk(list(self._id_by_name)[known:], columns, stacks)


class RangeMatcher:
    """Pairs begins and ends. A range begun before the window has no name, and is left out."""

    def __init__(self) -> None:
        self._open: dict[tuple[int, ...], list[bytes]] = {}

    def _build_records(self, begins: list[bytes], end_times: list[int] | int) -> Array:
        ranges = parse_records(b"".join(begins)).copy()
        ranges["end"] = np.maximum(end_times, ranges["start"])
        ranges["node"] = ranges["context"] = 0
        return ranges

    def match(self, records: Array) -> list[Array]:
        """Return the ranges that these records end. They must be in the order recorded."""
        data, size = records.tobytes(), records.itemsize
        # A range has its id in `node`, or 0 if it was pushed, and its domain in `context`.
        fields = (records[field].tolist() for field in ("kind", "node", "stream", "context", "end"))
        begins, end_times = [], []
        for row, (kind, range_id, thread, domain, time) in enumerate(zip(*fields, strict=True)):
            key = (range_id,) if range_id else (thread, domain)
            if kind == RecordKind.RANGE_BEGIN:
                self._open.setdefault(key, []).append(data[row * size : (row + 1) * size])
            elif kind == RecordKind.RANGE_END and (stack := self._open.get(key)):
                begins.append(stack.pop())
                end_times.append(time)
        return [self._build_records(begins, end_times)] if begins else []

    def flush(self, window_end: int) -> list[Array]:
        """Return the ranges that are still open, cut at the end of the window."""
        begins = [record for stack in self._open.values() for record in stack]
        return [self._build_records(begins, window_end)] if begins else []


class WindowEdgeFilter:
    """Removes the records at a window's edges whose times CUPTI gets wrong.

    Once tracing stops, a CUDA graph goes on writing its nodes' end times to the place of its last
    traced launch. Each later launch overwrites them until CUPTI reads them, so a 2 µs node can
    appear to last 10 ms. An end time inside the window cannot come from a later launch, and is
    valid. CUPTI may also hand over such a launch several captures later, with its old start.

    `has_stale_records` says that the previous capture left unfinished records with CUPTI.
    """

    def __init__(self, has_stale_records: bool) -> None:
        self._margin_ns = 0 if has_stale_records else _ENABLE_MARGIN_NS
        self._late: list[Array] = []
        self.removed = 0

    def filter_valid(self, records: Array, window_start: int, window_end: int) -> Array:
        """Return the records known to be valid. `window_end` is 0 while the window is open."""
        earliest = window_start - self._margin_ns
        records = np.compress((records["graph"] == 0) | (records["start"] >= earliest), records)
        if not window_end:
            return records
        late = records["end"] > window_end
        self._late.append(records[late])
        return np.compress(~late, records)

    def flush(self) -> list[Array]:
        """Return what ended after the window, up to any graph's last launch, leaving no hole."""
        if not self._late:
            return []
        late = np.concatenate(self._late)
        nodes = late[late["graph"] != 0]
        nodes = nodes[np.lexsort((nodes["start"], nodes["node"], nodes["graph"]))]
        last = np.ones(len(nodes), bool)
        last[:-1] = (np.diff(nodes["node"]) != 0) | (np.diff(nodes["graph"]) != 0)
        kept = late[late["start"] < nodes["start"][last].min()] if len(nodes) else late
        self.removed = len(late) - len(kept)
        return np.array_split(kept, len(kept) // EVENTS_PER_CHUNK + 1)
