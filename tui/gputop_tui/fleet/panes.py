"""The fleet screen's panes: its title bar, the list of hosts, and the selected host's details."""

import time
from collections.abc import Callable, Iterator, Sequence

from rich.cells import cell_len
from rich.style import Style

from gputop.base import units
from gputop.errors.failure import Failure
from gputop.model.snapshot import Process
from gputop.present.monitor.columns import SHORT_ATTACHED_MARK, Column, command_or_note
from gputop.present.monitor.host_rows import HOST_COLUMNS, HostRow, HostStatus, sort_host_rows
from gputop_tui.drawing import styles
from gputop_tui.drawing.styles import ACCENT, BOLD, DIM, PLAIN, SELECTED
from gputop_tui.drawing.text import (
    TextLine,
    elide_middle,
    failure_lines,
    fit_width,
    level_glyph,
    title_rule,
    wrap_paragraph,
)
from gputop_tui.keyboard import bindings
from gputop_tui.widgets.pane import ListPane, Pane

_COLUMNS_BY_NAME = {column.name: column for column in HOST_COLUMNS}
_HOST_COLUMN = _COLUMNS_BY_NAME["host"]
_GPUS_COLUMN = _COLUMNS_BY_NAME["gpus"]
_STATUS_COLUMN = _COLUMNS_BY_NAME["status"]
_OWNER_COLUMN = _COLUMNS_BY_NAME["user/job"]
# The levels that need a look, with their mark, their style and their words in the title bar.
_PROBLEMS = {
    HostStatus.UNHEALTHY: ("!", styles.ERROR, "unhealthy"),
    HostStatus.DOWN: ("!", styles.ERROR, "down"),
    HostStatus.WARNED: ("!", styles.WARNING, "with warnings"),
    HostStatus.OUTLIER: ("~", styles.CAUTION, "with outliers"),
}
_MIN_STATUS_WIDTH = 28
_MAX_GPU_BARS = 16


def _level_mark(level: HostStatus) -> tuple[str, Style]:
    if level in _PROBLEMS:
        return _PROBLEMS[level][:2]
    return " ", DIM if level == HostStatus.CONNECTING else PLAIN


class FleetTitleBar(Pane):
    """The first line: counts of the hosts, their problems and their GPUs."""

    rows: Sequence[HostRow] = ()
    job: str | None = None
    paused = False

    def draw(self, width: int, height: int) -> list[TextLine]:
        line = TextLine(" gputop", ACCENT)
        if self.paused:
            line.add("  ").add(" PAUSED ", SELECTED)
        clock = f"{units.format_local_time(time.time())} "
        end = width - len(clock) - 1
        if self.job:
            line.add_if_fits([f"job {self.job}"], end, BOLD)
        if hosts := {row.label.partition(" ")[0] for row in self.rows}:
            line.add_if_fits([units.format_count(len(hosts), "host")], end, BOLD)
        levels = [row.level for row in self.rows]
        for level, (mark, style, words) in _PROBLEMS.items():
            if count := levels.count(level):
                line.add_if_fits([f"{mark} {count} {words}"], end, style)
        if gpus := sum(len(row.gpus) for row in self.rows):
            loads = [load for row in self.rows for load in row.gpu_values("utilization_pct")]
            mean = units.format_pct(sum(loads) / len(loads) if loads else None)
            line.add_if_fits([units.format_count(gpus, "GPU"), f"util {mean}"], end)
        return [line.pad(width - len(clock)).add(clock)]


def _gpu_bars(row: HostRow) -> Iterator[tuple[str, Style]]:
    """Yield a cell for each GPU. One that needs a look has a mark in place of its bar."""
    worst = {issue.gpu: issue.level for issue in reversed(row.issues)}
    for gpu in row.gpus[:_MAX_GPU_BARS]:
        if worst.get(gpu.index) in _PROBLEMS:
            yield _level_mark(worst[gpu.index])
        elif gpu.utilization_pct:
            # Not a full block, which would run together from one row to the next.
            yield level_glyph(min(gpu.utilization_pct, 100) / 100 * 0.8), styles.GOOD
        else:
            yield "-" if gpu.utilization_pct is None else "·", DIM


def _matches_filter(row: HostRow, words: list[str]) -> bool:
    models = {gpu.name or "" for gpu in row.gpus}
    text = " ".join((row.label, *row.owners, *models, *(i.summary for i in row.issues))).casefold()
    return all(word in text for word in words)


class HostListPane(ListPane):
    """A row for each host, by default with the worst first."""

    KEYS = bindings.SCROLL_KEYS
    HEADER_HEIGHT = 1
    SEARCH_LABEL = "Filter"
    hints = ("enter open", "c capture", "s sort", "/ filter", "r retry", "space pause")

    def __init__(self, on_select: Callable[[], None]) -> None:
        super().__init__()
        self.filter = ""
        self.sorted_by = _STATUS_COLUMN.name
        self.failure: Failure | None = None  # why there are no hosts
        self._report_selection = on_select
        self._reversed = False
        self._all: list[HostRow] = []
        self._rows: list[HostRow] = []
        self._selected_label: str | None = None  # until the user moves, the cursor stays on top
        self._owners_width = 0  # it only grows, so that scrolling does not shift the columns

    @property
    def selected(self) -> HostRow | None:
        return self._rows[min(self.cursor, len(self._rows) - 1)] if self._rows else None

    def show(self, rows: list[HostRow]) -> None:
        self._all = rows
        if words := self.filter.casefold().split():
            rows = [row for row in rows if _matches_filter(row, words)]
        self._rows = sort_host_rows(rows, _COLUMNS_BY_NAME[self.sorted_by], self._reversed)
        found = (n for n, row in enumerate(self._rows) if row.label == self._selected_label)
        self.cursor = next(found, 0)
        self.redraw()
        self._report_selection()

    def select(self, row: int) -> None:
        super().select(row)
        self._selected_label = self.selected.label if self.selected else None
        self._report_selection()

    def search(self, text: str) -> None:
        self.filter = text
        self.show(self._all)

    def sort_by(self, name: str | None) -> None:
        """Sort by a column, or reverse the order if it is the current one."""
        if name:
            self._reversed = name == self.sorted_by and not self._reversed
            self.sorted_by = name
            self._selected_label = None
            self.show(self._all)

    def _title(self, column: Column[HostRow]) -> str:
        if column.name != self.sorted_by:
            return column.title
        return column.title + ("▼" if bool(column.sort_key) != self._reversed else "▲")

    def _fit_columns(self, width: int, rows: range) -> dict[Column[HostRow], int]:
        """Return the width of each column that leaves the status enough of the line."""
        widths = {c: max(c.width, len(self._title(c))) for c in HOST_COLUMNS[:-1]}
        longest = max(cell_len(row.label) for row in self._all)
        widths[_HOST_COLUMN] = max(min(longest, width // 4), len(self._title(_HOST_COLUMN)))
        widths[_GPUS_COLUMN] = max(5, min(max(len(row.gpus) for row in self._all), _MAX_GPU_BARS))
        owners = (cell_len(_OWNER_COLUMN.format(self._rows[row])) for row in rows)
        self._owners_width = max(self._owners_width, len(self._title(_OWNER_COLUMN)), *owners)
        max_owners_width = _OWNER_COLUMN.width + (8 if width >= 160 else 0)
        widths[_OWNER_COLUMN] = min(self._owners_width, max_owners_width)
        for column in sorted(widths, key=lambda column: -column.drop_priority):
            is_crowded = width - sum(widths.values()) - 2 * len(widths) - 2 < _MIN_STATUS_WIDTH
            if is_crowded and column.drop_priority and column.name != self.sorted_by:
                del widths[column]
        return widths

    def _draw_row(self, row: HostRow, widths: dict[Column[HostRow], int], width: int) -> TextLine:
        cursor, style = ("▸", SELECTED) if row is self.selected else (" ", BOLD)
        name = fit_width(elide_middle(row.label, widths[_HOST_COLUMN]), widths[_HOST_COLUMN])
        line = TextLine(cursor, ACCENT).add(name, style)
        if row.gpus:
            for column, cells in list(widths.items())[1:]:
                if column is _GPUS_COLUMN:
                    end = line.width + 2 + cells
                    line.add("  ").add_cells(_gpu_bars(row)).pad(end)
                else:
                    line.add("  " + fit_width(column.format(row), cells, column.align_left))
        _, style = _level_mark(row.level)
        return line.add("  " + fit_width(row.status, width - line.width - 3), style)

    def draw(self, width: int, height: int) -> list[TextLine]:
        if not self._all:
            waiting = wrap_paragraph("Asking Slurm…", width, DIM)
            return [TextLine(), *(failure_lines(self.failure, width) if self.failure else waiting)]
        rows = self.visible_rows(height)
        widths = self._fit_columns(width, rows)
        titles = (
            fit_width(self._title(c), widths[c], c.align_left or c is _GPUS_COLUMN) for c in widths
        )
        header = TextLine(" " + "  ".join((*titles, self._title(_STATUS_COLUMN))), ACCENT)
        notes = f"/{self.filter}" if self.filter else "", self.scroll_label(rows)
        note = "  ".join(filter(None, notes))
        header.pad(width - cell_len(note) - 1).add(note, DIM)
        if not self._rows:
            return [header, *wrap_paragraph("No host matches; Esc clears the filter.", width, DIM)]
        return [header, *(self._draw_row(self._rows[row], widths, width) for row in rows)]


def _process_lines(processes: Sequence[Process], width: int, height: int) -> list[TextLine]:
    if not processes or height < 2:
        return []
    shown = processes if len(processes) < height else processes[: height - 2]
    has_ranks = any(process.rank is not None for process in shown)

    def draw_row(style: Style, *cells: str) -> TextLine:
        pid, user, rank, gpu, memory, sm, command = cells
        rank = f"{rank:>6}" if has_ranks else ""
        text = f"{pid:>8}  {fit_width(user, 8)}{rank}{gpu:>5}{memory:>7}{sm:>6}  {command}"
        return TextLine(fit_width(text, width - 1), style)

    lines = [draw_row(DIM, "PID", "USER", "RANK", "GPU", "MEM", "SM", "COMMAND")]
    for p in shown:
        ids = str(p.pid), p.user or units.UNKNOWN, units.format_int(p.rank), units.format_int(p.gpu)
        usage = units.format_bytes(p.gpu_memory_bytes), units.format_pct(p.sm_pct)
        mark = f"{SHORT_ATTACHED_MARK} " if p.cupti_attached else ""
        lines.append(draw_row(PLAIN, *ids, *usage, mark + command_or_note(p)[:width]))
    if more := len(processes) - len(shown):
        lines.append(TextLine(f"  and {more:,} more; Enter lists all", DIM))
    return lines


class HostDetailsPane(Pane):
    row: HostRow | None = None
    retry_at: float | None = None

    def draw(self, width: int, height: int) -> list[TextLine]:
        if not (row := self.row):
            return []
        notes = [f"{len(row.gpus)} × {row.gpus[0].name}"] if row.gpus and row.gpus[0].name else []
        if self.retry_at:
            notes.append(f"trying again in {max(0, self.retry_at - time.monotonic()):.0f} s")
        lines = [title_rule(row.label, [*notes, *row.owners[:3]], width, focused=False)]
        if row.error:
            return lines + failure_lines(row.error, width)
        for issue in row.issues[:height]:
            mark, style = _level_mark(issue.level)
            lines += wrap_paragraph(issue.message, width, mark=(f"{mark} ", style))
        processes = row.snapshot.processes if row.snapshot else ()
        if row.gpus and not processes:
            return lines + wrap_paragraph("No GPU processes.", width, DIM)
        return lines + _process_lines(processes, width, height - len(lines))
