"""The Lines tab: GPU time by line, by module and by operator."""

from collections.abc import Hashable

from gputop.analysis.source.origins import Origin
from gputop.analysis.source.totals import shape_key
from gputop.model.report import LineTotal, ModuleTotal, Report, ShapeTotal, SourceTotal
from gputop.model.stacks import Frame
from gputop.present.report.source import has_shapes
from gputop_tui.drawing.text import split_code
from gputop_tui.keyboard import bindings
from gputop_tui.profile.tabs import Tab
from gputop_tui.profile.tabs.report_layout import CursorStop
from gputop_tui.profile.tabs.report_pane import ReportPane
from gputop_tui.profile.tabs.source_pane import SourcePane
from gputop_tui.profile.timeline.view import TraceView


def _place(line: Frame | LineTotal | None) -> Hashable:
    return (line.file, line.line, line.function, line.text) if line else (None,) * 4


def _row_key(report: Report, total: SourceTotal | None) -> Hashable:
    """Return what a row is about, in a form that is the same for any range."""
    match total:
        case ModuleTotal():
            return "module", total.name
        case ShapeTotal() if has_shapes(report):
            return "shape", total.operator, total.shapes, total.dtype
        case ShapeTotal():
            return "operator", total.operator
        case LineTotal():
            outer = (line for line in report.lines if any(total is each for each in line.inner))
            return "line", *map(_place, outer), _place(total)
    return None


def _origin_keys(origin: Origin) -> tuple[Hashable, ...]:
    """Return the keys of the rows that count this origin."""
    line, shape = ("line", _place(origin.line)), shape_key(origin)
    inner = *line, _place(origin.inner_line)
    return line, inner, ("module", origin.module), ("shape", *shape), ("operator", shape[0])


def _label(stop: CursorStop) -> str:
    return split_code(stop.name.lstrip(" └"))[0]


class LinesPane(ReportPane, SourcePane):
    KEYS = bindings.LIST_KEYS + bindings.KERNEL_KEYS
    hints = (
        *("↑↓ choose", "n next kernel", "enter details", "9 flame", "z enlarge"),
        *("/ search", "1 timeline", "esc unmark"),
    )

    def __init__(self, view: TraceView) -> None:
        super().__init__(view)
        self.tab = Tab.LINES
        self._chosen_key: Hashable = None

    def _first_cursor(self, stops: list[CursorStop]) -> int:
        """Stay on the marked row if it is still listed, or else go to the first match."""
        query, report = self.view.query.casefold(), self.view.range_report
        matches = [n for n, stop in enumerate(stops) if query in stop.name.casefold()]
        same = (n for n in matches if _row_key(report, stops[n].source) == self._chosen_key)
        first = matches[0] if matches else 0
        return next(same, first) if self.view.marks else first

    def chosen_work(self) -> tuple[str, list[Origin]]:
        if not (stops := self._page.stops):
            return "", []
        stop = stops[self.cursor]
        self._chosen_key = key = _row_key(self.view.range_report, stop.source)
        return _label(stop), [o for o in self.view.origins if key in _origin_keys(o)]

    def select(self, row: int) -> None:
        self.cursor = max(0, min(row, self.row_count - 1))
        self.mark()

    def action_details(self) -> None:
        if (stops := self._page.stops) and (total := (stop := stops[self.cursor]).source):
            *values, (kind, name) = stop.fields or []
            fields = [
                (kind, "\n".join(filter(None, map(str.strip, split_code(name.lstrip(" └"))))))
            ]
            if isinstance(total, LineTotal) and total.file:
                fields.append(("File", total.file))
            names = {"Gpu": "GPU time", "Tflop/s": "TFLOP/s"}
            fields += ((names.get(label, label), text) for label, text in values if text)
            fields.append(("Launches", f"{total.launch_count:,}"))
            self.post_message(self.ShowDetails(_label(stop), fields))
        elif stops:  # the row that sums the other lines
            self.view.lists_all_lines = True
            self.mark()
