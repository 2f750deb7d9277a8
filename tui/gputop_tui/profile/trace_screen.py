"""The base of the monitor and the viewer: a trace area, and the keys that go between panes."""

from gputop_tui.profile.tabs import Tab, TabRequested
from gputop_tui.profile.trace_area import TraceArea
from gputop_tui.widgets.pane import Pane
from gputop_tui.widgets.screen import BaseScreen, Searchable


class TraceScreen(BaseScreen):
    def __init__(self, traces: TraceArea, first_pane: Pane) -> None:
        super().__init__(first_pane)
        self.traces = traces
        self._enlarged = False

    @property
    def _search_target(self) -> Searchable:
        return self.traces

    @property
    def _key_receivers(self) -> list[Pane]:
        """A tab passes the keys that it has no use for to the timeline."""
        panes = self.traces.panes
        return panes[::-1] if self._active_pane in panes[1:] else [self._active_pane]

    @property
    def _tab_order(self) -> list[Pane]:
        """The panes that the Tab key goes through."""
        return self.traces.panes

    def _activate(self, pane: Pane) -> None:
        self.traces.follow_focus(pane)
        super()._activate(pane)

    def _lay_out_traces(self, rows: int) -> None:
        self.traces.lay_out(rows, self._active_pane if self._enlarged else None)
        self._update_key_bar()

    def on_trace_area_opened(self) -> None:
        """Give the keys to the answer, unless the user has gone to another page meanwhile."""
        if self._active_pane in (panes := self.traces.panes):
            is_answer_in_tab = self.traces.tab in (Tab.COUNTERS, Tab.FINDINGS)
            self._activate(panes[-1] if is_answer_in_tab else panes[0])

    def on_tab_requested(self, event: TabRequested) -> None:
        if event.tab == Tab.TIMELINE:
            self._enlarged = False
        self.action_show_tab(event.tab)

    def action_pane(self, step: int) -> None:
        if panes := self._tab_order:
            index = panes.index(self._active_pane) if self._active_pane in panes else 1
            self._activate(panes[(index + step) % len(panes)])

    def action_show_tab(self, number: int) -> None:
        if pane := self.traces.open_tab(Tab(number)):
            self._activate(pane)

    def action_switch(self, step: int) -> None:
        self.traces.switch(step)

    def action_enlarge(self) -> None:
        self._enlarged = not self._enlarged
        self._lay_out()
