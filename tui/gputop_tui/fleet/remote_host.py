"""The usual panes, of another host."""

from gputop.errors.failure import GputopError
from gputop.fleet.host import RemoteHost
from gputop.service.client import Client
from gputop_tui.monitor.screen import MonitorScreen
from gputop_tui.settings import Settings


class RemoteHostScreen(MonitorScreen):
    """With `listed`, there is a list of hosts to go back to."""

    def __init__(
        self, settings: Settings, saved: list[str], host: RemoteHost, listed: bool
    ) -> None:
        super().__init__(settings, saved)
        self.followed, self._listed = host, listed
        self.gpus.waiting_for = f"Connecting to {host.place.host}…"
        self.trouble.local, self.title_bar.place = False, host.place.label
        self.capture_at_once = False
        self._has_history = False

    def on_mount(self) -> None:
        self.call_after_refresh(self._begin)

    def _begin(self) -> None:
        self.past.add_events(self.followed.log.after())
        self.hear()
        if self.capture_at_once:
            self.action_capture()

    def hear(self) -> None:
        host = self.followed
        if not self.is_mounted:
            return
        self.client = host.client
        if host.failure:
            self.show_stale(host.failure)
        elif host.snapshot:
            self.show_snapshot(host.snapshot)
            if host.client and not self._has_history:
                self._has_history = True
                self.run_worker(self._ask_history(host.client))

    async def _ask_history(self, client: Client) -> None:
        """Only now, since the past of every host would not fit in memory."""
        try:
            history = await client.history()
        except GputopError:
            return
        if self.past.snapshot and history.of(self.past.snapshot):
            self.past.history = history
            self.gpus.redraw()

    def _hints(self) -> tuple[str, ...]:
        hints = super()._hints()
        if self._listed and self._at_home:
            return (*hints[:1], "esc hosts", *hints[1:])
        return hints

    @property
    def _at_home(self) -> bool:
        """Whether Esc has nothing else to undo."""
        busy = self._under or self._enlarged or self.captures.status.pid or self.captures.live.pid
        chosen = self._searched.filter or self.processes.marked
        return self._pane in (self.gpus, self.processes) and not (busy or chosen)

    def action_back(self) -> None:
        if self._listed and self._at_home:
            self.app.pop_screen()
        else:
            super().action_back()
