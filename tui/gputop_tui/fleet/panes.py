"""The fleet's panes: its title, a row for each host, and more on the chosen one."""

import time
from collections.abc import Callable, Sequence

from rich.cells import cell_len
from rich.style import Style

from gputop.base.units import (
    UNKNOWN,
    format_bytes,
    format_count,
    format_int,
    format_local_time,
    format_pct,
)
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
    sort_host_rows,
)
from gputop_tui import keys
from gputop_tui.drawing.text import (
    ACCENT,
    BOLD,
    CAUTION,
    DIM,
    ERROR,
    GOOD,
    PLAIN,
    SELECTED,
    WARNING,
    TextLine,
    elide_middle,
    failure_lines,
    fit_width,
    level_glyph,
    title_rule,
    wrap_paragraph,
)
from gputop_tui.widgets.pane import ListPane, Pane

HOST_COLUMNS_BY_NAME = {column.name: column for column in HOST_COLUMNS}
_HOST_COLUMN, _GPUS_COLUMN, _STATUS_COLUMN, _OWNER_COLUMN = (
    HOST_COLUMNS_BY_NAME[name] for name in ("host", "gpus", "status", "user/job")
)
_STATUS_STYLES = {
    UNHEALTHY: ERROR,
    DOWN: ERROR,
    WARNED: WARNING,
    OUTLIER: CAUTION,
    IDLE: PLAIN,
    CONNECTING: DIM,
}
_STATUS_MARKS = {UNHEALTHY: "!", DOWN: "!", WARNED: "!", OUTLIER: "~"}
_STATUS_LABELS = {
    UNHEALTHY: "unhealthy",
    DOWN: "down",
    WARNED: "with warnings",
    OUTLIER: "with outliers",
}
_MIN_STATUS_WIDTH, _MAX_GPU_BARS = 28, 16


class FleetTitle(Pane):
    rows: Sequence[HostRow] = ()
    job: str | None = None
    paused = False

    def draw(self, width: int, height: int) -> list[TextLine]:
        line, clock = TextLine(" gputop", ACCENT), f"{format_local_time(time.time())} "
        if self.paused:
            line.add("  ").add(" PAUSED ", SELECTED)
        room, concerns = width - len(clock) - 1, [row.level for row in self.rows]
        hosts = {row.label.partition(" ")[0] for row in self.rows}
        line.add_fitting([f"job {self.job}"] * bool(self.job), room, BOLD)
        line.add_fitting([format_count(len(hosts), "host")] * bool(hosts), room, BOLD)
        for concern, word in _STATUS_LABELS.items():
            if count := concerns.count(concern):
                line.add_fitting(
                    [f"{_STATUS_MARKS[concern]} {count} {word}"], room, _STATUS_STYLES[concern]
                )
        if gpus := sum(len(row.gpus) for row in self.rows):
            loads = [load for row in self.rows for load in row.gpu_values("utilization_pct")]
            mean = sum(loads) / len(loads) if loads else None
            line.add_fitting([format_count(gpus, "GPU"), f"util {format_pct(mean)}"], room)
        return [line.pad(width - len(clock)).add(clock)]


def _gpu_bars(row: HostRow) -> list[tuple[str, Style]]:
    """A cell for each GPU. One that needs a look has a mark in place of its bar."""
    worst = {remark.gpu: remark.level for remark in reversed(row.issues)}
    return [
        (_STATUS_MARKS[worst[gpu.index]], _STATUS_STYLES[worst[gpu.index]])
        if worst.get(gpu.index) in _STATUS_MARKS
        # Not a full block, which would run together from one row to the next.
        else (level_glyph(min(gpu.utilization_pct, 100) / 100 * 0.8), GOOD)
        if gpu.utilization_pct
        else ("-" if gpu.utilization_pct is None else "·", DIM)
        for gpu in row.gpus[:_MAX_GPU_BARS]
    ]


def _matches_filter(row: HostRow, words: list[str]) -> bool:
    models = {gpu.name or "" for gpu in row.gpus}
    text = " ".join((row.label, *row.owners, *models, *(r.summary for r in row.issues))).casefold()
    return all(word in text for word in words)


class HostsPane(ListPane):
    KEYS = keys.SCROLL_KEYS
    HEAD_LINES = 1
    HINTS = ("enter open", "c capture", "s sort", "/ filter", "r retry", "space pause")
    SEARCH = "Filter"

    def __init__(self) -> None:
        super().__init__()
        self.filter, self.sorted_by, self._reversed = "", _STATUS_COLUMN.name, False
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
        rows = [row for row in rows if _matches_filter(row, words)] if words else rows
        self._rows = sort_host_rows(rows, HOST_COLUMNS_BY_NAME[self.sorted_by], self._reversed)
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
        widths[_HOST_COLUMN] = max(min(longest, width // 4), len(title))
        widths[_GPUS_COLUMN] = max(5, min(max(len(row.gpus) for row in self._all), _MAX_GPU_BARS))
        owners = max(cell_len(_OWNER_COLUMN.text(self._rows[row])) for row in rows) if rows else 0
        self._owners_width = max(self._owners_width, owners, len(self._title(_OWNER_COLUMN)))
        widths[_OWNER_COLUMN] = min(self._owners_width, _OWNER_COLUMN.width + 8 * (width >= 160))
        while width - sum(widths.values()) - 2 * len(widths) - 2 < _MIN_STATUS_WIDTH:
            spare = [c for c in widths if c.drop_priority and c.name != self.sorted_by]
            if not spare:
                break
            del widths[max(spare, key=lambda column: column.drop_priority)]
        return widths

    def _line(self, row: HostRow, widths: dict[Column[HostRow], int], width: int) -> TextLine:
        chosen = row is self.chosen
        line = TextLine("▸" if chosen else " ", ACCENT)
        line.add(
            fit_width(elide_middle(row.label, widths[_HOST_COLUMN]), widths[_HOST_COLUMN]),
            SELECTED if chosen else BOLD,
        )
        for column, cells in list(widths.items())[1:] if row.gpus else ():
            if column is _GPUS_COLUMN:
                end = line.width + 2 + cells
                line.add("  ").add_cells(_gpu_bars(row)).pad(end)
            else:
                line.add("  " + fit_width(column.text(row), cells, column.left))
        return line.add(
            "  " + fit_width(row.status, width - line.width - 3),
            _STATUS_STYLES.get(row.level, PLAIN),
        )

    def draw(self, width: int, height: int) -> list[TextLine]:
        if not self._all:
            waiting = wrap_paragraph("Asking Slurm…", width, DIM)
            return [TextLine(), *(failure_lines(self.failure, width) if self.failure else waiting)]
        rows = self.visible_rows(height)
        widths = self._widths(width, self._title(_HOST_COLUMN), rows)
        titles = (
            fit_width(self._title(c), cells, c.left or c is _GPUS_COLUMN)
            for c, cells in widths.items()
        )
        head = TextLine(" " + "  ".join((*titles, self._title(_STATUS_COLUMN))), ACCENT)
        notes = [f"/{self.filter}"] * bool(self.filter) + self.position(rows)
        note = "  ".join(notes)
        head.pad(width - cell_len(note) - 1).add(note, DIM)
        if not self._rows:
            return [head, *wrap_paragraph("No host matches; Esc clears the filter.", width, DIM)]
        return [head, *(self._line(self._rows[row], widths, width) for row in rows)]


def _process_lines(processes: Sequence[Process], width: int, room: int) -> list[TextLine]:
    if not processes or room < 2:
        return []
    shown = processes[: room - 1 - (len(processes) >= room)]
    ranked = any(process.rank is not None for process in shown)

    def line(style: Style, rank: str, *cells: str) -> TextLine:
        pid, user, gpu, memory, sm, command = cells
        text = f"{pid:>8}  {fit_width(user, 8)}{f'{rank:>6}' * ranked}{gpu:>5}{memory:>7}{sm:>6}  {command}"
        return TextLine(fit_width(text, width - 1), style)

    lines = [line(DIM, "RANK", "PID", "USER", "GPU", "MEM", "SM", "COMMAND")]
    for p in shown:
        figures = format_int(p.gpu), format_bytes(p.gpu_memory_bytes), format_pct(p.sm_pct)
        command = f"{SHORT_ATTACHED_MARK} " * bool(p.cupti_attached) + command_or_note(p)[:width]
        lines.append(
            line(PLAIN, format_int(p.rank), str(p.pid), p.user or UNKNOWN, *figures, command)
        )
    more = len(processes) - len(shown)
    return lines + [TextLine(f"  and {more:,} more; Enter lists all", DIM)] * bool(more)


class HostDetailsPane(Pane):
    """What its row has no room for."""

    row: HostRow | None = None
    retry_at: float | None = None

    def draw(self, width: int, height: int) -> list[TextLine]:
        if not (row := self.row):
            return []
        facts = [f"{len(row.gpus)} × {row.gpus[0].name}"] if row.gpus and row.gpus[0].name else []
        if self.retry_at:
            facts.append(f"trying again in {max(0, self.retry_at - time.monotonic()):.0f} s")
        lines = [title_rule(row.label, [*facts, *row.owners[:3]], width, False)]
        if row.error:
            return lines + failure_lines(row.error, width)
        for remark in row.issues[:height]:
            mark = TextLine(
                f"{_STATUS_MARKS.get(remark.level, ' ')} ", _STATUS_STYLES[remark.level]
            )
            lines += wrap_paragraph(remark.message, width, mark=mark)
        processes = row.snapshot.processes if row.snapshot else ()
        lines += _process_lines(processes, width, height - len(lines))
        return lines + wrap_paragraph("No GPU processes.", width, DIM) * bool(
            row.gpus and not processes
        )
