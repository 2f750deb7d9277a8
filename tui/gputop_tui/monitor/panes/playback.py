"""Where a replay has got to."""

from typing import TYPE_CHECKING

from gputop.base.units import format_elapsed
from gputop_tui.drawing.text import ACCENT, BOLD, DIM, TextLine
from gputop_tui.widgets.pane import Pane

if TYPE_CHECKING:
    from textual.events import Click

    from gputop.history.player import RecordingPlayer


class PlaybackBar(Pane):
    player: "RecordingPlayer | None" = None
    _track = range(0)

    def draw(self, width: int, height: int) -> list[TextLine]:
        if (player := self.player) is None:
            return []
        state = "Ended" if player.ended else "Paused" if player.paused else "Playing"
        length = format_elapsed(player.length_s)
        line = TextLine(f" {state:<8}", BOLD).add(f"{player.speed:g}×".ljust(7))
        line.add(f"{format_elapsed(player.position_s):>{len(length)}} ")
        self._track = range(line.width, width - len(length) - 2)
        done = round((len(self._track) - 1) * player.position_s / (player.length_s or 1))
        line.add("━" * done + "●", ACCENT).add("─" * (len(self._track) - done - 1), DIM)
        return [line.add(f" {length}")]

    def on_click(self, event: "Click") -> None:
        if self.player and event.x in self._track:
            part = self._track.index(event.x) / max(1, len(self._track) - 1)
            self.player.seek(part * self.player.length_s - self.player.position_s)
