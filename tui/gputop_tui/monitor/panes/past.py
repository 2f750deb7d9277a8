"""The bar that moves the monitor through the stored history."""

import time
from typing import Protocol

from textual import events

from gputop.errors.failure import Failure, GputopError
from gputop.history.series import History
from gputop.model.past import Direction, Moment, MomentQuestion
from gputop.model.snapshot import SnapshotFilter
from gputop.present.past.times import describe_nearest, format_day_and_time, format_duration
from gputop.service.client import Client
from gputop_tui.drawing.styles import ACCENT, BOLD, DIM
from gputop_tui.drawing.text import TextLine
from gputop_tui.widgets.pane import Pane

_STEPS_S = 1, 10, 60, 600, 3600, 6 * 3600
_FAR_STEP_S = 3600
_MIN_TRACK_WIDTH = 8


class PastViewer(Protocol):
    """The screen that the bar moves."""

    client: Client | None

    def show_past(self, moment: Moment, history: History) -> None: ...

    def show_present(self) -> None: ...

    def show_past_failure(self, failure: Failure) -> None: ...


class PastBar(Pane):
    """Fetches one moment at a time. Keys that come meanwhile add up to one question."""

    def __init__(self, viewer: PastViewer, selection: SnapshotFilter, at: float | None) -> None:
        super().__init__()
        self._viewer = viewer
        self._selection = selection
        self.moment: Moment | None = None
        self._wanted = None if at is None else MomentQuestion(at, selection=selection)
        self._is_fetching = False
        self._more_events = 0  # to go past after the one that is wanted; backwards if negative
        self._step_s = 60
        self._track = range(0)  # its columns

    @property
    def is_in_past(self) -> bool:
        """Whether a past moment is on screen, or on its way."""
        return bool(self.moment or self._wanted)

    @property
    def key_hints(self) -> tuple[str, ...]:
        return (
            f"←→ {format_duration(max(self._step_s, self.moment.spacing_s if self.moment else 0))}",
            "n next event",
            "N previous",
            "0 now",
            "{} step",
        )

    @property
    def _position(self) -> float:
        if self._wanted and not self._wanted.to_event:
            return self._wanted.time
        return self.moment.time if self.moment else time.time()

    def step(self, direction: int, far: bool) -> None:
        if direction < 0 or self.is_in_past:
            step_s = max(self._step_s, _FAR_STEP_S) if far else self._step_s
            # A little less, as samples are not exactly a second apart.
            self._go(self._position + direction * (step_s - 0.5), direction)

    def step_to_event(self, direction: int) -> None:
        if self._wanted and self._wanted.to_event:
            self._more_events += direction
        elif direction < 0 or self.is_in_past:
            self._go(self._position, direction, to_event=True)

    def change_step(self, longer: bool) -> None:
        index = _STEPS_S.index(self._step_s) + (1 if longer else -1)
        self._step_s = _STEPS_S[max(0, min(index, len(_STEPS_S) - 1))]

    def leave(self) -> None:
        self.moment = self._wanted = None
        self._more_events = 0
        self._viewer.show_present()

    def _go(self, to: float, direction: int, to_event: bool = False) -> None:
        side: Direction = 1 if direction > 0 else -1
        self._wanted = MomentQuestion(max(0, to), side, to_event, self._selection)
        self.fetch()

    def fetch(self) -> None:
        """Ask for the moment that is wanted, once there is a collector to ask."""
        if self._wanted and self._viewer.client and not self._is_fetching:
            self._is_fetching = True
            self.run_worker(self._fetch(self._viewer.client))

    async def _fetch(self, client: Client) -> None:
        try:
            while question := self._wanted:
                moment, history = await client.ask_past(question, Moment)
                if self._wanted is question:
                    self._wanted = None
                elif self._wanted is None:  # the user has gone back to now
                    return
                self._show(question, moment, history)
                more, self._more_events = self._more_events, 0
                if more and moment.is_found and not self._wanted:
                    self.step_to_event(more)
                    self._more_events = more - (1 if more > 0 else -1)
        except GputopError as error:
            self._wanted = None
            if not self.moment:
                self.leave()
            self._viewer.show_past_failure(error.failure)
        finally:
            self._is_fetching = False

    def _show(self, question: MomentQuestion, moment: Moment, history: History) -> None:
        notice = ""
        if moment.is_found:
            pass
        elif question.to_event:
            side = "later" if question.direction > 0 else "earlier"
            self.post_message(self.Notice(f"There is no {side} event."))
            if not self.is_in_past:
                self.leave()
            return
        elif question.direction > 0:
            self.leave()
            return
        elif question.direction < 0:
            notice = "The history begins here."
        else:
            notice = f"Nothing was recorded then. {describe_nearest(moment)}"
        self.moment = moment
        self._viewer.show_past(moment, history)
        self.post_message(self.Notice(notice))

    def draw(self, width: int, height: int) -> list[TextLine]:
        if (moment := self.moment) is None:
            return []
        line = TextLine(f" {format_day_and_time(moment.time, with_seconds=True):<19}", BOLD)
        line.add(f"  {format_duration(max(0, time.time() - moment.time))} ago".ljust(19))
        first, last = moment.stored[0], max(time.time(), moment.stored[1])
        self._track = range(line.width, width - len(" now "))
        if len(self._track) >= _MIN_TRACK_WIDTH:
            share = min(1, max(0, (moment.time - first) / (last - first or 1)))
            done = round((len(self._track) - 1) * share)
            line.add("━" * done + "●", ACCENT).add("─" * (len(self._track) - done - 1), DIM)
            line.add(" now")
        return [line]

    def on_click(self, event: events.Click) -> None:
        if self.moment and event.x in self._track:
            first, share = self.moment.stored[0], self._track.index(event.x) / len(self._track)
            self._go(first + share * (time.time() - first), direction=1)
