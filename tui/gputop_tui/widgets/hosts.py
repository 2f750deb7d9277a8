"""The fleet's panes: its title, a row for each host, and more on the chosen one."""

import time
from collections.abc import Callable, Sequence

from rich.cells import cell_len
from rich.style import Style

from gputop.base.units import UNKNOWN, counted, local_time, percent, size, whole
from gputop.errors.failure import Failure
from gputop.model.snapshot import Process
from gputop.present.monitor.columns import SHORT_ATTACHED_MARK, Column, command_or_note
from gputop.present.monitor.host_rows import (
    CONNECTING,
    DOWN,
    HOST_COLUMNS,
    IDLE,
    OUTLIER,
    UNHEALTHY,
    WARNED,
    HostRow,
    in_order,
)
from gputop_tui import keys
from gputop_tui.drawing import (
    ACCENT,
    BOLD,
    CAUTION,
    CHOSEN,
    DIM,
    ERROR,
    GOOD,
    PLAIN,
    WARNING,
    Line,
    failure_lines,
    fit,
    level,
    paragraph,
    rule,
    shorten,
)
from gputop_tui.widgets.pane import ListPane, Pane

COLUMNS = {column.name: column for column in HOST_COLUMNS}
_HOST, _GPUS, _STATUS, _WHO = (COLUMNS[name] for name in ("host", "gpus", "status", "user/job"))
_STYLES = {
    UNHEALTHY: ERROR,
    DOWN: ERROR,
    WARNED: WARNING,
    OUTLIER: CAUTION,
    IDLE: PLAIN,
    CONNECTING: DIM,
}
_MARKS = {UNHEALTHY: "!", DOWN: "!", WARNED: "!", OUTLIER: "~"}
_COUNTED = {UNHEALTHY: "unhealthy", DOWN: "down", WARNED: "with warnings", OUTLIER: "with outliers"}
_STATUS_ROOM, _MOST_BARS = 28, 16


class FleetTitle(Pane):
    rows: Sequence[HostRow] = ()
    job: str | None = None
    paused = False

    def draw(self, width: int, height: int) -> list[Line]:
        line, clock = Line(" gputop", ACCENT), f"{local_time(time.time())} "
        if self.paused:
            line.add("  ").add(" PAUSED ", CHOSEN)
        room, concerns = width - len(clock) - 1, [row.concern for row in self.rows]
        hosts = {row.label.partition(" ")[0] for row in self.rows}
        line.add_fitting([f"job {self.job}"] * bool(self.job), room, BOLD)
        line.add_fitting([counted(len(hosts), "host")] * bool(hosts), room, BOLD)
        for concern, word in _COUNTED.items():
            if count := concerns.count(concern):
                line.add_fitting([f"{_MARKS[concern]} {count} {word}"], room, _STYLES[concern])
        if gpus := sum(len(row.gpus) for row in self.rows):
            loads = [load for row in self.rows for load in row.known("utilization_pct")]
            mean = sum(loads) / len(loads) if loads else None
            line.add_fitting([counted(gpus, "GPU"), f"util {percent(mean)}"], room)
        return [line.pad(width - len(clock)).add(clock)]


def _bars(row: HostRow) -> list[tuple[str, Style]]:
    """A cell for each GPU. One that needs a look has a mark in place of its bar."""
    worst = {remark.gpu: remark.concern for remark in reversed(row.remarks)}
    return [
        (_MARKS[worst[gpu.index]], _STYLES[worst[gpu.index]])
        if worst.get(gpu.index) in _MARKS
        # Not a full block, which would run together from one row to the next.
        else (level(min(gpu.utilization_pct, 100) / 100 * 0.8), GOOD)
        if gpu.utilization_pct
        else ("-" if gpu.utilization_pct is None else "·", DIM)
        for gpu in row.gpus[:_MOST_BARS]
    ]


def _matches(row: HostRow, words: list[str]) -> bool:
    models = {gpu.name or "" for gpu in row.gpus}
    text = " ".join((row.label, *row.owners, *models, *(r.summary for r in row.remarks))).casefold()
    return all(word in text for word in words)


class HostsPane(ListPane):
    KEYS = keys.SCROLLING
    HEAD_LINES = 1
    HINTS = ("enter open", "c capture", "s sort", "/ filter", "r retry", "space pause")
    SEARCH = "Filter"

    def __init__(self) -> None:
        super().__init__()
        self.filter, self.sorted_by, self._reversed = "", _STATUS.name, False
        self.failure: Failure | None = None  # why there are no hosts
        self._all: list[HostRow] = []
        self._rows: list[HostRow] = []
        self._followed: str | None = None  # until the user moves, the cursor keeps to the top
        self._owners_width = 0  # it only grows, so that scrolling does not shift the columns about
        self.on_choice: Callable[[], None] = lambda: None

    @property
    def row_count(self) -> int:
        return len(self._rows)

    @property
    def chosen(self) -> HostRow | None:
        return self._rows[min(self.cursor, len(self._rows) - 1)] if self._rows else None

    def show(self, rows: list[HostRow]) -> None:
        words, self._all = self.filter.casefold().split(), rows
        rows = [row for row in rows if _matches(row, words)] if words else rows
        self._rows = in_order(rows, COLUMNS[self.sorted_by], self._reversed)
        places = (n for n, row in enumerate(self._rows) if row.label == self._followed)
        self.cursor = next(places, 0)
        self.redraw()
        self.on_choice()

    def choose(self, row: int) -> None:
        super().choose(row)
        self._followed = self.chosen.label if self.chosen else None
        self.on_choice()

    def search(self, text: str) -> None:
        self.filter = text
        self.show(self._all)

    def sort_by(self, name: str | None) -> None:
        """The same column again reverses it."""
        if name:
            self._reversed = name == self.sorted_by and not self._reversed
            self.sorted_by, self._followed = name, None
            self.show(self._all)

    def _title(self, column: Column[HostRow]) -> str:
        falls = bool(column.value) != self._reversed
        return column.title + ("▼" if falls else "▲") * (column.name == self.sorted_by)

    def _widths(self, width: int, title: str, rows: range) -> dict[Column[HostRow], int]:
        widths = {c: max(c.width, len(self._title(c))) for c in HOST_COLUMNS[:-1]}
        longest = max(cell_len(row.label) for row in self._all)
        widths[_HOST] = max(min(longest, width // 4), len(title))
        widths[_GPUS] = max(5, min(max(len(row.gpus) for row in self._all), _MOST_BARS))
        owners = max(cell_len(_WHO.text(self._rows[row])) for row in rows) if rows else 0
        self._owners_width = max(self._owners_width, owners, len(self._title(_WHO)))
        widths[_WHO] = min(self._owners_width, _WHO.width + 8 * (width >= 160))
        while width - sum(widths.values()) - 2 * len(widths) - 2 < _STATUS_ROOM:
            spare = [c for c in widths if c.spare and c.name != self.sorted_by]
            if not spare:
                break
            del widths[max(spare, key=lambda column: column.spare)]
        return widths

    def _line(self, row: HostRow, widths: dict[Column[HostRow], int], width: int) -> Line:
        chosen = row is self.chosen
        line = Line("▸" if chosen else " ", ACCENT)
        line.add(fit(shorten(row.label, widths[_HOST]), widths[_HOST]), CHOSEN if chosen else BOLD)
        for column, cells in list(widths.items())[1:] if row.gpus else ():
            if column is _GPUS:
                end = line.width + 2 + cells
                line.add("  ").add_cells(_bars(row)).pad(end)
            else:
                line.add("  " + fit(column.text(row), cells, column.left))
        return line.add(
            "  " + fit(row.status, width - line.width - 3), _STYLES.get(row.concern, PLAIN)
        )

    def draw(self, width: int, height: int) -> list[Line]:
        if not self._all:
            waiting = paragraph("Asking Slurm…", width, DIM)
            return [Line(), *(failure_lines(self.failure, width) if self.failure else waiting)]
        rows = self.visible_rows(height)
        widths = self._widths(width, self._title(_HOST), rows)
        titles = (fit(self._title(c), cells, c.left or c is _GPUS) for c, cells in widths.items())
        head = Line(" " + "  ".join((*titles, self._title(_STATUS))), ACCENT)
        notes = [f"/{self.filter}"] * bool(self.filter) + self.position(rows)
        note = "  ".join(notes)
        head.pad(width - cell_len(note) - 1).add(note, DIM)
        if not self._rows:
            return [head, *paragraph("No host matches; Esc clears the filter.", width, DIM)]
        return [head, *(self._line(self._rows[row], widths, width) for row in rows)]


def _process_lines(processes: Sequence[Process], width: int, room: int) -> list[Line]:
    if not processes or room < 2:
        return []
    shown = processes[: room - 1 - (len(processes) >= room)]
    ranked = any(process.rank is not None for process in shown)

    def line(style: Style, rank: str, *cells: str) -> Line:
        pid, user, gpu, memory, sm, command = cells
        text = (
            f"{pid:>8}  {fit(user, 8)}{f'{rank:>6}' * ranked}{gpu:>5}{memory:>7}{sm:>6}  {command}"
        )
        return Line(fit(text, width - 1), style)

    lines = [line(DIM, "RANK", "PID", "USER", "GPU", "MEM", "SM", "COMMAND")]
    for p in shown:
        figures = whole(p.gpu), size(p.gpu_memory_bytes), percent(p.sm_pct)
        command = f"{SHORT_ATTACHED_MARK} " * bool(p.cupti_attached) + command_or_note(p)[:width]
        lines.append(line(PLAIN, whole(p.rank), str(p.pid), p.user or UNKNOWN, *figures, command))
    more = len(processes) - len(shown)
    return lines + [Line(f"  and {more:,} more; Enter lists all", DIM)] * bool(more)


class ChosenHost(Pane):
    """What its row has no room for."""

    row: HostRow | None = None
    retry_at: float | None = None

    def draw(self, width: int, height: int) -> list[Line]:
        if not (row := self.row):
            return []
        facts = [f"{len(row.gpus)} × {row.gpus[0].name}"] if row.gpus and row.gpus[0].name else []
        if self.retry_at:
            facts.append(f"trying again in {max(0, self.retry_at - time.monotonic()):.0f} s")
        lines = [rule(row.label, [*facts, *row.owners[:3]], width, False)]
        if row.trouble:
            return lines + failure_lines(row.trouble, width)
        for remark in row.remarks[:height]:
            mark = Line(f"{_MARKS.get(remark.concern, ' ')} ", _STYLES[remark.concern])
            lines += paragraph(remark.message, width, mark=mark)
        processes = row.snapshot.processes if row.snapshot else ()
        lines += _process_lines(processes, width, height - len(lines))
        return lines + paragraph("No GPU processes.", width, DIM) * bool(row.gpus and not processes)
