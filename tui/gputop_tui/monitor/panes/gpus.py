"""The GPU pane: a row for each GPU and MIG instance, and graphs in the rows to spare."""

from typing import NamedTuple

from rich.cells import cell_len

from gputop.base.units import format_rough_time
from gputop.model.config import Config
from gputop.model.metrics import GPU_METRICS, Metric
from gputop.model.snapshot import Gpu
from gputop.present.monitor.columns import (
    ALL_GPU_COLUMNS,
    Column,
    gpu_label,
    mig_as_gpu,
    mig_label,
    select_columns,
)
from gputop_tui.charts import MIN_CHART_HEIGHT, MIN_CHART_WIDTH, draw_side_by_side, draw_sparkline
from gputop_tui.drawing.text import (
    ACCENT,
    BOLD,
    DIM,
    ERROR,
    GOOD,
    NEUTRAL,
    PLAIN,
    SELECTED,
    TextLine,
    fit_width,
    severity_mark,
)
from gputop_tui.past import HistoryView
from gputop_tui.widgets.pane import ListPane

_METRICS_BY_KEY = {metric.key: metric for metric in GPU_METRICS}
_MIN_SPARKLINE_WIDTH, _DEFAULT_SPARKLINE_WIDTH = 7, 24
_MAX_ALERT_WIDTH = 20
_OPTIONAL_DROP_RANK = 6  # from this `spare` up, a column gives way to the history
_MAX_CHART_HEIGHT = 18
_BAR_STYLES = {"Util": GOOD, "Memory": NEUTRAL}
_MIG_COLUMNS = ("sm", "occ", "tensor", "dram", "memory")


class _GpuRow(NamedTuple):
    label: str
    gpu: Gpu
    figures: Gpu  # the GPU's own, or an instance's


class _ColumnLayout(NamedTuple):
    columns: list[Column[Gpu]]
    gap: int
    bar: int

    def cells(self, column: Column[Gpu]) -> int:
        return self.gap + column.width + (1 + self.bar if column.fraction and self.bar else 0)

    @property
    def width(self) -> int:
        return sum(map(self.cells, self.columns))

    def add_figures(self, line: TextLine, figures: Gpu, whole: bool) -> None:
        """Of a whole GPU, or of a MIG instance."""
        cells = ""
        for column in self.columns:
            text = column.text(figures) if whole or column.name in _MIG_COLUMNS else ""
            cells += text.rjust(self.gap + column.width)
            if column.fraction and self.bar:
                style = _BAR_STYLES[column.title]
                line.add(f"{cells} ").add_bar(column.fraction(figures), self.bar, style)
                cells = ""
        line.add(cells)


class GpuPane(ListPane):
    HEAD_LINES = 1
    HINTS = (
        "enter details",
        "c capture",
        "tab pane",
        "H host",
        "E events",
        "z enlarge",
        "space pause",
    )

    def __init__(
        self, interval_s: float, past: HistoryView | None = None, config: Config | None = None
    ) -> None:
        super().__init__()
        self._past, self._config = past or HistoryView(interval_s), config or Config()
        self.gpus: tuple[Gpu, ...] = ()
        self.waiting_for = "Asking the driver…"
        self._rows: list[_GpuRow] = []
        self._known: set[tuple[int, str]] = set()  # the graphs that have had a figure

    @property
    def row_count(self) -> int:
        return len(self._rows)

    @property
    def chosen(self) -> Gpu | None:
        return self._rows[min(self.cursor, len(self._rows) - 1)].gpu if self._rows else None

    def show(self, gpus: tuple[Gpu, ...]) -> None:
        self.gpus, self._rows, self.waiting_for = gpus, [], "No GPU was found."
        for gpu in gpus:
            self._rows.append(_GpuRow(gpu_label(gpu), gpu, gpu))
            for each in gpu.mig_instances:
                self._rows.append(_GpuRow(f" {mig_label(each)}", gpu, mig_as_gpu(gpu, each)))
            keys = (key for key in self._config.graphs if getattr(gpu, key) is not None)
            self._known.update((gpu.index, key) for key in keys)
        self.redraw()

    def action_details(self) -> None:
        if gpu := self.chosen:
            self.open_details(gpu)

    def chart_heights(self, width: int) -> list[int]:
        """The numbers of rows that graphs could fill, from the most down."""
        count = len(self.gpus) * bool(self._config.graphs)
        bands = sorted({count, -(-count // self._places(width))} - {0}, reverse=True)
        heights = range(_MAX_CHART_HEIGHT, MIN_CHART_HEIGHT - 1, -1)
        return [each * height for each in bands for height in heights]

    def _places(self, width: int) -> int:
        most = max(1, (width - 2) // MIN_CHART_WIDTH)
        return next(places for places in (8, 4, 2, 1) if places <= most)

    def _plan(self, width: int, room: int) -> _ColumnLayout:
        named = self._config.columns.gpu
        columns = [c for c in select_columns(ALL_GPU_COLUMNS, named, self.gpus) if c.name != "gpu"]
        gap, bar = (1, 5 * (width >= 60)) if width < 100 else (2, 6 if width < 180 else 14)
        # The power cap comes and goes from one sample to the next, and must not move the columns.
        alerts = [
            len(a.summary) + 3 for g in self.gpus for a in g.alerts[:1] if a.kind != "power_cap"
        ]
        tail = max(
            _MIN_SPARKLINE_WIDTH * (not named), min(max(alerts, default=0), _MAX_ALERT_WIDTH)
        )
        plan = _ColumnLayout(columns, gap, bar * (width >= 100 or not alerts))
        while (
            columns
            and (spare := max(reversed(columns), key=lambda c: c.drop_priority)).drop_priority
        ):
            wanted = (
                _DEFAULT_SPARKLINE_WIDTH
                if spare.drop_priority >= _OPTIONAL_DROP_RANK and not named
                else tail
            )
            if room - plan.width >= wanted:
                break
            columns.remove(spare)
        return plan

    def _tail(self, gpu: Gpu, width: int) -> TextLine:
        """Its history, of which its alerts cover the oldest part."""
        line = TextLine()
        # No column gives way to the power cap, so it is left out rather than cut short.
        alerts = [a for a in gpu.alerts if a.kind != "power_cap" or len(a.summary) <= width]
        if alerts:
            mark, style = severity_mark(alerts[0].severity)
            text = f"{mark.strip()} {', '.join(alert.summary for alert in alerts)}".strip()
            line.add(fit_width(text, width).rstrip(), style).add(" " * (line.width < width))
        if width - line.width >= _MIN_SPARKLINE_WIDTH or not (alerts or width < 1):
            line.extend(draw_sparkline(self._past, gpu, GPU_METRICS[0], width, line.width))
        return line

    def draw(self, width: int, height: int) -> list[TextLine]:
        if not self.gpus:
            return [TextLine(), TextLine(f"   {self.waiting_for}", DIM)]
        rows = self.visible_rows(height)
        title = " ".join(["GPU", *self.position(rows)])
        name_width = min(max(cell_len(row.label) for row in self._rows), max(8, width // 5))
        name_width = max(name_width, len(title))
        plan = self._plan(width, width - 3 - name_width)
        history = width - 3 - name_width - plan.width

        heading = ACCENT if self.active else DIM
        head = TextLine(" " + fit_width(title, name_width), heading)
        for column in plan.columns:
            head.add(
                fit_width(column.title.rjust(plan.gap + column.width), plan.cells(column)), heading
            )
        label = (
            f"Util, last {format_rough_time(history * self._past.usual_step_s(max(history, 1)))}"
            if history > 18
            else "history"
        )
        lines = [head.add(" " + fit_width(label * (history >= 7), history, left=False), heading)]
        for row in rows:
            label, gpu, figures = self._rows[row]
            chosen, whole = self.active and row == self.cursor, figures is gpu
            line = TextLine("▸" if chosen else " ", ACCENT)
            line.add(fit_width(label, name_width), SELECTED if chosen else BOLD if whole else PLAIN)
            lines.append(line)
            if gpu.error:
                line.add("  " + fit_width(f"! {gpu.error}", width - line.width - 3), ERROR)
                continue
            plan.add_figures(line, figures, whole)
            if whole:
                line.add(" ").extend(self._tail(gpu, history))
        return lines + self._charts(width, height - len(lines))

    def _graphs(self, gpu: Gpu) -> list[Metric]:
        keys = [key for key in self._config.graphs if (gpu.index, key) in self._known]
        return [_METRICS_BY_KEY[key] for key in keys or self._config.graphs[:1]]

    def _charts(self, width: int, height: int) -> list[TextLine]:
        """A band for each GPU if they fit, or else each one's first graph in a grid."""
        gpus, several = self.gpus, len(self.gpus) > 1
        places = min(self._places(width), len(gpus))
        if height >= MIN_CHART_HEIGHT * len(gpus):
            most = max(1, (width - 2) // MIN_CHART_WIDTH)
            bands = [
                [
                    (f"GPU {gpu.index}" * (several and not n), gpu, metric)
                    for n, metric in enumerate(self._graphs(gpu)[:most])
                ]
                for gpu in gpus
            ]
            places = max(map(len, bands))
        else:
            graphs = [(f"GPU {gpu.index}", gpu, m) for gpu in gpus for m in self._graphs(gpu)[:1]]
            bands = [graphs[first : first + places] for first in range(0, len(graphs), places)]
        if not any(bands) or (each := height // len(bands)) < MIN_CHART_HEIGHT:
            return []
        return [
            line
            for band in bands
            for line in draw_side_by_side(self._past, band, places, width, each)
        ]
