"""The records in a history's rows, and how they are packed. Add fields only at the end."""

import zlib
from functools import lru_cache
from typing import TypeVar

import msgspec

from gputop.linux.procfs import read_boot_id
from gputop.model.past import Span
from gputop.model.snapshot import Process, Snapshot

T = TypeVar("T")

# What a row stands for in each tier. The first holds whole samples, and the others summaries.
TIER_PERIODS_S = 0, 15, 180, 3600
NOBODY = 0  # in place of a process's id, for a GPU that none holds
_MAX_UNPACKED_BYTES = 256 << 20


class Sample(msgspec.Struct, frozen=True, array_like=True):
    """A snapshot, which stands for the `seconds` before it: none, if it follows a gap."""

    seconds: float
    boot: str  # tells processes apart that have the same pid and start time
    snapshot: Snapshot


class Figures(msgspec.Struct, array_like=True, gc=False):
    """The metrics of the host, a GPU or a process over a period."""

    seconds: float
    values: bytes  # float32: the means, and then the peaks; NaN is unknown


class Holding(msgspec.Struct, array_like=True, gc=False):
    """What one process had of one GPU over a period."""

    process: int
    gpu: int | None
    first: float
    last: float
    held_s: float = 0
    idle_s: float | None = None
    energy_j: float | None = None
    worked_at: float = 0  # when it was last neither idle nor spinning
    moved_at: float = 0  # when it was last not spinning


class GpuMemory(msgspec.Struct, array_like=True, gc=False):
    """A GPU's fullest moment in a period."""

    name: str | None
    total_bytes: int | None
    peak_bytes: int | None
    peak_time: float


class Period(msgspec.Struct, array_like=True):
    """The summary of some samples."""

    spans: list[Span]  # the time that they stand for
    keys: dict[str, tuple[str, ...]]  # the metrics in `figures`, by the first word of the subject
    figures: dict[str, Figures]  # by subject, as in "gpu 0"
    holdings: list[Holding]
    gpus: dict[int, GpuMemory]


@lru_cache(maxsize=4096)
def _make_id(boot: str, pid: int, start_ticks: int | None) -> int:
    return zlib.crc32(f"{boot} {start_ticks}".encode()) << 31 | pid % (1 << 31)


def read_boot() -> str:
    return read_boot_id()[:8]


def process_id(boot: str, process: Process) -> int:
    """Return a process's key in the store. Every collector on the host works out the same one."""
    return _make_id(boot, process.pid, process.start_ticks)


def pack(record: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(record), 1)


def unpack(packed: bytes, kind: type[T]) -> T:
    """Return a packed record. Raises ValueError if it is damaged."""
    unpacker = zlib.decompressobj()
    try:
        content = unpacker.decompress(packed, _MAX_UNPACKED_BYTES)
    except (zlib.error, TypeError) as error:
        raise ValueError(str(error)) from None
    if not unpacker.eof:
        raise ValueError("a record is cut off")
    return msgspec.msgpack.decode(content, type=kind)
