"""The application: a connection to a collector, and the monitor screen."""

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
from gputop_tui.keymap import Keymap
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
        self.chosen_keys = Keymap(settings.config.keys)
        self._theme_filters = theme_filters(settings.config.theme)
        self.saved: list[str] = []
        self.failure: Failure | None = None
        self.fleet: FleetScreen | None = None

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*self._theme_filters, *super().get_line_filters()]

    @property
    def tracing(self) -> list[int]:
        """The processes whose capture or live kernels are under way."""
        monitor = self.fleet.opened if self.fleet else getattr(self, "monitor", None)
        return [] if monitor is None or monitor.recording else monitor.captures.tracing

    async def on_mount(self) -> None:
        self.set_class(self.settings.ascii_only, "ascii")
        if self.settings.files:
            from gputop_tui.profile.viewer import ViewerScreen  # loads numpy

            await self.push_screen(ViewerScreen(self.settings.files))
        elif self.settings.fleet and not self.settings.replay:
            from gputop_tui.fleet.screen import FleetScreen

            self.fleet = FleetScreen(self.settings, self.settings.fleet, self.saved)
            await self.push_screen(self.fleet)
            self.run_worker(self.fleet.follow(), group="fleet")
        else:
            await self.watch_gpus(self.settings.demo)

    async def on_unmount(self) -> None:
        """Textual does not wait for its workers, and a step of a job should end in order."""
        if self.fleet:
            await self.fleet.fleet.close()

    def on_viewer_screen_failed(self, event: "ViewerScreen.Failed") -> None:
        """Told after the screen is gone, where a command in it can be copied."""
        self.failure = event.failure
        self.exit()

    def _handle_exception(self, error: Exception) -> None:
        """Textual's hook for any error of a handler or a worker, which prints a traceback."""
        if is_out_of_memory(cause := getattr(error, "error", error)):  # a worker's is wrapped
            self.failure = failure_from_exception(cause)
            self.panic()
        else:
            super()._handle_exception(error)

    async def watch_gpus(self, demo: bool) -> None:
        self.monitor = MonitorScreen(self.settings, self.saved)
        if isinstance(self.screen, MonitorScreen):
            await self.switch_screen(self.monitor)
        else:
            await self.push_screen(self.monitor)
        if self.settings.replay:
            self.run_worker(self._play(self.monitor, self.settings.replay), exclusive=True)
        else:
            self.run_worker(self._stay_connected(self.monitor, demo), exclusive=True)

    async def _play(self, monitor: MonitorScreen, path: Path) -> None:
        from gputop.history.player import RecordingPlayer
        from gputop.history.recording import SeekableRecordingReader

        monitor.gpus.waiting_for = "Reading the recording…"
        chosen = self.settings.fleet.hosts if self.settings.fleet else ()
        try:
            recording = await run_in_daemon_thread(lambda: SeekableRecordingReader(path, *chosen))
        except GputopError as error:
            self.failure = error.failure
            self.exit()
            return
        with closing(recording):
            player = RecordingPlayer(recording, self.settings.speed)
            mixed = len(recording.hosts) > 1 and not chosen
            notices = [_MULTI_HOST_NOTICE] * mixed + recording.warnings
            monitor.post_message(Pane.Notice(" ".join(notices)))
            while True:
                monitor.show_replayed(player, await player.snapshot())

    def on_monitor_screen_demo_wanted(self) -> None:
        self.settings = dataclasses.replace(self.settings, selection=SnapshotFilter())
        self.call_later(self.watch_gpus, True)

    async def _stay_connected(self, monitor: MonitorScreen, demo: bool) -> None:
        def warn(failure: Failure) -> None:
            monitor.post_message(Pane.Notice(f"{failure.message} {failure.fix}"))

        interval_s = self.settings.interval_s
        last, lost_at = None, 0.0  # a running collector gets time to come back from a restart
        while True:
            began = time.monotonic()
            try:
                async with connect(
                    self.settings.socket
                    or (last if began < lost_at + RECONNECT_TIMEOUT_S else None),
                    interval_s=interval_s,
                    demo=demo,
                    own=self.settings.own_collector,
                    sampling=dataclasses.replace(self.settings.sampling, history=False),
                    warn=warn,
                ) as client:
                    try:
                        await self._follow(client, monitor)
                    finally:
                        last, lost_at = client.address, time.monotonic()
            except GputopError as error:
                monitor.show_disconnected(error.failure)
            await asyncio.sleep(began + _RECONNECT_INTERVAL_S - time.monotonic())

    async def _follow(self, client: Client, monitor: MonitorScreen) -> None:
        # A collector that has just been restarted knows less than the screen does.
        if monitor.past.snapshot is None:
            monitor.past.history = await client.history()
        client.subscribe(self.settings.interval_s)
        monitor.client = client

        def on_stale(failure: Failure) -> None:
            monitor.show_stale(failure)
            client.subscribe(self.settings.interval_s)  # for a sample as soon as it is resumed

        while True:
            monitor.show_snapshot(await client.snapshot_or_warn(on_stale))
