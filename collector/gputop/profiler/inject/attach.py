"""Loads the agent into a running job, on a thread borrowed from the CUDA driver."""

import ctypes
import logging
import os
import platform
import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError, make_failure
from gputop.linux.process import ProcessHandle, find_memfds, open_memfd
from gputop.profiler.agent.shared_memory import CHANNEL_BYTES, AgentChannel
from gputop.profiler.host.siblings import find_gpu_children
from gputop.profiler.inject import aarch64, x86_64
from gputop.profiler.inject.call import RemoteCall, ShadowStackError
from gputop.profiler.inject.ptrace import NT_PRSTATUS, stop_thread
from gputop.profiler.inject.symbols import find_code, find_function

logger = logging.getLogger(__name__)

AGENT_PATH = Path(__file__).with_name("libgputop_agent.so")
ATTACH_TIMEOUT_S = 3.0
_MIN_FREE_ADDRESS_BYTES = 512 << 20  # the agent, its thread and CUPTI, with room to spare
_OTHER_TRACER_TIMEOUT_S = 0.1
_MIN_STACK_BYTES = 48 * 1024
_MFD_CLOEXEC = 1
_GLIBC_FILE_NAME = re.compile(r"lib(c|dl)(\.so\.\d|-2\.\d+\.so)")
_ARCH = aarch64 if platform.machine() == "aarch64" else x86_64


def create_memfd(name: str) -> int:
    """Create a memfd by system call number, since conda's Pythons lack os.memfd_create."""
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor: int = libc.syscall(_ARCH.SYS_MEMFD_CREATE, name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


@cache
def read_library(library: Path) -> bytes:
    """Read a library and cache it, so that a worker still has it after giving up root."""
    return library.read_bytes()


def _unsupported_error(job: ProcessHandle, cause: str, fix: str) -> GputopError:
    return GputopError("unsupported_process", pid=job.pid, cause=cause, fix=fix)


class _RemoteCaller:
    """Calls glibc's functions inside the job."""

    def __init__(self, job: ProcessHandle, mem_fd: int) -> None:
        self._job = job
        self._mem_fd = mem_fd
        self._mappings = job.mappings()
        self._glibc = [m for m in self._mappings if _GLIBC_FILE_NAME.fullmatch(m.name)]
        vdso = [m for m in self._mappings if m.path == "[vdso]"]
        sigreturn = find_code(mem_fd, vdso + self._glibc, _ARCH.SIGRETURN_CODE)
        self._sigreturn = self._require_address(sigreturn)

    def _require_address(self, address: int | None) -> int:
        if address is None:
            self._job.check()
            cause = "it is not a 64-bit glibc program"
            raise _unsupported_error(self._job, cause, "Run the job in a glibc image.")
        return address

    def prepare(self, function: str, *arguments: int | bytes) -> RemoteCall:
        address = self._require_address(find_function(self._mem_fd, self._glibc, function))
        return RemoteCall(address, self._sigreturn, arguments)

    def start(self, call: RemoteCall) -> None:
        """Start the call on a driver thread. It ends, and restores the thread, without us."""
        began = time.monotonic()
        while time.monotonic() < began + ATTACH_TIMEOUT_S:
            for thread in self._job.driver_threads():
                try:
                    if self._start_on(thread, call, began + ATTACH_TIMEOUT_S):
                        return
                except TimeoutError:
                    break
                except PermissionError:  # another gputop may be holding the thread for a moment
                    if time.monotonic() > began + _OTHER_TRACER_TIMEOUT_S:
                        raise
            time.sleep(0.002)
            self._job.check()
        raise GputopError("no_safe_thread", pid=self._job.pid)

    def _start_on(self, thread_id: int, call: RemoteCall, deadline: float) -> bool:
        task = self._job.proc / "task" / str(thread_id)
        wchan = self._job.read_wchan(thread_id)
        with stop_thread(thread_id, deadline) as thread:
            # While it is stopped, its id cannot pass to another process.
            self._job.check()
            if thread is None or not task.exists():
                return False
            setup = _ARCH.plan_call(thread, self._mem_fd, call, wchan)
            if setup is None:
                return False
            lowest = setup.stack_address - _MIN_STACK_BYTES
            top = setup.stack_address + len(setup.stack)
            if not any(m.start <= lowest and top <= m.end for m in self._mappings):
                fix = "Start the job with a larger stack (ulimit -s 8192)."
                raise _unsupported_error(self._job, "its driver thread has too little stack", fix)
            if os.pwrite(self._mem_fd, setup.stack, setup.stack_address) != len(setup.stack):
                return False
            thread.write_regset(NT_PRSTATUS, setup.registers)
            return True


def _check_rlimits(job: ProcessHandle) -> None:
    limits = (job.proc / "limits").read_text()
    if limit := re.search(r"Max address space +(\d+)", limits):
        used_bytes = int(job.status()["VmSize"].split()[0]) * 1024
        if int(limit[1]) < used_bytes + _MIN_FREE_ADDRESS_BYTES:
            raise GputopError("job_out_of_memory", pid=job.pid)
    limit = re.search(r"Max file size +(\d+)", limits)
    if limit and int(limit[1]) < CHANNEL_BYTES:
        cause = "its limit on file size is below the agent's shared memory"
        fix = f"Run: prlimit --pid {job.pid} --fsize={CHANNEL_BYTES}:"
        raise _unsupported_error(job, cause, fix)


def fd_path_in_process(job: ProcessHandle, descriptor: Path) -> str:
    """Return the path by which the job can open its own descriptor.

    Not /proc/self, which a debugger would read as its own. The loader knows libraries by name, so
    the odd spelling keeps ours from answering for a memfd that the job loads later.
    """
    for pid in reversed(job.namespace_pids()):
        name = f"/proc/{pid}/fd/./{descriptor.name}"
        with log_errors(logger, f"find {name} in the job", OSError):
            if job.host_path(name).samefile(descriptor):
                return name
    job.check()
    raise _unsupported_error(job, "it cannot see /proc", "Mount /proc in its container.")


def _sleep_or_time_out(job: ProcessHandle, deadline: float) -> None:
    job.check()
    if time.monotonic() > deadline:
        raise GputopError("agent_not_loaded", pid=job.pid)
    time.sleep(0.001)


def _inject_agent(job: ProcessHandle, mem_fd: int) -> AgentChannel:
    # The library travels in a memfd of the job's, so they need share no file system with us.
    name = f"gputop-agent-{secrets.token_hex(4)}"
    caller = _RemoteCaller(job, mem_fd)
    caller.start(caller.prepare("syscall", _ARCH.SYS_MEMFD_CREATE, name.encode(), _MFD_CLOEXEC))
    deadline = time.monotonic() + ATTACH_TIMEOUT_S
    while not (found := find_memfds(job.proc, name)):
        _sleep_or_time_out(job, deadline)
    with open_memfd(found[0], name) as library:
        library.write(read_library(AGENT_PATH))
    path = fd_path_in_process(job, found[0])
    caller.start(caller.prepare("dlopen", path.encode(), os.RTLD_NOW))
    deadline = time.monotonic() + ATTACH_TIMEOUT_S
    while not (channel := AgentChannel.find(job)):
        _sleep_or_time_out(job, deadline)
    return channel


def check_uses_cuda(job: ProcessHandle) -> None:
    """Raise if the process does not use CUDA, or only launches processes that do."""
    if job.has_cuda_context():
        return
    # A launcher may have started the driver too, if only to count the GPUs.
    if children := find_gpu_children(job):
        pids = " ".join(str(child.pid) for child in children)
        failure = make_failure("launcher", pid=job.pid, children=pids)
        raise GputopError(replace(failure, processes=children))
    if not job.driver_threads():
        raise GputopError("not_cuda", pid=job.pid)


def check_has_driver_thread(job: ProcessHandle) -> None:
    if not job.driver_threads():
        cause = "its CUDA driver has no thread that is known to be safe to borrow"
        fix = "Start it with gputop run, or use a newer driver; release 580 is known to work."
        raise _unsupported_error(job, cause, fix)


def check_can_load_agent(job: ProcessHandle, mem_fd: int) -> None:
    _check_rlimits(job)
    _RemoteCaller(job, mem_fd).prepare("dlopen")


def attach(job: ProcessHandle) -> AgentChannel:
    """Return the channel to the job's agent, loading the agent first if it is not there."""
    check_uses_cuda(job)
    if channel := AgentChannel.find(job):
        return channel
    check_has_driver_thread(job)
    _check_rlimits(job)
    # A thread of its own, whose end releases whatever ptrace could not.
    with (job.proc / "mem").open("r+b", buffering=0) as mem, ThreadPoolExecutor(1) as tracer:
        try:
            return tracer.submit(_inject_agent, job, mem.fileno()).result()
        except ShadowStackError:
            fix = "Start the job without the shadow stack option in GLIBC_TUNABLES."
            raise _unsupported_error(job, "it runs with a hardware shadow stack", fix) from None
