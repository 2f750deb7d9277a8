"""What is said of a capture across hosts. Field names are the JSON keys."""

import msgspec

from gputop.errors.failure import Failure
from gputop.model.capture import ClockOffset


def capture_file_stem(host: str | None, pid: int | None) -> str:  # SHIM: use store.paths
    """For a file's name, in which a pid alone would pass for one of this host's."""
    return f"{host.removeprefix('ssh://')[:100]}-{pid}" if host else str(pid)


class HostEntry(msgspec.Struct, frozen=True):
    host: str
    clock_offset_us: float | None = None  # its clock, less that of the machine which asked
    clock_error_us: float | None = None

    @classmethod
    def of(cls, host: str, clock: ClockOffset | None) -> "HostEntry":
        return cls(host, clock.offset_ns / 1000, clock.error_ns / 1000) if clock else cls(host)


class RankEntry(msgspec.Struct, frozen=True):
    """With no pid, it stands for whatever runs on a host that could not be captured."""

    host: str
    pid: int | None = None
    rank: int | None = None
    file: str | None = None
    error: Failure | None = None
    start_delay_us: float | None = None  # of its window, after the first one's
    via: str | None = None
    cupti_attached: bool | None = None
    lasting_cost: str | None = None
    task: str | None = None  # as in 812_3, if the job has several

    @property
    def label(self) -> str:
        place = self.host if self.pid is None else f"{self.host} pid {self.pid}"
        name = self.task and f"task {self.task}" if self.rank is None else f"rank {self.rank}"
        return f"{name} ({place})" if name else place


class CaptureIndex(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    job: str | None
    window_s: float | None  # None by iterations
    start_spread_us: float | None
    hosts: list[HostEntry]
    captures: list[RankEntry]
