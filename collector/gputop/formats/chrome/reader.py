"""Reads Chrome-trace JSON: Kineto's of any age, JAX's, and gputop's own."""

import math
import re
from collections import Counter, defaultdict
from decimal import Decimal
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from gputop.base.text import safe_text
from gputop.formats.builder import NO_TIME, Builder
from gputop.formats.chrome.event import Event, integer, integers, nanoseconds, shapes
from gputop.formats.chrome.header import read_head
from gputop.formats.chrome.pairs import paired
from gputop.formats.chrome.stream import EventStream
from gputop.formats.chrome.tracks import Id, Tracks, track_number
from gputop.formats.source import Source
from gputop.model.counters import NO_KINETO_COUNTERS
from gputop.model.trace import CALL, COPY, FRAME, KERNEL, MEMSET, OPERATOR, RANGE, Array

# These repeat other events, or time something that is not work.
_IGNORED = 255
_CATEGORIES = {
    KERNEL: "kernel",
    COPY: "gpu_memcpy memcpy",
    MEMSET: "gpu_memset memset",
    CALL: "cuda_runtime cuda_driver runtime xpu_runtime mtia_runtime privateuse1_runtime",
    RANGE: "user_annotation",
    OPERATOR: "cpu_op operator",
    FRAME: "python_function",
    _IGNORED: "trace gpu_user_annotation cuda_sync cuda_event overhead cuda_profiler_range",
}
_KINDS = {
    spelling: kind
    for kind, names in _CATEGORIES.items()
    for name in names.split()
    for spelling in (name, name.title())
}
_NUMBERS = ("context", "correlation", "graph", "node", "registers", "shared", "bytes")
_JAX_MOST_EVENTS = 1_000_000


def recognises(source: Source) -> bool:
    return bool(re.match(rb'\s*(\{\s*["}]|\[\s*([{\]\[]|$))', source.head))


def _counters(event: dict[str, Any]) -> tuple[str, dict[str, float]]:
    args = event["args"] if isinstance(event.get("args"), dict) else {}
    numbers = {k: float(Decimal(v)) for k, v in args.items() if type(v) in (int, float, Decimal)}
    values = {safe_text(key): value for key, value in numbers.items() if math.isfinite(value)}
    return safe_text(str(event.get("name"))), values


class _Reader:
    def __init__(self, source: Source) -> None:
        self.builder = Builder(source, "kineto", "give torch.profiler ProfilerActivity.CUDA")
        self._damage = source.damage
        self._tracks = Tracks()
        self._halves: list[Event] = []
        self._undecided: list[Event] = []
        self._threads: dict[Id, tuple[Id, int]] = {}  # each one's process and number
        self._owners: Counter[tuple[int, Id]] = Counter()
        self._count = 0

    def take(self, events: list[Event]) -> None:
        self._count += len(events)
        self._add(events, final=False)

    def _add(self, events: list[Event], final: bool) -> None:
        """In one pass over the events, as each costs a twentieth of the reading."""
        by_category: dict[str, list[Event]] = defaultdict(list)
        for event in events:
            if event.ph == "X":
                by_category[event.cat].append(event)
            elif event.ph == "M":
                self._tracks.name(event)
            elif event.ph in {"B", "E"}:
                self._halves.append(event)
        for strange in [by_category.pop(key) for key in list(by_category) if key not in _KINDS]:
            for event in strange:
                if not (final or self._tracks.known(event)):
                    self._undecided.append(event)
                elif found := self._tracks.categorised(event):
                    by_category[found.cat].append(found)
        parts = [(_KINDS[category], part) for category, part in by_category.items()]
        for add, chosen in (
            (self._on_gpu, [each for each in parts if each[0] < CALL]),
            (self._on_host, [each for each in parts if CALL <= each[0] < _IGNORED]),
        ):
            if chosen:
                kinds, lists = zip(*chosen, strict=True)
                add(list(chain(*lists)), np.repeat(kinds, list(map(len, lists))))

    def _common(self, events: list[Event], names: list[str]) -> dict[str, Any]:
        start, quoted = nanoseconds([event.ts for event in events])
        length, also = nanoseconds([event.dur for event in events])
        self._damage["Times written as strings were read as numbers, in {events}."] += int(
            (quoted | also).sum()
        )
        ranks = [event.args.rank for event in events]
        merged = ranks.count(None) < len(ranks)
        return {
            "process": integers(ranks).astype(np.uint16) if merged else 0,
            "start": start,
            "end": np.where(length == NO_TIME, NO_TIME, start + length),
            "name": np.fromiter(self.builder.names(names), np.uint32, len(names)),
        }

    def _on_gpu(self, events: list[Event], kind: Array) -> None:
        args = [event.args for event in events]
        columns = self._common(events, [event.name for event in events])
        for key in (*_NUMBERS, "grid", "block"):
            values = list(map(attrgetter(key), args))
            if values.count(None) < len(values):
                columns[key] = integers(values) if key in _NUMBERS else shapes(values)
        odd = sum(str in (type(a.device), type(a.stream), type(a.bytes)) for a in args)
        self._damage["Ids or sizes written as strings were read as numbers, in {events}."] += odd
        for key, track in (("device", "pid"), ("stream", "tid")):
            columns[key] = integers(
                [
                    track_number(getattr(event, track)) if value is None else value
                    for event, value in zip(events, map(attrgetter(key), args), strict=True)
                ]
            )
        if any(each.collective for each in args):
            names = self.builder.names([str(each.collective or "") for each in args])
            columns["collective"] = np.where([bool(a.collective) for a in args], names, -1) + 1
        if isinstance(owners := columns["process"], np.ndarray):
            for rank in np.unique(owners).tolist():
                self.builder.processes[rank].rank = rank
        self.builder.add(**columns, kind=kind)

    def _on_host(self, events: list[Event], kind: Array) -> None:
        names, threads = [event.name for event in events], [event.tid for event in events]
        columns = self._common(events, names)
        for thread in (distinct := set(threads)) - self._threads.keys():
            self._threads[thread] = events[threads.index(thread)].pid, track_number(thread)
        self._owners[integer(events[-1].args.rank), events[-1].pid] += len(events)
        calls = np.flatnonzero(kind == CALL).tolist()
        correlation = np.zeros(len(events), np.uint64)
        correlation[calls] = integers([events[call].args.correlation for call in calls])
        # Before 2022, annotations had the operators' category.
        for name in set(names):
            if name.startswith("ProfilerStep#"):
                kind[columns["name"] == self.builder.names([name])[0]] = RANGE
        numbers = {thread: self._threads[thread][1] for thread in distinct}
        stream = np.fromiter(map(numbers.get, threads), np.uint32, len(threads))
        self.builder.add(**columns, kind=kind, stream=stream, correlation=correlation)

    def _is_on_gpu(self, event: Event) -> bool:
        found = event if event.cat in _KINDS else self._tracks.categorised(event)
        return bool(found and _KINDS[found.cat] < CALL)

    def finish(self, stream: EventStream) -> Builder:
        builder, tracks = self.builder, self._tracks
        self._add(self._undecided + paired(self._halves, self._damage, self._is_on_gpu), final=True)
        threads = {
            number: tracks.threads.get((str(pid), str(tid))) or ("" if number >> 31 == 0 else tid)
            for tid, (pid, number) in self._threads.items()
        }
        for (rank, pid), _ in reversed(self._owners.most_common()):
            if (process := builder.processes.get(rank)) and not tracks.saw_xla:
                process.pid, process.command = integer(pid), tracks.processes.get(str(pid))
        ranges = list(map(_counters, stream.counter_ranges))
        if any(values for _, values in ranges):
            builder.processes[0].counters = ranges
        elif ranges or stream.counter_mode:
            builder.warnings.append(NO_KINETO_COUNTERS)
        for process in builder.processes.values():
            process.threads = {tid: name for tid, name in threads.items() if isinstance(name, str)}
        if tracks.saw_xla:
            builder.format = "jax"
            builder.how_to_record = "check that JAX runs on the GPU and finds libcupti"
            if 0.95 <= self._count / _JAX_MOST_EVENTS <= 1.05:
                builder.warnings.append(
                    "JAX stops writing at about a million events, and this trace has that many, "
                    "so its end may be missing. Trace fewer steps, or set python_tracer_level to 0."
                )
        read_head(builder, stream.outside)
        return builder


def read(source: Source) -> Builder:
    reader, stream = _Reader(source), EventStream(source)
    for events in stream.batches():
        reader.take(events)
        events.clear()  # while they are in the processor's cache, and for the next to reuse
    return reader.finish(stream)
