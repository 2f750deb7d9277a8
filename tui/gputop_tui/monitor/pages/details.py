"""The details page of a GPU, a process or the host."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from textual import events

from gputop.history.series import MAX_HISTORY_S, subject_key
from gputop.model.gpu import Gpu, Severity
from gputop.model.metrics import Metric
from gputop.model.snapshot import Process, Snapshot
from gputop_tui.drawing.styles import ACCENT, DIM, PLAIN, SELECTED, SEVERITY_MARKS
from gputop_tui.drawing.text import TextLine, fit_width, title_rule, wrap_hanging
from gputop_tui.keyboard import bindings
from gputop_tui.monitor.charts import Chart, draw_large_chart
from gputop_tui.monitor.history_view import HistoryView, Subject
from gputop_tui.monitor.pages.describe import Field, describe_subject
from gputop_tui.widgets.pane import ListPane

_ZOOM_SPANS_S = (0, 600, 3600, 6 * 3600, MAX_HISTORY_S)  # 0 is a chart's default span
_MIN_TWO_COLUMN_WIDTH = 120
_MIN_HEIGHT_FOR_CHART = 14
_GONE_NOTICE = "It is no longer listed. These are its last figures."


def _field_lines(fields: list[Field], width: int) -> list[TextLine]:
    return [
        line
        for label, text in fields
        if text
        for line in wrap_hanging(TextLine("   ").add(fit_width(label, 12), ACCENT), text, width)
    ]


def _find_index(subject: Subject, subjects: Sequence[Subject]) -> int | None:
    key = subject_key(subject)
    return next((n for n, other in enumerate(subjects) if subject_key(other) == key), None)


class DetailsPage(ListPane):
    """Lists a subject's notices, metrics and fields, under a chart of the selected metric."""

    KEYS = bindings.SCROLL_KEYS + bindings.DETAILS_KEYS
    HEADER_HEIGHT = 0

    def __init__(self, history: HistoryView, processes: Callable[[], list[Process]] = list) -> None:
        super().__init__()
        self.subject: Subject | None = None
        self._history = history
        self._listed_processes = processes  # those that [ and ] go through
        self._rows: list[Metric | TextLine] = []
        self._metric: Metric | None = None
        self._zoom = 0
        self._list_top = 0
        self._chart_only = False

    def open(self, subject: Subject) -> None:
        if type(subject) is not type(self.subject):
            self._metric = None
        self.subject = subject
        self._rows = []
        self._chart_only = False
        actions = ("c capture", "e environment", "K signal") if isinstance(subject, Process) else ()
        others = () if isinstance(subject, Snapshot) else ("[] others",)
        self.hints = "esc back", "↑↓ graph", "+- span", *actions, *others, "z enlarge"
        self.redraw()

    def _siblings(self, snapshot: Snapshot) -> Sequence[Subject]:
        """Return all in the snapshot that is of the subject's type."""
        if isinstance(self.subject, Process):
            return *snapshot.processes, *snapshot.ancestors
        return snapshot.gpus if isinstance(self.subject, Gpu) else (snapshot,)

    def action_switch(self, step: int) -> None:
        if self.subject and (snapshot := self._history.snapshot):
            is_process = isinstance(self.subject, Process)
            if others := self._listed_processes() if is_process else self._siblings(snapshot):
                self.open(others[((_find_index(self.subject, others) or 0) + step) % len(others)])

    def action_zoom(self, step: int) -> None:
        self._zoom = max(0, min(self._zoom - step, len(_ZOOM_SPANS_S) - 1))
        self.redraw()

    def action_enlarge(self) -> None:
        self._chart_only = not self._chart_only
        self.redraw()

    def select(self, row: int) -> None:
        row = max(0, min(row, self.row_count - 1))
        if self._rows and isinstance(metric := self._rows[row], Metric):
            self._metric = metric
        super().select(row)

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        if event.y >= self._list_top and not self._chart_only:
            self.select(self._top + event.y - self._list_top)

    def _set_rows(self, rows: list[Metric | TextLine]) -> None:
        """Replace the rows. The cursor stays with its metric as notices come and go."""
        old = self._rows
        is_on_metric = not old or isinstance(old[min(self.cursor, len(old) - 1)], Metric)
        metrics = [row for row in rows if isinstance(row, Metric)]
        self._rows = rows
        if self._metric not in metrics:
            self._metric = metrics[0] if metrics else None
        if is_on_metric:
            self.cursor = rows.index(self._metric) if self._metric else 0

    def _draw_row(self, subject: Subject, row: int, width: int, span_s: float) -> TextLine:
        if isinstance(metric := self._rows[row], TextLine):
            return metric.with_cursor() if row == self.cursor else metric
        cursor, style = ("▸", SELECTED) if row == self.cursor else (" ", PLAIN)
        value = metric.value(subject)
        line = TextLine(" ").add(f"{cursor} {metric.label:<15}{metric.format(value):>8}", style)
        if isinstance(subject, Gpu) and subject.other_sources:
            source = subject.source_of(metric.key) if value is not None else None
            source_width = max(len(other.source) for other in subject.other_sources)
            name = source if source and source != subject.source else ""
            line.add(" " + fit_width(name, source_width), DIM)
        if (chart_width := width - line.width - 2) > 0:
            chart = Chart(self._history, subject, metric, chart_width, span_s)
            line.add(" ").extend(chart.draw(1, show_captures=False)[0])
        return line

    def _draw_chart_and_rows(
        self, subject: Subject, width: int, height: int
    ) -> tuple[list[TextLine], str]:
        """Draw the main column. Return its lines, and a label that says which rows show."""
        chart_height = 0
        if self._chart_only:
            chart_height = height - 1
        elif height >= _MIN_HEIGHT_FOR_CHART:
            chart_height = max(height * 3 // 8, min(height - 1 - self.row_count, height // 2))
        lines: list[TextLine] = []
        span_s: float = _ZOOM_SPANS_S[self._zoom]
        if self._metric and chart_height > 2:
            lines, span_s = draw_large_chart(
                self._history, subject, self._metric, span_s, width, chart_height
            )
        self._list_top = 1 + len(lines)
        if self._chart_only:
            return lines, ""
        rows = self.visible_rows(height - self._list_top)
        lines += [self._draw_row(subject, row, width, span_s) for row in rows]
        return lines, self.scroll_label(rows, "rows ")

    def draw(self, width: int, height: int) -> list[TextLine]:
        history = self._history
        if self.subject is None or history.snapshot is None:
            return []
        index = _find_index(self.subject, siblings := self._siblings(history.snapshot))
        subject = self.subject = self.subject if index is None else siblings[index]
        history.pin(subject)
        snapshot = history.unfiltered or history.snapshot
        title, metrics, notices, fields = describe_subject(subject, snapshot)
        if index is None:
            notices.insert(0, (Severity.WARNING, _GONE_NOTICE))
            fields = [(label, text) for label, text in fields if label != "State"]
        track = history.track(subject)
        known = [
            m for m in metrics if m.value(subject) is not None or (track and track.has_data(m.key))
        ]
        fields.append(("Unknown", ", ".join(m.label for m in metrics if m not in known)))

        # A GPU's fields stand in a column at the side, if they fit there.
        side_width = min(70, width * 2 // 5)
        has_side = width >= _MIN_TWO_COLUMN_WIDTH and known and isinstance(subject, Gpu)
        side = _field_lines(fields, side_width) if has_side else []
        if len(side) >= height or self._chart_only:
            side = []
        main_width = width - side_width if side else width
        notice_lines = [
            line
            for severity, text in notices
            for line in wrap_hanging(TextLine(" ").add(*SEVERITY_MARKS[severity]), text, main_width)
        ]
        self._set_rows([*notice_lines, *known, *([] if side else _field_lines(fields, width))])
        lines, scroll_label = self._draw_chart_and_rows(subject, main_width, height)
        if side:
            lines = [
                TextLine().extend(left).pad(main_width).extend(right)
                for left, right in zip_longest(lines, side, fillvalue=TextLine())
            ]
        return [title_rule(title, [scroll_label], width, focused=True), *lines]
