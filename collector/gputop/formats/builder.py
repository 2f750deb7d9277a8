"""Collects any reader's events, and builds a valid trace for each process."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from gputop.base.arrays import Array
from gputop.base.masking import mask_command
from gputop.base.text import safe_text
from gputop.base.units import SECOND
from gputop.formats.damage import Damage
from gputop.formats.graph_ids import infer_graph_ids
from gputop.formats.overruns import shorten_overruns
from gputop.formats.rocm.copy_kernels import refile_copy_kernels
from gputop.formats.source import InputFile
from gputop.model.capture import MAX_TIME_NS, CaptureInfo, CaptureRoute, Device
from gputop.model.stacks import StackTable
from gputop.model.trace import (
    ALL_COLUMNS,
    COLUMNS,
    OPTIONAL_NAME_COLUMNS,
    PROCESS_STRIDE,
    EventKind,
    Trace,
    TraceFormat,
    TraceOrigin,
    zero_column,
)

NO_TIME = -MAX_TIME_NS  # for a start or an end that a file omits or garbles
_HOST_COLUMNS = ("start", "end", "kind", "name", "stream", "correlation", "stack")
_MAX_ZERO_DISTANCE_NS = 60 * SECOND  # a start of 0 is never real this long before the next event
_MAX_EVENT_NS = 7 * 24 * 3600 * SECOND

ColumnBatch = dict[str, Array]


@dataclass
class ProcessData:
    """What a reader learns of one process. Its texts need not be safe yet."""

    pid: int = 0
    rank: int | None = None
    world_size: int | None = None
    command: str | None = None
    host: str | None = None
    devices: dict[int, Device] = field(default_factory=dict)
    threads: dict[int, str] = field(default_factory=dict)
    counters: list[tuple[str, dict[str, float]]] = field(default_factory=list)
    saved_info: CaptureInfo | None = None  # if gputop wrote the file
    on_gpu: list[ColumnBatch] = field(default_factory=list)
    on_host: list[ColumnBatch] = field(default_factory=list)


def _to_column(key: str, value: ArrayLike, count: int) -> Array:
    column = np.asarray(value).astype(ALL_COLUMNS[key].dtype)
    return column if column.ndim else np.broadcast_to(column, zero_column(key, count).shape)


def _take_rows(batch: ColumnBatch, keys: Iterable[str], mask: Array) -> ColumnBatch:
    rows = slice(None) if mask.all() else mask
    return {key: batch[key][rows] for key in keys}


def _put_longer_first(rows: Array, start: Array, end: Array) -> None:
    """Reorder the rows that start together, among rows that are in order of start."""
    is_tied = np.zeros(len(rows), bool)
    is_tied[1:] = np.diff(start[rows]) == 0
    is_tied[:-1] |= is_tied[1:]
    tied = rows[is_tied]
    rows[is_tied] = tied[np.lexsort((-end[tied], start[tied]))]


def _pop_column(batches: list[ColumnBatch], key: str) -> Array:
    """Join a column and take it out of the batches, so that it is never held twice for long."""
    sizes = [len(batch["kind"]) for batch in batches]
    parts = [batch.pop(key, None) for batch in batches]
    if all(part is None for part in parts):
        return zero_column(key, sum(sizes))
    pairs = zip(parts, sizes, strict=True)
    return np.concatenate([zero_column(key, n) if part is None else part for part, n in pairs])


def _renumber_names(batch: ColumnBatch, name_ids: Array) -> None:
    batch["name"] = name_ids.take(batch["name"])
    for key in batch.keys() & OPTIONAL_NAME_COLUMNS:
        batch[key] = np.insert(name_ids + 1, 0, 0)[batch[key]]


def _safe_or_none(text: str | None) -> str | None:
    return safe_text(text) if text else None


class _StringTable(dict[str, int]):
    def __missing__(self, text: str) -> int:
        return self.setdefault(text, len(self))


def _add_request_info(info: CaptureInfo, request: CaptureInfo) -> CaptureInfo:
    """Add what PyTorch does not know, such as the job's pid on the host and its GPU's index."""
    devices = info.devices
    if len(devices) == len(request.devices) == 1:
        known = request.devices[0]
        devices = (replace(devices[0], gpu=known.gpu, shared=known.shared),)
    return replace(
        info,
        pid=request.pid,
        command=request.command,
        host=request.host or info.host,
        rank=request.rank if info.rank is None else info.rank,
        env_rank=request.env_rank,
        world_size=info.world_size or request.world_size,
        clock=request.clock,
        devices=devices,
        warnings=(*map(safe_text, request.warnings), *info.warnings),
        via=CaptureRoute.KINETO,
    )


class TraceBuilder:
    """What a reader fills in. `processes` is keyed by whatever tells them apart in the file.

    `how_to_record` is the advice for a file with no kernels, as in "run nsys with --trace=cuda".
    """

    def __init__(self, source: InputFile, how_to_record: str = "") -> None:
        self.source = source
        self.how_to_record = how_to_record
        self.format = TraceFormat.OTHER
        self.processes: dict[int, ProcessData] = defaultdict(ProcessData)
        self.base_ns = 0  # added to every time
        self.stacks = StackTable()  # which the `stack` column refers to; its text must be safe
        self.warnings: list[str] = []  # about all that is not a Damage
        self.request_info: CaptureInfo | None = None  # if PyTorch wrote it at gputop's request
        self.complete_trace: Callable[[Trace], Trace] = lambda trace: trace  # once it is sorted
        self._names = _StringTable()

    def intern_names(self, texts: Iterable[str]) -> list[int]:
        """Return the values of the `name` column for these names."""
        return list(map(self._names.__getitem__, texts))

    def intern_name(self, text: str) -> int:
        return self._names[text]

    def add(self, process: ArrayLike = 0, **values: ArrayLike) -> None:
        """Add events in any order, as columns of a Trace; one value may stand for a column.

        `start`, `end`, `kind` and `name` are needed. Values must fit 64 bits, and ids wrap round.
        """
        count = len(np.asarray(values["start"]))
        if not count:
            return
        batch = {key: _to_column(key, value, count) for key, value in values.items()}
        owners = np.asarray(process)
        on_host = batch["kind"] >= EventKind.CALL.value
        for owner in np.unique(owners).tolist() if owners.ndim else [int(owners)]:
            owned = owners == owner
            target = self.processes[owner]
            if (rows := owned & ~on_host).any():
                target.on_gpu.append(_take_rows(batch, batch.keys(), rows))
            if (rows := owned & on_host).any():
                target.on_host.append(_take_rows(batch, batch.keys() & _HOST_COLUMNS, rows))

    def export(self) -> tuple[list[str], dict[int, ProcessData]]:
        """Return the names and the events so far, in few batches, for another's `extend`."""
        for process in self.processes.values():
            for batches in filter(None, (process.on_gpu, process.on_host)):
                keys = (*set().union(*batches) - {"kind"}, "kind")
                batches[:] = [{key: _pop_column(batches, key) for key in keys}]
        return list(self._names), self.processes

    def extend(self, names: list[str], processes: dict[int, ProcessData]) -> None:
        """Add the events that another builder exported, and their processes' ranks."""
        name_ids = np.array(self.intern_names(names), np.uint32)
        for key, process in processes.items():
            for batch in (*process.on_gpu, *process.on_host):
                _renumber_names(batch, name_ids)
            target = self.processes[key]
            target.rank = target.rank if process.rank is None else process.rank
            target.on_gpu += process.on_gpu
            target.on_host += process.on_host

    def _valid_rows(self, start: Array, end: Array, from_gputop: bool) -> Array:
        """Return the rows with a real time. Other profilers write 0 for one that they never got."""
        plausible = start[(start > 0) & (start < MAX_TIME_NS)]
        first = int(plausible.min()) if len(plausible) else -MAX_TIME_NS
        spread = int(np.ptp(plausible)) if len(plausible) else 0
        too_early = start < first - min(max(100 * spread, SECOND // 10), _MAX_ZERO_DISTANCE_NS)
        known = (np.abs(start) < MAX_TIME_NS) & (np.abs(end) < MAX_TIME_NS)
        zero = known & ((start == 0) & (end == 0) | (start <= 0) & too_early) & (not from_gputop)
        known &= zero | (end - start < _MAX_EVENT_NS)
        backward = known & ~zero & (end < start)
        self.source.damage[Damage.NO_TIME] += int((~known).sum())
        self.source.damage[Damage.ZERO_START] += int(zero.sum())
        self.source.damage[Damage.NEGATIVE_DURATION] += int(backward.sum())
        return np.flatnonzero(known & ~zero & ~backward)

    def _sort(self, batches: list[ColumnBatch], from_gputop: bool) -> tuple[dict[str, Any], int]:
        """Return the columns by start, the longer first, and how many events were untimed."""
        start, end = _pop_column(batches, "start"), _pop_column(batches, "end")
        rows = self._valid_rows(start, end, from_gputop)
        rows = rows[np.argsort(start[rows], kind="stable")]
        if not from_gputop:
            _put_longer_first(rows, start, end)
        untimed = len(start) - len(rows)
        columns = {"start": start[rows] + self.base_ns, "end": end[rows] + self.base_ns}
        del start, end
        # The kinds go last, since they tell each batch's length.
        for key in (*set(COLUMNS).union(*batches) - {"start", "end", "kind"}, "kind"):
            column = _pop_column(batches, key)
            columns[key] = column.take(rows, 0) if column.strides[0] else column[: len(rows)]
        batches.clear()
        return columns, untimed

    def _build_trace(self, process: ProcessData, names: list[str], name_ids: Array) -> Trace:
        from_gputop = process.saved_info is not None
        gpu, gpu_untimed = self._sort(process.on_gpu, from_gputop)
        host, host_untimed = self._sort(process.on_host, from_gputop)
        for part in (gpu, host):
            _renumber_names(part, name_ids)
            if "stack" in part:  # the table may be lost or damaged
                part["stack"] = np.where(part["stack"] > len(self.stacks.sites), 0, part["stack"])
        gpu["device"] = gpu["device"] % PROCESS_STRIDE
        timed = next((part for part in (gpu, host) if len(part["start"])), None)
        used = set(np.unique(gpu["device"]).tolist())
        info = process.saved_info or CaptureInfo(
            pid=process.pid,
            rank=process.rank,
            world_size=process.world_size,
            command=process.command or None,
            host=_safe_or_none(process.host),
            start_ns=int(timed["start"][0]) if timed else 0,
            end_ns=int(timed["end"].max()) if timed else 0,
            devices=tuple(
                replace(device, name=_safe_or_none(device.name))
                for device in process.devices.values()
                if device.id in used
            ),
        )
        info = _add_request_info(info, self.request_info) if self.request_info else info
        info = replace(info, command=info.command and mask_command(info.command))
        origin = TraceOrigin(
            path=safe_text(str(self.source.path)),
            format=self.format,
            untimed=gpu_untimed + host_untimed,
            threads={tid: safe_text(name) for tid, name in process.threads.items()},
            counters=process.counters,
            how_to_record=self.how_to_record,
        )
        host_trace = Trace(info, names, **host, stacks=self.stacks) if len(host["start"]) else None
        trace = Trace(info, names, **gpu, stacks=self.stacks, host=host_trace, origin=origin)
        if not from_gputop:
            trace = self._mend(refile_copy_kernels(infer_graph_ids(trace)))
        return self.complete_trace(trace)

    def _mend(self, trace: Trace) -> Trace:
        """Shorten impossible durations, and the window that they stretched."""
        has_tracks = self.format in (TraceFormat.KINETO, TraceFormat.JAX)
        mended, count = shorten_overruns(trace, zero_is_a_stream=has_tracks)
        if not count:
            return trace
        self.source.damage[Damage.OVERRUN] += count
        info = replace(trace.info, end_ns=int(mended.end.max()))
        host = trace.host and dataclasses.replace(trace.host, info=info)
        return dataclasses.replace(mended, info=info, host=host)

    def finish(self) -> list[Trace]:
        """Return a trace for each process with GPU work, or else one. The first has warnings."""
        safe = _StringTable()
        name_ids = np.array([safe[safe_text(text)] for text in self._names], np.uint32)
        processes = [self.processes[key] for key in sorted(self.processes)] or [ProcessData()]
        chosen = [process for process in processes if process.on_gpu] or [
            max(processes, key=lambda process: sum(len(b["kind"]) for b in process.on_host))
        ]
        names = list(safe)
        first, *others = [self._build_trace(process, names, name_ids) for process in chosen]
        damage = [fault.warning(count) for fault, count in self.source.damage.items() if count]
        return [first.with_warnings(*damage, *map(safe_text, self.warnings)), *others]
