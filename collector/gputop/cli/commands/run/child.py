"""Runs a command as if gputop were not between it and its caller."""

import _thread
import asyncio
import logging
import os
import resource
import signal
import socket
import threading
import time
from contextlib import suppress

from gputop.base.suppress import log_errors
from gputop.cli.commands.run.launch import RESTORED_SIGNALS

logger = logging.getLogger(__name__)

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
        self._socket, theirs = socket.socketpair()
        if os.fork() == 0:
            try:
                os.dup2(theirs.fileno(), 0)
                os.closerange(1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
                while signums := os.read(0, 1):  # one byte, which serves as a set of one signal
                    received = signal.sigtimedwait(signums, _GROUP_SIGNAL_TIMEOUT_S)
                    os.write(0, b"y" if received else b"n")
            finally:
                os._exit(0)
        theirs.close()

    def has_received(self, signum: int) -> bool:
        with log_errors(logger, "ask whether the group was signalled", OSError):
            self._socket.sendall(bytes([signum]))
            return self._socket.recv(1) == b"y"
        return False


class ChildProcess:
    """The running command, to which signals that were sent to gputop alone are forwarded.

    Create it before any thread, so that every thread inherits the mask that blocks them.
    """

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED_SIGNALS)
        self._detector = _GroupSignalDetector()
        self.pid = os.posix_spawnp(
            command[0], command, environment, setsigmask=mask, setsigdef=RESTORED_SIGNALS
        )
        self._returncode = 0  # negative for a signal
        self._ended_at: float | None = None
        self._ended = threading.Event()
        for work in (self._wait, self._forward_signals):
            threading.Thread(target=work, daemon=True).start()

    def _wait(self) -> None:
        # It is never reaped, so that its pid cannot pass to another process while we signal it.
        if end := os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT):
            self._returncode = end.si_status if end.si_code == os.CLD_EXITED else -end.si_status
        self._ended_at = time.monotonic()
        self._ended.set()

    def _forward_signals(self) -> None:
        while info := signal.sigwaitinfo(_FORWARDED_SIGNALS):
            # A late signal is meant for us. One just after the end may be what ended the command.
            if self._ended_at and time.monotonic() > self._ended_at + _EXIT_GRACE_S:
                if info.si_signo in (*_KEYBOARD_SIGNALS, signal.SIGTERM):
                    _thread.interrupt_main()
            elif not self._detector.has_received(info.si_signo) and info.si_pid != self.pid:
                with log_errors(logger, "forward a signal", PermissionError):
                    os.kill(self.pid, info.si_signo)

    async def wait_async(self) -> None:
        while not self._ended.is_set():
            await asyncio.sleep(0.02)

    def wait(self) -> None:
        self._ended.wait()

    def propagate_exit(self) -> int:
        """Die of the signal that killed the command, or return its exit status."""
        if self._returncode < 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with suppress(OSError):  # SIGKILL has no handler to reset
                signal.signal(-self._returncode, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-self._returncode])
            signal.raise_signal(-self._returncode)
        return self._returncode if self._returncode >= 0 else 128 - self._returncode
