"""The process pane."""

from msgspec.structs import replace
from rich.cells import cell_len
from textual import events

from gputop.model.config import Config
from gputop.model.snapshot import Process
from gputop.present.monitor.columns import (
    ALL_PROCESS_COLUMNS,
    ATTACHED_MARK,
    KINETO_MARK,
    SHORT_ATTACHED_MARK,
    Column,
    command_or_note,
    process_state_mark,
    select_columns,
)
from gputop_tui import keys
from gputop_tui.drawing.text import (
    ACCENT,
    BOLD,
    CAUTION,
    DIM,
    PLAIN,
    SELECTED,
    TextLine,
    fit_width,
    title_rule,
    wrap_paragraph,
)
from gputop_tui.monitor.panes.process_list import (
    PROCESS_COLUMNS_BY_NAME,
    build_tree,
    is_descending_by_default,
    matches_filter,
    sort_processes,
)
from gputop_tui.widgets.pane import ListPane

_MAX_CELL_WIDTH = 12
_MIN_WIDTH_FOR_FULL_MARK = 50
_MIN_COMMAND_TEXT_WIDTH = 10
_MIN_COMMAND_COLUMN_WIDTH = 16
_COMMAND_WIDTH_BY_DROP_RANK = {
    5: 24,
    6: 32,
}  # by `spare`: such a column gives way to a command this long
_GPU_ONLY_COLUMNS = ("gpu", "type", "mem", "sm", "membusy", "enc", "dec", "idle")


def _command_tags(process: Process, room: int) -> str:
    """What stands after the command, as far as there is room."""
    own, cost = f" {process_state_mark(process)}".rstrip(), ""
    if process.kineto and room - len(own + KINETO_MARK) > _MIN_COMMAND_TEXT_WIDTH:
        own += f" {KINETO_MARK}"
    if process.cupti_attached:
        cost = f" {ATTACHED_MARK if room > _MIN_WIDTH_FOR_FULL_MARK else SHORT_ATTACHED_MARK}"
    if room - len(own + cost) < _MIN_COMMAND_TEXT_WIDTH:
        return (" [CUPTI]" if cost else own)[:room]
    return own + cost


def _format_cells(
    column: Column[Process], texts: list[str], width: int, ancestors: list[bool]
) -> list[str]:
    """A column's cells, with the gap after each. An ancestor has no figures of a GPU."""
    cells = {text: fit_width(text, width, column.left) + "  " for text in ("", *set(texts))}
    own = column.name not in _GPU_ONLY_COLUMNS
    return [cells[text * (own or not above)] for text, above in zip(texts, ancestors, strict=True)]


class ProcessPane(ListPane):
    KEYS = keys.LIST_KEYS + keys.PROCESS_KEYS
    SEARCH = "Filter processes"
    HINTS = (
        *(
            "c capture",
            "C counters",
            "l live",
            "enter details",
            "s sort",
            "/ filter",
            "t tree",
            "K signal",
        ),
        *("tab pane", "e environment", "o saved", "m mark", "H host", "E events", "space pause"),
    )

    def __init__(self, narrowed: bool, config: Config | None = None) -> None:
        super().__init__()
        config = config or Config()
        self._nothing = "No GPU process matches -g, -u or -p." if narrowed else "No GPU processes."
        self._all: tuple[Process, ...] | None = None
        self._ancestors: tuple[Process, ...] = ()
        self._rows: list[Process] = []
        self._branches: list[str] = []
        self._followed: Process | None = None  # outlasts a sample with no rows
        self.filter = ""
        self._marks: set[tuple[int, int | None]] = set()
        self._named, self._tree = config.columns.process, config.tree
        self.sorted_by = config.sort.removeprefix("-")
        self._falling = is_descending_by_default(
            PROCESS_COLUMNS_BY_NAME[self.sorted_by]
        ) != config.sort.startswith("-")
        self._titles: list[tuple[int, str]] = []  # where each column ends

    @property
    def row_count(self) -> int:
        return len(self._rows)

    @property
    def chosen(self) -> Process | None:
        return self._rows[self.cursor] if self._rows else None

    @property
    def marked(self) -> list[Process]:
        """Once each, though a process has a row for every GPU."""
        return list({p.pid: p for p in self._all or () if p.identity in self._marks}.values())

    def uses_gpu(self, process: Process) -> bool:
        """Rather than being only the ancestor of one that does."""
        return process.gpu is not None or all(p.pid != process.pid for p in self._ancestors)

    def listed(self) -> list[Process]:
        return list(filter(self.uses_gpu, self._rows))

    def clear_marks(self) -> None:
        self._marks.clear()
        self.redraw()

    def action_mark(self) -> None:
        if (process := self.chosen) and process.start_ticks is not None and self.uses_gpu(process):
            self._marks ^= {process.identity}
        self.action_move(1)

    def action_mark_all(self) -> None:
        listed = {process.identity for process in self.listed() if process.start_ticks is not None}
        self._marks = set() if listed <= self._marks else listed
        self.redraw()

    def show(
        self, processes: tuple[Process, ...], ancestors: tuple[Process, ...] | None = None
    ) -> None:
        """The cursor stays with its process as others come and go."""
        self._followed = self.chosen or self._followed
        words = self.filter.casefold().split()
        self._all, self._ancestors = processes, self._ancestors if ancestors is None else ancestors
        wanted = (process for process in processes if not words or matches_filter(process, words))
        self._rows = sort_processes(wanted, PROCESS_COLUMNS_BY_NAME[self.sorted_by], self._falling)
        self._branches = []
        if self._tree:
            tree = list(build_tree(self._rows, (*processes, *self._ancestors)))
            self._branches, self._rows = [branch for branch, _ in tree], [row for _, row in tree]
        self.choose(self._row_of(self._followed) if self._followed else 0)

    def _row_of(self, process: Process) -> int:
        """The process's row, on another GPU if need be. If it has none, the cursor's."""
        rows = [row for row, other in enumerate(self._rows) if other.pid == process.pid]
        return min(rows, key=lambda row: self._rows[row].gpu != process.gpu, default=self.cursor)

    def note_detached(self, pid: int) -> None:
        """The last sample may be from the middle of the capture, and the next a long way off."""
        rows = self._all or ()
        self.show(tuple(replace(p, cupti_attached=False) if p.pid == pid else p for p in rows))

    def search(self, text: str) -> None:
        self.filter = text
        self.show(self._all or ())

    def sort_by(self, name: str | None) -> None:
        """By the present column again, it reverses."""
        if name:
            again = name == self.sorted_by
            self._falling = (
                not self._falling
                if again
                else is_descending_by_default(PROCESS_COLUMNS_BY_NAME[name])
            )
            self.sorted_by = name
            self.show(self._all or ())
            self.choose(0)

    def toggle_tree(self) -> None:
        self._tree = not self._tree
        self.show(self._all or ())

    def on_click(self, event: events.Click) -> None:
        if event.y == 1:
            self.sort_by(next((name for end, name in self._titles if event.x < end), "command"))

    def action_details(self) -> None:
        if process := self.chosen:
            self.open_details(process)

    def _title(self, column: Column[Process]) -> str:
        usual = column.name == "gpu" and not self._falling
        return column.title + "▲▼"[self._falling] * (column.name == self.sorted_by and not usual)

    def _texts(self, shown: list[Process]) -> dict[Column[Process], list[str]]:
        """Of the columns before the command, which always comes last."""
        columns = select_columns(ALL_PROCESS_COLUMNS, self._named, self._all or ())
        if (key := PROCESS_COLUMNS_BY_NAME[self.sorted_by]) not in columns and self._title(
            key
        ) != key.title:
            columns.append(key)
        return {c: list(map(c.text, shown)) for c in columns if c.name != "command"}

    def _widths(
        self, texts: dict[Column[Process], list[str]], width: int
    ) -> dict[Column[Process], int]:
        widths = {
            column: min(
                _MAX_CELL_WIDTH * (1 + (column.name == "job" and width >= 120)),
                max(column.width, len(self._title(column)), *map(cell_len, set(cells))),
            )
            for column, cells in texts.items()
        }
        for column in sorted(widths, key=lambda column: -column.drop_priority):
            wanted = 0 if self._named else _COMMAND_WIDTH_BY_DROP_RANK.get(column.drop_priority, 0)
            left = width - 4 - sum(cells + 2 for cells in widths.values())
            crowded = left < max(wanted, _MIN_COMMAND_COLUMN_WIDTH)
            if crowded and column.drop_priority and column.name != self.sorted_by:
                del widths[column]
        return widths

    def draw(self, width: int, height: int) -> list[TextLine]:
        rows = self.visible_rows(height)
        facts = [*([f"matching {self.filter}"] if self.filter else []), *self.position(rows)]
        facts += [f"{count} marked"] if self._marks and (count := len(self.marked)) else []
        lines = [title_rule("Processes", facts, width, self.active)]
        if self._all is None:
            return lines
        if not self._rows:
            empty = "None matches; Esc clears the filter." if self._all else self._nothing
            return lines + wrap_paragraph(empty, width, DIM)

        shown = self._rows[rows.start : rows.stop]
        widths = self._widths(texts := self._texts(shown), width)
        room = max(0, width - 4 - sum(cells + 2 for cells in widths.values()))
        head, self._titles = TextLine("   "), []
        for column, cells in widths.items():
            head.add(fit_width(self._title(column), cells, column.left) + "  ", DIM)
            self._titles.append((head.width - 1, column.name))
        lines.append(
            head.add(fit_width(self._title(PROCESS_COLUMNS_BY_NAME["command"]), room), DIM)
        )
        ancestors = [not self.uses_gpu(process) for process in shown]
        columns = [
            _format_cells(column, texts[column], cells, ancestors)
            for column, cells in widths.items()
        ]
        for row, process, above, *figures in zip(rows, shown, ancestors, *columns, strict=True):
            chosen = row == self.cursor
            style = PLAIN if process.command and not above else DIM
            style = (SELECTED if self.active else BOLD) if chosen else style
            line = TextLine(" ").add("▸", style) if chosen else TextLine("  ")
            if self._marks and process.identity in self._marks:
                line.add("●", style if style is SELECTED else ACCENT)
            else:
                figures.insert(0, " ")
            marks = _command_tags(process, room)
            branch = self._branches[row][-(room // 4 * 2 or 1) :] if self._tree else ""
            line.add(
                "".join(figures) + fit_width(branch + command_or_note(process), room - len(marks)),
                style,
            )
            tone = ACCENT if marks.strip() == KINETO_MARK else CAUTION
            lines.append(line.add(marks, style if style is SELECTED else tone))
        return lines
