"""The monitor screen of one host of the fleet."""

import logging
from collections.abc import Mapping

from gputop.base.suppress import log_errors
from gputop.errors.failure import Failure, GputopError
from gputop.fleet.fleet import Fleet
from gputop.fleet.host import RemoteHost
from gputop.model.snapshot import Process
from gputop.service.client import Client
from gputop_tui.monitor.screen import MonitorScreen
from gputop_tui.settings import Settings

logger = logging.getLogger(__name__)


class RemoteHostScreen(MonitorScreen):
    """A monitor that the fleet feeds. With `has_host_list`, Esc goes back to the hosts."""

    def __init__(
        self,
        settings: Settings,
        saved_paths: list[str],
        host: RemoteHost,
        fleet: Fleet,
        has_host_list: bool,
    ) -> None:
        super().__init__(settings, saved_paths)
        self.remote_host = host
        self._fleet = fleet
        self.capture_on_open = False
        self._has_host_list = has_host_list
        self._history_requested = False
        self.gpus.placeholder = f"Connecting to {host.target.host}…"
        self.error_panel.is_local = False
        self.title_bar.remote_label = host.target.label

    def on_mount(self) -> None:
        self.call_after_refresh(self._start)

    def _start(self) -> None:
        self.history_view.add_events(self.remote_host.log.after())
        self.show_host()
        if self.capture_on_open:
            self.action_capture()

    def show_host(self) -> None:
        """Show the host's latest snapshot, or its failure."""
        if not self.is_mounted:
            return
        host = self.remote_host
        self.client = host.client
        if host.failure:
            self.show_stale(host.failure)
        elif host.snapshot:
            self.show_snapshot(host.snapshot)
            if host.client and not self._history_requested:
                self._history_requested = True
                self.run_worker(self._fetch_history(host.client))

    async def _fetch_history(self, client: Client) -> None:
        """Fetch the history only of a host that is opened: every host's would not fit in memory."""
        with log_errors(logger, "fetch the host's history", GputopError):
            history = await client.history()
            if self.history_view.snapshot and history.track_for(self.history_view.snapshot):
                self.history_view.history = history
                self.gpus.redraw()

    def _find_job_hosts(self, client: Client, process: Process) -> Mapping[str, Client | Failure]:
        """Add the hosts that list the job's other ranks, and those that are down."""
        hosts: dict[str, Client | Failure] = {self.remote_host.target.label: client}
        for target, host in self._fleet.hosts.items() if process.rank_group else ():
            rows = host.snapshot.processes if host.snapshot else None
            if not rows or any(row.rank_group == process.rank_group for row in rows):
                hosts[target.label] = host.client_or_failure
        return hosts

    @property
    def _escape_leaves(self) -> bool:
        """Whether there is a list of hosts, and Esc has nothing else to undo."""
        captures = self.captures
        is_busy = self._back_stack or self._enlarged or captures.status.pids or captures.live.pid
        is_narrowed = self._search_target.filter or self.processes.marked
        is_on_list = self._active_pane in (self.gpus, self.processes)
        return self._has_host_list and is_on_list and not (is_busy or is_narrowed)

    def _hints(self) -> tuple[str, ...]:
        hints = super()._hints()
        return (*hints[:1], "esc hosts", *hints[1:]) if self._escape_leaves else hints

    def action_back(self) -> None:
        if self._escape_leaves:
            self.app.pop_screen()
        else:
            super().action_back()
