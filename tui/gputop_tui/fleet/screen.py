"""Several hosts on one screen."""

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
from gputop_tui import keys
from gputop_tui.fleet.panes import HOST_COLUMNS_BY_NAME, FleetTitle, HostDetailsPane, HostsPane
from gputop_tui.fleet.remote_host import RemoteHostScreen
from gputop_tui.keymap import Keymap, get_keymap
from gputop_tui.monitor.dialogs import HelpDialog, key_help_sections
from gputop_tui.settings import Settings
from gputop_tui.widgets.dialog import Dialog
from gputop_tui.widgets.menu import Menu
from gputop_tui.widgets.screen import BaseScreen, Searchable

_TICK_S = 0.25
_GC_DELAY_S = 0.05
_DETAILS_HEIGHTS = range(5, 21)


class FleetHelpDialog(Dialog):
    FOOTER = HelpDialog.FOOTER

    def __init__(self, keymap: Keymap | None = None) -> None:
        sections = key_help_sections({"Hosts": keys.SCROLL_KEYS + keys.FLEET_KEYS}, keymap)
        sections["Columns"] = [(column.title, column.meaning) for column in HOST_COLUMNS[1:]]
        sections["Marks"] = [
            ("!", "a GPU that is unhealthy or throttled, or a host that is down"),
            ("~", "an outlier: a GPU unlike the others of its job"),
        ]
        super().__init__("Help", sections, False)


class FleetScreen(BaseScreen):
    KEYS = keys.FLEET_KEYS

    def __init__(self, settings: Settings, wanted: HostSelection, saved: list[str]) -> None:
        self.title_bar, self.hosts, self.chosen_host = FleetTitle(), HostsPane(), HostDetailsPane()
        super().__init__(self.hosts)
        self._settings, self._saved, self._board = settings, saved, FleetTable()
        self.fleet = Fleet(
            wanted, WatchOptions(settings.interval_s, settings.selection), self._hear
        )
        self.opened: RemoteHostScreen | None = None
        self.title_bar.job, self.hosts.on_choice = wanted.job, self._show_chosen
        self._up: set[RemoteHost] = set()
        self._changed = False  # whether a host has come or gone since the rows were drawn

    def compose(self) -> ComposeResult:
        yield from (self.title_bar, self.hosts, self.chosen_host, self.key_bar)

    def on_mount(self) -> None:
        self._activate(self.hosts)

    @property
    def _searched(self) -> Searchable:
        return self.hosts

    async def follow(self) -> None:
        """The rows are drawn together, however many samples have come."""
        gc.freeze()  # a full collection of all that is imported would hold up a key
        async with self.fleet:
            if len(self.fleet.wanted.hosts) == 1:
                self._open(next(iter(self.fleet.hosts.values())), listed=False)
            ticks = max(1, round(min(self._settings.interval_s, 1) / _TICK_S))
            for tick in itertools.count():
                if self._changed or tick % ticks == 0:
                    self._draw()
                await asyncio.sleep(_TICK_S / 2)
                if tick % (2 * ticks) == ticks - 1:  # apart, so that a key never waits for both
                    self._board.update_outliers(self.fleet)
                await asyncio.sleep(_TICK_S / 2)

    def _hear(self, host: RemoteHost) -> None:
        self._board.hear(host)
        if (host in self._up) == bool(host.failure):
            self._up ^= {host}
            self._changed = True
        if self.opened and self.opened.followed is host and self.opened.is_attached:
            self.opened.hear()

    def _draw(self) -> None:
        self._changed = False
        self._up &= set(self.fleet.hosts.values())
        if (opened := self.opened) and opened.is_attached:
            if opened.followed.place not in self.fleet.hosts:
                place = opened.followed.place
                opened.show_disconnected(make_failure("no_such_job", job=place.task or place.job))
        elif not self.title_bar.paused:
            self.title_bar.rows = rows = self._board.rows(self.fleet)
            self.hosts.failure = self.fleet.failure
            self.hosts.show(rows)
            self.title_bar.redraw()
            self._arrange()

    def on_screen_resume(self) -> None:
        if self.opened:  # several closed screens, collected at once, would hold up a key
            self.set_timer(_GC_DELAY_S, lambda: gc.collect())
        self.opened = None
        self.call_after_refresh(self._draw)

    @property
    def _chosen(self) -> RemoteHost | None:
        label = self.hosts.chosen.label if self.hosts.chosen else None
        return next(
            (host for place, host in self.fleet.hosts.items() if place.label == label), None
        )

    def _show_chosen(self) -> None:
        host = self._chosen
        self.chosen_host.row = self.hosts.chosen
        self.chosen_host.retry_at = host.retry_at if host else None
        self.chosen_host.redraw()

    def _arrange(self) -> None:
        rows, count = max(0, self.size.height - 2), len(self.title_bar.rows)
        spare = min(max(rows - count - 2, _DETAILS_HEIGHTS[0]), _DETAILS_HEIGHTS[-1])
        below = spare * bool(count and rows >= 2 * _DETAILS_HEIGHTS[0])
        self.hosts.styles.height, self.chosen_host.styles.height = rows - below, below
        self._show_keys()

    def _hints(self) -> tuple[str, ...]:
        hints = self.hosts.hints if self.title_bar.rows else ()
        return tuple(hint for hint in hints if hint != "c capture" or not self._settings.readonly)

    def _open(self, host: RemoteHost, listed: bool = True) -> RemoteHostScreen:
        # The host's samples are already selected.
        settings = dataclasses.replace(self._settings, selection=SnapshotFilter())
        self.opened = RemoteHostScreen(settings, self._saved, host, listed)
        self.app.push_screen(self.opened)
        return self.opened

    def action_open(self, capture: bool = False) -> None:
        if not (self.is_active and (host := self._chosen)):
            return
        if capture and (host.failure or not host.snapshot):
            self._notice(f"{host.place.host} is not answering, so nothing can be captured there.")
        else:
            self._open(host).capture_at_once = capture

    def action_sort(self) -> None:
        menu = Menu("Sort by", {column.name: column.meaning for column in HOST_COLUMNS})
        menu.choices.cursor = list(HOST_COLUMNS_BY_NAME).index(self.hosts.sorted_by)
        self.app.push_screen(menu, self.hosts.sort_by)

    def action_reverse(self) -> None:
        self.hosts.sort_by(self.hosts.sorted_by)

    def action_retry(self) -> None:
        waiting = [host for host in self.fleet.hosts.values() if host.retry_at]
        self.fleet.retry(waiting)
        self._notice("Trying again." if waiting else "No host is waiting to be tried again.")

    def action_pause(self) -> None:
        self.title_bar.paused = not self.title_bar.paused
        self.title_bar.redraw()
        self._draw()

    def action_back(self) -> None:
        self.hosts.search("")

    def action_help(self) -> None:
        self.app.push_screen(FleetHelpDialog(get_keymap(self)))
