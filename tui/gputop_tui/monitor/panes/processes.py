"""The pane of the GPUs' processes, which can be sorted, filtered, marked or shown as a tree."""

from collections.abc import Callable

from msgspec.structs import replace
from rich.cells import cell_len
from textual import events

from gputop.model.config import Config
from gputop.model.snapshot import Process
from gputop.present.monitor import columns
from gputop_tui.drawing.styles import ACCENT, CAUTION, DIM, PLAIN, SELECTED
from gputop_tui.drawing.text import TextLine, fit_width, title_rule, wrap_paragraph
from gputop_tui.keyboard import bindings
from gputop_tui.monitor.panes import process_list
from gputop_tui.monitor.panes.process_list import PROCESS_COLUMNS_BY_NAME
from gputop_tui.widgets.pane import ListPane

_Column = columns.Column[Process]

_MAX_CELL_WIDTH = 12
_MIN_WIDTH_FOR_FULL_TAG = 50
_MAX_SHORTENED_CHARS = 1000
_MIN_COMMAND_TEXT_WIDTH = 10
_MIN_COMMAND_COLUMN_WIDTH = 16
# A column of this drop priority gives way to a command column this wide.
_COMMAND_WIDTH_BY_DROP_PRIORITY = {5: 24, 6: 32}
_GPU_ONLY_COLUMNS = ("gpu", "rank", "type", "mem", "sm", "membusy", "enc", "dec", "idle")


def _command_tags(process: Process, width: int) -> str:
    """Return the tags that stand after the command, as far as the column's width allows."""
    tags = f" {columns.process_state_mark(process)}".rstrip()
    if process.kineto and width - len(tags + columns.KINETO_MARK) > _MIN_COMMAND_TEXT_WIDTH:
        tags += f" {columns.KINETO_MARK}"
    cupti = ""
    if process.cupti_attached:
        is_wide = width > _MIN_WIDTH_FOR_FULL_TAG
        cupti = f" {columns.ATTACHED_MARK if is_wide else columns.SHORT_ATTACHED_MARK}"
    if width - len(tags + cupti) < _MIN_COMMAND_TEXT_WIDTH:
        return (" [tracer]" if cupti else tags)[:width]
    return tags + cupti


def _format_cells(column: _Column, texts: list[str], width: int, on_gpu: list[bool]) -> list[str]:
    """Return a column's cells, with the gap after each. An ancestor's GPU cells are blank."""
    cells = {text: fit_width(text, width, column.align_left) + "  " for text in ("", *set(texts))}
    if column.name not in _GPU_ONLY_COLUMNS:
        return [cells[text] for text in texts]
    return [cells[text if shown else ""] for text, shown in zip(texts, on_gpu, strict=True)]


def _command_width(widths: dict[_Column, int], width: int) -> int:
    return width - 4 - sum(widths.values()) - 2 * len(widths)


class ProcessPane(ListPane):
    KEYS = bindings.LIST_KEYS + bindings.PROCESS_KEYS
    SEARCH_LABEL = "Filter processes"
    hints = (
        *("c capture", "w why", "C counters", "l live", "enter details", "s sort", "/ filter"),
        *("t tree", "K signal", "tab pane", "e environment", "o saved", "m mark", "H host"),
        *("E events", "space pause"),
    )

    def __init__(
        self, config: Config, has_cli_filter: bool, open_details: Callable[[Process], None]
    ) -> None:
        super().__init__()
        self._open_details = open_details
        self._has_cli_filter = has_cli_filter
        self._all: tuple[Process, ...] | None = None  # None before the first snapshot
        self._ancestors: tuple[Process, ...] = ()
        self._rows: list[Process] = []
        self._branches: list[str] = []
        self._last_selected: Process | None = None  # outlasts a sample with no rows
        self._marks: set[tuple[int, int | None]] = set()
        self._configured_columns = config.columns.process
        self._as_tree = config.tree
        self._column_ends: list[tuple[int, str]] = []
        self.filter = ""
        self.sorted_by = config.sort.removeprefix("-")
        is_reversed = config.sort.startswith("-")
        self._descending = process_list.is_descending_by_default(self.sorted_by) != is_reversed

    @property
    def selected(self) -> Process | None:
        return self._rows[self.cursor] if self._rows else None

    @property
    def marked(self) -> list[Process]:
        """The marked processes, once each, though a process has a row for every GPU."""
        return list({p.pid: p for p in self._all or () if p.identity in self._marks}.values())

    def uses_gpu(self, process: Process) -> bool:
        """Return False for a process that is listed only as the ancestor of another."""
        return process.gpu is not None or all(p.pid != process.pid for p in self._ancestors)

    def listed(self) -> list[Process]:
        """Return the rows that pass the filter, without the tree's ancestors."""
        return list(filter(self.uses_gpu, self._rows))

    def show(self, processes: tuple[Process, ...], ancestors: tuple[Process, ...]) -> None:
        self._all = processes
        self._ancestors = ancestors
        self._update_rows()

    def _update_rows(self) -> None:
        """Filter and sort the rows. The cursor stays with its process as others come and go."""
        self._last_selected = self.selected or self._last_selected
        processes = self._all = self._all or ()
        words = self.filter.casefold().split()
        matching = (p for p in processes if not words or process_list.matches_filter(p, words))
        column = PROCESS_COLUMNS_BY_NAME[self.sorted_by]
        self._rows = process_list.sort_processes(matching, column, self._descending)
        if self._as_tree:
            tree = list(process_list.build_tree(self._rows, (*processes, *self._ancestors)))
            self._branches = [branch for branch, _ in tree]
            self._rows = [process for _, process in tree]
        else:
            if self.sorted_by == "gpu" and not self._descending:
                self._rows = columns.group_ranks(self._rows)
            self._branches = process_list.bracket_jobs(self._rows)
        self.select(self._find_row(self._last_selected) if self._last_selected else 0)

    def _find_row(self, process: Process) -> int:
        """Return the process's row, on another GPU if need be. If it has none, the cursor's."""
        rows = [row for row, other in enumerate(self._rows) if other.pid == process.pid]
        return min(rows, key=lambda row: self._rows[row].gpu != process.gpu, default=self.cursor)

    def clear_cupti_mark(self, pid: int) -> None:
        """Show a detach at once: the next sample may be a long way off."""
        rows = (replace(p, cupti_attached=False) if p.pid == pid else p for p in self._all or ())
        self.show(tuple(rows), self._ancestors)

    def clear_marks(self) -> None:
        self._marks.clear()
        self.redraw()

    def search(self, text: str) -> None:
        self.filter = text
        self._update_rows()

    def sort_by(self, name: str | None) -> None:
        """Sort by a column, or reverse the order if it is the current one."""
        if not name:
            return
        default = process_list.is_descending_by_default(name)
        self._descending = not self._descending if name == self.sorted_by else default
        self.sorted_by = name
        self._update_rows()
        self.select(0)

    def toggle_tree(self) -> None:
        self._as_tree = not self._as_tree
        self._update_rows()

    def action_mark(self) -> None:
        process = self.selected
        if process and process.start_ticks is not None and self.uses_gpu(process):
            self._marks ^= {process.identity}
        self.action_move(1)

    def action_mark_all(self) -> None:
        listed = {process.identity for process in self.listed() if process.start_ticks is not None}
        self._marks = set() if listed <= self._marks else listed
        self.redraw()

    def action_details(self) -> None:
        if process := self.selected:
            self._open_details(process)

    def on_click(self, event: events.Click) -> None:
        if event.y == 1:
            names = (name for end, name in self._column_ends if event.x < end)
            self.sort_by(next(names, "command"))

    def _title(self, column: _Column) -> str:
        is_default_order = self.sorted_by == "gpu" and not self._descending
        if column.name != self.sorted_by or is_default_order:
            return column.title
        return column.title + ("▼" if self._descending else "▲")

    def _cell_texts(self, processes: list[Process]) -> dict[_Column, list[str]]:
        """Return the texts of each column but the command, which always comes last."""
        configured = self._configured_columns
        shown = columns.select_columns(columns.ALL_PROCESS_COLUMNS, configured, self._all or ())
        sort_column = PROCESS_COLUMNS_BY_NAME[self.sorted_by]
        if sort_column not in shown and self._title(sort_column) != sort_column.title:
            shown.append(sort_column)
        return {c: list(map(c.format, processes)) for c in shown if c.name != "command"}

    def _fit_columns(self, texts: dict[_Column, list[str]], width: int) -> dict[_Column, int]:
        """Return the width of each column that leaves the command enough of the line."""
        widths = {}
        for column, cells in texts.items():
            needed = max(column.width, len(self._title(column)), *map(cell_len, set(cells)))
            is_long = column.name == "job" and width >= 120
            widths[column] = min(needed, 2 * _MAX_CELL_WIDTH if is_long else _MAX_CELL_WIDTH)
        wanted_by_priority = {} if self._configured_columns else _COMMAND_WIDTH_BY_DROP_PRIORITY
        for column in sorted(widths, key=lambda column: -column.drop_priority):
            wanted = wanted_by_priority.get(column.drop_priority, _MIN_COMMAND_COLUMN_WIDTH)
            can_drop = column.drop_priority and column.name != self.sorted_by
            if can_drop and _command_width(widths, width) < wanted:
                del widths[column]
        return widths

    def _draw_header(self, widths: dict[_Column, int], command_width: int) -> TextLine:
        line = TextLine("   ")
        self._column_ends = []
        for column, width in widths.items():
            line.add(fit_width(self._title(column), width, column.align_left) + "  ", DIM)
            self._column_ends.append((line.width - 1, column.name))
        title = self._title(PROCESS_COLUMNS_BY_NAME["command"])
        return line.add(fit_width(title, command_width), DIM)

    def _draw_row(self, row: int, uses_gpu: bool, cells: str, command_width: int) -> TextLine:
        process = self._rows[row]
        if row == self.cursor:
            style = self.cursor_style
            line = TextLine(" ").add("▸", style)
        else:
            style = PLAIN if process.command and uses_gpu else DIM
            line = TextLine("  ")
        if self._marks and process.identity in self._marks:
            line.add("●", style if style is SELECTED else ACCENT)
        else:
            cells = f" {cells}"
        tags = _command_tags(process, command_width)
        branch = self._branches[row][-(command_width // 4 * 2 or 1) :]
        command, room = columns.command_or_note(process), command_width - len(tags)
        if process.command and len(branch) + len(command) > room:
            command = columns.shorten_paths(command[:_MAX_SHORTENED_CHARS])
        command = fit_width(branch + command, room)
        tag_style = CAUTION if columns.process_state_mark(process) else ACCENT
        return line.add(cells + command, style).add(tags, style if style is SELECTED else tag_style)

    def draw(self, width: int, height: int) -> list[TextLine]:
        rows = self.visible_rows(height)
        notes = [f"matching {self.filter}" if self.filter else "", self.scroll_label(rows)]
        if self._marks and (marked := self.marked):
            notes.append(f"{len(marked)} marked")
        lines = [title_rule("Processes", notes, width, self.active)]
        if self._all is None:
            return lines
        if not self._rows:
            text = "None matches; Esc clears the filter." if self._all else "No GPU processes."
            if self._has_cli_filter and not self._all:
                text = "No GPU process matches -g, -u or -p."
            return lines + wrap_paragraph(text, width, DIM)

        shown = self._rows[rows.start : rows.stop]
        texts = self._cell_texts(shown)
        widths = self._fit_columns(texts, width)
        command_width = max(0, _command_width(widths, width))
        lines.append(self._draw_header(widths, command_width))
        on_gpu = list(map(self.uses_gpu, shown))
        table = [_format_cells(column, texts[column], widths[column], on_gpu) for column in widths]
        for row, uses_gpu, *cells in zip(rows, on_gpu, *table, strict=True):
            lines.append(self._draw_row(row, uses_gpu, "".join(cells), command_width))
        return lines
