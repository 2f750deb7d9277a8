"""Finds the processes that poll for Kineto's requests, whoever answers them."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable

from gputop.base.suppress import log_errors
from gputop.linux import procfs, pytorch

logger = logging.getLogger(__name__)

PollerPids = Callable[[], Iterable[int]]

_MIN_SCAN_INTERVAL_S = 3.0
_VERSION_TIMEOUT_S = 0.1
_MAX_CPU_SHARE = 0.002  # of one core


class KinetoProcessFinder:
    """Keeps `pids` up to date with the processes that poll.

    `poller_pids` lists those that poll our own server, which finds them in any container. With a
    socket folder of our own, a job that polls in another counts only if it uses a GPU.
    """

    def __init__(self, poller_pids: PollerPids | None = None) -> None:
        self._poller_pids = poller_pids
        self._folder = os.environ.get(pytorch.SOCKET_DIR_ENV, "")
        self._seen: tuple[dict[str, str], set[int]] = {}, set()
        self._clients: set[int] = set()
        self._netns: dict[int, str] = {}
        self._next_at = 0.0
        self._versions: dict[int, str | None] = {}
        self.pids: set[int] = set()  # without launchers, workers and forked children

    def version_of(self, pid: int) -> str | None:
        """Return the version of a polling process's PyTorch, if that has been read."""
        return self._versions.get(pid) if pid in self.pids else None

    def _read_versions(self) -> None:
        """Read those of new processes on a thread, since their files may be on a hung mount."""
        new = self.pids - self._versions.keys()
        self._versions = {pid: self._versions.get(pid) for pid in self.pids}

        def read() -> None:
            versions = {pid: pytorch.read_version(pid) for pid in new}
            self._versions.update(versions)

        if new:
            with log_errors(logger, "start a thread", RuntimeError):
                (reader := threading.Thread(target=read, daemon=True)).start()
                reader.join(_VERSION_TIMEOUT_S)

    def _list_sockets(self, pids: set[int]) -> dict[str, str]:
        """List Kineto's client sockets in our network namespace and in those of these processes."""
        self._netns = {pid: self._netns.get(pid) or procfs.read_link(pid, "ns/net") for pid in pids}
        pid_by_netns: dict[str, int | str] = {net: pid for pid, net in self._netns.items() if net}
        pid_by_netns[procfs.read_link("self", "ns/net")] = "self"
        lists = map(pytorch.list_client_sockets, pid_by_netns.values())
        return {socket: folder for sockets in lists for socket, folder in sockets.items()}

    def refresh(self, on_gpus: set[int]) -> None:
        """Search again if it is time to. The costlier a search, the later the next."""
        if time.monotonic() < self._next_at:
            return
        started = time.thread_time()
        pollers = set(self._poller_pids() if self._poller_pids else ())
        sockets = self._list_sockets(on_gpus)
        if (sockets, on_gpus) != self._seen:
            ours = {k: folder for k, folder in sockets.items() if self._folder in ("", folder)}
            candidates = procfs.list_pids() if ours else []
            pythons = (pid for pid in candidates if "python" in procfs.read_link(pid, "exe"))
            found = {pid: pytorch.find_client_socket(pid, ours) for pid in pythons}
            found |= {pid: pytorch.find_client_socket(pid, sockets) for pid in on_gpus}
            self._clients = {p for p, s in found.items() if s and not pytorch.is_forked(p, s)}
            self._seen = sockets, set(on_gpus)
        self.pids = {pid for pid in self._clients | pollers if pytorch.helper_role(pid) is None}
        self._read_versions()
        cost_s = time.thread_time() - started
        self._next_at = time.monotonic() + max(_MIN_SCAN_INTERVAL_S, cost_s / _MAX_CPU_SHARE)
