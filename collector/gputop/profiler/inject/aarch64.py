"""Sets up a self-restoring remote call (see call.py) on 64-bit Arm."""

import os
import struct

from gputop.profiler.inject.call import CallSetup, RemoteCall, ShadowStackError, StackBuilder
from gputop.profiler.inject.ptrace import NT_PRSTATUS, StoppedThread

SYS_MEMFD_CREATE = 279
_SVC_INSTRUCTION = bytes.fromhex("010000d4")
SIGRETURN_CODE = (bytes.fromhex("681180d2") + _SVC_INSTRUCTION,)  # mov x8, #139; svc #0

_SYSCALL_REGISTER, _LR, _SP, _PC, _PSTATE = 8, 30, 31, 32, 33
_SYS_PPOLL = 73
_PSTATE_BTYPE_MASK = 3 << 10
_NT_PRFPREG, _NT_ARM_GCS = 2, 0x410
_FPSIMD_MAGIC, _FPSIMD_BYTES = 0x46508001, 528


def _has_guarded_stack(thread: StoppedThread) -> bool:
    try:
        return bool(thread.read_regset(_NT_ARM_GCS)[0] & 1)
    except OSError:
        return False


def plan_call(thread: StoppedThread, mem_fd: int, call: RemoteCall, wchan: str) -> CallSetup | None:
    """Return the stack and registers for the call, or None if the thread is not waiting in poll."""
    saved = thread.read_regset(NT_PRSTATUS)
    registers = list(struct.unpack("<34Q", saved))
    # Here the kernel rewinds an interrupted call before the tracer sees the thread.
    number = registers[_SYSCALL_REGISTER]
    if number != _SYS_PPOLL or os.pread(mem_fd, 4, registers[_PC]) != _SVC_INSTRUCTION:
        return None
    if _has_guarded_stack(thread):
        raise ShadowStackError

    stack = StackBuilder(registers[_SP])
    arguments = stack.push_arguments(call)
    # A system call discards the SVE state, so the 128-bit registers are all there is to keep.
    vectors = thread.read_regset(_NT_PRFPREG)
    records = struct.pack("<II", _FPSIMD_MAGIC, _FPSIMD_BYTES) + vectors[512:520] + vectors[:512]
    # siginfo, then a ucontext whose alternate signal stack of size 0 is refused and so ignored.
    frame = struct.pack("<128x40xQ128x8x", thread.signal_mask()) + saved + bytes(8)
    stack.push(frame + records.ljust(4096, b"\0"))

    registers[: len(arguments)] = arguments
    registers[_LR] = call.sigreturn
    registers[_SP] = stack.address
    registers[_PC] = call.function
    registers[_PSTATE] &= ~_PSTATE_BTYPE_MASK
    return CallSetup(stack.address, stack.content, struct.pack("<34Q", *registers))
