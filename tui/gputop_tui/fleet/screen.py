"""The screen that has a row for each host, and opens the monitor of the selected one."""

import asyncio
import dataclasses
import gc
import itertools

from textual.app import ComposeResult

from gputop.errors.failure import make_failure
from gputop.fleet.fleet import Fleet
from gputop.fleet.host import RemoteHost, WatchOptions
from gputop.fleet.table import FleetTable
from gputop.fleet.targets import HostSelection
from gputop.model.snapshot import SnapshotFilter
from gputop.present.monitor.host_rows import HOST_COLUMNS
from gputop_tui.fleet.panes import FleetTitleBar, HostDetailsPane, HostListPane
from gputop_tui.fleet.remote_host import RemoteHostScreen
from gputop_tui.keyboard import bindings
from gputop_tui.settings import Settings
from gputop_tui.widgets.dialog import LongDialog, help_sections
from gputop_tui.widgets.menu import SortMenu
from gputop_tui.widgets.pane import get_keymap
from gputop_tui.widgets.screen import BaseScreen, Searchable

_TICK_S = 0.25
_GC_DELAY_S = 0.05
_MIN_DETAILS_HEIGHT = 5
_MAX_DETAILS_HEIGHT = 20


class FleetScreen(BaseScreen):
    KEYS = bindings.FLEET_KEYS

    def __init__(self, settings: Settings, hosts: HostSelection, saved_paths: list[str]) -> None:
        self.title_bar = FleetTitleBar()
        self.title_bar.job = hosts.job
        self.host_list = HostListPane(on_select=self._show_selected)
        self.host_details = HostDetailsPane()
        super().__init__(self.host_list)
        options = WatchOptions(settings.interval_s, settings.selection)
        self.fleet = Fleet(hosts, options, self._update_host)
        self.host_screen: RemoteHostScreen | None = None  # the one that is open
        self._settings = settings
        self._saved_paths = saved_paths
        self._table = FleetTable()
        self._hosts_up: set[RemoteHost] = set()
        self._hosts_changed = False  # whether one has come or gone since the rows were drawn

    def compose(self) -> ComposeResult:
        yield from (self.title_bar, self.host_list, self.host_details, self.key_bar)

    def on_mount(self) -> None:
        self._activate(self.host_list)

    @property
    def _search_target(self) -> Searchable:
        return self.host_list

    async def run_fleet(self) -> None:
        """Connect to the hosts, and draw all rows on a timer, however many samples have come."""
        gc.freeze()  # a full collection of all that is imported would hold up a key
        async with self.fleet:
            if len(self.fleet.selection.hosts) == 1:
                self._open_host(next(iter(self.fleet.hosts.values())), has_host_list=False)
            ticks_per_draw = max(1, round(min(self._settings.interval_s, 1) / _TICK_S))
            for tick in itertools.count():
                if self._hosts_changed or tick % ticks_per_draw == 0:
                    self._draw()
                await asyncio.sleep(_TICK_S / 2)
                # Half a tick before every second draw, so that a key never waits for both.
                if tick % (2 * ticks_per_draw) == ticks_per_draw - 1:
                    self._table.update_outliers(self.fleet)
                await asyncio.sleep(_TICK_S / 2)

    def _update_host(self, host: RemoteHost) -> None:
        self._table.add_sample(host)
        if (host in self._hosts_up) != (host.failure is None):
            self._hosts_up ^= {host}
            self._hosts_changed = True
        if (screen := self.host_screen) and screen.remote_host is host and screen.is_attached:
            screen.show_host()

    def _draw(self) -> None:
        self._hosts_changed = False
        self._hosts_up &= set(self.fleet.hosts.values())
        if (screen := self.host_screen) and screen.is_attached:
            if (target := screen.remote_host.target) not in self.fleet.hosts:
                screen.show_disconnected(make_failure("no_such_job", job=target.task or target.job))
        elif not self.title_bar.paused:
            self.title_bar.rows = rows = self._table.rows(self.fleet)
            self.host_list.failure = self.fleet.failure
            self.host_list.show(rows)
            self.title_bar.redraw()
            self._lay_out()

    def on_screen_resume(self) -> None:
        if self.host_screen:  # several closed screens, collected at once, would hold up a key
            self.set_timer(_GC_DELAY_S, lambda: gc.collect())
        self.host_screen = None
        self.call_after_refresh(self._draw)

    @property
    def _selected_host(self) -> RemoteHost | None:
        label = row.label if (row := self.host_list.selected) else None
        hosts = self.fleet.hosts.items()
        return next((host for target, host in hosts if target.label == label), None)

    def _show_selected(self) -> None:
        self.host_details.row = self.host_list.selected
        self.host_details.retry_at = host.retry_at if (host := self._selected_host) else None
        self.host_details.redraw()

    def _lay_out(self) -> None:
        rows = max(0, self.size.height - 2)
        details = 0
        if (count := len(self.title_bar.rows)) and rows >= 2 * _MIN_DETAILS_HEIGHT:
            details = min(max(rows - count - 2, _MIN_DETAILS_HEIGHT), _MAX_DETAILS_HEIGHT)
        self.host_list.styles.height = rows - details
        self.host_details.styles.height = details
        self._update_key_bar()

    def _hints(self) -> tuple[str, ...]:
        hints = self.host_list.hints if self.title_bar.rows else ()
        return tuple(hint for hint in hints if hint != "c capture" or not self._settings.readonly)

    def _open_host(self, host: RemoteHost, has_host_list: bool = True) -> RemoteHostScreen:
        # The host's samples are filtered already.
        settings = dataclasses.replace(self._settings, selection=SnapshotFilter())
        self.host_screen = RemoteHostScreen(
            settings, self._saved_paths, host, self.fleet, has_host_list
        )
        self.app.push_screen(self.host_screen)
        return self.host_screen

    def action_open(self, capture: bool = False) -> None:
        if not (self.is_active and (host := self._selected_host)):
            return
        if capture and (host.failure or not host.snapshot):
            name = host.target.host
            self._show_notice(f"{name} is not answering, so nothing can be captured there.")
        else:
            self._open_host(host).capture_on_open = capture

    def action_sort(self) -> None:
        menu = SortMenu(HOST_COLUMNS, self.host_list.sorted_by)
        self.app.push_screen(menu, self.host_list.sort_by)

    def action_reverse(self) -> None:
        self.host_list.sort_by(self.host_list.sorted_by)

    def action_retry(self) -> None:
        waiting = [host for host in self.fleet.hosts.values() if host.retry_at]
        self.fleet.retry(waiting)
        self._show_notice("Trying again." if waiting else "No host is waiting to be tried again.")

    def action_pause(self) -> None:
        self.title_bar.paused = not self.title_bar.paused
        self.title_bar.redraw()
        self._draw()

    def action_back(self) -> None:
        self.host_list.search("")

    def action_help(self) -> None:
        sections = help_sections({"Hosts": bindings.SCROLL_KEYS + self.KEYS}, get_keymap(self))
        sections["Columns"] = [(column.title, column.description) for column in HOST_COLUMNS[1:]]
        sections["Marks"] = [
            ("!", "a GPU that is unhealthy or throttled, or a host that is down"),
            ("~", "an outlier: a GPU unlike the others of its job"),
        ]
        self.app.push_screen(LongDialog("Help", sections))
