"""The GPU pane: a row for each GPU and MIG instance, and charts in the rows that are left."""

from collections.abc import Callable
from typing import NamedTuple

from rich.cells import cell_len

from gputop.base.units import format_rough_time
from gputop.model.config import Config
from gputop.model.gpu import GRAPHED_GPU_METRICS, Gpu
from gputop.model.metrics import Metric
from gputop.present.monitor import columns
from gputop.present.monitor.columns import Column, gpu_label, mig_as_gpu, mig_label
from gputop_tui.drawing import styles
from gputop_tui.drawing.text import TextLine, fit_width
from gputop_tui.monitor import charts
from gputop_tui.monitor.history_view import HistoryView
from gputop_tui.widgets.pane import ListPane

_METRICS_BY_KEY = {metric.key: metric for metric in GRAPHED_GPU_METRICS}
_UTILIZATION = GRAPHED_GPU_METRICS[0]
_MIN_SPARKLINE_WIDTH = 7
_DEFAULT_SPARKLINE_WIDTH = 24
_MAX_ALERT_WIDTH = 20
_OPTIONAL_DROP_PRIORITY = 6  # from here up, a column gives way to a sparkline of the default width
_MAX_CHART_HEIGHT = 18
_BAR_STYLES = {"Util": styles.GOOD, "Memory": styles.NEUTRAL}
_MIG_COLUMNS = ("sm", "occ", "tensor", "dram", "memory")


class _GpuRow(NamedTuple):
    label: str
    gpu: Gpu
    values: Gpu  # the GPU itself, or one of its MIG instances in the form of a GPU


class _ColumnLayout(NamedTuple):
    columns: list[Column[Gpu]]
    gap: int
    bar_width: int

    def width_of(self, column: Column[Gpu]) -> int:
        bar = 1 + self.bar_width if column.bar_fraction and self.bar_width else 0
        return self.gap + column.width + bar

    @property
    def width(self) -> int:
        return sum(map(self.width_of, self.columns))

    def add_values(self, line: TextLine, values: Gpu, is_whole_gpu: bool) -> None:
        cells = ""
        for column in self.columns:
            text = column.format(values) if is_whole_gpu or column.name in _MIG_COLUMNS else ""
            cells += text.rjust(self.gap + column.width)
            if column.bar_fraction and self.bar_width:
                style = _BAR_STYLES[column.title]
                line.add(f"{cells} ").add_bar(column.bar_fraction(values), self.bar_width, style)
                cells = ""
        line.add(cells)


def _charts_per_row(width: int) -> int:
    return next(count for count in (8, 4, 2, 1) if count <= charts.max_charts_per_row(width))


class GpuPane(ListPane):
    HEADER_HEIGHT = 1
    hints = (
        *("enter details", "c capture", "tab pane"),
        *("H host", "E events", "z enlarge", "space pause"),
    )

    def __init__(
        self, history: HistoryView, config: Config, open_details: Callable[[Gpu], None]
    ) -> None:
        super().__init__()
        self._history = history
        self._config = config
        self._open_details = open_details
        self.gpus: tuple[Gpu, ...] = ()
        self.placeholder = "Asking the driver…"
        self._rows: list[_GpuRow] = []
        self._measured: set[tuple[int, str]] = set()  # each GPU and metric that has had a value

    def show(self, gpus: tuple[Gpu, ...]) -> None:
        self.gpus = gpus
        self.placeholder = "No GPU was found."
        self._rows = []
        for gpu in gpus:
            self._rows.append(_GpuRow(gpu_label(gpu), gpu, gpu))
            for mig in gpu.mig_instances:
                self._rows.append(_GpuRow(f" {mig_label(mig)}", gpu, mig_as_gpu(gpu, mig)))
            keys = (key for key in self._config.graphs if getattr(gpu, key) is not None)
            self._measured.update((gpu.index, key) for key in keys)
        self.redraw()

    def action_details(self) -> None:
        if self._rows:
            self._open_details(self._rows[min(self.cursor, len(self._rows) - 1)].gpu)

    def chart_heights(self, width: int) -> list[int]:
        """Return the numbers of rows that the charts could fill, the best first."""
        count = len(self.gpus) if self._config.graphs else 0
        band_counts = sorted({count, -(-count // _charts_per_row(width))} - {0}, reverse=True)
        heights = range(_MAX_CHART_HEIGHT, charts.MIN_CHART_HEIGHT - 1, -1)
        return [bands * height for bands in band_counts for height in heights]

    def _fit_columns(self, width: int, available: int) -> _ColumnLayout:
        """Drop columns until the rest, and the alerts or the sparkline, fit in `available`."""
        configured = self._config.columns.gpu
        selected = columns.select_columns(columns.ALL_GPU_COLUMNS, configured, self.gpus)
        shown = [column for column in selected if column.name != "gpu"]
        # The power cap comes and goes from one sample to the next, and must not move the columns.
        alerts = [a for gpu in self.gpus for a in gpu.alerts[:1] if a.kind != "power_cap"]
        alert_width = min(max((len(a.summary) + 3 for a in alerts), default=0), _MAX_ALERT_WIDTH)
        tail_width = alert_width if configured else max(alert_width, _MIN_SPARKLINE_WIDTH)
        if width >= 100:
            layout = _ColumnLayout(shown, gap=2, bar_width=6 if width < 180 else 14)
        else:
            layout = _ColumnLayout(shown, gap=1, bar_width=5 if width >= 60 and not alerts else 0)
        # Of columns with one priority, the rightmost goes first.
        for column in sorted(shown, key=lambda column: column.drop_priority)[::-1]:
            is_optional = column.drop_priority >= _OPTIONAL_DROP_PRIORITY and not configured
            wanted = _DEFAULT_SPARKLINE_WIDTH if is_optional else tail_width
            if not column.drop_priority or available - layout.width >= wanted:
                break
            shown.remove(column)
        return layout

    def _draw_tail(self, gpu: Gpu, width: int) -> TextLine:
        """Draw the end of a row: a sparkline, whose oldest part the GPU's alerts cover."""
        line = TextLine()
        # No column gives way to the power cap, so it is left out rather than cut short.
        alerts = [a for a in gpu.alerts if a.kind != "power_cap" or len(a.summary) <= width]
        if alerts:
            mark, style = styles.SEVERITY_MARKS[alerts[0].severity]
            text = f"{mark.strip()} {', '.join(alert.summary for alert in alerts)}".strip()
            line.add(fit_width(text, width).rstrip(), style).add(" " if line.width < width else "")
        if width - line.width >= (_MIN_SPARKLINE_WIDTH if alerts else 1):
            line.extend(charts.draw_sparkline(self._history, gpu, _UTILIZATION, width, line.width))
        return line

    def _draw_header(self, title: str, layout: _ColumnLayout, tail_width: int) -> TextLine:
        text = f" {title}"
        for column in layout.columns:
            heading = column.title.rjust(layout.gap + column.width)
            text += fit_width(heading, layout.width_of(column))
        label = "history" if tail_width >= _MIN_SPARKLINE_WIDTH else ""
        if tail_width > 18:
            span_s = tail_width * self._history.default_step_s(tail_width)
            label = f"Util, last {format_rough_time(span_s)}"
        text += " " + fit_width(label, tail_width, align_left=False)
        return TextLine(text, styles.ACCENT if self.active else styles.DIM)

    def draw(self, width: int, height: int) -> list[TextLine]:
        if not self.gpus:
            return [TextLine(), TextLine(f"   {self.placeholder}", styles.DIM)]
        rows = self.visible_rows(height)
        title = "GPU" + self.scroll_label(rows, " ")
        name_width = min(max(cell_len(row.label) for row in self._rows), max(8, width // 5))
        name_width = max(name_width, len(title))
        layout = self._fit_columns(width, width - 3 - name_width)
        tail_width = width - 3 - name_width - layout.width
        lines = [self._draw_header(title.ljust(name_width), layout, tail_width)]
        for row in rows:
            label, gpu, values = self._rows[row]
            is_whole_gpu = values is gpu
            cursor, style = " ", styles.BOLD if is_whole_gpu else styles.PLAIN
            if self.active and row == self.cursor:
                cursor, style = "▸", styles.SELECTED
            line = TextLine(cursor, styles.ACCENT).add(fit_width(label, name_width), style)
            lines.append(line)
            if gpu.error:
                line.add("  " + fit_width(f"! {gpu.error}", width - line.width - 3), styles.ERROR)
                continue
            layout.add_values(line, values, is_whole_gpu)
            if is_whole_gpu:
                line.add(" ").extend(self._draw_tail(gpu, tail_width))
        return lines + self._draw_charts(width, height - len(lines))

    def _charted_metrics(self, gpu: Gpu) -> list[Metric]:
        keys = [key for key in self._config.graphs if (gpu.index, key) in self._measured]
        return [_METRICS_BY_KEY[key] for key in keys or self._config.graphs[:1]]

    def _draw_charts(self, width: int, height: int) -> list[TextLine]:
        """Draw a band of charts for each GPU if they fit, or else each one's first in a grid."""
        gpus = self.gpus
        if height >= charts.MIN_CHART_HEIGHT * len(gpus):
            bands = []
            for gpu in gpus:
                metrics = self._charted_metrics(gpu)[: charts.max_charts_per_row(width)]
                label = f"GPU {gpu.index}" if len(gpus) > 1 else ""
                bands.append([("" if n else label, gpu, m) for n, m in enumerate(metrics)])
            per_row = max(map(len, bands))
        else:
            per_row = min(_charts_per_row(width), len(gpus))
            grid = [(f"GPU {g.index}", g, m) for g in gpus for m in self._charted_metrics(g)[:1]]
            bands = [grid[first : first + per_row] for first in range(0, len(grid), per_row)]
        if not any(bands) or (band_height := height // len(bands)) < charts.MIN_CHART_HEIGHT:
            return []
        return [
            line
            for band in bands
            for line in charts.draw_side_by_side(self._history, band, per_row, width, band_height)
        ]
