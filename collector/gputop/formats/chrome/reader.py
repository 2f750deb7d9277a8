"""Reads Chrome-trace JSON: Kineto's of any age, JAX's, and gputop's own."""

import math
import re
from collections import Counter, defaultdict
from decimal import Decimal
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, cast

import numpy as np

from gputop.base.arrays import Array
from gputop.base.text import safe_text
from gputop.formats.builder import NO_TIME, ProcessData, TraceBuilder
from gputop.formats.chrome.event import (
    ChromeEvent,
    parse_dim3s,
    parse_times_ns,
    parse_uint,
    parse_uints,
)
from gputop.formats.chrome.header import parse_metadata
from gputop.formats.chrome.kineto import IGNORED_KIND, KIND_BY_CATEGORY, KinetoEvent
from gputop.formats.chrome.operator_args import OperatorArgs
from gputop.formats.chrome.pairs import pair_begin_end
from gputop.formats.chrome.sites import add_sites
from gputop.formats.chrome.stream import EventBatch, EventStream
from gputop.formats.chrome.tracks import (
    HASHED_TRACK_BIT,
    TrackId,
    TrackNames,
    track_number,
    track_numbers,
)
from gputop.formats.damage import Damage
from gputop.formats.hints import NO_KINETO_COUNTERS_NOTE
from gputop.formats.registry import FileReader
from gputop.formats.source import InputFile
from gputop.formats.xla import names as xla
from gputop.kernels.kinds import NameKind, name_pattern
from gputop.model.trace import EventKind, Trace, TraceFormat

_INTEGER_ARGS = ("context", "correlation", "graph", "node", "registers", "shared", "bytes")
_JAX_MAX_EVENTS = 1_000_000

_Complete = ChromeEvent | KinetoEvent


def recognises(source: InputFile) -> bool:
    return bool(re.match(rb'\s*(\{\s*["}]|\[\s*([{\]\[]|$))', source.head))


def _parse_counter_range(event: dict[str, Any]) -> tuple[str, dict[str, float]]:
    args = event["args"] if isinstance(event.get("args"), dict) else {}
    numbers = {k: float(Decimal(v)) for k, v in args.items() if type(v) in (int, float, Decimal)}
    values = {safe_text(key): value for key, value in numbers.items() if math.isfinite(value)}
    return safe_text(str(event.get("name"))), values


def _complete_trace(args: OperatorArgs, needs_sites: bool, trace: Trace) -> Trace:
    """Use up the operators' `correlation`, which until now has held their rows in `args`."""
    trace = add_sites(trace, args) if needs_sites else trace
    if host := trace.host:
        host.correlation[host.kind != EventKind.CALL] = 0
    return trace


def is_self_contained(events: EventBatch) -> bool:
    """Return whether a block's events mean the same whatever came before, and change no others."""
    return not isinstance(events[0], ChromeEvent) or not any(
        event.cat not in KIND_BY_CATEGORY if event.ph == "X" else event.ph in {"M", "B", "E"}
        for event in cast(list[ChromeEvent], events)
    )


class EventsRead(NamedTuple):
    """All that an `EventReader` keeps of self-contained events."""

    names: list[str]
    processes: dict[int, ProcessData]
    operator_args: OperatorArgs
    threads: dict[TrackId, tuple[TrackId, int]]
    event_counts: Counter[tuple[int, TrackId]]
    damage: Counter[Damage]


class EventReader:
    """Turns batches of events into a builder's columns."""

    def __init__(self, source: InputFile) -> None:
        self.builder = TraceBuilder(source, "give torch.profiler ProfilerActivity.CUDA")
        self.builder.format = TraceFormat.KINETO
        self._damage = source.damage
        self._from_gputop = b'"gputop"' in source.head  # only then can events have stacks
        self._tracks = TrackNames()
        self._operator_args = OperatorArgs()
        self._begin_end_marks: list[ChromeEvent] = []
        self._undecided: list[ChromeEvent] = []  # until their tracks have names
        self._threads: dict[TrackId, tuple[TrackId, int]] = {}  # each one's process and number
        self._event_counts: Counter[tuple[int, TrackId]] = Counter()  # by rank and pid

    def add_events(self, events: EventBatch, final: bool = False) -> None:
        """Sort events by category in one pass, since each pass adds 5% to the reading time."""
        by_category: dict[str, list[Any]] = defaultdict(list)
        for event in events:
            if type(event) is KinetoEvent:
                by_category[event.cat].append(event)
            elif type(event) is not ChromeEvent:
                continue
            elif event.ph == "X":
                by_category[event.cat].append(event)
            elif event.ph == "M":
                self._tracks.add_metadata(event)
            elif event.ph in {"B", "E"}:
                self._begin_end_marks.append(event)
        for unknown in [key for key in by_category if key not in KIND_BY_CATEGORY]:
            for event in by_category.pop(unknown):
                if not (final or self._tracks.has_names_for(event)):
                    self._undecided.append(event)
                elif known := self._tracks.categorise(event):
                    by_category[known.cat].append(known)
        parts = [(KIND_BY_CATEGORY[category], part) for category, part in by_category.items()]
        on_gpu = [part for part in parts if part[0] < EventKind.CALL]
        on_host = [part for part in parts if EventKind.CALL <= part[0] < IGNORED_KIND]
        for add, chosen in ((self._add_on_gpu, on_gpu), (self._add_on_host, on_host)):
            if chosen:
                kinds, lists = zip(*chosen, strict=True)
                add(list(chain(*lists)), np.repeat(kinds, list(map(len, lists))))

    def _shared_columns(self, events: list[_Complete], names: list[str]) -> dict[str, Any]:
        start, start_quoted = parse_times_ns([event.ts for event in events])
        length, length_quoted = parse_times_ns([event.dur for event in events])
        self._damage[Damage.QUOTED_TIMES] += int((start_quoted | length_quoted).sum())
        ranks = [event.args.rank for event in events]
        merged = ranks.count(None) < len(ranks)
        columns = {
            "process": parse_uints(ranks).astype(np.uint16) if merged else 0,
            "start": start,
            "end": np.where(length == NO_TIME, NO_TIME, start + length),
            "name": parse_uints(self.builder.intern_names(names)),
        }
        if self._from_gputop and any(stacks := [event.args.stack for event in events]):
            columns["stack"] = parse_uints(stacks)
        return columns

    def _name_column(self, names: list[str]) -> Array:
        """Return 1 more than each name's index, or 0 for an empty one."""
        ids = {name: self.builder.intern_name(name) + 1 for name in dict.fromkeys(names)} | {"": 0}
        return parse_uints([ids[name] for name in names])

    def _add_on_gpu(self, events: list[_Complete], kind: Array) -> None:
        args = [event.args for event in events]
        columns = self._shared_columns(events, [event.name for event in events])
        for key in (*_INTEGER_ARGS, "grid", "block"):
            if any(values := list(map(attrgetter(key), args))):
                columns[key] = parse_uints(values) if key in _INTEGER_ARGS else parse_dim3s(values)
        quoted = [a for a in args if str in (type(a.device), type(a.stream), type(a.bytes))]
        self._damage[Damage.QUOTED_IDS] += len(quoted)
        columns["device"] = parse_uints(
            [track_number(e.pid) if e.args.device is None else e.args.device for e in events]
        )
        columns["stream"] = parse_uints(
            [track_number(e.tid) if e.args.stream is None else e.args.stream for e in events]
        )
        if any(each.collective for each in args):
            columns["collective"] = self._name_column([str(a.collective or "") for a in args])
        if any(each.group_ranks for each in args):
            groups = [f"{a.group_name} {a.group_ranks}" if a.group_ranks else "" for a in args]
            columns["group"] = self._name_column(groups)
        if isinstance(owners := columns["process"], np.ndarray):
            for rank in np.unique(owners).tolist():
                self.builder.processes[rank].rank = rank
        self.builder.add(**columns, kind=kind)

    def _add_on_host(self, events: list[_Complete], kind: Array) -> None:
        names = [event.name for event in events]
        threads = [event.tid for event in events]
        if self._from_gputop:
            threads = [
                e.tid if e.args.thread is None else parse_uint(e.args.thread) for e in events
            ]
        columns = self._shared_columns(events, names)
        for thread in set(threads) - self._threads.keys():
            self._threads[thread] = events[threads.index(thread)].pid, track_number(thread)
        self._event_counts[parse_uint(events[-1].args.rank), events[-1].pid] += len(events)
        calls = np.flatnonzero(kind == EventKind.CALL.value).tolist()
        correlation = np.zeros(len(events), np.uint64)
        correlation[calls] = parse_uints([events[call].args.correlation for call in calls])
        operators = np.flatnonzero(kind == EventKind.OPERATOR.value).tolist()
        for position, row in self._operator_args.add([events[each].args for each in operators]):
            correlation[operators[position]] = row
        # Before 2022, annotations had the operators' category.
        for name in filter(name_pattern(NameKind.NUMBERED_PROFILER_STEP).match, set(names)):
            kind[columns["name"] == self.builder.intern_name(name)] = EventKind.RANGE
        stream = track_numbers(threads)
        self.builder.add(**columns, kind=kind, stream=stream, correlation=correlation)

    def export(self) -> EventsRead:
        names, processes = self.builder.export()
        return EventsRead(
            names, processes, self._operator_args, self._threads, self._event_counts, self._damage
        )

    def extend(self, later: EventsRead) -> None:
        """Add the events that follow in the file, which another reader has exported."""
        shift = self._operator_args.extend(later.operator_args)
        for batch in (batch for each in later.processes.values() for batch in each.on_host):
            rows = batch["correlation"]
            rows[(batch["kind"] != EventKind.CALL.value) & (rows != 0)] += shift
        self.builder.extend(later.names, later.processes)
        for thread, owner in later.threads.items():
            self._threads.setdefault(thread, owner)
        self._event_counts.update(later.event_counts)
        self._damage.update(later.damage)

    def _is_on_gpu(self, event: ChromeEvent) -> bool:
        known = event if event.cat in KIND_BY_CATEGORY else self._tracks.categorise(event)
        return bool(known and KIND_BY_CATEGORY[known.cat] < EventKind.CALL)

    def finish(self, stream: EventStream) -> TraceBuilder:
        builder, tracks = self.builder, self._tracks
        paired = pair_begin_end(self._begin_end_marks, self._damage, self._is_on_gpu)
        self.add_events(self._undecided + paired, final=True)
        threads = {
            number: tracks.threads.get((str(pid), str(tid)))
            or (tid if number & HASHED_TRACK_BIT else "")
            for tid, (pid, number) in self._threads.items()
        }
        for (rank, pid), _ in reversed(self._event_counts.most_common()):
            if (process := builder.processes.get(rank)) and not tracks.saw_xla:
                process.pid = parse_uint(pid)
                process.command = tracks.processes.get(str(pid))
        ranges = list(map(_parse_counter_range, stream.counter_ranges))
        if any(values for _, values in ranges):
            builder.processes[0].counters = ranges
        elif ranges or stream.counter_mode:
            builder.warnings.append(NO_KINETO_COUNTERS_NOTE)
        for process in builder.processes.values():
            process.threads = {tid: name for tid, name in threads.items() if isinstance(name, str)}
        if tracks.saw_xla:
            builder.format = TraceFormat.JAX
            builder.how_to_record = xla.HOW_TO_RECORD
            if 0.95 <= stream.event_count / _JAX_MAX_EVENTS <= 1.05:
                builder.warnings.append(
                    "JAX stops writing at about a million events, and this trace has that many, "
                    "so its end may be missing. The .xplane.pb file beside it has no such limit."
                )
        parse_metadata(builder, stream.metadata)
        needs_sites = builder.format == TraceFormat.KINETO and not builder.stacks.sites
        builder.complete_trace = partial(_complete_trace, self._operator_args, needs_sites)
        return builder


def read(source: InputFile) -> TraceBuilder:
    reader = EventReader(source)
    stream = EventStream(source)
    for events in stream.batches():
        reader.add_events(events)
    return reader.finish(stream)


READER = FileReader("Chrome trace", recognises, read, order=1)  # it accepts any JSON
