"""Gathers any reader's events, and makes of them a sound trace for each process."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from gputop.base.masking import mask_command
from gputop.base.text import safe_text
from gputop.base.units import SECOND, format_count
from gputop.formats.graph_ids import infer_graph_ids
from gputop.formats.source import InputFile
from gputop.model.capture import CaptureInfo, CaptureRoute, Device
from gputop.model.trace import COLUMNS, PROCESS_STRIDE, Array, EventKind, Trace, TraceOrigin

MAX_TIME_NS = 1 << 62  # the year 2116; a sum of two such times still fits a column
NO_TIME = -MAX_TIME_NS  # for a start or an end that a file omits or garbles
_COLUMN_TYPES = COLUMNS | {"collective": ("<u4", 1)}
_HOST_COLUMNS = ("start", "end", "kind", "name", "stream", "correlation")
_MAX_ZERO_DISTANCE_NS = 60 * SECOND
_MAX_EVENT_NS = 7 * 24 * 3600 * SECOND

ColumnBatch = dict[str, Array]


@dataclass
class ProcessData:
    """What a reader learns of one process. Its texts need not be safe yet."""

    pid: int = 0
    rank: int | None = None
    command: str | None = None
    host: str | None = None
    devices: dict[int, Device] = field(default_factory=dict)
    threads: dict[int, str] = field(default_factory=dict)
    counters: list[tuple[str, dict[str, float]]] = field(default_factory=list)
    capture: CaptureInfo | None = None  # if gputop made the file
    on_gpu: list[ColumnBatch] = field(default_factory=list)
    on_host: list[ColumnBatch] = field(default_factory=list)


def _zero_column(key: str, count: int) -> Array:
    """Takes no memory."""
    kind, width = _COLUMN_TYPES[key]
    return np.broadcast_to(np.zeros((), kind), count if width == 1 else (count, width))


def _to_column(key: str, value: ArrayLike, count: int) -> Array:
    column = np.asarray(value).astype(_COLUMN_TYPES[key][0])
    return column if column.ndim else np.broadcast_to(column, _zero_column(key, count).shape)


def _pop_column(batches: list[ColumnBatch], key: str) -> Array:
    """Takes the column out of the batches, so that it is never held twice for long."""
    sizes = [len(batch["kind"]) for batch in batches]
    parts = [batch.pop(key, None) for batch in batches]
    if all(part is None for part in parts):
        return _zero_column(key, sum(sizes))
    return np.concatenate(
        [
            _zero_column(key, n) if part is None else part
            for part, n in zip(parts, sizes, strict=True)
        ]
    )


def _safe_or_none(text: str | None) -> str | None:
    return safe_text(text) if text else None


class _StringTable(dict[str, int]):
    def __missing__(self, text: str) -> int:
        return self.setdefault(text, len(self))


def _merge_capture_info(info: CaptureInfo, stamp: CaptureInfo) -> CaptureInfo:
    """PyTorch knows neither the job's pid on the host nor the monitor's numbers for its GPUs."""
    devices = info.devices
    if len(devices) == len(stamp.devices) == 1:
        devices = (replace(devices[0], gpu=stamp.devices[0].gpu, shared=stamp.devices[0].shared),)
    facts = {"pid": stamp.pid, "command": stamp.command, "host": stamp.host or info.host}
    rank = stamp.rank if info.rank is None else info.rank
    info = replace(info, rank=rank, clock=stamp.clock)
    warnings = (*map(safe_text, stamp.warnings), *info.warnings)
    return replace(info, **facts, devices=devices, warnings=warnings, via=CaptureRoute.KINETO)


class TraceBuilder:
    """`processes` is keyed by whatever tells them apart in the file.

    `how_to_record` is the advice for a file with no kernels, as in "run nsys with --trace=cuda".
    """

    def __init__(self, source: InputFile, format: str, how_to_record: str = "") -> None:
        self.source, self.format, self.how_to_record = source, format, how_to_record
        self.processes: dict[int, ProcessData] = defaultdict(ProcessData)
        self.base_ns = 0  # added to every time
        self.warnings: list[str] = []
        self.stamp: CaptureInfo | None = None
        self._names = _StringTable()

    def names(self, texts: Iterable[str]) -> list[int]:
        """Values for the `name` column."""
        return list(map(self._names.__getitem__, texts))

    def add(self, process: ArrayLike = 0, **values: ArrayLike) -> None:
        """Events in any order, as columns of a Trace; one value may stand for a whole column.

        `start`, `end`, `kind` and `name` are needed. Values must fit 64 bits, and ids wrap round.
        """
        count = len(np.asarray(values["start"]))
        if not count:
            return
        batch = {key: _to_column(key, value, count) for key, value in values.items()}
        owners, on_host = np.asarray(process), batch["kind"] >= EventKind.CALL
        for owner in np.unique(owners).tolist():
            own, target = owners == owner, self.processes[owner]
            if (rows := own & ~on_host).any():
                target.on_gpu.append({key: column[rows] for key, column in batch.items()})
            if (rows := own & on_host).any():
                target.on_host.append(
                    {key: batch[key][rows] for key in _HOST_COLUMNS if key in batch}
                )

    def _sound(self, start: Array, end: Array, own: bool) -> Array:
        """The rows with a real time. Other profilers write 0 for one that they never got."""
        later = start[(start > 0) & (start < MAX_TIME_NS)]
        first, spread = (int(later.min()), int(np.ptp(later))) if len(later) else (-MAX_TIME_NS, 0)
        far = start < first - min(max(100 * spread, SECOND // 10), _MAX_ZERO_DISTANCE_NS)
        known = (np.abs(start) < MAX_TIME_NS) & (np.abs(end) < MAX_TIME_NS)
        zero = known & ((start == 0) & (end == 0) | (start <= 0) & far) & (not own)
        known &= zero | (end - start < _MAX_EVENT_NS)
        backward = known & ~zero & (end < start)
        for rows, why in (
            (~known, "no readable time"),
            (zero, "a start time of zero or less"),
            (backward, "a negative duration"),
        ):
            self.source.damage[f"Left out as untimed: {{events}} with {why}."] += int(rows.sum())
        return np.flatnonzero(known & ~zero & ~backward)

    def _columns(self, batches: list[ColumnBatch], own: bool) -> tuple[dict[str, Any], int]:
        """In order of start, the longer first; and how many events were untimed."""
        start, end = _pop_column(batches, "start"), _pop_column(batches, "end")
        rows = self._sound(start, end, own)
        if not own:
            rows = rows[np.argsort(-end[rows], kind="stable")]
        rows = rows[np.argsort(start[rows], kind="stable")]
        untimed = len(start) - len(rows)
        columns = {"start": start[rows] + self.base_ns, "end": end[rows] + self.base_ns}
        del start, end
        # The kinds go last, since they tell each batch's length.
        for key in (*(key for key in _COLUMN_TYPES if key not in (*columns, "kind")), "kind"):
            column = _pop_column(batches, key)
            columns[key] = column[rows] if column.strides[0] else column[: len(rows)]
        batches.clear()
        return columns, untimed

    def _trace(self, process: ProcessData, names: list[str], renamed: Array) -> Trace:
        own = process.capture is not None
        (gpu, untimed), (host, more) = (
            self._columns(batches, own) for batches in (process.on_gpu, process.on_host)
        )
        for part in (gpu, host):
            part["name"] = renamed[part["name"]]
        marks = gpu.pop("collective")
        collective = np.where(marks, renamed[marks.astype(int) - 1] + 1, 0) if marks.any() else None
        gpu["device"] = gpu["device"] % PROCESS_STRIDE
        timed = next((part for part in (gpu, host) if len(part["start"])), None)
        used = set(np.unique(gpu["device"]).tolist())
        info = process.capture or CaptureInfo(
            pid=process.pid,
            rank=process.rank,
            command=process.command or None,
            host=_safe_or_none(process.host),
            start_ns=int(timed["start"][0]) if timed else 0,
            end_ns=int(timed["end"].max()) if timed else 0,
            devices=tuple(
                replace(d, name=_safe_or_none(d.name))
                for d in process.devices.values()
                if d.id in used
            ),
        )
        info = _merge_capture_info(info, self.stamp) if self.stamp else info
        info = replace(info, command=info.command and mask_command(info.command))
        threads = {tid: safe_text(name) for tid, name in process.threads.items()}
        path = safe_text(str(self.source.path))
        trace = Trace(
            info,
            names,
            **gpu,
            host=Trace(info, names, **host) if len(host["start"]) else None,
            collective=collective,
            origin=TraceOrigin(
                path, self.format, untimed + more, threads, process.counters, self.how_to_record
            ),
        )
        return trace if own else infer_graph_ids(trace)

    def finish(self) -> list[Trace]:
        """A trace for each process with GPU work, or else one. The first has the warnings."""
        safe = _StringTable()
        renamed = np.array([safe[safe_text(text)] for text in self._names], np.uint32)
        processes = [self.processes[key] for key in sorted(self.processes)] or [ProcessData()]
        chosen = [process for process in processes if process.on_gpu] or [
            max(processes, key=lambda process: sum(len(b["kind"]) for b in process.on_host))
        ]
        names = list(safe)
        first, *others = [self._trace(process, names, renamed) for process in chosen]
        damage = [
            text.replace("{events}", format_count(count, "event"))
            for text, count in self.source.damage.items()
            if count
        ]
        return [first.with_warnings(*damage, *map(safe_text, self.warnings)), *others]
