"""Finds the processes that poll for Kineto's requests, whoever answers them."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from gputop.linux import pytorch

PollerPids = Callable[[], Iterable[int]]

_MIN_SCAN_INTERVAL_S = 3.0
_VERSION_TIMEOUT_S = 0.1
_MAX_CPU_SHARE = 0.002  # of one core


def _read_proc_link(pid: int | str, name: str) -> str:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/{name}")
    return ""


class KinetoProcessFinder:
    """`roster` names those that poll our own station, which finds them in any container.

    With a socket folder of our own, a job that polls in another counts only if it uses a GPU.
    """

    def __init__(self, roster: PollerPids = tuple) -> None:
        self._roster, self._folder = roster, os.environ.get(pytorch.SOCKET_DIR_ENV, "")
        self._seen: tuple[dict[str, str], set[int]] = {}, set()
        self._clients: set[int] = set()
        self._networks: dict[int, str] = {}
        self._next_at = 0.0
        self._versions: dict[int, str | None] = {}
        self.pids: set[int] = set()  # without launchers, workers and forked children

    def version_of(self, pid: int) -> str | None:
        """Give the version of a polling process's PyTorch, if that has been read."""
        return self._versions.get(pid) if pid in self.pids else None

    def _read_versions(self) -> None:
        """Read those of new processes on a thread, since their files may be on a hung mount."""
        new = self.pids - self._versions.keys()
        self._versions = {pid: self._versions.get(pid) for pid in self.pids}

        def read() -> None:
            versions = {pid: pytorch.read_version(pid) for pid in new}
            self._versions.update(versions)

        if new:
            with suppress(RuntimeError):  # there is no thread to be had
                (reader := threading.Thread(target=read, daemon=True)).start()
                reader.join(_VERSION_TIMEOUT_S)

    def _open_sockets(self, known: set[int]) -> dict[str, str]:
        self._networks = {
            pid: self._networks.get(pid) or _read_proc_link(pid, "ns/net") for pid in known
        }
        one_each: dict[str, int | str] = {net: pid for pid, net in self._networks.items() if net}
        one_each[_read_proc_link("self", "ns/net")] = "self"
        return {
            k: v for pid in one_each.values() for k, v in pytorch.list_client_sockets(pid).items()
        }

    def refresh(self, on_gpus: set[int]) -> None:
        if time.monotonic() < self._next_at:
            return
        began, roster = time.thread_time(), set(self._roster())
        sockets = self._open_sockets(on_gpus)
        if (sockets, on_gpus) != self._seen:
            near = {k: folder for k, folder in sockets.items() if self._folder in ("", folder)}
            pythons = (
                pid for pid in psutil.pids() if near and "python" in _read_proc_link(pid, "exe")
            )
            found = {pid: pytorch.find_client_socket(pid, near) for pid in pythons}
            found |= {pid: pytorch.find_client_socket(pid, sockets) for pid in on_gpus}
            self._clients = {p for p, s in found.items() if s and not pytorch.is_forked(p, s)}
            self._seen = sockets, set(on_gpus)
        self.pids = {pid for pid in self._clients | roster if pytorch.helper_role(pid) is None}
        self._read_versions()
        self._next_at = time.monotonic() + max(
            _MIN_SCAN_INTERVAL_S, (time.thread_time() - began) / _MAX_CPU_SHARE
        )
