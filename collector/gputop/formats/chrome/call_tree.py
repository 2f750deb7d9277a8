"""Reads PyTorch's names for Python frames, and holds each stack of them as one number."""

import re

from gputop.formats.untrusted import MAX_STACK_DEPTH
from gputop.model.stacks import Frame, Stack
from gputop.stacks.frames import qualify_forward_methods

EMPTY_STACK = 0
_FUNCTION_RE = re.compile(r"(.+?)\((-?\d{1,9})\): (.+)")
_MODULE_RE = re.compile(r"nn\.Module: (.+?)(?:_\d{1,9})?")


def parse_frame(name: str) -> Frame | None:
    """Parse "train.py(41): main" or "nn.Module: Linear_0". A built-in function is no frame."""
    if module := _MODULE_RE.fullmatch(name):
        return Frame(module[1], "", None, module=module[1])
    if function := _FUNCTION_RE.fullmatch(name):
        return Frame(function[3], function[1], max(int(function[2]), 0) or None)
    return None


class CallTree:
    """Numbers stacks, so that a call costs the same however deep it is."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, Frame], int] = {}
        self._calls: list[tuple[int, Frame]] = []  # the caller's stack, and the frame on top
        self._by_text: dict[str, int] = {}

    def push(self, stack: int, frame: Frame) -> int:
        """Return the stack that has this frame on top of that stack."""
        if not (number := self._numbers.get(call := (stack, frame))):
            self._calls.append(call)
            number = self._numbers[call] = len(self._calls)
        return number

    def parse(self, text: str) -> int:
        """Return the stack of a "Call stack" argument, which has the innermost frame first."""
        if text not in self._by_text:
            stack, names = EMPTY_STACK, text.split(";", MAX_STACK_DEPTH)[:MAX_STACK_DEPTH]
            for frame in filter(None, map(parse_frame, reversed(names))):
                stack = self.push(stack, frame)
            self._by_text[text] = stack
        return self._by_text[text]

    def frames(self, stack: int) -> Stack:
        frames: list[Frame] = []
        while stack != EMPTY_STACK and len(frames) < MAX_STACK_DEPTH:
            stack, frame = self._calls[stack - 1]
            frames.append(frame)
        return qualify_forward_methods(frames)
