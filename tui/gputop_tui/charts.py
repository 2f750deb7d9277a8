"""Graphs of a metric's past, from one row high to a whole page."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from rich.style import Style

from gputop.base.units import format_local_time, format_rough_time
from gputop.history.series import subject_key
from gputop.model.metrics import Metric
from gputop.model.snapshot import Gpu
from gputop_tui.drawing.text import BOLD, DIM, LEVEL_GLYPHS, PLAIN, TextLine, fit_width
from gputop_tui.past import HistoryView, MetricSubject

CAPTURE_MARK = "◆"
MIN_CHART_HEIGHT, MIN_CHART_WIDTH = 4, 25
_AXIS_WIDTH = 9
_NO_SAMPLE_MARK = "·"
_MARK_STYLES = {_NO_SAMPLE_MARK: DIM, CAPTURE_MARK: BOLD}
_GLYPH_RUN_RE = re.compile(f"{_NO_SAMPLE_MARK}+|{CAPTURE_MARK}+|[{LEVEL_GLYPHS}]+")


@cache
def _colour_style(colour: str) -> Style:
    return Style(color=colour)


@lru_cache(maxsize=1024)
def _column_glyphs(filled: int | None, rows: int) -> str:
    """Its cells from the top down, with this many eighths filled."""
    if filled is None:
        return (_NO_SAMPLE_MARK * (rows > 1)).rjust(rows)
    return "".join(LEVEL_GLYPHS[min(8, max(0, filled - row * 8))] for row in reversed(range(rows)))


class Chart:
    """With no `span_s` it shows the last minute or two."""

    def __init__(
        self, past: HistoryView, row: MetricSubject, metric: Metric, width: int, span_s: float = 0
    ) -> None:
        width = max(width, 1)
        self.step_s = span_s / width if span_s else past.usual_step_s(width)
        self.span_s = self.step_s * width
        self.values = past.series(row, metric, width, self.step_s)
        self.known = [value for value in self.values if value is not None]
        self.top = metric.top(row, max(self.known, default=0))
        self.captures = past.captures(row, width, self.step_s)
        self._ink = _colour_style(metric.colour)

    def rows(self, count: int, marked: bool = True, first: int = 0) -> list[TextLine]:
        """From the top down, and from column `first` on. A measured 0 keeps a sliver."""
        top = self.top / (0.8 if count == 1 else 1)  # or it would run into the row above
        columns = [
            _column_glyphs(None if value is None else max(1, round(value / top * count * 8)), count)
            for value in self.values
        ]
        for column in self.captures if marked else ():
            columns[column] = CAPTURE_MARK + columns[column][1:]
        return [self._inked("".join(row)) for row in zip(*columns[first:], strict=True)]

    def cells(self, row: int = 0, rows: int = 1, marked: bool = True) -> list[tuple[str, Style]]:
        """One row, counted from the bottom."""
        segments = self.rows(rows, marked)[-1 - row].segments
        return [(cell, style or PLAIN) for text, style, _ in segments for cell in text]

    def _inked(self, text: str) -> TextLine:
        line = TextLine()
        for run in _GLYPH_RUN_RE.findall(text):
            line.add(run, _MARK_STYLES.get(run[0], self._ink if run.strip() else PLAIN))
        return line


def _draw_chart_rows(
    past: HistoryView, graphs: Sequence[tuple[MetricSubject, Metric]], columns: int, height: int
) -> tuple[list[TextLine], float]:
    """And the time that they span."""
    lines, span_s = [TextLine() for _ in range(height)], 0.0
    for row, metric in graphs:
        chart = Chart(past, row, metric, columns)
        span_s = chart.span_s
        for line, part in zip(lines, chart.rows(height, isinstance(row, Gpu)), strict=True):
            line.add("  ").extend(part)
    return lines, span_s


def draw_side_by_side(
    past: HistoryView,
    graphs: Sequence[tuple[str, MetricSubject, Metric]],
    places: int,
    width: int,
    height: int,
) -> list[TextLine]:
    """Captioned graphs, each with a label of its own before its metric's."""
    columns, shown = (width - 1) // places - 2, [graph[1:] for graph in graphs]
    key = columns, height, *((subject_key(row), metric.key) for row, metric in shown)
    lines, span_s = past.held(key, lambda: _draw_chart_rows(past, shown, columns, height - 1))
    caption = TextLine()
    for number, (label, row, metric) in enumerate(graphs):
        # The figure stands over the newest sample, at the right.
        title, value = f"{label} {metric.label} ".lstrip(), metric.text(metric.of(row))
        room, when = (
            columns - len(title) - len(value),
            "" if number else f"last {format_rough_time(span_s)}",
        )
        caption.add("  ").add(fit_width(when * (len(when) + 1 < room), room) + title, DIM).add(
            value
        )
    return [caption, *lines]


def draw_sparkline(
    past: HistoryView, row: MetricSubject, metric: Metric, width: int, first: int
) -> TextLine:
    """One row, from column `first` on."""
    key = subject_key(row), metric.key, width, first
    return past.held(key, lambda: Chart(past, row, metric, width).rows(1, first=first)[0])


def draw_large_chart(
    past: HistoryView, row: MetricSubject, metric: Metric, span_s: float, width: int, height: int
) -> tuple[list[TextLine], float]:
    """With a caption above, and both axes. Also gives the time that it spans."""
    columns = max(1, width - _AXIS_WIDTH - 2)
    chart = Chart(past, row, metric, columns, span_s)
    caption = TextLine(" " * (_AXIS_WIDTH + 1)).add(
        f"{metric.label} {metric.text(metric.of(row))}", BOLD
    )
    facts = [f"last {format_rough_time(chart.span_s)}"]
    end, track = past.end(row), past.track(row)
    if chart.known and track:
        facts.append(f"mean {metric.text(sum(chart.known) / len(chart.known))}")
        facts.append(f"peak {metric.text(track.peak(metric.key, end - chart.span_s, end))}")
    lines = [
        caption.add_fitting(facts + [f"{CAPTURE_MARK} capture"] * bool(chart.captures), width, DIM)
    ]
    rows = height - 2
    labels = {0: "0", rows - 1: metric.text(chart.top)}
    for step, part in zip(reversed(range(rows)), chart.rows(rows), strict=False):
        axis = TextLine(fit_width(labels.get(step, ""), _AXIS_WIDTH, left=False) + " ", DIM)
        lines.append(axis.extend(part))
    ticks = max(1, columns // 28)
    ruler = TextLine(" " * (_AXIS_WIDTH + 1))
    for tick in range(ticks if columns > 17 else 0):
        place = columns * tick // ticks
        ruler.pad(_AXIS_WIDTH + 1 + place).add(
            format_local_time(past.wall_time(end - (columns - 1 - place) * chart.step_s)), DIM
        )
    ruler.pad(width - 9).add(format_local_time(past.wall_time(end)), DIM)
    return [*lines, ruler], chart.span_s
