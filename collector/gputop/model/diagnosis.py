"""What is known about a process that a capture, or the doctor, finds stuck."""

import msgspec

from gputop.base.enums import StrEnum
from gputop.errors.failure import ProcessState


class GpuActivity(StrEnum):
    """What a process keeps its GPUs doing."""

    NOT_BUSY = "not_busy"  # none is seen to be kept busy by it
    WORKING = "working"
    BUSY = "busy"  # and its memory traffic is unknown
    SPINNING = "spinning"  # busy with no memory traffic, as in a hung collective


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    """The evidence on why a process makes no progress. What was not measured is None or empty."""

    pid: int
    activity: GpuActivity | None = None
    attach_starved: bool | None = None  # its own threads keep a pending attach from the driver
    processes: tuple[ProcessState, ...] = ()  # itself, then any sibling ranks
