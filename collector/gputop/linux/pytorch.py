"""Inspects PyTorch processes through /proc: their version, their Kineto socket, their role."""

import logging
import os
import re
import stat
import time
from collections.abc import Mapping

from gputop.base.suppress import log_errors
from gputop.linux import procfs
from gputop.linux.procfs import read_proc

logger = logging.getLogger(__name__)

USE_DAEMON_ENV = "KINETO_USE_DAEMON"
SOCKET_DIR_ENV = "KINETO_IPC_SOCKET_DIR"
BASE_CONFIG_ENV = "KINETO_CONFIG"
TRACE_DIR_ENV = "KINETO_ONDEMAND_TRACE_DIR"
CLIENT_SOCKET_PREFIX = "dynoconfigclient"
LAUNCHER_ROLE = "a launcher"
WORKER_ROLE = "a data-loader or compiler worker"

_CLIENT_SOCKET_LINE = re.compile(
    rb"(?:\S+ +){6}(\d+) (?:@|(.+)/)%b[^/]*" % CLIENT_SOCKET_PREFIX.encode()
)
_LAUNCHER_COMMAND = re.compile(
    rb"(?:[^\0]*\0(?:-[^m\0]*\0)*)?(?:-m\0)?(?:[^\0]*/)?"
    rb"(?:torchrun|torch\.distributed\.(?:run|launch)|deepspeed(?:\.launcher\.\w+)?|accelerate)\0"
)
_LIBTORCH_MAPPING = re.compile(rb" (/.*)/lib/libtorch_cpu\.so( \(deleted\))?$", re.MULTILINE)
_VERSION_LINE = re.compile(rb"^__version__\b[^=\n]*= *['\"](\d[\w.+-]{0,63})['\"]", re.MULTILINE)
_MAX_INSTALL_S = 300  # between the first and the last file of one installation
_RELEASE = re.compile(r"(\d+)\.(\d+)(\.0(?:a|b|rc|\.dev))?")


def is_loaded(pid: int) -> bool:
    return b"/libtorch" in read_proc(pid, "maps")


def _was_rewritten(pid: int, path: bytes, status: os.stat_result) -> bool:
    """Return whether version.py was written after the process began, and not with its library."""
    process = procfs.read_stat(pid)
    library = os.stat(os.path.dirname(path) + b"/lib/libtorch_cpu.so")
    is_newer = not process or time.time() - status.st_mtime < procfs.process_age_s(process)
    return is_newer and status.st_mtime - library.st_mtime > _MAX_INSTALL_S


def read_version(pid: int) -> str | None:
    """Read the version of the PyTorch that a process has loaded. It may wait for a file system."""
    packages = set(_LIBTORCH_MAPPING.findall(read_proc(pid, "maps")))
    if len(packages) != 1:
        return None
    ((package, replaced),) = packages
    path = b"/proc/%d/root%b/version.py" % (pid, package)
    with log_errors(logger, "read PyTorch's version", OSError):
        # After an upgrade under the running job, the file describes another release.
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and not (replaced or _was_rewritten(pid, path, status)):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
                found = _VERSION_LINE.search(file.read(4096) or b"")
            return found[1].decode() if found else None
    return None


def is_at_least(version: str | None, release: tuple[int, int]) -> bool:
    """Compare a version with a release. Its previews, and an unknown version, count as older."""
    found = _RELEASE.match(version or "")
    return bool(found and (int(found[1]), int(found[2]), not found[3]) >= (*release, True))


def is_safe_to_trace(version: str | None) -> bool:
    """Return whether a job of this PyTorch survives a trace that it takes on demand.

    Before 2.14 the trace's end frees the queues that the job's threads may still be recording into
    (pytorch/pytorch#185741).
    """
    return is_at_least(version, (2, 14))


def list_client_sockets(pid: int | str) -> dict[str, str]:
    """List Kineto's client sockets in the network namespace of a process.

    A key is the socket as /proc/PID/fd shows it. Its value is its folder, or "" if it is abstract.
    """
    lines = read_proc(pid, "net/unix").split(b"\n")
    prefix = CLIENT_SOCKET_PREFIX.encode()
    found = (_CLIENT_SOCKET_LINE.fullmatch(line) for line in lines if prefix in line)
    return {f"socket:[{int(m[1])}]": os.fsdecode(m[2] or b"") for m in found if m}


def find_client_socket(pid: int, sockets: Mapping[str, str]) -> str | None:
    """Return the one of these sockets that a process has open, if any."""
    if not sockets:
        return None
    links = (procfs.read_link(pid, f"fd/{name}") for name in procfs.list_proc(pid, "fd"))
    return next((link for link in links if link in sockets), None)


def is_forked(pid: int, socket: str) -> bool:
    """Return whether the socket is the parent's: a fork inherits it, but does not poll on it."""
    return find_client_socket(procfs.read_parent_pid(pid), {socket: ""}) is not None


def uses_gpu(pid: int) -> bool:
    if any(map(procfs.CONTEXT_THREAD_NAME.fullmatch, procfs.read_thread_names(pid))):
        return True
    return os.path.exists("/dev/kfd") and b"/dev/dri/render" in read_proc(pid, "maps")


def helper_role(pid: int) -> str | None:
    """Return the role of a process that imports PyTorch but runs no model, or else None."""
    name = read_proc(pid, "comm")
    command = read_proc(pid, "cmdline")
    if name == b"pt_data_worker\n" or b"_inductor/compile_worker" in command:
        return WORKER_ROLE
    if uses_gpu(pid):
        return None
    is_launcher = name == b"pt_elastic\n" or _LAUNCHER_COMMAND.match(command)
    if is_launcher or any(map(uses_gpu, procfs.read_child_pids(pid))):
        return LAUNCHER_ROLE
    # Before PyTorch 2.4 a loader's workers had no name of their own.
    if b"multiprocessing" in command and uses_gpu(procfs.read_parent_pid(pid)):
        return WORKER_ROLE
    return None
