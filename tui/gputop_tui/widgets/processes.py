"""The process pane."""

from msgspec.structs import replace
from rich.cells import cell_len

from gputop.model.capture import ATTACHED_COST
from gputop.model.columns import (
    ATTACHED_MARK,
    PROCESS_COLUMNS,
    SHORT_ATTACHED_MARK,
    command_or_note,
)
from gputop.model.snapshot import Process
from gputop_tui import keys
from gputop_tui.drawing import ACCENT, BOLD, CAUTION, CHOSEN, DIM, PLAIN, Line, fit, paragraph, rule
from gputop_tui.widgets.pane import ListPane

_WIDEST_CELL = 12
_ROOM_FOR_MARK = 50
_SHORTEST_COMMAND = 10
_NARROWEST_COMMAND = 16


class ProcessPane(ListPane):
    KEYS = keys.LISTS + keys.PROCESSES
    HINTS = (
        "c capture",
        "l live",
        "↑↓ choose",
        "m mark",
        "tab pane",
        "/ filter",
        "enter details",
        "space pause",
    )

    def __init__(self, narrowed: bool) -> None:
        super().__init__()
        self._nothing = "No GPU process matches -g, -u or -p." if narrowed else "No GPU processes."
        self._all: tuple[Process, ...] | None = None
        self._rows: list[Process] = []
        self.filter = ""
        self._marks: set[tuple[int, int | None]] = set()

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

    def clear_marks(self) -> None:
        self._marks.clear()
        self.redraw()

    def action_mark(self) -> None:
        if (process := self.chosen) and process.start_ticks is not None:
            self._marks ^= {process.identity}
        self.action_move(1)

    def action_mark_all(self) -> None:
        listed = {process.identity for process in self._rows if process.start_ticks is not None}
        self._marks = set() if listed <= self._marks else listed
        self.redraw()

    def show(self, processes: tuple[Process, ...]) -> None:
        """The cursor stays with its process as others come and go."""
        before, wanted = self.chosen, self.filter.casefold()
        self._all = processes
        self._rows = [
            process
            for process in processes
            if wanted in f"{process.pid} {process.user} {command_or_note(process)}".casefold()
        ]
        places = {(process.pid, process.gpu): row for row, process in enumerate(self._rows)}
        self.choose(places.get((before.pid, before.gpu), self.cursor) if before else 0)

    def note_detached(self, pid: int) -> None:
        """The last sample may be from the middle of the capture, and the next a long way off."""
        rows = self._all or ()
        self.show(tuple(replace(p, cupti_attached=False) if p.pid == pid else p for p in rows))

    def search(self, text: str) -> None:
        self.filter = text
        self.show(self._all or ())

    def action_details(self) -> None:
        if process := self.chosen:
            facts = [(column.title, column.text(process)) for column in PROCESS_COLUMNS[1:-1]]
            facts.append((PROCESS_COLUMNS[-1].title, command_or_note(process)))
            if process.cupti_attached:
                facts.append(("CUPTI", f"gputop has it attached. {ATTACHED_COST}"))
            self.post_message(self.Details(f"Process {process.pid}", facts))

    def draw(self, width: int, height: int) -> list[Line]:
        rows = self.visible_rows(height)
        facts = [*([f"matching {self.filter}"] if self.filter else []), *self.position(rows)]
        facts += [f"{count} marked"] if (count := len(self.marked)) else []
        lines = [rule("Processes", facts, width, self.active)]
        if self._all is None:
            return lines
        if not self._rows:
            empty = "None matches; Esc clears the filter." if self._all else self._nothing
            return lines + paragraph(empty, width, DIM)

        shown = self._rows[rows.start : rows.stop]
        *columns, command = PROCESS_COLUMNS
        widths = {
            column: min(_WIDEST_CELL, max(column.width, *(cell_len(column.text(p)) for p in shown)))
            for column in columns
        }
        for column in sorted(columns, key=lambda column: -column.spare):
            if (
                column.spare
                and width - sum(w + 2 for w in widths.values()) < _NARROWEST_COMMAND + 4
            ):
                del widths[column]
        room = max(0, width - 4 - sum(cells + 2 for cells in widths.values()))

        def figures(process: Process | None) -> str:
            return "".join(
                fit(column.text(process) if process else column.title, cells, column.left) + "  "
                for column, cells in widths.items()
            )

        lines.append(Line("   " + figures(None) + fit(command.title, room), DIM))
        for row, process in zip(rows, shown, strict=True):
            chosen = row == self.cursor
            style = (
                (CHOSEN if self.active else BOLD) if chosen else PLAIN if process.command else DIM
            )
            cost = ""
            if process.cupti_attached:
                cost = f" {ATTACHED_MARK if room > _ROOM_FOR_MARK else SHORT_ATTACHED_MARK}"[:room]
            if room - len(cost) < _SHORTEST_COMMAND:
                cost = " [CUPTI]"[: len(cost)]
            line = Line(" ").add("▸" if chosen else " ", style)
            marked = process.identity in self._marks
            line.add("●" if marked else " ", ACCENT if marked and style is not CHOSEN else style)
            line.add(figures(process) + fit(command_or_note(process), room - len(cost)), style)
            lines.append(line.add(cost, style if style is CHOSEN else CAUTION))
        return lines
