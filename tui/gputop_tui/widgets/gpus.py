"""The GPU pane: a row for each GPU, with bars and history."""

from collections import defaultdict, deque
from collections.abc import Callable
from itertools import islice

from rich.cells import cell_len
from rich.style import Style

from gputop.model.columns import GPU_COLUMNS, Column, gpu_label, ratio
from gputop.model.snapshot import Gpu
from gputop.model.units import UNKNOWN, percent, size, whole
from gputop_tui.drawing import ACCENT, BOLD, CALM, CHOSEN, DIM, ERROR, GOOD, PLAIN, Line, fit, level
from gputop_tui.widgets.pane import ListPane

Fraction = Callable[[Gpu], float | None]

_SAMPLES_KEPT = 400
_SHORTEST_HISTORY = 7
_NARROWEST_CHART = 25
_BAR_STYLES = {"Util": GOOD, "Memory": CALM}


def _utilization(gpu: Gpu) -> float | None:
    return ratio(gpu.utilization_pct, 100)


# title, height, present value, colour
_CHARTS: tuple[tuple[str, Fraction, Callable[[Gpu], str], Style], ...] = (
    ("Util", _utilization, lambda gpu: percent(gpu.utilization_pct), GOOD),
    (
        "SM active",
        lambda gpu: ratio(gpu.sm_active_pct, 100),
        lambda gpu: percent(gpu.sm_active_pct),
        Style(color="magenta"),
    ),
    (
        "Memory",
        lambda gpu: ratio(gpu.memory_used_bytes, gpu.memory_total_bytes),
        lambda gpu: size(gpu.memory_used_bytes),
        CALM,
    ),
    (
        "Power",
        lambda gpu: ratio(gpu.power_w, gpu.power_limit_w),
        lambda gpu: whole(gpu.power_w, "W"),
        Style(color="yellow"),
    ),
)


def _span(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


class GpuPane(ListPane):
    HEAD_LINES = 1
    HINTS = ("c capture", "tab pane", "enter details", "z enlarge", "space pause")

    def __init__(self, interval_s: float) -> None:
        super().__init__()
        self._interval_s = interval_s
        self.gpus: tuple[Gpu, ...] = ()
        self._history: dict[int, deque[Gpu]] = defaultdict(lambda: deque(maxlen=_SAMPLES_KEPT))

    @property
    def row_count(self) -> int:
        return len(self.gpus)

    def show(self, gpus: tuple[Gpu, ...]) -> None:
        self.gpus = gpus
        for gpu in gpus:
            self._history[gpu.index].append(gpu)
        self.redraw()

    def action_details(self) -> None:
        if self.gpus:
            gpu = self.gpus[self.cursor]
            facts = [("UUID", gpu.uuid or UNKNOWN), *([("Error", gpu.error)] if gpu.error else [])]
            facts += [(c.title, f"{c.text(gpu):<11} {c.meaning}") for c in GPU_COLUMNS[1:]]
            self.post_message(self.Details(f"GPU {gpu_label(gpu)}", facts))

    def _past(self, gpu: Gpu, fraction: Fraction, width: int) -> list[float | None]:
        """Oldest first. A measured 0 keeps a sliver, to tell it from no sample."""
        values = map(fraction, islice(reversed(self._history[gpu.index]), width))
        past = [None if value is None else max(value, 1e-9) for value in values]
        return [None] * (width - len(past)) + past[::-1]

    def draw(self, width: int, height: int) -> list[Line]:
        if not self.gpus:
            return [Line(), Line("   Asking the driver…", DIM)]
        self.lines_in_a_row = max(1, (height - 1) // len(self.gpus))
        if self.lines_in_a_row < 4:
            self.lines_in_a_row = 1
        rows = self.visible_rows(height)
        gap, bar = (1, 5) if width < 100 else (2, 6 if width < 140 else 14)
        name_width = min(max(cell_len(gpu_label(gpu)) for gpu in self.gpus), max(8, width // 7))
        name_width = max(name_width, len(" ".join(["GPU", *self.position(rows)])))

        def cells(column: Column[Gpu]) -> int:
            return gap + column.width + (1 + bar if column.fraction and bar else 0)

        columns = list(GPU_COLUMNS[1:])
        if width < 60:
            bar = 0
        while (history := width - 3 - name_width - sum(map(cells, columns))) < _SHORTEST_HISTORY:
            spare = max(reversed(columns), key=lambda column: column.spare)
            if not spare.spare:
                break
            columns.remove(spare)

        heading = ACCENT if self.active else DIM
        head = Line(" " + fit(" ".join(["GPU", *self.position(rows)]), name_width), heading)
        for column in columns:
            head.add(fit(column.title.rjust(gap + column.width), cells(column)), heading)
        span = _span(history * self._interval_s)
        label = f"Util, last {span}" if history > 18 else "history"
        lines = [head.add(" " + fit(label, history, left=False), heading)]
        for row in rows:
            gpu = self.gpus[row]
            chosen = self.active and row == self.cursor
            line = Line("▸" if chosen else " ", ACCENT)
            line.add(fit(gpu_label(gpu), name_width), CHOSEN if chosen else BOLD)
            if gpu.error:
                line.add("  " + fit(f"! {gpu.error}", width - line.width - 3), ERROR)
            else:
                for column in columns:
                    line.add(column.text(gpu).rjust(gap + column.width), PLAIN)
                    if column.fraction and bar:
                        line.add(" ").add_bar(column.fraction(gpu), bar, _BAR_STYLES[column.title])
                past = self._past(gpu, _utilization, max(history, 0))
                line.add(" ").add("".join(map(level, past)), GOOD)
            lines += [line, *self._charts(gpu, width, self.lines_in_a_row - 1)]
        return lines

    def _charts(self, gpu: Gpu, width: int, height: int) -> list[Line]:
        if not height:
            return []
        history = self._history[gpu.index]
        known = [chart for chart in _CHARTS if any(chart[1](past) is not None for past in history)]
        charts = known[: max(1, (width - 2) // _NARROWEST_CHART)]
        lines = [Line(" ") for _ in range(height)]
        for chart in charts:
            title, fraction, present, style = chart
            columns = (width - 2) // len(charts) - 2
            past = self._past(gpu, fraction, columns)
            # The caption stands over the newest sample, at the right.
            span = f"last {_span(columns * self._interval_s)}" if chart is charts[0] else ""
            room = max(0, columns - len(title) - len(present(gpu)) - 1)
            lines[0].add(f"  {fit(span, room)}{title} ", DIM).add(present(gpu))
            for row, line in enumerate(reversed(lines[1:])):
                line.add("  ").add_all(
                    (level(value, row, height - 1), style) if value or row else ("·", DIM)
                    for value in past
                )
        return lines
