"""Describes a function call in another process that restores its thread by itself.

A thread that waits in poll() is inside neither malloc nor the loader. Below its stack pointer goes
the frame that the kernel would build for a signal, and the call is given rt_sigreturn as its
return address. One write of the registers starts it. Before that write the thread is untouched;
after it, the thread needs nothing more from us. So gputop may die at any point.
"""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class RemoteCall:
    """A function's address in the job, the address that it returns to, and its arguments."""

    function: int
    sigreturn: int
    arguments: Sequence[int | bytes]  # bytes are passed by address, with a final NUL


@dataclass(frozen=True)
class CallSetup:
    """What to write to a thread's stack and registers to start a call."""

    stack_address: int
    stack: bytes
    registers: bytes


class ShadowStackError(Exception):
    """The hardware checks return addresses, and would kill the job over ours."""


class StackBuilder:
    """Lays out bytes downwards from an address."""

    def __init__(self, top: int) -> None:
        self.address = top
        self.content = b""

    def push(self, content: bytes, alignment: int = 16) -> int:
        address = (self.address - len(content)) // alignment * alignment
        self.content = content.ljust(self.address - address, b"\0") + self.content
        self.address = address
        return address

    def push_arguments(self, call: RemoteCall) -> list[int]:
        return [self.push(a + b"\0") if isinstance(a, bytes) else a for a in call.arguments]
