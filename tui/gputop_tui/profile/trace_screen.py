"""A screen with traces on it, and several panes to move among."""

from typing import ClassVar

from gputop_tui import keys
from gputop_tui.profile.trace_area import TraceArea
from gputop_tui.widgets.pane import Pane
from gputop_tui.widgets.screen import BaseScreen
from gputop_tui.widgets.screen import Searchable as Searchable


class TraceScreen(BaseScreen):
    KEYS: ClassVar[tuple[keys.KeyBinding, ...]] = keys.GLOBAL_KEYS + keys.TRACE_KEYS

    def __init__(self, traces: TraceArea, first: Pane) -> None:
        super().__init__(first)
        self._traces, self._enlarged = traces, False

    @property
    def _searched(self) -> Searchable:
        return self._traces

    @property
    def _panes(self) -> list[Pane]:
        """In the order of the Tab key."""
        return self._traces.panes

    def on_pane_wanted(self, event: Pane.Wanted) -> None:
        self._enlarged &= event.key != 1
        self.action_view(event.key - 1)

    def action_pane(self, step: int) -> None:
        if panes := self._panes:
            place = panes.index(self._pane) if self._pane in panes else 1
            self._activate(panes[(place + step) % len(panes)])

    def action_view(self, number: int) -> None:
        if pane := self._traces.pane_for(number + 1):
            self._activate(pane)

    def action_other(self, step: int) -> None:
        self._traces.switch(step)

    def action_enlarge(self) -> None:
        self._enlarged = not self._enlarged
        self._arrange()
