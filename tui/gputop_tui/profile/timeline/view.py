"""The state of an open trace: its report, the time on screen, the selection and the search."""

from collections.abc import Iterable, Sequence

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.report import build_report
from gputop.analysis.source.origins import Origin, find_origins
from gputop.base.arrays import Array
from gputop.errors.failure import Failure
from gputop.kernels.names import short_name, short_operator_name, shortest_name
from gputop.model.capture import CaptureInfo, RawCapture
from gputop.model.combined import combined
from gputop.model.report import Finding
from gputop.model.stacks import Site
from gputop.model.trace import EventKind, Trace
from gputop.present.report.steps import NO_STEP_TEXT
from gputop.store.captures import parse_capture
from gputop_tui.profile.timeline.evidence import find_evidence
from gputop_tui.profile.timeline.lanes import TimelineLane, split_into_lanes
from gputop_tui.profile.timeline.links import LaunchLinks
from gputop_tui.profile.timeline.marks import Marks
from gputop_tui.profile.timeline.timeline_trace import (
    GRAPH_LAUNCH,
    build_timeline_trace,
    is_agent_capture,
)

_MIN_SPAN_NS = 1000
_LABEL_WIDTH = 14
_MIN_IDLE_FRACTION = 0.02
_MAX_SAME_START_EVENTS = 100


def _lead_in_and_length_ns(trace: Trace, infos: Sequence[CaptureInfo]) -> tuple[int, int]:
    """Return the time before the first event, and that from there to the end.

    A job that works in bursts can leave most of a capture's window outside its events.
    """
    first, last = int(trace.start[0]), int(trace.end.max())
    windows = [info for info in infos if info.cupti_attached is not None]
    lead_in = first - min((info.start_ns for info in windows), default=first)
    tail = max((info.end_ns for info in windows if not info.unfinished), default=last) - last
    min_idle = _MIN_IDLE_FRACTION * (last - first)
    lead_in, tail = (idle if idle > min_idle else 0 for idle in (lead_in, tail))
    return lead_in, max(last - first + tail, _MIN_SPAN_NS)


class TraceView:
    """The traces of one run, analysed, and where the user is in them. It can be slow to make.

    An event is a row of `trace`, and a time is in nanoseconds from its first event. `colours` is
    shared by all views, so that a kernel keeps its colour.
    """

    def __init__(
        self, parts: Sequence[RawCapture | Trace], colours: dict[str, int], width: int
    ) -> None:
        self.traces = [part if isinstance(part, Trace) else parse_capture(part) for part in parts]
        self.pids = [trace.info.pid for trace in self.traces]
        self._combined = combined(self.traces)
        index = TraceIndex(self._combined)
        self.report = build_report(index)
        self.totals = {total.raw_name: total for total in self.report.kernels}
        self.trace = trace = build_timeline_trace(index)
        self.is_agent_capture = is_agent_capture(trace)
        infos = [each.info for each in self.traces]
        self.lead_in_ns, self.length_ns = _lead_in_and_length_ns(trace, infos)
        self.total_ns = self.lead_in_ns + self.length_ns

        self.lanes = split_into_lanes(trace)
        on_gpu = np.flatnonzero(trace.kind < EventKind.CALL)
        self.overview = TimelineLane("overview", on_gpu, trace) if len(on_gpu) else self.lanes[0]
        self._lane_numbers = np.empty(len(trace), np.int32)
        for number, lane in enumerate(self.lanes):
            self._lane_numbers[lane.events] = number
        self.links = LaunchLinks(trace, self.lanes)
        self.colours = colours
        for name in (*self.totals, *trace.names):
            colours.setdefault(name, len(colours))

        self.can_recapture = False
        self.errors: list[str] = []  # what failed around the capture
        self.file_status = ""  # where the monitor saved it; empty in the viewer
        self.position_label = ""  # among the open traces

        self.time_range: tuple[int, int] | None = None  # what the user has limited the tabs to
        self.range_report = self.report
        # Of the range too. An index is large, so it is kept only if there are stacks to show.
        self.source_index = self._whole_index = index if find_origins(index) else None
        self.marks: Marks | None = None
        self.highlight: tuple[int, int] | None = None  # what a finding or a row points at
        self.query = ""
        self.lists_all_lines = False
        self.matching_names = set(trace.names)
        self.matches: Array | None = None
        self.selected = 0
        self.start_ns, self.span_ns = 0, self.length_ns  # the part on screen
        self._open_on_top_kernel(width)

    def _open_on_top_kernel(self, width: int) -> None:
        """Zoom in on a typical call, until it or the gap after it is wide enough for a name."""
        if self.report.kernels:
            calls = self.calls_of(self.report.kernels[0].raw_name)
            calls = calls[len(calls) // 2 :][:15]
            lengths = self.trace.end[calls] - self.trace.start[calls]
            self.selected = int(calls[np.argsort(lengths)[len(calls) // 2]])
        start, end = self.interval(self.selected)
        index = int(np.searchsorted(self.lane.events, self.selected))
        starts = self.lane.start[max(0, index - width // 10) : index + width // 10 + 1]
        spacing = float(np.median(np.diff(starts))) if len(starts) > 1 else 0
        self._set_viewport(0, max(end - start, spacing) * width / _LABEL_WIDTH)
        self.centre_on((start + end) // 2)

    def add_errors(self, failures: Iterable[Failure]) -> None:
        self.errors += [failure.message_and_fix for failure in failures]

    @property
    def top_warnings(self) -> list[str]:
        """What went wrong or may mislead. The findings tab has it all."""
        report = self.report
        warnings = [*self.errors]
        if self.can_recapture and report.kernels and not report.step:
            warnings.append(f"{NO_STEP_TEXT} Press L to capture for longer.")
        return warnings + report.warnings

    @property
    def origins(self) -> list[Origin]:
        """Where the GPU events come from, within the range if there is one."""
        return find_origins(self.source_index) if self.source_index else []

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.span_ns

    @property
    def lane_number(self) -> int:
        return self.lane_of(self.selected)

    @property
    def lane(self) -> TimelineLane:
        return self.lanes[self.lane_number]

    def lane_of(self, event: int) -> int:
        return int(self._lane_numbers[event])

    def name_of(self, event: int) -> str:
        return self.trace.names[int(self.trace.name[event])]

    def site_of(self, event: int) -> Site:
        trace = self.trace
        if trace.stack is None or trace.kind[event] == GRAPH_LAUNCH:  # its nodes' may differ
            return Site()
        return trace.stacks[int(trace.stack[event])]

    def short_names(self, event: int) -> tuple[str, str]:
        """Return a name for a wide space, and one for a narrow space."""
        name = self.name_of(event)
        if self.trace.kind[event] >= EventKind.CALL:  # only a kernel has arguments to drop
            return name, short_operator_name(name)
        total = self.totals.get(name)
        return total.name if total else short_name(name), shortest_name(name)

    def interval(self, event: int) -> tuple[int, int]:
        origin = self.trace.start[0]
        return int(self.trace.start[event] - origin), int(self.trace.end[event] - origin)

    def _within_range(self, events: Array) -> Array:
        if not self.time_range:
            return events
        trace = self.trace
        start, end = (trace.start[0] + time for time in self.time_range)
        return np.compress((trace.end[events] >= start) & (trace.start[events] < end), events)

    def calls_of(self, name: str) -> Array:
        """Return a kernel's calls, within the range if there is one."""
        trace = self.trace
        has_name = trace.name == trace.names.index(name)
        return self._within_range(np.flatnonzero(has_name & (trace.kind == EventKind.KERNEL)))

    def mark(self, label: str, origins: Sequence[Origin]) -> None:
        """Mark the events of these origins, within the range, and see that one is selected."""
        self.marks = None
        if origins:
            among = self._within_range(self.overview.events)
            self.marks = Marks(label, origins, self.trace, among, [self.overview, *self.lanes])
            if not self.marks.is_marked[self.selected]:
                self.select_nearest(self.marks.costliest)

    def column_edges(self, columns: int) -> Array:
        return self.start_ns + np.arange(columns + 1) * self.span_ns // columns

    def set_range(self, time_range: tuple[int, int] | None) -> None:
        """Limit the tabs to a range. Its analysis can take a second, so call this on a thread."""
        report, source_index = self.report, self._whole_index
        if time_range:
            origin = int(self.trace.start[0])
            part = self._combined.between(origin + time_range[0], origin + time_range[1])
            report = build_report(index := TraceIndex(part, origin))
            source_index = index if find_origins(index) else None
        self.time_range = time_range
        self.range_report, self.source_index = report, source_index

    def _set_viewport(self, start_ns: float, span_ns: float) -> None:
        self.span_ns = int(min(max(span_ns, _MIN_SPAN_NS), self.length_ns))
        self.start_ns = int(min(max(start_ns, 0), self.length_ns - self.span_ns))

    def _is_on_screen(self, event: int) -> bool:
        start, end = self.interval(event)
        return end >= self.start_ns and start < self.end_ns

    def _keep_selection_on_screen(self) -> None:
        if not self._is_on_screen(self.selected):
            nearest = self.lane.nearest(self.start_ns + self.span_ns // 2)
            self.selected = nearest if self._is_on_screen(nearest) else self.selected

    def centre_on(self, time: int) -> None:
        self._set_viewport(time - self.span_ns / 2, self.span_ns)
        self._keep_selection_on_screen()

    def pan(self, screens: float) -> None:
        self.centre_on(self.start_ns + int(self.span_ns * (0.5 + screens)))

    def zoom(self, factor: float, around: int | None = None) -> None:
        """Zoom around a time: by default the selection's, or the middle if that is off screen."""
        if around is None:
            around = sum(self.interval(self.selected)) // 2
            if not self.start_ns <= around <= self.end_ns:
                around = self.start_ns + self.span_ns // 2
        span = min(max(self.span_ns / factor, _MIN_SPAN_NS), self.length_ns)
        self._set_viewport(around - (around - self.start_ns) * span / self.span_ns, span)
        self._keep_selection_on_screen()

    def fit(self) -> None:
        self._set_viewport(0, self.length_ns)

    def select(self, event: int) -> None:
        self.selected = event
        start, end = self.interval(event)
        if start < self.start_ns or end > self.end_ns:
            self.centre_on((start + end) // 2)

    def select_nearest(self, events: Array) -> None:
        if len(events):
            distances = np.abs(self.trace.start[events] - self.trace.start[self.selected])
            self.select(int(events[distances.argmin()]))

    def _starting_at(self, time: int) -> range:
        """Return the events that start at `time`, or else the next to start."""
        starts = self.trace.start
        first, last = np.searchsorted(starts, starts[0] + time + np.arange(2)).tolist()
        first = min(first, len(starts) - 1)
        return range(first, max(last, first + 1))[:_MAX_SAME_START_EVENTS]

    def go_to(self, at_us: float, duration_us: float | None, name: str) -> None:
        """Go to what the report points at: an interval, or the event of this name at a time."""
        start = round(at_us * 1000)
        end = start + round((duration_us or 0) * 1000)
        self.highlight = (start, end) if duration_us else None

        def score(event: int) -> tuple[bool, ...]:
            has_name = self.short_names(event)[0].lower().startswith(name.lower())
            is_exact = self.interval(event)[0] in (start, end)
            return has_name, is_exact, self.trace.kind[event] < EventKind.CALL

        self.selected = max((*self._starting_at(start), *self._starting_at(end)), key=score)
        start, end = self.highlight or self.interval(self.selected)
        if self.highlight or not self.span_ns / 50 < end - start < self.span_ns:
            self._set_viewport(0, (end - start) * (2.5 if self.highlight else 6))
        if self.highlight or start < self.start_ns or end > self.end_ns:
            self._set_viewport((start + end - self.span_ns) / 2, self.span_ns)

    def go_to_finding(self, finding: Finding) -> None:
        """Show a finding's example, and select its cause."""
        self.go_to(finding.at_us, finding.duration_us, "")
        if self.highlight:
            start, end = (int(self.trace.start[0]) + time for time in self.highlight)
            self.selected = find_evidence(self.trace, finding, self.selected, start, end)

    def change_lane(self, step: int) -> None:
        if 0 <= (number := self.lane_number + step) < len(self.lanes):
            self.select(self.lanes[number].nearest(sum(self.interval(self.selected)) // 2))

    def step(self, direction: int, among: Array | None = None) -> None:
        """Select the next or previous of these events, or of the marks, matches or lane."""
        if among is None and self.marks:
            among = self.marks.events
        elif among is None:
            among = self.lane.events if self.matches is None else self.matches
        if len(among):
            index = int(np.searchsorted(among, self.selected, "right" if direction > 0 else "left"))
            self.select(int(among[(index if direction > 0 else index - 1) % len(among)]))

    def search(self, query: str) -> None:
        self.query = query
        names = self.trace.names
        found = [query.casefold() in name.casefold() for name in names]
        self.matching_names = {name for name, hit in zip(names, found, strict=True) if hit}
        self.matches = np.flatnonzero(np.array(found)[self.trace.name]) if query else None
        if self.matches is not None:
            self.select_nearest(self.matches)
