"""The part of the monitor screen that only displays: its panes, its pages, a replay, the past."""

from pathlib import Path
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.widget import Widget

from gputop.errors.failure import Failure
from gputop.history.series import History
from gputop.model.gpu import Severity
from gputop.model.snapshot import Snapshot, SnapshotFilter
from gputop.service.client import Client
from gputop_tui.keyboard import bindings
from gputop_tui.monitor.history_view import HistoryView, Subject
from gputop_tui.monitor.layout import CaptureState, LayoutRequest, allocate_pane_heights
from gputop_tui.monitor.pages.details import DetailsPage
from gputop_tui.monitor.pages.environment import EnvironmentPage
from gputop_tui.monitor.pages.why import WhyPage
from gputop_tui.monitor.panes.events import EventLogPage, EventPane
from gputop_tui.monitor.panes.gpus import GpuPane
from gputop_tui.monitor.panes.host import HostPane
from gputop_tui.monitor.panes.past import PastBar
from gputop_tui.monitor.panes.processes import ProcessPane
from gputop_tui.monitor.panes.status import ErrorPanel, PlaybackBar, TitleBar
from gputop_tui.profile.capture.area import CaptureArea
from gputop_tui.profile.capture.saved import SavedCapturesPage
from gputop_tui.profile.trace_screen import TraceScreen
from gputop_tui.settings import Settings
from gputop_tui.widgets.dialog import Dialog, failure_fields
from gputop_tui.widgets.pane import Pane, set_height
from gputop_tui.widgets.screen import Searchable

if TYPE_CHECKING:
    from gputop.history.player import RecordingPlayer
    from gputop.model.past import Moment

_ERROR_PANEL_HEIGHT = 5
_SEEK_SAMPLES = 10


class OverviewScreen(TraceScreen):
    KEYS = bindings.GLOBAL_KEYS + bindings.TRACE_KEYS + bindings.PAST_KEYS

    def __init__(self, settings: Settings, saved_paths: list[str]) -> None:
        config = settings.config
        self._settings = settings
        self.history_view = history = HistoryView(settings.interval_s)
        self.title_bar = TitleBar()
        self.title_bar.is_demo = settings.demo
        self.error_panel = ErrorPanel()
        self.playback = PlaybackBar()
        self.client: Client | None = None
        self.past = PastBar(self, settings.selection, settings.at)
        # The panes open details by a call, not a message, so that a burst's next key goes there.
        self.gpus = GpuPane(history, config, self._open_details)
        self.host = HostPane(history, self._open_details)
        has_cli_filter = settings.selection != SnapshotFilter()
        self.processes = ProcessPane(config, has_cli_filter, self._open_details)
        self.events = EventPane(history)
        self.captures = CaptureArea(settings, saved_paths, self.processes.clear_cupti_mark)
        self.details = DetailsPage(history, self.processes.listed)
        self.host_details = DetailsPage(history)
        self.event_log = EventLogPage(history)
        self.environment = EnvironmentPage()
        self.why = WhyPage()
        self.saved_captures = SavedCapturesPage(self._open_saved)
        self._live_pages = self.details, self.host_details, self.event_log  # follow each snapshot
        self._pages = *self._live_pages, self.environment, self.why, self.saved_captures
        self._back_stack: list[Pane] = []  # what the open pages cover
        self._latest_snapshot: Snapshot | None = None  # during a pause, it is not on screen
        self._heights: dict[Widget, int] = {}
        self._default_pane: Pane = self.processes if "processes" in config.panes else self.gpus
        super().__init__(self.captures, self._default_pane)

    def compose(self) -> ComposeResult:
        yield from (self.title_bar, self.error_panel, self.gpus, self.host, self.processes)
        yield from (
            self.events,
            self.captures,
            *self._pages,
            self.playback,
            self.past,
            self.key_bar,
        )

    def on_mount(self) -> None:
        self._activate(self._default_pane)

    @property
    def is_recorded(self) -> bool:
        return bool(self.title_bar.snapshot and self.title_bar.snapshot.recording)

    def show_snapshot(self, snapshot: Snapshot) -> None:
        """Add a snapshot to the history, and show it unless the screen is paused."""
        self.history_view.add(self._settings.selection.apply(snapshot))
        self._latest_snapshot = snapshot
        if self.past.is_in_past:
            self.past.fetch()
        elif not self.title_bar.paused or self.error_panel.failure:
            self._show(snapshot)
        else:
            alerts = [event for event in snapshot.events if event.severity != Severity.INFO]
            self.title_bar.alerts_while_paused += len(alerts)
            self.title_bar.redraw()

    def show_stale(self, cause: Failure) -> None:
        """Show why no snapshots come, in place of the last one's values."""
        if self.past.moment:
            return
        self.title_bar.stale = True
        self.title_bar.redraw()
        self._show_error(cause)

    def show_replayed(self, player: "RecordingPlayer", snapshot: Snapshot) -> None:
        self.playback.player = player
        self.history_view.history = player.history
        self.history_view.events = self._settings.selection.apply(snapshot).events
        self._show(snapshot)

    def show_past(self, moment: "Moment", history: History) -> None:
        events = self._settings.selection.apply(moment.snapshot).events
        self.history_view.show_past(history, moment.spacing_s, events)
        self.title_bar.is_past = True
        self._show(moment.snapshot)
        self.past.redraw()

    def show_present(self) -> None:
        self.history_view.show_present()
        self.title_bar.is_past = False
        self._show_notice("")
        if self._latest_snapshot:
            self._show(self._latest_snapshot)

    def show_past_failure(self, failure: Failure) -> None:
        self.app.push_screen(Dialog("The past", {"": failure_fields(failure)}, False))

    def _show(self, snapshot: Snapshot) -> None:
        self.title_bar.snapshot = self.history_view.unfiltered = snapshot
        self.title_bar.alerts_while_paused = 0
        self.title_bar.stale = False
        filtered = self.history_view.snapshot = self._settings.selection.apply(snapshot)
        self.gpus.show(filtered.gpus)
        self.processes.show(filtered.processes, filtered.ancestors)
        for pane in (self.title_bar, self.host, self.events, self.playback, *self._live_pages):
            pane.redraw()
        self._show_error(self._settings.selection.find_failure(snapshot))

    def _show_error(self, failure: Failure | None) -> None:
        is_new = failure and not self.error_panel.failure
        if is_new and self._active_pane is not self.saved_captures:
            self._close_pages()
        self.error_panel.failure = failure
        self.error_panel.redraw()
        self._lay_out()

    @property
    def _capture_state(self) -> CaptureState:
        if self._active_pane in self.captures.panes:
            return CaptureState.BEING_READ
        if self.captures.status.pids or self.captures.live.pid:
            return CaptureState.UNDER_WAY
        return CaptureState.OPEN if self.captures.views else CaptureState.NONE

    def _allocate_heights(self, rows: int) -> dict[Widget, int]:
        if self._active_pane in self._pages:
            return {self._active_pane: rows}
        if self.error_panel.failure:
            upper = min(rows, _ERROR_PANEL_HEIGHT) if self.captures.in_use else rows
            return {self.error_panel: upper, self.captures: rows - upper}
        panes = self.gpus, self.host, self.processes, self.events, self.captures
        if self._enlarged:
            return {pane: rows for pane in panes if pane in self._active_pane.ancestors_with_self}
        request = LayoutRequest(
            gpus=self.gpus.row_count,
            chart_heights=self.gpus.chart_heights(self.size.width),
            processes=self.processes.row_count,
            events=self.events.row_count,
            capture=self._capture_state,
        )
        shown = set(self._settings.config.panes)
        if self._settings.replay or (self.past.moment and not self.captures.in_use):
            shown.discard("timeline")
        return dict(zip(panes, allocate_pane_heights(rows, request, shown), strict=True))

    def _lay_out(self) -> None:
        playback_height = 1 if self.playback.player else 0
        past_height = 1 if self.past.moment else 0
        heights = self._allocate_heights(
            max(0, self.size.height - 2 - playback_height - past_height)
        )
        heights |= {self.playback: playback_height, self.past: past_height}
        if heights != self._heights:
            self._heights = heights
            for pane in self.children:
                if pane not in (self.title_bar, self.key_bar):
                    set_height(pane, heights.get(pane, 0))
        self._lay_out_traces(heights.get(self.captures, 0))

    @property
    def _tab_order(self) -> list[Pane]:
        if self._active_pane in self._pages:
            return []
        named = {"gpus": self.gpus, "processes": self.processes}
        shown = [pane for name, pane in named.items() if name in self._settings.config.panes]
        return [*shown, *self.captures.panes]

    @property
    def _search_target(self) -> Searchable:
        for page in (self.event_log, self.environment, self.why, self.saved_captures):
            if self._active_pane is page:
                return page
        return self.captures if self._active_pane in self.captures.panes else self.processes

    def _open_page(self, page: Pane) -> None:
        if page in self._back_stack:
            del self._back_stack[self._back_stack.index(page) :]
        elif page is not self._active_pane:
            self._back_stack.append(self._active_pane)
        self._activate(page)

    def _close_pages(self) -> None:
        if covered := self._back_stack:
            self._back_stack = []
            self._activate(covered[0])

    def _open_details(self, subject: Subject) -> None:
        page = self.host_details if isinstance(subject, Snapshot) else self.details
        page.open(subject)
        self._open_page(page)
        page.draw(*self.size)  # builds its rows, for keys that come before it is laid out

    def _open_saved(self, path: Path) -> None:
        self._close_pages()
        self._show_notice("Opening…")
        self.captures.reopen(path)

    def on_trace_area_changed(self, event: CaptureArea.Changed) -> None:
        panes = self.captures.panes
        if self._active_pane not in (*panes, *self._pages):
            self._enlarged = False
            takes_keys = event.takes_keys and self._active_pane is not self.captures.live
            self._activate(panes[0] if panes and takes_keys else self._default_pane)
        self._lay_out()

    def action_show_tab(self, number: int) -> None:
        if self.captures.panes:
            self._close_pages()
        super().action_show_tab(number)

    def action_search(self) -> None:
        if self._search_target is not self.processes or self.processes.display:
            super().action_search()

    def action_enlarge(self) -> None:
        if not self._back_stack:
            super().action_enlarge()

    def action_host(self) -> None:
        if self.history_view.snapshot:
            self._open_details(self.history_view.snapshot)

    def action_events(self) -> None:
        self.event_log.search("")
        self._open_page(self.event_log)

    def action_open(self) -> None:
        if self.captures.status.stage:
            self._show_notice("A capture is running; Esc cancels it.")
        else:
            self.saved_captures.open()
            self._open_page(self.saved_captures)

    def action_pause(self) -> None:
        if player := self.playback.player:
            player.pause(not player.paused)
            self.playback.redraw()
            return
        if self.past.is_in_past:
            return
        self.title_bar.paused = self.captures.live.paused = not self.title_bar.paused
        self.title_bar.redraw()
        if self._latest_snapshot and not self.title_bar.paused and not self.error_panel.failure:
            self._show(self._latest_snapshot)

    def action_seek(self, direction: int, far: bool = False) -> None:
        if player := self.playback.player:
            near_s = _SEEK_SAMPLES * player.spacing_s * max(1, player.speed)
            player.seek(direction * (max(near_s, player.length_s / 10) if far else near_s))
        elif self._has_past:
            self.past.step(direction, far)

    @property
    def _has_past(self) -> bool:
        """A replay has no collector, and so no stored history."""
        return self.past.is_in_past or bool(self.client)

    def action_go_to_event(self, direction: int) -> None:
        if self._has_past:
            self.past.step_to_event(direction)

    def action_now(self) -> None:
        if self.past.is_in_past:
            self.past.leave()

    def action_speed(self, factor: float) -> None:
        if player := self.playback.player:
            player.change_speed(factor)
            self.playback.redraw()
        elif self.past.moment:
            self.past.change_step(longer=factor > 1)
            self._update_key_bar()

    def action_back(self) -> None:
        """Undo the innermost thing that Esc can undo."""
        pane = self._active_pane
        if self._back_stack and not getattr(pane, "filter", ""):
            previous = self._back_stack.pop()
            is_shown = previous in (self.gpus, self.processes, *self.captures.panes, *self._pages)
            self._activate(previous if is_shown else self._default_pane)
        elif self.captures.status.pids and not self._back_stack:
            self.captures.dismiss_status()
        elif self._search_target.filter:
            self._search_target.search("")
        elif pane in self.captures.panes and self.captures.undo():
            pass
        elif self._enlarged:
            self._enlarged = False
        elif pane is self.captures.live:
            self.captures.stop_live()
        elif pane is self.processes:
            self.processes.clear_marks()
        else:
            self._activate(self._default_pane)
        self._lay_out()
