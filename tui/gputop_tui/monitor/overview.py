"""What the monitor shows: its panes and their sizes, the pages over them, and a replay."""

from typing import TYPE_CHECKING

from textual.app import ComposeResult

from gputop.errors.failure import Failure
from gputop.model.snapshot import Severity, Snapshot, SnapshotFilter
from gputop_tui import keys
from gputop_tui.monitor.layout import LayoutRequest, allocate_pane_heights
from gputop_tui.monitor.pages.details import DetailsPage
from gputop_tui.monitor.pages.environment import EnvironmentPage
from gputop_tui.monitor.pages.event_log import EventsPage
from gputop_tui.monitor.panes.events import EventPane
from gputop_tui.monitor.panes.gpus import GpuPane
from gputop_tui.monitor.panes.host import HostPane
from gputop_tui.monitor.panes.playback import PlaybackBar
from gputop_tui.monitor.panes.processes import ProcessPane
from gputop_tui.monitor.panes.title_bar import TitleBar
from gputop_tui.past import HistoryView, MetricSubject
from gputop_tui.profile.capture.area import CaptureArea
from gputop_tui.profile.capture.saved import CapturesPage
from gputop_tui.profile.capture.status import ErrorPanel
from gputop_tui.profile.trace_screen import Searchable, TraceScreen
from gputop_tui.settings import Settings
from gputop_tui.widgets.pane import Pane

if TYPE_CHECKING:
    from gputop.history.player import RecordingPlayer

_ERROR_PANEL_HEIGHT = 5
_SEEK_SAMPLES = 10


class OverviewScreen(TraceScreen):
    KEYS = keys.GLOBAL_KEYS + keys.TRACE_KEYS + keys.REPLAY_KEYS

    def __init__(self, settings: Settings, saved: list[str]) -> None:
        self._settings, config = settings, settings.config
        self.past = past = HistoryView(settings.interval_s)
        self.title_bar, self.trouble, self.playback = TitleBar(), ErrorPanel(), PlaybackBar()
        self.gpus = GpuPane(settings.interval_s, past, config)
        self.processes = ProcessPane(settings.selection != SnapshotFilter(), config)
        self.host, self.events = HostPane(past), EventPane(past)
        self.captures = CaptureArea(settings.readonly, saved, settings.api, settings.recipe)
        self.details, self.event_log = DetailsPage(past, self.processes.listed), EventsPage(past)
        self.host_details = DetailsPage(past)
        self.environment, self.saved_captures = EnvironmentPage(), CapturesPage()
        self._ticking = self.details, self.host_details, self.event_log
        self._pages = *self._ticking, self.environment, self.saved_captures
        self._under: list[Pane] = []  # to go back to, from a page
        self._waiting: Snapshot | None = None  # the latest, during a pause
        self._arranged: dict[object, int] = {}
        self._home: Pane = self.processes if "processes" in config.panes else self.gpus
        super().__init__(self.captures, self._home)
        for pane in (self.gpus, self.host, self.processes):
            pane.open_details = self._open_details

    def compose(self) -> ComposeResult:
        yield from (self.title_bar, self.trouble, self.gpus, self.host, self.processes)
        yield from (self.events, self.captures, *self._pages, self.playback, self.key_bar)

    def on_mount(self) -> None:
        self._activate(self._home)

    @property
    def recording(self) -> bool:
        return bool(self.title_bar.snapshot and self.title_bar.snapshot.recording)

    def show_snapshot(self, snapshot: Snapshot) -> None:
        self.past.add(self._settings.selection.of(snapshot))
        self._waiting = snapshot
        if not self.title_bar.paused or self.trouble.failure:
            self._show(snapshot)
        else:
            self.title_bar.missed += sum(
                event.severity != Severity.INFO for event in snapshot.events
            )
            self.title_bar.redraw()

    def show_stale(self, cause: Failure) -> None:
        """Show why no snapshots come, in place of the last one's figures."""
        self.title_bar.stale = True
        self.title_bar.redraw()
        self._show_trouble(cause)

    def show_replayed(self, player: "RecordingPlayer", snapshot: Snapshot) -> None:
        self.playback.player, self.past.history = player, player.history
        self.past.events = self._settings.selection.of(snapshot).events
        self._show(snapshot)

    def _show(self, snapshot: Snapshot) -> None:
        self.title_bar.snapshot = self.past.unselected = snapshot
        self.title_bar.missed, self.title_bar.stale = 0, False
        selected = self.past.snapshot = self._settings.selection.of(snapshot)
        self.gpus.show(selected.gpus)
        self.processes.show(selected.processes, selected.ancestors)
        for pane in (self.title_bar, self.host, self.events, self.playback, *self._ticking):
            pane.redraw()
        self._show_trouble(self._settings.selection.find_failure(snapshot))

    def _show_trouble(self, failure: Failure | None) -> None:
        if failure and not self.trouble.failure and self._pane is not self.saved_captures:
            self._close_pages()
        self.trouble.failure = failure
        self.trouble.redraw()
        self._arrange()

    def _heights(self, rows: int) -> dict[object, int]:
        if self._pane in self._pages:
            return {self._pane: rows}
        if self.trouble.failure:
            above = min(rows, _ERROR_PANEL_HEIGHT) if self.captures.in_use else rows
            return {self.trouble: above, self.captures: rows - above}
        panes = self.gpus, self.host, self.processes, self.events, self.captures
        if self._enlarged:
            return {pane: rows * (pane in self._pane.ancestors_with_self) for pane in panes}
        wants = LayoutRequest(
            self.gpus.row_count,
            self.gpus.chart_heights(self.size.width),
            self.processes.row_count,
            self.events.row_count,
            self.captures.in_use,
        )
        shown = set(self._settings.config.panes) - (
            {"timeline"} if self._settings.replay else set()
        )
        return dict(zip(panes, allocate_pane_heights(rows, wants, shown), strict=True))

    def _arrange(self) -> None:
        replaying = int(bool(self.playback.player))
        heights = self._heights(max(0, self.size.height - 2 - replaying))
        heights[self.playback] = replaying
        for pane in self.children if heights != self._arranged else ():
            if pane not in (self.title_bar, self.key_bar):
                pane.display, pane.styles.height = bool(height := heights.get(pane, 0)), height
        self._arranged = heights
        self.captures.divide(heights.get(self.captures, 0), self._pane if self._enlarged else None)
        self._show_keys()

    @property
    def _panes(self) -> list[Pane]:
        if self._pane in self._pages:
            return []
        named = {"gpus": self.gpus, "processes": self.processes}
        shown = [pane for name, pane in named.items() if name in self._settings.config.panes]
        return [*shown, *self.captures.panes]

    @property
    def _searched(self) -> Searchable:
        for page in (self.event_log, self.environment, self.saved_captures):
            if self._pane is page:
                return page
        return self.captures if self._pane in self.captures.panes else self.processes

    def _open(self, page: Pane) -> None:
        if page in self._under:
            del self._under[self._under.index(page) :]
        elif page is not self._pane:
            self._under.append(self._pane)
        self._activate(page)

    def _close_pages(self) -> None:
        if self._under:
            first, self._under = self._under[0], []
            self._activate(first)

    def _open_details(self, subject: MetricSubject) -> None:
        page = self.host_details if isinstance(subject, Snapshot) else self.details
        page.open(subject)
        self._open(page)
        page.draw(*self.size)  # so that it has its rows before it is laid out

    def on_captures_page_chosen(self, event: CapturesPage.Chosen) -> None:
        self._close_pages()
        self._notice("Opening…")
        self.captures.reopen(event.path)

    def on_trace_area_changed(self) -> None:
        panes = self.captures.panes
        if self._pane not in panes and self._pane not in self._pages:
            self._enlarged = False
            was_live = self._pane is self.captures.live
            self._activate(panes[0] if panes and not was_live else self._home)
        self._arrange()

    def action_view(self, number: int) -> None:
        if self.captures.panes:
            self._close_pages()
        super().action_view(number)

    def action_search(self) -> None:
        if self._searched is not self.processes or self.processes.display:
            super().action_search()

    def action_enlarge(self) -> None:
        if not self._under:
            super().action_enlarge()

    def action_host(self) -> None:
        if self.past.snapshot:
            self._open_details(self.past.snapshot)

    def action_events(self) -> None:
        self.event_log.search("")
        self._open(self.event_log)

    def action_open(self) -> None:
        if self.captures.status.stage:
            self._notice("A capture is running; Esc cancels it.")
        else:
            self.saved_captures.open()
            self._open(self.saved_captures)

    def action_pause(self) -> None:
        if player := self.playback.player:
            player.pause(not player.paused)
            self.playback.redraw()
            return
        self.title_bar.paused = self.captures.live.paused = not self.title_bar.paused
        self.title_bar.redraw()
        if self._waiting and not self.title_bar.paused and not self.trouble.failure:
            self._show(self._waiting)

    def action_seek(self, direction: int, far: bool = False) -> None:
        if player := self.playback.player:
            near_s = _SEEK_SAMPLES * player.spacing_s * max(1, player.speed)
            player.seek(direction * (max(near_s, player.length_s / 10) if far else near_s))

    def action_speed(self, factor: float) -> None:
        if player := self.playback.player:
            player.change_speed(factor)
            self.playback.redraw()

    def action_back(self) -> None:
        if self._under and not getattr(self._pane, "filter", ""):
            back = self._under.pop()
            gone = not self._under and back not in (self.gpus, self.processes, *self.captures.panes)
            self._activate(self._home if gone else back)
        elif self.captures.status.pid and not self._under:
            self.captures.dismiss_status()
        elif self._searched.filter:
            self._searched.search("")
        elif self._pane in self.captures.panes and self.captures.release_range():
            pass
        elif self._enlarged:
            self._enlarged = False
        elif self._pane is self.captures.live:
            self.captures.stop_watching()
        elif self._pane is self.processes:
            self.processes.clear_marks()
        else:
            self._activate(self._home)
        self._arrange()
