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

from gputop.errors.failure import GputopError, failure
from gputop.linux.process import Job, open_memfd
from gputop.profiler.agent.shared_memory import LINK_BYTES, Link
from gputop.profiler.host.siblings import gpu_children
from gputop.profiler.inject import aarch64, x86_64
from gputop.profiler.inject.call import Call, ShadowStackError
from gputop.profiler.inject.ptrace import GENERAL_REGISTERS, hold
from gputop.profiler.inject.symbols import find_code, find_function

AGENT = Path(__file__).with_name("libgputop_agent.so")
PATIENCE_S = 3.0
_ADDRESS_SPACE = 512 << 20  # the agent, its thread and CUPTI, with room to spare
_OTHER_TRACER_S = 0.1
_STACK_NEEDED = 48 * 1024
_GLIBC = re.compile(r"lib(c|dl)(\.so\.\d|-2\.\d+\.so)")
_MACHINE = aarch64 if platform.machine() == "aarch64" else x86_64


def own_memfd(name: str) -> int:
    """By its number, since conda's Pythons are built without os.memfd_create."""
    libc, cloexec = ctypes.CDLL(None, use_errno=True), 1
    descriptor: int = libc.syscall(_MACHINE.MEMFD_CREATE, name.encode(), cloexec)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


@cache
def content_of(library: Path) -> bytes:
    """A worker reads it while it is still root."""
    return library.read_bytes()


def _unsupported(job: Job, cause: str, fix: str) -> GputopError:
    return GputopError("unsupported_process", pid=job.pid, cause=cause, fix=fix)


class _Borrower:
    """Calls glibc's functions inside the job."""

    def __init__(self, job: Job, memory: int) -> None:
        self._job, self._memory = job, memory
        self._mappings = job.mappings()
        self._glibc = [mapping for mapping in self._mappings if _GLIBC.fullmatch(mapping.name)]
        vdso = [mapping for mapping in self._mappings if mapping.path == "[vdso]"]
        self._sigreturn = self._found(find_code(memory, vdso + self._glibc, _MACHINE.SIGRETURN))

    def _found(self, address: int | None) -> int:
        if address is None:
            self._job.check()
            raise _unsupported(
                self._job, "it is not a 64-bit glibc program", "Run the job in a glibc image."
            )
        return address

    def prepare(self, function: str, *arguments: int | bytes) -> Call:
        address = self._found(find_function(self._memory, self._glibc, function))
        return Call(address, self._sigreturn, arguments)

    def start(self, call: Call) -> None:
        """Set the call going. It ends, and restores the thread, without us."""
        began = time.monotonic()
        while time.monotonic() < began + PATIENCE_S:
            for thread in self._job.driver_threads():
                try:
                    if self._start_on(thread, call, began + PATIENCE_S):
                        return
                except TimeoutError:
                    break
                except PermissionError:  # another gputop may be holding the thread for a moment
                    if time.monotonic() > began + _OTHER_TRACER_S:
                        raise
            time.sleep(0.002)
            self._job.check()
        raise GputopError("no_safe_thread", pid=self._job.pid)

    def _start_on(self, thread_id: int, call: Call, deadline: float) -> bool:
        task = self._job.proc / "task" / str(thread_id)
        waits_in = self._job.waits_in(thread_id)
        with hold(thread_id, deadline) as thread:
            # While it is held, its id cannot pass to another process.
            self._job.check()
            if thread is None or not task.exists():
                return False
            plan = _MACHINE.plan(thread, self._memory, call, waits_in)
            if plan is None:
                return False
            lowest, top = plan.stack_address - _STACK_NEEDED, plan.stack_address + len(plan.stack)
            if not any(m.start <= lowest and top <= m.end for m in self._mappings):
                raise _unsupported(
                    self._job,
                    "its driver thread has too little stack",
                    "Start the job with a larger stack (ulimit -s 8192).",
                )
            if os.pwrite(self._memory, plan.stack, plan.stack_address) != len(plan.stack):
                return False
            thread.write(GENERAL_REGISTERS, plan.registers)
            return True


def _check_limits(job: Job) -> None:
    limits = (job.proc / "limits").read_text()
    limit = re.search(r"Max address space +(\d+)", limits)
    if limit and int(limit[1]) < int(job.status()["VmSize"].split()[0]) * 1024 + _ADDRESS_SPACE:
        raise GputopError("job_out_of_memory", pid=job.pid)
    limit = re.search(r"Max file size +(\d+)", limits)
    if limit and int(limit[1]) < LINK_BYTES:
        raise _unsupported(
            job,
            "its limit on file size is below the agent's shared memory",
            f"Run: prlimit --pid {job.pid} --fsize={LINK_BYTES}:",
        )


def name_inside(job: Job, descriptor: Path) -> str:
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
    raise _unsupported(job, "it cannot see /proc", "Mount /proc in its container.")


def _pause(job: Job, deadline: float) -> None:
    job.check()
    if time.monotonic() > deadline:
        raise GputopError("agent_not_loaded", pid=job.pid)
    time.sleep(0.001)


def _load(job: Job, memory: int) -> Link:
    # The library travels in a memfd of the job's, so they need share no file system with us.
    name = f"gputop-agent-{secrets.token_hex(4)}"
    borrower = _Borrower(job, memory)
    borrower.start(borrower.prepare("syscall", _MACHINE.MEMFD_CREATE, name.encode(), 1))  # CLOEXEC
    deadline = time.monotonic() + PATIENCE_S
    while not (found := job.memfds(name)):
        _pause(job, deadline)
    with open_memfd(found[0], name) as library:
        library.write(content_of(AGENT))
    borrower.start(borrower.prepare("dlopen", name_inside(job, found[0]).encode(), os.RTLD_NOW))
    deadline = time.monotonic() + PATIENCE_S
    while not (link := Link.find(job)):
        _pause(job, deadline)
    return link


def check_uses_cuda(job: Job) -> None:
    if job.has_context():
        return
    # A launcher may have started the driver too, if only to count the GPUs.
    if children := gpu_children(job):
        pids = " ".join(str(child.pid) for child in children)
        refusal = failure("launcher", pid=job.pid, children=pids)
        raise GputopError(replace(refusal, processes=children))
    if not job.driver_threads():
        raise GputopError("not_cuda", pid=job.pid)


def check_borrowable(job: Job) -> None:
    if not job.driver_threads():
        cause = "its CUDA driver has no thread that is known to be safe to borrow"
        fix = "Start it with gputop run, or use a newer driver; release 580 is known to work."
        raise _unsupported(job, cause, fix)


def check_loadable(job: Job, memory: int) -> None:
    _check_limits(job)
    _Borrower(job, memory).prepare("dlopen")


def attach(job: Job) -> Link:
    """The link to the job's agent, which is loaded first if need be."""
    check_uses_cuda(job)
    if link := Link.find(job):
        return link
    check_borrowable(job)
    _check_limits(job)
    # A thread of its own, whose end releases whatever ptrace could not.
    with (job.proc / "mem").open("r+b", buffering=0) as memory, ThreadPoolExecutor(1) as tracer:
        try:
            return tracer.submit(_load, job, memory.fileno()).result()
        except ShadowStackError:
            raise _unsupported(
                job,
                "it runs with a hardware shadow stack",
                "Start the job without the shadow stack option in GLIBC_TUNABLES.",
            ) from None
