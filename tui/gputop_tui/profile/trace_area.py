"""The timeline and its tabs, showing one of several traces."""

import asyncio
from typing import TYPE_CHECKING

from textual.message import Message
from textual.widget import Widget

from gputop_tui.keys import FINDINGS_TAB, KERNELS_TAB
from gputop_tui.widgets.pane import Pane

if TYPE_CHECKING:
    from gputop_tui.profile.tabs.kernel_table import KernelTable
    from gputop_tui.profile.tabs.report_pane import ReportPane
    from gputop_tui.profile.timeline.pane import TimelinePane
    from gputop_tui.profile.timeline.view import TraceView

_MIN_TABLE_HEIGHT = 4


class TraceArea(Widget):
    """The panes need numpy, so they are made with the first trace."""

    BLANK = True  # it has nothing of its own to draw
    SEARCH = "Search kernels"

    class Changed(Message):
        """Other panes show now."""

    def __init__(self) -> None:
        super().__init__()
        self.views: list[TraceView] = []
        self._panes: tuple[TimelinePane, KernelTable, ReportPane] | None = None
        self._tab = KERNELS_TAB

    @property
    def panes(self) -> list[Pane]:
        """The timeline, and the open tab."""
        if not self._panes:
            return []
        timeline, kernels, sheet = self._panes
        return [timeline, kernels if self._tab == KERNELS_TAB else sheet]

    @property
    def view(self) -> "TraceView | None":
        return self._panes[0].view if self._panes else None

    @property
    def filter(self) -> str:
        return self.view.query if self.view else ""

    def _heights(self, rows: int, enlarged: Pane | None) -> dict[Pane, int]:
        heights: dict[Pane, int] = dict.fromkeys(self._panes or (), 0)
        if self._panes and (timeline := self._panes[0]) in self.panes:
            table = self.panes[1]
            timeline.remarking = self._tab != FINDINGS_TAB or enlarged is timeline
            reading = table.active and self._tab != KERNELS_TAB
            upper = timeline.wanted_height(rows, self.app.size.width, reading)
            if enlarged is table or (table.active and rows - upper < _MIN_TABLE_HEIGHT):
                upper = 0
            elif enlarged is timeline or rows - upper < _MIN_TABLE_HEIGHT:
                upper = rows
            heights |= {timeline: upper, table: rows - upper}
        return heights

    def divide(self, rows: int, enlarged: Pane | None) -> None:
        for pane, height in self._heights(rows, enlarged).items():
            pane.display, pane.styles.height = bool(height), height

    def pane_for(self, key: int) -> Pane | None:
        """1 is the timeline, and the other numbers open their tabs."""
        if self._panes and self._panes[0] in self.panes and key > 1:
            self._tab = key
            if key != KERNELS_TAB:
                self._panes[2].tab = key
        return self.panes[min(key, len(self.panes)) - 1] if self.panes else None

    async def add(self, view: "TraceView") -> None:
        from gputop_tui.profile.tabs.kernel_table import KernelTable
        from gputop_tui.profile.tabs.report_pane import ReportPane
        from gputop_tui.profile.timeline.pane import TimelinePane

        if self._panes is None:
            self._panes = TimelinePane(view), KernelTable(view), ReportPane(view)
            for pane in self._panes:
                pane.display = False
            await asyncio.shield(self.mount(*self._panes)())
        self.views.append(view)

    def show(self, view: "TraceView") -> None:
        count = len(self.views)
        view.place = f"[{self.views.index(view) + 1}/{count}]" if count > 1 else ""
        for pane in self._panes or ():
            pane.view = view
        self.post_message(self.Changed())
        self.call_after_refresh(self.on_timeline_pane_moved)

    def on_timeline_pane_moved(self) -> None:
        for pane in self._panes or ():
            pane.redraw()

    def switch(self, step: int) -> None:
        if self.view in self.views:
            place = self.views.index(self.view) + step
            self.show(self.views[max(0, min(place, len(self.views) - 1))])

    def search(self, text: str) -> None:
        if self.view:
            self.view.search(text)
            self.on_timeline_pane_moved()

    def release_range(self) -> bool:
        """Whether there was one."""
        if not (self.view and self.view.range and self.panes):
            return False
        self.view.restrict(None)
        self.on_timeline_pane_moved()
        return True
