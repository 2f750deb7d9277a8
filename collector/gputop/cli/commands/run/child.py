"""A command that runs as if gputop were not between it and its caller."""

import _thread
import asyncio
import os
import resource
import signal
import socket
import threading
import time
from contextlib import suppress

from gputop.cli.commands.run.main import RESTORED_SIGNALS

_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED_SIGNALS = {
    *_KEYBOARD_SIGNALS,
    *(signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
}
_GROUP_SIGNAL_TIMEOUT_S = 0.05
_EXIT_GRACE_S = 1.0


class _GroupSignalDetector:
    """A process beside the command, which tells a signal to the whole group from one to us alone.

    The terminal, `kill -- -PGID` and batch schedulers reach the command themselves, and a second
    signal can cost a job its checkpoint.
    """

    def __init__(self) -> None:
        self._line, theirs = socket.socketpair()
        if os.fork() == 0:
            try:
                os.dup2(theirs.fileno(), 0)
                os.closerange(1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
                while number := os.read(0, 1):
                    os.write(
                        0, b"y" if signal.sigtimedwait(number, _GROUP_SIGNAL_TIMEOUT_S) else b"n"
                    )
            finally:
                os._exit(0)
        theirs.close()

    def got(self, number: int) -> bool:
        with suppress(OSError):
            self._line.sendall(bytes([number]))
            return self._line.recv(1) == b"y"
        return False


class ChildProcess:
    """Start it before any thread, so that every thread leaves these signals to it."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED_SIGNALS)
        self._witness = _GroupSignalDetector()
        self.pid = os.posix_spawnp(
            command[0], command, environment, setsigmask=mask, setsigdef=RESTORED_SIGNALS
        )
        self.status = 0  # negative for a signal
        self._ended_at: float | None = None
        self._ended = threading.Event()
        for work in (self._wait, self._pass_signals_on):
            threading.Thread(target=work, daemon=True).start()

    def _wait(self) -> None:
        # It is never reaped, so that its pid cannot pass to another process while we signal it.
        if end := os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT):
            self.status = end.si_status if end.si_code == os.CLD_EXITED else -end.si_status
        self._ended_at = time.monotonic()
        self._ended.set()

    def _pass_signals_on(self) -> None:
        while info := signal.sigwaitinfo(_FORWARDED_SIGNALS):
            if self._ended_at and time.monotonic() > self._ended_at + _EXIT_GRACE_S:
                if info.si_signo in (*_KEYBOARD_SIGNALS, signal.SIGTERM):
                    _thread.interrupt_main()
            elif not self._witness.got(info.si_signo) and info.si_pid != self.pid:
                with suppress(PermissionError):
                    os.kill(self.pid, info.si_signo)

    async def ended(self) -> None:
        while not self._ended.is_set():
            await asyncio.sleep(0.02)

    def wait(self) -> None:
        self._ended.wait()

    def end_alike(self) -> int:
        """Die of the signal that killed it, or give its status."""
        if self.status < 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with suppress(OSError):  # SIGKILL has no handler to reset
                signal.signal(-self.status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-self.status])
            signal.raise_signal(-self.status)
        return self.status if self.status >= 0 else 128 - self.status
