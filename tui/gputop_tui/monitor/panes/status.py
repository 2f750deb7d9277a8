"""The panes that say where the data comes from: the title bar, a replay's bar and errors."""

from typing import TYPE_CHECKING

from rich.cells import cell_len
from textual import events

from gputop.base import units
from gputop.errors.failure import Failure
from gputop.model.gpu import Severity
from gputop.model.snapshot import Snapshot
from gputop_tui.drawing.styles import ACCENT, BADGE, BOLD, DIM, ERROR, SELECTED, WARNING
from gputop_tui.drawing.text import TextLine, failure_lines
from gputop_tui.widgets.pane import Pane

if TYPE_CHECKING:
    from gputop.history.player import RecordingPlayer

_NO_GPU_CODES = ("no_driver", "no_gpu", "driver_mismatch", "driver_error")


class TitleBar(Pane):
    """The first line: the host, its state, its worst problem and the time."""

    snapshot: Snapshot | None = None
    remote_label: str | None = None  # the name of the host, if it is not this one
    is_demo = False
    paused = False
    is_past = False  # whether the snapshot is of the stored history
    stale = False  # whether newer snapshots have failed to come
    alerts_while_paused = 0

    def _add_problem(self, line: TextLine, snapshot: Snapshot) -> None:
        """Append the worst problem, since its GPU's row may be scrolled out of sight."""
        if self.alerts_while_paused:
            line.add(f"  ! {units.format_count(self.alerts_while_paused, 'new alert')}", ERROR)
        elif failed := [str(gpu.index) for gpu in snapshot.gpus if gpu.error]:
            which = f"GPU {', '.join(failed)}" if len(failed) < 4 else f"{len(failed)} GPUs"
            line.add(f"  ! {which} failed", ERROR)
        elif any(alert.kind == "hung" for gpu in snapshot.gpus for alert in gpu.alerts):
            line.add("  ! a job looks hung", ERROR)
        elif snapshot.warnings:
            line.add("  ! driver", ERROR)
        elif alerts := [a for g in snapshot.gpus for a in g.alerts if a.severity != Severity.INFO]:
            style = ERROR if any(a.severity == Severity.ERROR for a in alerts) else WARNING
            line.add(f"  ! {units.format_count(len(alerts), 'alert')}", style)

    def draw(self, width: int, height: int) -> list[TextLine]:
        line = TextLine(" gputop", ACCENT)
        if (snapshot := self.snapshot) is None:
            return [line.add(f"  {self.remote_label or ''}", BOLD)]
        if self.is_demo:
            line.add("  ").add(" DEMO, in the past " if self.is_past else " DEMO, not live ", BADGE)
        elif snapshot.recording:
            line.add("  ").add(" PAST " if self.is_past else " RECORDING, not live ", BADGE)
        if self.stale:
            line.add("  ").add(" STALE ", BADGE)
        if self.paused and not self.is_past:
            line.add("  ").add(" PAUSED ", SELECTED)
        self._add_problem(line, snapshot)
        host = "" if self.is_demo else (self.remote_label or snapshot.host)[:24]
        clock = units.format_local_time(snapshot.time, dated=snapshot.recording and width >= 100)
        ram = units.format_used_total(snapshot.ram_used_bytes, snapshot.ram_total_bytes)
        right = f"CPU {units.format_pct(snapshot.cpu_pct)}  RAM {ram}  {clock} "
        if self.stale or line.width + cell_len(host) + len(right) + 4 > width:
            right = f"{clock} "
        line.add_if_fits([host], width - len(right) - 1, BOLD)
        versions = {"driver": snapshot.driver_version, "CUDA": snapshot.cuda_version}
        notes = [f"{name} {version}" for name, version in versions.items() if version]
        line.add_if_fits(notes, width - len(right) - 2, DIM)
        return [line.pad(width - len(right)).add(right)]


class PlaybackBar(Pane):
    """The state and position of a replay. A click on its track seeks."""

    player: "RecordingPlayer | None" = None
    _track = range(0)  # its columns

    def draw(self, width: int, height: int) -> list[TextLine]:
        if (player := self.player) is None:
            return []
        state = "Ended" if player.ended else "Paused" if player.paused else "Playing"
        length = units.format_elapsed(player.length_s)
        line = TextLine(f" {state:<8}", BOLD).add(f"{player.speed:g}×".ljust(7))
        line.add(f"{units.format_elapsed(player.position_s):>{len(length)}} ")
        self._track = range(line.width, width - len(length) - 2)
        done = round((len(self._track) - 1) * player.position_s / (player.length_s or 1))
        line.add("━" * done + "●", ACCENT).add("─" * (len(self._track) - done - 1), DIM)
        return [line.add(f" {length}")]

    def on_click(self, event: events.Click) -> None:
        if self.player and event.x in self._track:
            fraction = self._track.index(event.x) / max(1, len(self._track) - 1)
            self.player.seek(fraction * self.player.length_s - self.player.position_s)


class ErrorPanel(Pane):
    """Takes the place of the other panes, to say why there is nothing to show."""

    failure: Failure | None = None
    is_local = True  # whether the failure is of this host

    @property
    def offers_demo(self) -> bool:
        return bool(self.is_local and self.failure and self.failure.code in _NO_GPU_CODES)

    def draw(self, width: int, height: int) -> list[TextLine]:
        if self.failure is None:
            return []
        lines = [TextLine(), *failure_lines(self.failure, width), TextLine()]
        if self.offers_demo:
            offer = TextLine("   Press ").add("d", ACCENT)
            lines.append(offer.add(" to try gputop on a demo, with traces of real jobs."))
        return lines
