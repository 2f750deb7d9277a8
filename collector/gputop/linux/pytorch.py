"""Tells from /proc which processes poll for Kineto's requests, and which of those do the work."""

import os
import re
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from gputop.linux.procfs import process_age_s, read_proc, read_stat, read_thread_names
from gputop.linux.thread_names import CONTEXT_THREAD_NAME

USE_DAEMON_ENV, SOCKET_DIR_ENV = "KINETO_USE_DAEMON", "KINETO_IPC_SOCKET_DIR"
BASE_CONFIG_ENV, TRACE_DIR_ENV = "KINETO_CONFIG", "KINETO_ONDEMAND_TRACE_DIR"
CLIENT_SOCKET_PREFIX = "dynoconfigclient"
LAUNCHER_ROLE, WORKER_ROLE = "a launcher", "a data-loader or compiler worker"

_CLIENT_SOCKET_LINE = re.compile(
    rb"(?:\S+ +){6}(\d+) (?:@|(.+)/)%b[^/]*" % CLIENT_SOCKET_PREFIX.encode()
)
_LAUNCHER_COMMAND = re.compile(
    rb"(?:[^\0]*\0(?:-[^m\0]*\0)*)?(?:-m\0)?(?:[^\0]*/)?"
    rb"(?:torchrun|torch\.distributed\.(?:run|launch)|deepspeed(?:\.launcher\.\w+)?|accelerate)\0"
)
_LIBTORCH_MAPPING = re.compile(rb" (/.*)/lib/libtorch_cpu\.so( \(deleted\))?$", re.MULTILINE)
_VERSION_LINE = re.compile(rb"^__version__\b[^=\n]*= *['\"](\d[\w.+-]{0,63})['\"]", re.MULTILINE)
_MAX_INSTALL_S = 300
_RELEASE = re.compile(r"(\d+)\.(\d+)(\.0(?:a|b|rc|\.dev))?")


def is_loaded(pid: int) -> bool:
    return b"/libtorch" in read_proc(pid, "maps")


def _was_rewritten(pid: int, path: bytes, status: os.stat_result) -> bool:
    """Say whether a version file was written after the process began, and not with its library."""
    process = read_stat(pid)
    library = os.stat(os.path.dirname(path) + b"/lib/libtorch_cpu.so")
    is_newer = not process or time.time() - status.st_mtime < process_age_s(process)
    return is_newer and status.st_mtime - library.st_mtime > _MAX_INSTALL_S


def read_version(pid: int) -> str | None:
    """Read the version of the PyTorch that a process has loaded. It may wait for a file system."""
    packages = set(_LIBTORCH_MAPPING.findall(read_proc(pid, "maps")))
    if len(packages) != 1:
        return None
    ((package, replaced),) = packages
    path = b"/proc/%d/root%b/version.py" % (pid, package)
    with suppress(OSError):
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
    """Say whether a job of this PyTorch survives a trace that it takes on demand.

    Before 2.14 the trace's end frees the queues that the job's threads may still be recording into
    (pytorch/pytorch#185741).
    """
    return is_at_least(version, (2, 14))


def list_client_sockets(pid: int | str) -> dict[str, str]:
    """Kineto's in a process's network namespace: each one's folder, or "" if it is abstract.

    The keys are as /proc/PID/fd shows them.
    """
    lines = read_proc(pid, "net/unix").split(b"\n")
    found = (
        _CLIENT_SOCKET_LINE.fullmatch(line)
        for line in lines
        if CLIENT_SOCKET_PREFIX.encode() in line
    )
    return {f"socket:[{int(m[1])}]": os.fsdecode(m[2] or b"") for m in found if m}


def find_client_socket(pid: int, sockets: Mapping[str, str]) -> str | None:
    """Which of these it has open."""
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd") if sockets else ():
            with suppress(FileNotFoundError):
                if (link := os.readlink(f"/proc/{pid}/fd/{descriptor}")) in sockets:
                    return link
    return None


def read_parent_pid(pid: int) -> int:
    return found.parent_pid if (found := read_stat(pid)) else 0


def is_forked(pid: int, socket: str) -> bool:
    """A forked child has its parent's socket, but not the thread that polls."""
    return find_client_socket(read_parent_pid(pid), {socket: ""}) is not None


def uses_gpu(pid: int) -> bool:
    if any(map(CONTEXT_THREAD_NAME.fullmatch, read_thread_names(pid))):
        return True
    return os.path.exists("/dev/kfd") and b"/dev/dri/render" in read_proc(pid, "maps")


def read_child_pids(pid: int) -> Iterator[int]:
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            yield from map(int, read_proc(pid, f"task/{thread}/children").split())


def helper_role(pid: int) -> str | None:
    """What it is, if it imports PyTorch but runs no model."""
    name, command = read_proc(pid, "comm"), read_proc(pid, "cmdline")
    if name == b"pt_data_worker\n" or b"_inductor/compile_worker" in command:
        return WORKER_ROLE
    if uses_gpu(pid):
        return None
    if (
        name == b"pt_elastic\n"
        or _LAUNCHER_COMMAND.match(command)
        or any(map(uses_gpu, read_child_pids(pid)))
    ):
        return LAUNCHER_ROLE
    # Before PyTorch 2.4 a loader's workers had no name of their own.
    return WORKER_ROLE if b"multiprocessing" in command and uses_gpu(read_parent_pid(pid)) else None
