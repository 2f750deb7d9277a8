"""The top and bottom lines of the screen."""

from rich.cells import cell_len

from gputop.base.units import format_count, format_local_time, format_pct, format_used_total
from gputop.model.snapshot import Severity, Snapshot
from gputop_tui.drawing.text import (
    ACCENT,
    BADGE,
    BOLD,
    DIM,
    ERROR,
    SELECTED,
    WARNING,
    TextLine,
    severity_mark,
)
from gputop_tui.keymap import get_keymap
from gputop_tui.widgets.pane import Pane


class TitleBar(Pane):
    snapshot: Snapshot | None = None
    place: str | None = None  # of another host
    paused = False
    stale = False  # whether newer snapshots have failed to come
    missed = 0  # alerts that have come during the pause

    def draw(self, width: int, height: int) -> list[TextLine]:
        line = TextLine(" gputop", ACCENT)
        snapshot = self.snapshot
        if snapshot is None:
            return [line.add(f"  {self.place or ''}", BOLD)]
        host = (self.place or snapshot.host)[:24]
        if snapshot.recording:
            line.add("  ").add(" RECORDING, not live ", BADGE)
        if self.stale:
            line.add("  ").add(" STALE ", BADGE)
        if self.paused:
            line.add("  ").add(" PAUSED ", SELECTED)
        if self.missed:
            line.add(f"  ! {format_count(self.missed, 'new alert')}", ERROR)
        elif failed := [
            str(gpu.index) for gpu in snapshot.gpus if gpu.error
        ]:  # may be scrolled away
            which = f"GPU {', '.join(failed)}" if len(failed) < 4 else f"{len(failed)} GPUs"
            line.add(f"  ! {which} failed", ERROR)
        elif snapshot.warnings:
            line.add("  ! driver", ERROR)
        elif alerts := [
            a for gpu in snapshot.gpus for a in gpu.alerts if a.severity != Severity.INFO
        ]:
            worst = min(alerts, key=lambda alert: alert.severity != "error")
            mark, style = severity_mark(worst.severity)
            line.add(f"  {mark}{format_count(len(alerts), 'alert')}", style)
        clock = format_local_time(snapshot.time, dated=snapshot.recording and width >= 100)
        ram = format_used_total(snapshot.ram_used_bytes, snapshot.ram_total_bytes)
        right = f"CPU {format_pct(snapshot.cpu_pct)}  RAM {ram}  {clock} "
        if self.stale or line.width + cell_len(host) + len(right) + 4 > width:
            right = f"{clock} "
        line.add_fitting([host], width - len(right) - 1, BOLD)
        versions = {"driver": snapshot.driver_version, "CUDA": snapshot.cuda_version}
        facts = [f"{name} {version}" for name, version in versions.items() if version]
        line.add_fitting(facts, width - len(right) - 2, DIM)
        return [line.pad(width - len(right)).add(right)]


class KeyBar(Pane):
    hints: tuple[str, ...] = ()
    notice = ""
    search: tuple[str, str] | None = None  # what is being searched, and the text so far

    def draw(self, width: int, height: int) -> list[TextLine]:
        if self.search is not None:
            label, text = self.search
            line = TextLine(f" {label} /", ACCENT).add(text[-width // 2 :]).add(" ", SELECTED)
            return [line.add_fitting(["enter keep", "esc clear"], width, DIM)]
        if self.notice:
            return [TextLine(f" {self.notice}", WARNING)]
        parts = (hint.partition(" ") for hint in (*self.hints, "? help", "q quit"))
        hints = [f"{get_keymap(self).label(key)} {meaning}" for key, _, meaning in parts]
        hints, last = hints[:-2], hints[-2:]
        while hints and len("  ".join(hints + last)) + 2 > width:
            hints.pop()
        line = TextLine()
        for hint in hints + last:
            key, _, meaning = hint.partition(" ")
            line.add(f" {key}", ACCENT).add(f" {meaning} ")
        return [line]
