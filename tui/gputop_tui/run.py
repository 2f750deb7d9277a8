"""Runs the app in a terminal, and ends it when that terminal goes away."""

import asyncio
import os
import select
import signal
import threading
import time
from contextlib import suppress

from gputop.errors.failure import GputopError
from gputop.present.capture_text import detach_unknown_message
from gputop_tui.app import GputopApp
from gputop_tui.settings import Settings

_EXIT_TIMEOUT_S = 3.0


def _exit_on_hangup(app: GputopApp, loop: asyncio.AbstractEventLoop) -> None:
    """Exit once the terminal hangs up. With no SIGHUP, Textual would spin on it for ever."""
    terminal = select.poll()
    terminal.register(0, 0)  # a hang-up is always reported
    terminal.poll()
    with suppress(RuntimeError):  # a SIGHUP has closed the loop already
        loop.call_soon_threadsafe(app.exit)
    time.sleep(_EXIT_TIMEOUT_S)  # Textual can block on writing its last frame to nobody
    os._exit(0)


async def _run(app: GputopApp) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, app.exit)
    threading.Thread(target=_exit_on_hangup, args=(app, loop), daemon=True).start()
    await app.run_async()


def run_tui(settings: Settings) -> int:
    """Run the app, print what the user must know afterwards, and return the exit status."""
    for name in ("COLUMNS", "LINES"):  # Textual would take these over the terminal's real size
        os.environ.pop(name, None)
    app = GputopApp(settings)
    # Textual draws on stderr, which may have been sent to a file.
    stderr = os.dup(2)
    os.dup2(1, 2)
    try:
        asyncio.run(_run(app))
    finally:
        os.dup2(stderr, 2)
    if not os.isatty(1):  # it hung up, and Python would fail to flush Textual's last frame
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    for path in app.saved_paths:
        print(f"Saved {path}", flush=True)
    if len(app.saved_paths) > 1:
        print("To compare two of them: gputop diff BEFORE AFTER", flush=True)
    remote = app.fleet_screen.host_screen if app.fleet_screen else None
    host = remote.remote_host.target.host if remote else None
    for pid in app.traced_pids:
        print(detach_unknown_message(pid, host), flush=True)
    if app.failure:
        raise GputopError(app.failure)
    return app.return_code or 0
