"""Runs a program and measures it: to its exit, or as it goes on a terminal of its own."""

import fcntl
import os
import pty
import signal
import struct
import subprocess
import termios
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

COLUMNS, ROWS = 160, 45


def time_command(command: Sequence[str], environment: Mapping[str, str]) -> float:
    """Return the seconds from a command's start to its exit."""
    began = time.monotonic()
    subprocess.run(command, env=environment, capture_output=True, check=True)
    return time.monotonic() - began


class Running:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._terminal, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        self.writes: list[tuple[float, bytes]] = []  # with the seconds since the start
        self._began = time.monotonic()
        self.process = subprocess.Popen(
            command,
            env={**environment, "TERM": "xterm-256color", "LANG": "C.UTF-8"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        )
        os.close(theirs)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self) -> None:
        with suppress(OSError):  # as the program ends
            while data := os.read(self._terminal, 1 << 16):
                self.writes.append((time.monotonic() - self._began, data))
                # A program that asks where the cursor is waits for the answer.
                os.write(self._terminal, b"\x1b[1;1R" * data.count(b"\x1b[6n"))

    def _check(self) -> None:
        if self.process.poll() is not None:
            said = b"".join(data for _, data in self.writes)[-2000:].decode(errors="replace")
            raise RuntimeError(f"{self.process.args!r} has ended: {said}")

    def shows_after_s(self, *texts: str, timeout_s: float = 20) -> float:
        """From the start until it had written all of these."""
        while time.monotonic() < self._began + timeout_s:
            self._check()
            seen = b""
            for at, data in self.writes[:]:
                seen += data
                if all(text.encode() in seen for text in texts):
                    return at
            time.sleep(0.05)
        raise RuntimeError(f"{self.process.args!r} never showed {texts}")

    @property
    def cpu_s(self) -> float:
        """By the clock of clock_getcpuclockid, since /proc counts only in steps of 10 ms."""
        self._check()
        return time.clock_gettime(~self.process.pid << 3 | 2)

    @property
    def resident_mb(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    @property
    def written(self) -> int:
        return sum(len(data) for _, data in self.writes[:])

    def suspend(self, suspended: bool) -> None:
        self._check()
        self.process.send_signal(signal.SIGSTOP if suspended else signal.SIGCONT)

    def __enter__(self) -> "Running":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self._reader.join()
        os.close(self._terminal)
