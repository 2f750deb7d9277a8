"""Runs a poll server beside a job of `gputop run --kineto`, in a private folder, until it ends."""

import logging
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError
from gputop.linux import procfs, pytorch
from gputop.profiler.kineto.address import KinetoAddress
from gputop.profiler.kineto.server.poll_server import PollServer

logger = logging.getLogger(__name__)

_MAX_TMPDIR_BYTES = 30  # a client's address must fit in 108 bytes
_POLL_INTERVAL_SETTING = b"\nON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1\n"  # with 0 a job would spin
_CHECK_INTERVAL_S = 0.5
_READY = b"ready"
# A scheduler's warning goes to every process of a job, and the job may take long to act on it.
_IGNORED_SIGNALS = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU")


def _write_base_config(folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Write a base config, the only place to set the poll interval. Return the job's variables."""
    base = procfs.read_or_empty(environment.get(pytorch.BASE_CONFIG_ENV) or "/etc/libkineto.conf")
    config = folder / "libkineto.conf"
    config.write_bytes(base + _POLL_INTERVAL_SETTING)
    names = pytorch.USE_DAEMON_ENV, pytorch.SOCKET_DIR_ENV, pytorch.BASE_CONFIG_ENV
    return dict(zip(names, ("1", str(folder), str(config)), strict=True))


def start_sidecar(environment: Mapping[str, str]) -> dict[str, str]:
    """Start the sidecar for this process, which is about to exec. Return the variables to add."""
    short = len(os.fsencode(tempfile.gettempdir())) <= _MAX_TMPDIR_BYTES
    folder = None
    try:
        folder = Path(tempfile.mkdtemp(prefix="gputop-kineto-", dir=None if short else "/tmp"))
        variables = _write_base_config(folder, environment)
        _spawn_daemon(str(folder), os.getpid())
    except OSError as error:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        raise GputopError("kineto_no_keeper", cause=error.strerror or error) from None
    return variables


def _spawn_daemon(folder: str, pid: int) -> None:
    """Start the sidecar by a double fork, so the job has no child to wait for. Raises OSError."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            for name in _IGNORED_SIGNALS:
                signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
            if os.fork() == 0:
                os.chdir("/")
                os.dup2(writing, 1)
                for stream in (0, 2):
                    os.dup2(os.open(os.devnull, os.O_RDWR), stream)
                os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
                # A command line of its own, so that `pkill -f train.py` and `ps` tell it apart.
                os.execv(sys.executable, [sys.executable, "-m", __name__, folder, str(pid)])
        finally:
            os._exit(0)
    os.close(writing)
    with suppress(ChildProcessError):
        os.waitpid(child, 0)
    with open(reading, "rb") as pipe:
        if (answer := pipe.read()) != _READY:
            raise OSError(os.fsdecode(answer) or "it ended at once")


def _find_surviving_child(folder: str) -> int | None:
    """Return a process that the job has left running, which may still poll."""
    for pid in procfs.list_pids():
        environment = procfs.parse_environment(procfs.read_proc(pid, "environ"))
        if environment.get(pytorch.SOCKET_DIR_ENV) == folder:
            return pid
    return None


def _serve_until_job_exits(server: PollServer, pid: int | None) -> None:
    while pid:
        first = procfs.read_stat(pid)
        while first and procfs.is_running(pid, first.start_ticks):
            time.sleep(_CHECK_INTERVAL_S)
            if not server.is_running:  # something has cleaned /tmp
                with log_errors(logger, "restart the poll server", OSError):
                    os.makedirs(server.address.folder, 0o700, exist_ok=True)
                    if os.lstat(server.address.folder).st_uid == os.geteuid():
                        server = PollServer(server.address)
        time.sleep(_CHECK_INTERVAL_S)  # a child between fork and exec shows no variables yet
        pollers = (poller.pid for poller in server.registry.pollers())
        pid = next(pollers, None) or _find_surviving_child(server.address.folder)
    server.close()


def main(folder: str, pid: str) -> None:
    try:
        server = PollServer(KinetoAddress(folder))
    except OSError as error:
        os.write(1, os.fsencode(error.strerror or str(error)))
        return
    os.write(1, _READY)
    os.dup2(2, 1)
    _serve_until_job_exits(server, int(pid))
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
