"""An open capture: its analysis, the stretch of time on screen and the selection."""

from collections.abc import Sequence

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.report import build_report
from gputop.kernels.names import short_name, shortest_name
from gputop.model.capture import CaptureInfo, RawCapture
from gputop.model.combined import combined
from gputop.model.trace import Array, EventKind, Trace
from gputop.present.report.paragraphs import NO_STEP_TEXT
from gputop.store.captures import parse_capture
from gputop_tui.profile.timeline.lanes import TimelineLane, split_into_lanes
from gputop_tui.profile.timeline.links import LaunchLinks
from gputop_tui.profile.timeline.timeline_trace import build_timeline_trace, is_agent_capture

_MIN_SPAN_NS = 1000
_LABEL_WIDTH = 14
_AUTOGRAD_PREFIX = "autograd::engine::evaluate_function: "
_MIN_IDLE_FRACTION = 0.02


def _lead_and_length_ns(trace: Trace, infos: Sequence[CaptureInfo]) -> tuple[int, int]:
    """The time before the first event, and from there to the end.

    A job that works in bursts can leave most of a capture's window outside its events.
    """
    first, last = int(trace.start[0]), int(trace.end.max())
    windows = [info for info in infos if info.cupti_attached is not None]
    lead = first - min((info.start_ns for info in windows), default=first)
    tail = max((info.end_ns for info in windows if not info.unfinished), default=last) - last
    lead, tail = (quiet * (quiet > _MIN_IDLE_FRACTION * (last - first)) for quiet in (lead, tail))
    return lead, max(last - first + tail, _MIN_SPAN_NS)


class TraceView:
    """`colours` is shared by all captures, so that a kernel keeps its colour.

    `trace` holds the events of every process, the host's among them; `traces` are the files.
    `report` is of all of it, and `shown` of the `range` that the user chose, if any.
    """

    def __init__(
        self,
        captured: RawCapture | Trace,
        colours: dict[str, int],
        width: int,
        others: Sequence[RawCapture | Trace] = (),
    ) -> None:
        self.traces = [
            each if isinstance(each, Trace) else parse_capture(each) for each in (captured, *others)
        ]
        self.pids = [trace.info.pid for trace in self.traces]
        study = TraceIndex(combined(self.traces))
        self._whole, self.report = study.trace, build_report(study)
        self.range_report = self.report
        self.range: tuple[int, int] | None = None
        self.highlight: tuple[int, int] | None = None  # what a finding or a row points at
        trace = self.trace = build_timeline_trace(study)
        self.is_capture = is_agent_capture(trace)
        self.live = False  # whether its job can be captured again
        self.lanes = split_into_lanes(trace)
        on_gpu = np.flatnonzero(trace.kind < EventKind.CALL)
        self.overview = TimelineLane("overview", on_gpu, trace) if len(on_gpu) else self.lanes[0]
        self.lead, self.length = _lead_and_length_ns(trace, [each.info for each in self.traces])
        self._lane_of = np.empty(len(trace), np.int32)
        for number, lane in enumerate(self.lanes):
            self._lane_of[lane.events] = number
        self.links = LaunchLinks(trace, self.lanes)

        self.totals = {total.raw_name: total for total in self.report.kernels}
        for name in (*self.totals, *trace.names):
            colours.setdefault(name, len(colours))
        self.colours = colours
        self.troubles: list[str] = []  # what failed around the capture
        self.saved = self.place = self.query = ""
        self.matching = set(trace.names)
        self._matches: Array | None = None

        self.selected = 0
        self.start, self.span = 0, self.length
        self._open_on_top_kernel(width)

    @property
    def remarks(self) -> list[str]:
        """What to read first; the findings tab has it all."""
        report = self.report
        short = self.live and report.kernels and not report.step
        offer = [f"{NO_STEP_TEXT} Press L to capture for longer."] * bool(short)
        return [*self.troubles, *(f.message for f in report.findings[:1]), *offer, *report.warnings]

    def restrict(self, stretch: tuple[int, int] | None) -> None:
        """This can take a second, so the screen does it off its own thread."""
        origin, shown = int(self.trace.start[0]), self.report
        if stretch:
            part = self._whole.between(origin + stretch[0], origin + stretch[1])
            shown = build_report(TraceIndex(part, origin))
        self.range, self.range_report = stretch, shown

    def _open_on_top_kernel(self, width: int) -> None:
        """Close enough that it, or the gap after it, has room for a name."""
        if self.report.kernels:
            calls = self.calls_of(self.report.kernels[0].raw_name)
            calls = calls[len(calls) // 2 :][:15]  # of these, the one of typical length
            lengths = self.trace.end[calls] - self.trace.start[calls]
            self.selected = int(calls[np.argsort(lengths)[len(calls) // 2]])
        start, end = self.interval(self.selected)
        place = int(np.searchsorted(self.lane.events, self.selected))
        around = self.lane.start[max(0, place - width // 10) : place + width // 10 + 1]
        usual_pitch = float(np.median(np.diff(around))) if len(around) > 1 else 0
        self._place(0, max(end - start, usual_pitch) * width / _LABEL_WIDTH)
        self.centre_on((start + end) // 2)

    @property
    def lane_number(self) -> int:
        return self.lane_of(self.selected)

    @property
    def lane(self) -> TimelineLane:
        return self.lanes[self.lane_number]

    def name_of(self, event: int) -> str:
        return self.trace.names[int(self.trace.name[event])]

    def interval(self, event: int) -> tuple[int, int]:
        origin = self.trace.start[0]
        return int(self.trace.start[event] - origin), int(self.trace.end[event] - origin)

    def short_names(self, event: int) -> tuple[str, str]:
        """For a wide place and for a narrow one. Only a kernel's has arguments to drop."""
        name = self.name_of(event)
        if self.trace.kind[event] >= EventKind.CALL:
            return name, name.removeprefix("aten::").removeprefix(_AUTOGRAD_PREFIX)
        return short_name(name), shortest_name(name)

    def process_of(self, event: int) -> CaptureInfo:
        return self.trace.process_of(int(self.trace.device[event]))

    def linked_events(self, event: int) -> Array:
        return self.links.linked_events(event)

    def lane_of(self, event: int) -> int:
        return int(self._lane_of[event])

    def calls_of(self, name: str) -> Array:
        """In the range, if there is one."""
        named = self.trace.name == self.trace.names.index(name)
        calls = np.flatnonzero(named & (self.trace.kind == EventKind.KERNEL))
        if not self.range:
            return calls
        start, end = (self.trace.start[0] + time for time in self.range)
        return np.compress(
            (self.trace.end[calls] >= start) & (self.trace.start[calls] < end), calls
        )

    def edges(self, columns: int) -> Array:
        return self.start + np.arange(columns + 1) * self.span // columns

    def _place(self, start: float, span: float) -> None:
        self.span = int(min(max(span, _MIN_SPAN_NS), self.length))
        self.start = int(min(max(start, 0), self.length - self.span))

    def _on_screen(self, event: int) -> bool:
        start, end = self.interval(event)
        return end >= self.start and start < self.start + self.span

    def _keep_selection_in_sight(self) -> None:
        if not self._on_screen(self.selected):
            nearest = self.lane.nearest(self.start + self.span // 2)
            self.selected = nearest if self._on_screen(nearest) else self.selected

    def centre_on(self, time: int) -> None:
        self._place(time - self.span / 2, self.span)
        self._keep_selection_in_sight()

    def pan(self, screens: float) -> None:
        self.centre_on(self.start + int(self.span * (0.5 + screens)))

    def zoom(self, factor: float, around: int | None = None) -> None:
        """By default around the selection, or around the middle if that is out of sight."""
        if around is None:
            middle = sum(self.interval(self.selected)) // 2
            visible = self.start <= middle <= self.start + self.span
            around = middle if visible else self.start + self.span // 2
        span = min(max(self.span / factor, _MIN_SPAN_NS), self.length)
        self._place(around - (around - self.start) * span / self.span, span)
        self._keep_selection_in_sight()

    def fit(self) -> None:
        self._place(0, self.length)

    def select(self, event: int) -> None:
        self.selected = event
        start, end = self.interval(event)
        if start < self.start or end > self.start + self.span:
            self.centre_on((start + end) // 2)

    def show(self, at_us: float, duration_us: float | None, name: str) -> None:
        """Go to a place in the report: a stretch, or the event of this name that starts there."""
        start = round(at_us * 1000)
        end = start + round((duration_us or 0) * 1000)
        self.highlight = (start, end) if duration_us else None

        def fit(event: int) -> tuple[bool, ...]:
            named = self.short_names(event)[0].lower().startswith(name.lower())
            return (
                named,
                self.interval(event)[0] in (start, end),
                self.trace.kind[event] < EventKind.CALL,
            )

        self.selected = max((*self.links.starting_at(start), *self.links.starting_at(end)), key=fit)
        start, end = self.highlight or self.interval(self.selected)
        if self.highlight or not self.span / 50 < end - start < self.span:
            self._place(0, (end - start) * (2.5 if self.highlight else 6))
        if self.highlight or start < self.start or end > self.start + self.span:
            self._place((start + end - self.span) / 2, self.span)

    def change_lane(self, step: int) -> None:
        if 0 <= self.lane_number + step < len(self.lanes):
            lane = self.lanes[self.lane_number + step]
            self.select(lane.nearest(sum(self.interval(self.selected)) // 2))

    def step(self, direction: int, among: Array | None = None) -> None:
        """Select the next or previous of these events, else of the matches, else of the lane."""
        if among is None:
            among = self.lane.events if self._matches is None else self._matches
        if len(among):
            after = int(np.searchsorted(among, self.selected, "right" if direction > 0 else "left"))
            self.select(int(among[(after - (direction < 0)) % len(among)]))

    def select_nearest(self, events: Array) -> None:
        if len(events):
            times = self.trace.start[events] - self.trace.start[self.selected]
            self.select(int(events[np.abs(times).argmin()]))

    def search(self, query: str) -> None:
        self.query = query
        found = [query.casefold() in name.casefold() for name in self.trace.names]
        self.matching = {name for name, hit in zip(self.trace.names, found, strict=True) if hit}
        self._matches = np.flatnonzero(np.array(found)[self.trace.name]) if query else None
        if self._matches is not None:
            self.select_nearest(self._matches)

    @property
    def match_count(self) -> int:
        return 0 if self._matches is None else len(self._matches)
