"""The widget that holds the open traces, and shows one of them."""

import asyncio
from typing import TYPE_CHECKING, NamedTuple

from textual.message import Message
from textual.widget import Widget

from gputop_tui.profile.tabs import Tab
from gputop_tui.widgets.pane import Pane, set_height

if TYPE_CHECKING:
    from gputop_tui.profile.tabs.kernel_table import KernelTable
    from gputop_tui.profile.tabs.report_pane import ReportPane
    from gputop_tui.profile.timeline.pane import TimelinePane
    from gputop_tui.profile.timeline.view import TraceView

_MIN_TAB_HEIGHT = 4


class _TracePanes(NamedTuple):
    timeline: "TimelinePane"
    kernels: "KernelTable"
    report: "ReportPane"


class TraceArea(Widget):
    """The timeline over one tab. Those panes need numpy, so they are made with the first trace."""

    BLANK = True  # it has nothing of its own to draw
    SEARCH_LABEL = "Search kernels"

    class Changed(Message):
        """Other panes, or another trace, show now."""

    def __init__(self) -> None:
        super().__init__()
        self.views: list[TraceView] = []
        self._panes: _TracePanes | None = None
        self._tab = Tab.KERNELS

    @property
    def panes(self) -> list[Pane]:
        """The panes that show: the timeline and the open tab."""
        if not self._panes:
            return []
        timeline, kernels, report = self._panes
        return [timeline, kernels if self._tab == Tab.KERNELS else report]

    @property
    def view(self) -> "TraceView | None":
        return self._panes.timeline.view if self._panes else None

    @property
    def filter(self) -> str:
        return self.view.query if self.view else ""

    @property
    def has_range(self) -> bool:
        return bool(self.view and self.view.time_range)

    def _allocate_heights(self, rows: int, enlarged: Pane | None) -> dict[Pane, int]:
        heights: dict[Pane, int] = dict.fromkeys(self._panes or (), 0)
        if self._panes and (timeline := self._panes.timeline) in self.panes:
            tab = self.panes[1]
            timeline.show_warnings = self._tab != Tab.FINDINGS or enlarged is timeline
            compact = tab.active and self._tab != Tab.KERNELS
            upper = timeline.wanted_height(rows, self.app.size.width, compact)
            if enlarged is tab or (tab.active and rows - upper < _MIN_TAB_HEIGHT):
                upper = 0
            elif enlarged is timeline or rows - upper < _MIN_TAB_HEIGHT:
                upper = rows
            heights |= {timeline: upper, tab: rows - upper}
        return heights

    def lay_out(self, rows: int, enlarged: Pane | None) -> None:
        for pane, height in self._allocate_heights(rows, enlarged).items():
            set_height(pane, height)

    def open_tab(self, tab: Tab) -> Pane | None:
        """Open a tab if a trace is on screen, and return the pane that should get the keys."""
        panes = self.panes
        if self._panes and self._panes.timeline in panes and tab != Tab.TIMELINE:
            self._tab = tab
            if tab != Tab.KERNELS:
                self._panes.report.tab = tab
            return self.panes[1]
        return panes[0] if panes else None

    async def add(self, view: "TraceView") -> None:
        from gputop_tui.profile.tabs.kernel_table import KernelTable
        from gputop_tui.profile.tabs.report_pane import ReportPane
        from gputop_tui.profile.timeline.pane import TimelinePane

        if self._panes is None:
            self._panes = _TracePanes(TimelinePane(view), KernelTable(view), ReportPane(view))
            for pane in self._panes:
                pane.display = False
            await asyncio.shield(self.mount(*self._panes)())
        self.views.append(view)

    def show(self, view: "TraceView") -> None:
        count = len(self.views)
        view.position_label = f"[{self.views.index(view) + 1}/{count}]" if count > 1 else ""
        for pane in self._panes or ():
            pane.view = view
        self.post_message(self.Changed())
        self.call_after_refresh(self.redraw)

    def redraw(self) -> None:
        for pane in self._panes or ():
            pane.redraw()

    def on_timeline_pane_moved(self) -> None:
        self.redraw()

    def switch(self, step: int) -> None:
        """Show the next or the previous trace."""
        if self.view in self.views:
            index = self.views.index(self.view) + step
            self.show(self.views[max(0, min(index, len(self.views) - 1))])

    def search(self, text: str) -> None:
        if self.view:
            self.view.search(text)
            self.redraw()

    def clear_range(self) -> None:
        if self.view:
            self.view.set_range(None)
            self.redraw()
