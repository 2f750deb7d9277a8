"""The application: it opens the monitor, the fleet or trace files, and feeds the monitor."""

import asyncio
import dataclasses
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from textual.app import App
from textual.binding import Binding, BindingType
from textual.filter import LineFilter

from gputop.errors.explain import failure_from_exception, is_out_of_memory
from gputop.errors.failure import Failure, GputopError
from gputop.linux.blocking import run_in_daemon_thread
from gputop.model.snapshot import SnapshotFilter
from gputop.service.client import RECONNECT_TIMEOUT_S, Client, connect
from gputop_tui.drawing.themes import theme_filters
from gputop_tui.keyboard.keymap import Keymap
from gputop_tui.monitor.screen import MonitorScreen
from gputop_tui.settings import Settings
from gputop_tui.widgets.pane import Pane

if TYPE_CHECKING:
    from gputop_tui.fleet.screen import FleetScreen
    from gputop_tui.profile.viewer import ViewerScreen

_RECONNECT_INTERVAL_S = 2.0
_MULTI_HOST_NOTICE = "This recording is of several hosts; add --host NAME to play one."


class GputopApp(App[None]):
    CSS_PATH = "gputop.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]

    def __init__(self, settings: Settings) -> None:
        # The terminal's own 16 colours and background suit every theme, light or dark.
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.settings = settings
        self.keymap = Keymap(settings.config.keys)
        self._theme_filters = theme_filters(settings.config.theme)
        self.monitor: MonitorScreen  # set only if the monitor of this host is shown
        self.fleet_screen: FleetScreen | None = None
        # These two are printed after the screen is gone, where their text can be copied.
        self.saved_paths: list[str] = []
        self.failure: Failure | None = None

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*self._theme_filters, *super().get_line_filters()]

    @property
    def traced_pids(self) -> list[int]:
        """The processes whose capture or live kernels are under way."""
        fleet = self.fleet_screen
        monitor = fleet.host_screen if fleet else getattr(self, "monitor", None)
        return [] if monitor is None or monitor.is_recorded else monitor.captures.traced_pids

    async def on_mount(self) -> None:
        self.set_class(self.settings.ascii_only, "ascii")
        if self.settings.files:
            from gputop_tui.profile.viewer import ViewerScreen  # loads numpy

            await self.push_screen(ViewerScreen(self.settings.files))
        elif self.settings.fleet and not self.settings.replay:
            from gputop_tui.fleet.screen import FleetScreen

            self.fleet_screen = FleetScreen(self.settings, self.settings.fleet, self.saved_paths)
            await self.push_screen(self.fleet_screen)
            self.run_worker(self.fleet_screen.run_fleet(), group="fleet")
        else:
            await self._start_monitor()

    async def on_unmount(self) -> None:
        """Close the fleet, so that its Slurm steps end cleanly: Textual awaits no worker."""
        if self.fleet_screen:
            await self.fleet_screen.fleet.close()

    def on_viewer_screen_failed(self, event: "ViewerScreen.Failed") -> None:
        self.failure = event.failure
        self.exit()

    def on_monitor_screen_demo_requested(self) -> None:
        self.settings = dataclasses.replace(self.settings, demo=True, selection=SnapshotFilter())
        self.call_later(self._start_monitor)

    def _handle_exception(self, error: Exception) -> None:
        """Report running out of memory as a failure, in place of Textual's traceback."""
        if is_out_of_memory(cause := getattr(error, "error", error)):  # a worker's is wrapped
            self.failure = failure_from_exception(cause)
            self.panic()
        else:
            super()._handle_exception(error)

    async def _start_monitor(self) -> None:
        self.monitor = MonitorScreen(self.settings, self.saved_paths)
        if isinstance(self.screen, MonitorScreen):
            await self.switch_screen(self.monitor)
        else:
            await self.push_screen(self.monitor)
        if self.settings.replay:
            self.run_worker(self._replay(self.monitor, self.settings.replay), exclusive=True)
        else:
            self.run_worker(self._stay_connected(self.monitor), exclusive=True)

    async def _replay(self, monitor: MonitorScreen, path: Path) -> None:
        from gputop.history.player import RecordingPlayer
        from gputop.history.recording import SeekableRecordingReader

        monitor.gpus.placeholder = "Reading the recording…"
        hosts = self.settings.fleet.hosts if self.settings.fleet else ()
        try:
            recording = await run_in_daemon_thread(lambda: SeekableRecordingReader(path, *hosts))
        except GputopError as error:
            self.failure = error.failure
            self.exit()
            return
        with closing(recording):
            player = RecordingPlayer(recording, self.settings.speed)
            notices = [_MULTI_HOST_NOTICE] if len(recording.hosts) > 1 and not hosts else []
            monitor.post_message(Pane.Notice(" ".join(notices + recording.warnings)))
            while True:
                monitor.show_replayed(player, await player.snapshot())

    async def _stay_connected(self, monitor: MonitorScreen) -> None:
        def warn(failure: Failure) -> None:
            monitor.post_message(Pane.Notice(failure.message_and_fix))

        last_address = None
        lost_at = 0.0
        while True:
            began = time.monotonic()
            # A shared collector gets time to come back from a restart.
            awaited = last_address if began < lost_at + RECONNECT_TIMEOUT_S else None
            try:
                async with connect(
                    self.settings.socket or awaited,
                    interval_s=self.settings.interval_s,
                    demo=self.settings.demo,
                    own=self.settings.own_collector,
                    sampling=dataclasses.replace(self.settings.sampling, history=False),
                    warn=warn,
                ) as client:
                    try:
                        await self._stream_snapshots(client, monitor)
                    finally:
                        last_address = client.address
                        lost_at = time.monotonic()
            except GputopError as error:
                monitor.show_disconnected(error.failure)
            await asyncio.sleep(began + _RECONNECT_INTERVAL_S - time.monotonic())

    async def _stream_snapshots(self, client: Client, monitor: MonitorScreen) -> None:
        # A collector that has just been restarted knows less than the screen does.
        if monitor.history_view.snapshot is None:
            monitor.history_view.history = await client.history()
        client.subscribe(self.settings.interval_s)
        monitor.client = client

        def on_stale(failure: Failure) -> None:
            monitor.show_stale(failure)
            client.subscribe(self.settings.interval_s)  # for a sample as soon as it is resumed

        while True:
            monitor.show_snapshot(await client.snapshot_or_warn(on_stale))
