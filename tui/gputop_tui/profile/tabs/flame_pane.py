"""The Flame tab, which draws GPU time by stack with the outermost frame on top."""

from rich.cells import cell_len
from textual import events

from gputop.analysis.source.flame import FlameKind, FlameNode, build_flame
from gputop.analysis.source.origins import Origin
from gputop.base.units import format_count, format_ns, format_pct_of
from gputop_tui.drawing.styles import ACCENT, BOLD, DIM, bar_style
from gputop_tui.drawing.text import TextLine, elide_middle, fit_width, wrap_paragraph
from gputop_tui.keyboard import bindings
from gputop_tui.profile.tabs import Tab, TabRequested
from gputop_tui.profile.tabs.flame_graph import FlameBar, FlameGraph
from gputop_tui.profile.tabs.source_pane import SourcePane, explain_no_stacks
from gputop_tui.profile.tabs.tab_bar import draw_tab_bar, tab_at
from gputop_tui.profile.timeline.view import TraceView

_MARGIN = 3
_HEADER_HEIGHT = 2  # the tab bar, and the chosen bar in words
_MIN_LABEL_WIDTH = 3
_MIN_SOURCE_WIDTH = 12
_ROWS_BELOW_CURSOR = 3  # that stay in sight, if there is room
_NOUNS = {
    FlameKind.USER: "your code",
    FlameKind.LIBRARY: "library code",
    FlameKind.MODULE: "module",
    FlameKind.OPERATOR: "operator",
}
_HUES = {  # those that stand on their own kind take turns, so that the rows stay apart
    FlameKind.USER: ("green", "bright_green"),
    FlameKind.LIBRARY: ("bright_blue", "blue"),
    FlameKind.MODULE: ("cyan", "bright_cyan"),
    FlameKind.BACKWARD: ("bright_magenta",),
    FlameKind.OPERATOR: ("yellow",),
    FlameKind.KERNEL: ("bright_red",),
}


def _bar_texts(node: FlameNode, width: int, height: int, whole_ns: int) -> list[str]:
    """Return for each line of a bar as much as fits of its label, its share and its source."""
    if width < _MIN_LABEL_WIDTH:
        return [""] * height
    label = node.label.removeprefix("aten::") if cell_len(node.label) > width else node.label
    if cell_len(label) > width and node.frame:  # a line's number says the most
        label = elide_middle(label.partition(" in ")[0], width)
    share = format_pct_of(node.gpu_ns, whole_ns)
    *first, last = [label, share if len(share) <= width else ""] if height > 1 else [label]
    extra = format_ns(node.gpu_ns) if height > 1 else share
    last += f"  {extra}" if last and cell_len(last) + 2 + len(extra) <= width else ""
    if node.frame and node.frame.text and width - cell_len(last) >= _MIN_SOURCE_WIDTH:
        last += f"  {node.frame.text}"
    return [fit_width(text, width).rstrip() for text in (*first, last)]


class FlamePane(SourcePane):
    KEYS = bindings.FLAME_KEYS
    hints = (
        *("←↑↓→ choose", "enter/esc zoom", "f libraries", "z enlarge"),
        *("n next", "/ search", "8 lines", "1 timeline"),
    )

    def __init__(self, view: TraceView) -> None:
        super().__init__()
        self.view = view
        self._all_frames = False
        self._cached_graph: FlameGraph | None = None
        self._graph_key: tuple[object, ...] = (None,)
        self._query = ""
        self._top = 0
        self._bar_height = 1
        self._drawn_rows: list[list[FlameBar]] = []

    @property
    def graph(self) -> FlameGraph | None:
        """The graph of the trace or of its range, or None if nothing there has a stack."""
        view, old = self.view, self._cached_graph
        if (key := (view, view.source_index, self._all_frames)) != self._graph_key:
            self._cached_graph, self._query = None, ""
            if view.source_index:
                self._cached_graph = FlameGraph(build_flame(view.source_index, self._all_frames))
                if old and self._graph_key[0] is view:
                    self._cached_graph.take_place_of(old)
                else:
                    self._top = self._cached_graph.depth - 1
            self._graph_key = key
        if self._cached_graph and view.query != self._query:
            self._query = view.query
            self._cached_graph.search(view.query)
        return self._cached_graph

    def chosen_work(self) -> tuple[str, list[Origin]]:
        return (graph.chosen.label, graph.chosen.origins) if (graph := self.graph) else ("", [])

    def action_move(self, rows: int) -> None:
        if graph := self.graph:
            graph.move_down(rows)
            self.mark()

    def action_across(self, step: int) -> None:
        if graph := self.graph:
            graph.move_across(step)
            self.mark()

    def action_zoom(self) -> None:
        if graph := self.graph:
            graph.zoom_in()
            self._top = max(self._top, graph.depth - 1)
            self.mark()

    def action_fold(self) -> None:
        self._all_frames = not self._all_frames
        self.mark()

    def action_step(self, direction: int) -> None:
        if (graph := self.graph) and graph.matches:
            graph.step_match(direction)
            self.mark()
        else:
            super().action_step(direction)

    def on_click(self, event: events.Click) -> None:
        y = (event.y - _HEADER_HEIGHT) // self._bar_height
        if event.y == 0:
            self.post_message(TabRequested(tab_at(self.view, Tab.FLAME, self.size.width, event.x)))
        elif (graph := self.graph) and 0 <= y < len(self._drawn_rows):
            for bar in self._drawn_rows[y]:
                if bar.start <= event.x - _MARGIN < bar.end:
                    graph.choose(bar.node)
                    self.mark()

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def _draw_row(
        self, graph: FlameGraph, bars: list[FlameBar], depth: int, columns: int
    ) -> list[TextLine]:
        chosen = next((bar for bar in bars if bar.node is graph.chosen), None)
        if chosen and chosen.start == chosen.end:  # it takes a cell from its neighbour
            x = min(chosen.start, columns - 1)
            before = [bar._replace(end=min(bar.end, x)) for bar in bars if bar.start < x]
            after = [bar._replace(start=x + 1) if bar.start == x else bar for bar in bars]
            bars = [*before, FlameBar(chosen.node, x, x + 1), *(b for b in after if b.start > x)]
        lines = [
            TextLine(" ▸" if chosen and not y else "", ACCENT) for y in range(self._bar_height)
        ]
        matches = set(graph.matches)
        for node, start, end in (bar for bar in bars if bar.start < bar.end):
            hues = _HUES.get(node.kind, (None,))
            edge, fill, style = "▏", " ", bar_style(hues[depth % len(hues)])
            if node is graph.chosen:
                edge, fill, style = "▸", "━", BOLD  # the one that is not reversed, in any theme
            elif self.view.query and node not in matches:
                fill, style = "░", DIM
            texts = _bar_texts(node, end - start - 1, len(lines), graph.root.gpu_ns)
            for line, text, left in zip(lines, texts, (edge, "▏"), strict=False):
                text += " " if text and cell_len(text) + 1 < end - start else ""
                line.pad(_MARGIN + start).add(left + text, style).pad(_MARGIN + end, fill, style)
        return lines

    def _draw_chosen(self, graph: FlameGraph, width: int) -> TextLine:
        node = graph.chosen
        figures = f"{format_pct_of(node.gpu_ns, graph.root.gpu_ns)}  {format_ns(node.gpu_ns)}  "
        line = TextLine(f"   {figures}")
        line.add(elide_middle(node.label, width - 1 - line.width), BOLD)
        if node.frame and node.frame.text and (free := width - 3 - line.width) > _MIN_LABEL_WIDTH:
            line.add("  " + fit_width(node.frame.text, free).rstrip())
        launches = format_count(sum(origin.count for origin in node.origins), "launch", "launches")
        is_inexact = node.frame and not self.view.report.lines_are_exact
        note = "its function's first line" if is_inexact else _NOUNS.get(node.kind, "")
        return line.add_if_fits([note, launches], width - 1, DIM)

    def _scroll(self, depth: int, row_count: int, height: int) -> None:
        margin = min(_ROWS_BELOW_CURSOR, (height - 1) // 2)
        top = max(min(self._top, depth - min(margin, 1)), depth + margin - height + 1)
        self._top = max(0, min(top, row_count - height))

    def draw(self, width: int, height: int) -> list[TextLine]:
        view = self.view
        if not (graph := self.graph):
            bar = draw_tab_bar(view, Tab.FLAME, "", width, self.active)
            return [bar, *wrap_paragraph(explain_no_stacks(view), width, DIM)]
        columns, height = max(1, width - _MARGIN - 1), max(1, height - _HEADER_HEIGHT)
        rows = graph.lay_out(columns)
        self._bar_height = 2 if 2 * len(rows) <= height else 1
        self._scroll(graph.depth, len(rows), height)
        self._drawn_rows = rows[self._top : self._top + height]
        hidden = ("↑", self._top), ("↓", len(rows) - self._top - height)
        notes = [f"{arrow}{count}" for arrow, count in hidden if count > 0]
        if view.query:
            notes = [format_count(len(graph.matches), "match", "matches")]
        lines = [
            draw_tab_bar(view, Tab.FLAME, " ".join(notes), width, self.active),
            self._draw_chosen(graph, width),
        ]
        for depth, bars in enumerate(self._drawn_rows, self._top):
            lines += self._draw_row(graph, bars, depth, columns)
        return lines
