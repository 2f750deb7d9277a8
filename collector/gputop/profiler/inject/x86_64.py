"""Sets up a self-restoring remote call (see call.py) on x86-64."""

import os
import struct

from gputop.profiler.inject.call import CallSetup, RemoteCall, ShadowStackError, StackBuilder
from gputop.profiler.inject.ptrace import NT_PRSTATUS, StoppedThread

SYS_MEMFD_CREATE = 319
# mov $15, %rax or %eax; syscall
SIGRETURN_CODE = (bytes.fromhex("48c7c00f0000000f05"), bytes.fromhex("b80f0000000f05"))

_PTRACE_REGISTERS = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss "
    "fs_base gs_base ds es fs gs"
)
_SIGCONTEXT_REGISTERS = "r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip eflags"
_SYS_POLL, _SYS_PPOLL, _SYS_RESTART_SYSCALL = 7, 271, 219
_RESTART_ERRNOS = (2**64 - 514, 2**64 - 516)  # -ERESTARTNOHAND, -ERESTART_RESTARTBLOCK
_SYSCALL_INSTRUCTION = b"\x0f\x05"
_RED_ZONE_BYTES = 128
_DIRECTION_FLAG = 1 << 10
_NT_X86_XSTATE, _NT_X86_SHSTK = 0x202, 0x204
_XSTATE_MAGIC, _XSTATE_END_MAGIC = 0x46505853, 0x46505845
_AMX_TILE_DATA, _AMX_TILE_BYTES = 1 << 18, 8192
_UCONTEXT_FLAGS = 0b111  # UC_FP_XSTATE | UC_SIGCONTEXT_SS | UC_STRICT_RESTORE_SS


def _interrupted_poll_syscall(registers: dict[str, int], mem_fd: int, wchan: str) -> int | None:
    """Return the number of the poll call that the thread was stopped in, or None."""
    number = registers["orig_rax"]
    if registers["rax"] not in _RESTART_ERRNOS:
        return None
    before = os.pread(mem_fd, 7, registers["rip"] - 7)
    if not before.endswith(_SYSCALL_INSTRUCTION):
        return None
    # After any earlier stop, such as Ctrl-Z, the kernel carries on a poll under another number.
    if number == _SYS_RESTART_SYSCALL and ("poll" in wchan or before[:5] == b"\xb8\x07\0\0\0"):
        return _SYS_POLL
    return number if number in (_SYS_POLL, _SYS_PPOLL) else None


def to_signal_frame_xstate(saved: bytes) -> bytes:
    """Turn ptrace's vector state into a signal frame's.

    The kernel restores only SSE from a frame that is larger than the thread's own state. ptrace
    always includes the AMX tiles, which a thread has no room for until it first uses them.
    """
    (features,), (in_use,) = (struct.unpack_from("<Q", saved, at) for at in (464, 512))
    size = len(saved)
    if features & _AMX_TILE_DATA and not in_use & _AMX_TILE_DATA:
        features, size = features & ~_AMX_TILE_DATA, size - _AMX_TILE_BYTES
    state = bytearray(saved + struct.pack("<I", _XSTATE_END_MAGIC))
    struct.pack_into("<IIQI28x", state, 464, _XSTATE_MAGIC, size + 4, features, size)
    struct.pack_into("<I", state, size, _XSTATE_END_MAGIC)
    return bytes(state)


def plan_call(thread: StoppedThread, mem_fd: int, call: RemoteCall, wchan: str) -> CallSetup | None:
    """Return the stack and registers for the call, or None if the thread is not waiting in poll."""
    values = struct.unpack("<27Q", thread.read_regset(NT_PRSTATUS))
    registers = dict(zip(_PTRACE_REGISTERS.split(), values, strict=True))
    number = _interrupted_poll_syscall(registers, mem_fd, wchan)
    if number is None:
        return None
    try:
        thread.read_regset(_NT_X86_SHSTK)
    except OSError:  # it has no shadow stack
        pass
    else:
        raise ShadowStackError

    stack = StackBuilder(registers["rsp"] - _RED_ZONE_BYTES)
    arguments = stack.push_arguments(call)
    xstate = stack.push(to_signal_frame_xstate(thread.read_regset(_NT_X86_XSTATE)), 64)
    rewound = registers | {"rax": number, "rip": registers["rip"] - len(_SYSCALL_INSTRUCTION)}
    # An alternate signal stack of size 0 is refused, which leaves the thread's own as it is.
    context = struct.pack("<Q32x", _UCONTEXT_FLAGS)
    context += struct.pack("<18Q", *(rewound[name] for name in _SIGCONTEXT_REGISTERS.split()))
    context += struct.pack("<H4xH32xQ64x", registers["cs"], registers["ss"], xstate)
    stack.push(context + struct.pack("<Q128x", thread.signal_mask()))
    stack.push(struct.pack("<Q", call.sigreturn), 8)

    registers.update(zip(("rdi", "rsi", "rdx"), arguments, strict=False))
    registers.update(rip=call.function, rsp=stack.address, rax=0, orig_rax=2**64 - 1)
    registers["eflags"] &= ~_DIRECTION_FLAG
    return CallSetup(stack.address, stack.content, struct.pack("<27Q", *registers.values()))
