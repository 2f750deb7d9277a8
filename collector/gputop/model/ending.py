"""What is remembered of a process that has ended. Field names are the JSON keys."""

import msgspec

from gputop.base.enums import StrEnum
from gputop.base.units import format_bytes, format_rough_time

SAME_END_S = 120  # the ranks of one job end within this time


class Exhausted(StrEnum):
    """The memory that a process probably ran out of."""

    GPU = "gpu"
    HOST = "host"


class PastSample(msgspec.Struct, frozen=True, gc=False):
    """A process's figures some time before its end, over all its GPUs."""

    before_end_s: float
    gpu_memory_bytes: int | None
    sm_pct: int | None
    ram_bytes: int | None


class Neighbour(msgspec.Struct, frozen=True, gc=False):
    """Another process that held memory on the same GPU."""

    pid: int
    user: str | None
    gpu_memory_bytes: int


class EndedProcess(msgspec.Struct, frozen=True, kw_only=True):
    """A GPU process as it was last seen. Of its GPUs, this tells of the fullest."""

    pid: int
    user: str | None = None
    uid: int | None = None
    command: str | None = None
    rank: int | None = None
    rank_group: str | None = None
    slurm_job: str | None = None
    run_time_s: float | None = None
    peak_gpu_memory_bytes: int | None = None
    exit_status: int | None = None  # a signal's number is negative; seen only in a zombie
    memory_used_bytes: int | None = None  # the GPU's, at its highest in the last seconds
    memory_total_bytes: int | None = None
    last_minutes: tuple[PastSample, ...] = ()  # the oldest first
    neighbours: tuple[Neighbour, ...] = ()  # the largest first
    xids: tuple[int, ...] = ()  # of its GPUs, shortly before the end
    out_of_memory: Exhausted | None = None

    def describe_cause(self) -> str:
        """Return a sentence on the probable cause of the end, or "" if nothing shows one."""
        if self.out_of_memory is Exhausted.HOST:
            return "Probably out of memory: the kernel killed a process for RAM as it ended."
        if self.out_of_memory is Exhausted.GPU:
            used, total = map(format_bytes, (self.memory_used_bytes, self.memory_total_bytes))
            return f"Probably out of memory: its GPU had just filled to {used} of {total}."
        if self.xids:
            return f"Its GPU reported Xid {', '.join(map(str, self.xids))} just before."
        return ""

    def describe(self) -> str:
        """Return the message of its event."""
        ran = "" if self.run_time_s is None else f" after {format_rough_time(self.run_time_s)}"
        peak = self.peak_gpu_memory_bytes
        held = "" if peak is None else f", with a peak of {format_bytes(peak)}"
        return f"Process {self.pid} ended{ran}{held}. {self.describe_cause()}".rstrip()
