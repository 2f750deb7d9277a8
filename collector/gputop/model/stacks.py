"""Call stacks, and the table in which a trace holds each frame and each stack once."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec

NO_STACK = 0  # the id of the empty stack


class Frame(msgspec.Struct, frozen=True):
    """One frame of a call stack. Field names are the JSON keys."""

    function: str
    file: str
    line: int | None


Stack = tuple[Frame, ...]  # innermost first


class StackTable(msgspec.Struct, frozen=True):
    """Frames, and stacks as indexes into `frames`. The stack with id n is `stacks[n - 1]`."""

    frames: tuple[Frame, ...] = ()
    stacks: tuple[tuple[Annotated[int, msgspec.Meta(ge=0)], ...], ...] = ()

    @property
    def frames_needed(self) -> int:
        """How many frames there must be for every index in `stacks` to name one."""
        return max((max(indexes) + 1 for indexes in self.stacks if indexes), default=0)

    def __getitem__(self, stack_id: int) -> Stack:
        if stack_id == NO_STACK:
            return ()
        return tuple(self.frames[index] for index in self.stacks[stack_id - 1])

    def __iter__(self) -> Iterator[Stack]:
        """Yield every stack in order of id, the empty one first."""
        return (self[stack_id] for stack_id in range(len(self.stacks) + 1))


class StackTableBuilder:
    """Interns stacks: equal stacks get one id, and equal frames one entry."""

    def __init__(self) -> None:
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[tuple[int, ...], int] = {(): NO_STACK}

    def add(self, stack: Iterable[Frame]) -> int:
        """Return the stack's id, which is the value for a trace's `stack` column."""
        indexes = tuple(self._frames.setdefault(frame, len(self._frames)) for frame in stack)
        return self._stacks.setdefault(indexes, len(self._stacks))

    def build(self) -> StackTable:
        return StackTable(tuple(self._frames), tuple(self._stacks)[1:])
