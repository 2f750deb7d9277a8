"""What is known about a process that may be hung. Field names are the protocol's keys."""

import msgspec

from gputop.base.enums import StrEnum
from gputop.errors.failure import ProcessState
from gputop.model.stacks import Frame


class GpuActivity(StrEnum):
    """What a process keeps its GPUs doing."""

    NOT_BUSY = "not_busy"  # none is seen to be kept busy by it
    WORKING = "working"
    BUSY = "busy"  # and its memory traffic is unknown
    SPINNING = "spinning"  # busy with no memory traffic, as in a hung collective


class ThreadStack(msgspec.Struct, frozen=True):
    """The Python stack of one thread, from the innermost frame."""

    pid: int
    thread_id: int | None  # the kernel's
    thread_name: str | None
    frames: tuple[Frame, ...]


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    """The evidence on why a process makes no progress. What was not measured is None or empty."""

    pid: int
    activity: GpuActivity | None = None
    attach_starved: bool | None = None  # its own threads keep a pending attach from the driver
    processes: tuple[ProcessState, ...] = ()  # itself, then any sibling ranks
    stacks: tuple[ThreadStack, ...] = ()
