"""Loads the agent into a running job, on a thread borrowed from the CUDA driver."""

import ctypes
import os
import platform
import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from gputop.errors.failure import GputopError, make_failure
from gputop.linux.process import ProcessHandle, open_memfd
from gputop.profiler.agent.shared_memory import CHANNEL_BYTES, AgentChannel
from gputop.profiler.host.siblings import find_gpu_children
from gputop.profiler.inject import aarch64, x86_64
from gputop.profiler.inject.call import RemoteCall, ShadowStackError
from gputop.profiler.inject.ptrace import NT_PRSTATUS, stop_thread
from gputop.profiler.inject.symbols import find_code, find_function

AGENT_PATH = Path(__file__).with_name("libgputop_agent.so")
ATTACH_TIMEOUT_S = 3.0
_MIN_FREE_ADDRESS_BYTES = 512 << 20  # the agent, its thread and CUPTI, with room to spare
_OTHER_TRACER_TIMEOUT_S = 0.1
_MIN_STACK_BYTES = 48 * 1024
_GLIBC_FILE_NAME = re.compile(r"lib(c|dl)(\.so\.\d|-2\.\d+\.so)")
_ARCH = aarch64 if platform.machine() == "aarch64" else x86_64


def create_memfd(name: str) -> int:
    """By its number, since conda's Pythons are built without os.memfd_create."""
    libc, cloexec = ctypes.CDLL(None, use_errno=True), 1
    descriptor: int = libc.syscall(_ARCH.MEMFD_CREATE, name.encode(), cloexec)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


@cache
def read_library(library: Path) -> bytes:
    """A worker reads it while it is still root."""
    return library.read_bytes()


def _unsupported_error(job: ProcessHandle, cause: str, fix: str) -> GputopError:
    return GputopError("unsupported_process", pid=job.pid, cause=cause, fix=fix)


class _RemoteCaller:
    """Calls glibc's functions inside the job."""

    def __init__(self, job: ProcessHandle, memory: int) -> None:
        self._job, self._memory = job, memory
        self._mappings = job.mappings()
        self._glibc = [
            mapping for mapping in self._mappings if _GLIBC_FILE_NAME.fullmatch(mapping.name)
        ]
        vdso = [mapping for mapping in self._mappings if mapping.path == "[vdso]"]
        self._sigreturn = self._found(find_code(memory, vdso + self._glibc, _ARCH.SIGRETURN))

    def _found(self, address: int | None) -> int:
        if address is None:
            self._job.check()
            raise _unsupported_error(
                self._job, "it is not a 64-bit glibc program", "Run the job in a glibc image."
            )
        return address

    def prepare(self, function: str, *arguments: int | bytes) -> RemoteCall:
        address = self._found(find_function(self._memory, self._glibc, function))
        return RemoteCall(address, self._sigreturn, arguments)

    def start(self, call: RemoteCall) -> None:
        """Set the call going. It ends, and restores the thread, without us."""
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
        waits_in = self._job.waits_in(thread_id)
        with stop_thread(thread_id, deadline) as thread:
            # While it is held, its id cannot pass to another process.
            self._job.check()
            if thread is None or not task.exists():
                return False
            plan = _ARCH.plan(thread, self._memory, call, waits_in)
            if plan is None:
                return False
            lowest, top = (
                plan.stack_address - _MIN_STACK_BYTES,
                plan.stack_address + len(plan.stack),
            )
            if not any(m.start <= lowest and top <= m.end for m in self._mappings):
                raise _unsupported_error(
                    self._job,
                    "its driver thread has too little stack",
                    "Start the job with a larger stack (ulimit -s 8192).",
                )
            if os.pwrite(self._memory, plan.stack, plan.stack_address) != len(plan.stack):
                return False
            thread.write(NT_PRSTATUS, plan.registers)
            return True


def _check_rlimits(job: ProcessHandle) -> None:
    limits = (job.proc / "limits").read_text()
    limit = re.search(r"Max address space +(\d+)", limits)
    if (
        limit
        and int(limit[1]) < int(job.status()["VmSize"].split()[0]) * 1024 + _MIN_FREE_ADDRESS_BYTES
    ):
        raise GputopError("job_out_of_memory", pid=job.pid)
    limit = re.search(r"Max file size +(\d+)", limits)
    if limit and int(limit[1]) < CHANNEL_BYTES:
        raise _unsupported_error(
            job,
            "its limit on file size is below the agent's shared memory",
            f"Run: prlimit --pid {job.pid} --fsize={CHANNEL_BYTES}:",
        )


def fd_path_in_process(job: ProcessHandle, descriptor: Path) -> str:
    """The path by which the job can open its own descriptor.

    Not /proc/self, which a debugger would read as its own. The loader knows libraries by name, so
    the odd spelling keeps ours from answering for a memfd that the job loads later.
    """
    for pid in reversed(job.pids()):
        name = f"/proc/{pid}/fd/./{descriptor.name}"
        with suppress(OSError):
            if job.inside(name).samefile(descriptor):
                return name
    job.check()
    raise _unsupported_error(job, "it cannot see /proc", "Mount /proc in its container.")


def _sleep_or_time_out(job: ProcessHandle, deadline: float) -> None:
    job.check()
    if time.monotonic() > deadline:
        raise GputopError("agent_not_loaded", pid=job.pid)
    time.sleep(0.001)


def _inject_agent(job: ProcessHandle, memory: int) -> AgentChannel:
    # The library travels in a memfd of the job's, so they need share no file system with us.
    name = f"gputop-agent-{secrets.token_hex(4)}"
    borrower = _RemoteCaller(job, memory)
    borrower.start(borrower.prepare("syscall", _ARCH.MEMFD_CREATE, name.encode(), 1))  # CLOEXEC
    deadline = time.monotonic() + ATTACH_TIMEOUT_S
    while not (found := job.find_memfds(name)):
        _sleep_or_time_out(job, deadline)
    with open_memfd(found[0], name) as library:
        library.write(read_library(AGENT_PATH))
    borrower.start(
        borrower.prepare("dlopen", fd_path_in_process(job, found[0]).encode(), os.RTLD_NOW)
    )
    deadline = time.monotonic() + ATTACH_TIMEOUT_S
    while not (link := AgentChannel.find(job)):
        _sleep_or_time_out(job, deadline)
    return link


def check_uses_cuda(job: ProcessHandle) -> None:
    if job.has_context():
        return
    # A launcher may have started the driver too, if only to count the GPUs.
    if children := find_gpu_children(job):
        pids = " ".join(str(child.pid) for child in children)
        refusal = make_failure("launcher", pid=job.pid, children=pids)
        raise GputopError(replace(refusal, processes=children))
    if not job.driver_threads():
        raise GputopError("not_cuda", pid=job.pid)


def check_has_driver_thread(job: ProcessHandle) -> None:
    if not job.driver_threads():
        cause = "its CUDA driver has no thread that is known to be safe to borrow"
        fix = "Start it with gputop run, or use a newer driver; release 580 is known to work."
        raise _unsupported_error(job, cause, fix)


def check_can_load_agent(job: ProcessHandle, memory: int) -> None:
    _check_rlimits(job)
    _RemoteCaller(job, memory).prepare("dlopen")


def attach(job: ProcessHandle) -> AgentChannel:
    """The link to the job's agent, which is loaded first if need be."""
    check_uses_cuda(job)
    if link := AgentChannel.find(job):
        return link
    check_has_driver_thread(job)
    _check_rlimits(job)
    # A thread of its own, whose end releases whatever ptrace could not.
    with (job.proc / "mem").open("r+b", buffering=0) as memory, ThreadPoolExecutor(1) as tracer:
        try:
            return tracer.submit(_inject_agent, job, memory.fileno()).result()
        except ShadowStackError:
            raise _unsupported_error(
                job,
                "it runs with a hardware shadow stack",
                "Start the job without the shadow stack option in GLIBC_TUNABLES.",
            ) from None
