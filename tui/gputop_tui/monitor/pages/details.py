"""The details of a GPU, a process or the host, with a graph of any of its figures."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from textual import events

from gputop.history.series import MAX_HISTORY_S, subject_key
from gputop.model.metrics import Metric
from gputop.model.snapshot import Gpu, Process, Severity, Snapshot
from gputop_tui import keys
from gputop_tui.charts import Chart, draw_large_chart
from gputop_tui.drawing.text import (
    ACCENT,
    DIM,
    PLAIN,
    SELECTED,
    TextLine,
    fit_width,
    severity_mark,
    title_rule,
    wrap_hanging,
)
from gputop_tui.monitor.pages.describe import Fact, describe_subject
from gputop_tui.past import HistoryView, MetricSubject
from gputop_tui.widgets.pane import ListPane

_ZOOM_SPANS_S = (0, 600, 3600, 6 * 3600, MAX_HISTORY_S)  # the first is the usual one
_MIN_TWO_COLUMN_WIDTH = 120
_MIN_HEIGHT_FOR_CHART = 14
_LABEL_WIDTH = 15
_GONE_NOTICE = "It is no longer listed. These are its last figures."


def _fact_lines(facts: list[Fact], width: int) -> list[TextLine]:
    return [
        line
        for label, text in facts
        if text
        for line in wrap_hanging(TextLine("   ").add(fit_width(label, 12), ACCENT), text, width)
    ]


class DetailsPage(ListPane):
    KEYS = keys.SCROLL_KEYS + keys.DETAILS_KEYS
    HEAD_LINES = 0

    def __init__(
        self, past: HistoryView, processes: Callable[[], Sequence[Process]] = tuple
    ) -> None:
        """`processes` gives those that [ and ] go through."""
        super().__init__()
        self._past, self._processes = past, processes
        self.subject: MetricSubject | None = None
        self._rows: list[Metric | TextLine] = []
        self._metric: Metric | None = None
        self._zoom, self._list_top = 0, 0
        self._graph_only = False

    @property
    def hints(self) -> tuple[str, ...]:
        own = ("c capture", "e environment", "K signal") * isinstance(self.subject, Process)
        others = ("[] others",) * (not isinstance(self.subject, Snapshot))
        return "esc back", "↑↓ graph", "+- span", *own, *others, "z enlarge"

    @property
    def row_count(self) -> int:
        return len(self._rows)

    def open(self, subject: MetricSubject) -> None:
        if type(subject) is not type(self.subject):
            self._metric = None
        self.subject, self._rows, self._graph_only = subject, [], False
        self.redraw()

    def _peers(self) -> tuple[MetricSubject, ...]:
        if (snapshot := self._past.snapshot) is None:
            return ()
        if isinstance(self.subject, Process):
            return *snapshot.processes, *snapshot.ancestors
        return snapshot.gpus if isinstance(self.subject, Gpu) else (snapshot,)

    def _place(self, peers: Sequence[MetricSubject]) -> int | None:
        wanted = self.subject and subject_key(self.subject)
        return next((n for n, row in enumerate(peers) if subject_key(row) == wanted), None)

    def action_other(self, step: int) -> None:
        peers = self._processes() if isinstance(self.subject, Process) else self._peers()
        if peers:
            self.open(peers[((self._place(peers) or 0) + step) % len(peers)])

    def action_zoom(self, step: int) -> None:
        self._zoom = max(0, min(self._zoom - step, len(_ZOOM_SPANS_S) - 1))
        self.redraw()

    def action_enlarge(self) -> None:
        self._graph_only = not self._graph_only
        self.redraw()

    def choose(self, row: int) -> None:
        row = max(0, min(row, self.row_count - 1))
        if self._rows and isinstance(metric := self._rows[row], Metric):
            self._metric = metric
        super().choose(row)

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        if event.y >= self._list_top and not self._graph_only:
            self.choose(self._top + event.y - self._list_top)

    def _metric_line(
        self, row: MetricSubject, metric: Metric, chosen: bool, width: int, span_s: float
    ) -> TextLine:
        line = TextLine(" ").add(
            f"{'▸' if chosen else ' '} {metric.label:<{_LABEL_WIDTH}}{metric.text(metric.of(row)):>8}",
            SELECTED if chosen else PLAIN,
        )
        if isinstance(row, Gpu) and row.other_sources:
            source = row.source_of(metric.key) if metric.of(row) is not None else None
            room = max(len(origin.source) for origin in row.other_sources)
            line.add(" " + fit_width((source or "") * (source != row.source), room), DIM)
        if (room := width - line.width - 2) > 0:
            line.add(" ").add_cells(
                Chart(self._past, row, metric, room, span_s).cells(marked=False)
            )
        return line

    def _set_rows(self, rows: list[Metric | TextLine]) -> None:
        """The cursor stays with its graph as notices come and go."""
        follows = not self._rows or isinstance(
            self._rows[min(self.cursor, len(self._rows) - 1)], Metric
        )
        metrics = [row for row in rows if isinstance(row, Metric)]
        self._rows = rows
        if self._metric not in metrics:
            self._metric = metrics[0] if metrics else None
        if follows:
            self.cursor = rows.index(self._metric) if self._metric else 0

    def draw(self, width: int, height: int) -> list[TextLine]:
        if self.subject is None or self._past.snapshot is None:
            return []
        place = self._place(peers := self._peers())
        row = self.subject = self.subject if place is None else peers[place]
        self._past.keep(row)
        title, metrics, notices, facts = describe_subject(
            row, self._past.unselected or self._past.snapshot
        )
        track = self._past.track(row)
        known = [m for m in metrics if m.of(row) is not None or (track and track.has_data(m.key))]
        facts = [fact for fact in facts if place is not None or fact[0] != "State"]
        facts.append(("Unknown", ", ".join(m.label for m in metrics if m not in known)))

        side_width = min(70, width * 2 // 5)
        beside = width >= _MIN_TWO_COLUMN_WIDTH and known and isinstance(row, Gpu)
        side = _fact_lines(facts, side_width) if beside else []
        if len(side) >= height or self._graph_only:
            side = []
        left = width - side_width if side else width
        above = [
            line
            for severity, text in [(Severity.WARNING, _GONE_NOTICE)] * (place is None) + notices
            for line in wrap_hanging(TextLine(" ").add(*severity_mark(severity)), text, left)
        ]
        self._set_rows([*above, *known, *([] if side else _fact_lines(facts, width))])

        chart_rows = 0
        if self._metric and (self._graph_only or height >= _MIN_HEIGHT_FOR_CHART):
            chart_rows = max(height * 3 // 8, min(height - 1 - self.row_count, height // 2))
            chart_rows = height - 1 if self._graph_only else chart_rows
        lines: list[TextLine] = []
        span_s: float = _ZOOM_SPANS_S[self._zoom]
        if self._metric and chart_rows > 2:
            lines, span_s = draw_large_chart(
                self._past, row, self._metric, span_s, left, chart_rows
            )
        self._list_top = 1 + len(lines)
        rows = range(0) if self._graph_only else self.visible_rows(height - self._list_top)
        for number in rows:
            if isinstance(item := self._rows[number], Metric):
                lines.append(self._metric_line(row, item, number == self.cursor, left, span_s))
            else:
                lines.append(item.marked("▸") if number == self.cursor else item)
        if side:
            lines = [
                TextLine().extend(own).pad(left).extend(other)
                for own, other in zip_longest(lines, side, fillvalue=TextLine())
            ]
        position = [] if self._graph_only else [f"rows {text}" for text in self.position(rows)]
        return [title_rule(title, position, width, True), *lines]
