"""The widget that holds the open traces, and shows one of them."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from textual.message import Message
from textual.widget import Widget

from gputop_tui.profile.tabs import Tab
from gputop_tui.widgets.pane import Pane, set_height

if TYPE_CHECKING:
    from gputop_tui.profile.tabs.flame_pane import FlamePane
    from gputop_tui.profile.tabs.kernel_table import KernelTable
    from gputop_tui.profile.tabs.lines_pane import LinesPane
    from gputop_tui.profile.tabs.report_pane import ReportPane
    from gputop_tui.profile.tabs.source_pane import SourcePane
    from gputop_tui.profile.timeline.pane import TimelinePane
    from gputop_tui.profile.timeline.view import TraceView

_MIN_TAB_HEIGHT = 4
_MIN_TELLING_LINES = 3
_SOURCE_TAB_HEIGHT = 10  # for which the timeline gives up all lanes but one


class _TracePanes(NamedTuple):
    timeline: "TimelinePane"
    kernels: "KernelTable"
    report: "ReportPane"
    lines: "LinesPane"
    flame: "FlamePane"


class TraceArea(Widget):
    """The timeline over one tab. Those panes need numpy, so they are made with the first trace."""

    BLANK = True  # it has nothing of its own to draw
    SEARCH_LABEL = "Search kernels"

    @dataclass
    class Changed(Message):
        """Other panes, or another trace, show now."""

        takes_keys: bool = True

    class Opened(Message):
        """A new trace shows, with the tab that says most about it."""

    def __init__(self) -> None:
        super().__init__()
        self.views: list[TraceView] = []
        self._panes: _TracePanes | None = None
        self.tab = Tab.KERNELS
        self._marked_for: object = None  # the range and the search that the marks were made for

    @property
    def panes(self) -> list[Pane]:
        """The panes that show: the timeline and the open tab."""
        if not self._panes:
            return []
        tab = self._panes.kernels if self.tab == Tab.KERNELS else self._panes.report
        return [self._panes.timeline, self._source_pane or tab]

    @property
    def _source_pane(self) -> "SourcePane | None":
        """The open tab, if it is one whose cursor marks kernels."""
        if not self._panes:
            return None
        return {Tab.LINES: self._panes.lines, Tab.FLAME: self._panes.flame}.get(self.tab)

    @property
    def view(self) -> "TraceView | None":
        return self._panes.timeline.view if self._panes else None

    @property
    def filter(self) -> str:
        return self.view.query if self.view else ""

    def _allocate_heights(self, rows: int, enlarged: Pane | None) -> dict[Pane, int]:
        heights: dict[Pane, int] = dict.fromkeys(self._panes or (), 0)
        if self._panes and (timeline := self._panes.timeline) in self.panes:
            tab = self.panes[1]
            width, is_source = self.app.size.width, tab is self._source_pane
            timeline.show_warnings = self.tab != Tab.FINDINGS or enlarged is timeline
            if (
                is_source
                and tab.active
                and rows - timeline.min_height(width) < 2 * _SOURCE_TAB_HEIGHT
            ):
                timeline.show_warnings = False
            compact = is_source or (tab.active and self.tab != Tab.KERNELS)
            upper = timeline.wanted_height(rows, width, compact)
            if is_source:
                upper = min(upper, max(rows - _SOURCE_TAB_HEIGHT, timeline.min_height(width)))
            # A table of source has one line of headings, where the others have two.
            is_cramped = rows - upper < (_MIN_TAB_HEIGHT - 1 if is_source else _MIN_TAB_HEIGHT)
            if enlarged is tab or (tab.active and is_cramped):
                upper = 0
            elif enlarged is timeline or is_cramped:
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
            if tab != self.tab:
                self._clear_marks()
            self.tab = tab
            if self.panes[1] is self._panes.report:
                self._panes.report.tab = tab
            return self.panes[1]
        return panes[0] if panes else None

    def open_on_answer(self) -> None:
        """Open the tab that says most about a new trace. A top finding gets the cursor."""
        if not (view := self.view):
            return
        report = view.report
        if report.counters or report.counter_summary:
            self.open_tab(Tab.COUNTERS)
        elif report.findings:
            view.go_to_finding(report.findings[0])
            self.open_tab(Tab.FINDINGS)
        elif not report.kernels:
            self.open_tab(Tab.OPERATORS if report.operators else Tab.FINDINGS)
        elif report.graphs and len(report.lines) < _MIN_TELLING_LINES:
            self.open_tab(Tab.KERNELS)  # all its time is at the line that replays the graph
        else:
            self.open_tab(Tab.LINES if report.lines else Tab.KERNELS)
        self.post_message(self.Opened())

    async def add(self, view: "TraceView") -> None:
        from gputop_tui.profile.tabs.flame_pane import FlamePane
        from gputop_tui.profile.tabs.kernel_table import KernelTable
        from gputop_tui.profile.tabs.lines_pane import LinesPane
        from gputop_tui.profile.tabs.report_pane import ReportPane
        from gputop_tui.profile.timeline.pane import TimelinePane

        if self._panes is None:
            self._panes = _TracePanes(
                TimelinePane(view),
                KernelTable(view),
                ReportPane(view),
                LinesPane(view),
                FlamePane(view),
            )
            for pane in self._panes:
                pane.display = False
            await asyncio.shield(self.mount(*self._panes)())
        self.views.append(view)

    def show(self, view: "TraceView") -> None:
        self._clear_marks()
        count = len(self.views)
        view.position_label = f"[{self.views.index(view) + 1}/{count}]" if count > 1 else ""
        for pane in self._panes or ():
            pane.view = view
        self.post_message(self.Changed())
        self.call_after_refresh(self.redraw)

    def _clear_marks(self) -> None:
        if self.view and self.view.marks:
            self.view.marks = None
            self.redraw()

    def follow_focus(self, pane: Pane) -> None:
        """Mark the cursor's kernels as a tab gets the keys. They stay marked in the timeline."""
        if (source := self._source_pane) and pane is source:
            source.mark()
        elif self._panes and pane is not self._panes.timeline:
            self._clear_marks()

    def redraw(self) -> None:
        if (view := self.view) and (
            content := (view, view.time_range, view.query)
        ) != self._marked_for:
            self._marked_for = content
            if (source := self._source_pane) and (view.marks or (source.active and view.query)):
                source.mark()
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
            if not (self._source_pane and self._source_pane.active):
                self._clear_marks()  # the timeline shows the matches in their place
            self.view.search(text)
            self.redraw()

    def undo(self) -> bool:
        """Undo the flame graph's zoom, or else the marks or the range. Return whether any was."""
        if not self._panes:
            return False
        timeline, flame = self._panes.timeline, self._panes.flame
        if flame.active and flame.graph and flame.graph.zoom_out():
            flame.redraw()
        elif timeline.view.marks and timeline.display:
            self._clear_marks()
        elif timeline.view.time_range:
            timeline.view.set_range(None)
            self.redraw()
        else:
            return False
        return True
