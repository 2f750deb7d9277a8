"""Charts of a metric's history, from one row high to a whole page."""

import re
from collections.abc import Sequence
from functools import lru_cache

from rich.style import Style

from gputop.base.units import format_local_time, format_rough_time
from gputop.history.series import subject_key
from gputop.model.gpu import Gpu
from gputop.model.metrics import Metric
from gputop_tui.drawing.styles import BOLD, DIM, PLAIN
from gputop_tui.drawing.text import LEVEL_GLYPHS, TextLine, fit_width
from gputop_tui.monitor.history_view import HistoryView, Subject

CAPTURE_MARK = "◆"
MIN_CHART_HEIGHT = 4
_MIN_CHART_WIDTH = 25
_AXIS_WIDTH = 9
_NO_SAMPLE_MARK = "·"
_MARK_STYLES = {_NO_SAMPLE_MARK: DIM, CAPTURE_MARK: BOLD}
_GLYPH_RUN_RE = re.compile(f"{_NO_SAMPLE_MARK}+|{CAPTURE_MARK}+|[{LEVEL_GLYPHS}]+")

LabelledChart = tuple[str, Subject, Metric]  # the label goes before the metric's own


@lru_cache(maxsize=1024)
def _column_glyphs(eighths: int | None, height: int) -> str:
    """Return a column's cells from the top down, with this many eighths of a cell filled."""
    if eighths is None:
        return _NO_SAMPLE_MARK.rjust(height) if height > 1 else " "
    return "".join(LEVEL_GLYPHS[min(8, max(0, eighths - y * 8))] for y in reversed(range(height)))


class Chart:
    """One metric over `span_s`, with a value for each column. 0 is the last minute or two."""

    def __init__(
        self, history: HistoryView, subject: Subject, metric: Metric, width: int, span_s: float = 0
    ) -> None:
        width = max(width, 1)
        self.step_s = span_s / width if span_s else history.default_step_s(width)
        self.span_s = self.step_s * width
        self.values = history.series(subject, metric, width, self.step_s)
        self.samples = [value for value in self.values if value is not None]
        self.y_max = metric.axis_max(subject, max(self.samples, default=0))
        self.capture_columns = history.capture_columns(subject, width, self.step_s)
        self._style = Style.parse(metric.colour)  # which is cached

    def draw(self, height: int, first: int = 0, show_captures: bool = True) -> list[TextLine]:
        """Draw the rows from the top down, from column `first` on. A measured 0 keeps a sliver."""
        top = self.y_max / (0.8 if height == 1 else 1)  # or it would run into the row above
        columns = [
            _column_glyphs(None if y is None else max(1, round(y / top * height * 8)), height)
            for y in self.values
        ]
        if show_captures:
            for column in self.capture_columns:
                columns[column] = CAPTURE_MARK + columns[column][1:]
        return [self._style_row("".join(row)) for row in zip(*columns[first:], strict=True)]

    def _style_row(self, text: str) -> TextLine:
        line = TextLine()
        for run in _GLYPH_RUN_RE.findall(text):
            line.add(run, _MARK_STYLES.get(run[0], self._style if run.strip() else PLAIN))
        return line


def max_charts_per_row(width: int) -> int:
    return max(1, (width - 2) // _MIN_CHART_WIDTH)


def draw_side_by_side(
    history: HistoryView, charts: Sequence[LabelledChart], per_row: int, width: int, height: int
) -> list[TextLine]:
    """Draw a row of charts under their captions, each as wide as if there were `per_row`."""
    columns = (width - 1) // per_row - 2

    def draw_bodies() -> tuple[list[TextLine], float]:
        lines = [TextLine() for _ in range(height - 1)]
        for _, subject, metric in charts:
            chart = Chart(history, subject, metric, columns)
            rows = chart.draw(height - 1, show_captures=isinstance(subject, Gpu))
            for line, row in zip(lines, rows, strict=True):
                line.add("  ").extend(row)
        return lines, history.default_step_s(max(columns, 1)) * max(columns, 1)

    key = columns, height, *((subject_key(subject), metric.key) for _, subject, metric in charts)
    lines, span_s = history.cached(key, draw_bodies)
    caption = TextLine()
    for number, (label, subject, metric) in enumerate(charts):
        # The value stands over the newest sample, at the right.
        title = f"{label} {metric.label} ".lstrip()
        value = metric.format(metric.value(subject))
        free = columns - len(title) - len(value)
        span = "" if number else f"last {format_rough_time(span_s)}"
        caption.add("  ").add(fit_width(span if len(span) + 1 < free else "", free) + title, DIM)
        caption.add(value)
    return [caption, *lines]


def draw_sparkline(
    history: HistoryView, subject: Subject, metric: Metric, width: int, first: int
) -> TextLine:
    """Draw a chart of one row, from column `first` on."""
    key = subject_key(subject), metric.key, width, first
    return history.cached(key, lambda: Chart(history, subject, metric, width).draw(1, first)[0])


def draw_large_chart(
    history: HistoryView, subject: Subject, metric: Metric, span_s: float, width: int, height: int
) -> tuple[list[TextLine], float]:
    """Draw a chart with a caption and both axes. Return its lines and the time that it spans."""
    columns = max(1, width - _AXIS_WIDTH - 2)
    chart = Chart(history, subject, metric, columns, span_s)
    end = history.end_time(subject)
    notes = [f"last {format_rough_time(chart.span_s)}"]
    if chart.samples and (track := history.track(subject)):
        notes.append(f"mean {metric.format(sum(chart.samples) / len(chart.samples))}")
        notes.append(f"peak {metric.format(track.peak(metric.key, end - chart.span_s, end))}")
    if chart.capture_columns:
        notes.append(f"{CAPTURE_MARK} capture")
    margin = " " * (_AXIS_WIDTH + 1)
    caption = TextLine(margin).add(f"{metric.label} {metric.format(metric.value(subject))}", BOLD)
    lines = [caption.add_if_fits(notes, width, DIM)]

    rows = height - 2
    labels = {0: "0", rows - 1: metric.format(chart.y_max)}
    for y, row in zip(reversed(range(rows)), chart.draw(rows), strict=False):
        label = fit_width(labels.get(y, ""), _AXIS_WIDTH, align_left=False)
        lines.append(TextLine(f"{label} ", DIM).extend(row))

    ruler = TextLine(margin)
    ticks = max(1, columns // 28) if columns > 17 else 0
    for tick in range(ticks):
        column = columns * tick // ticks
        time = history.wall_time(end - (columns - 1 - column) * chart.step_s)
        ruler.pad(len(margin) + column).add(format_local_time(time), DIM)
    ruler.pad(width - 9).add(format_local_time(history.wall_time(end)), DIM)
    return [*lines, ruler], chart.span_s
