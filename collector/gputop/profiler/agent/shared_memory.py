"""The collector's end of the memory that it shares with an agent (agent/link.h)."""

import ctypes
import fcntl
import mmap
import os
import platform
import time
import uuid
from collections.abc import Iterator, Sequence
from ctypes import c_char, c_uint8, c_uint32, c_uint64
from enum import IntEnum, IntFlag
from pathlib import Path

from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle, open_memfd

MAGIC = 0x706F74757067
VERSION = 4
HEADER_BYTES = 65536
NAME_TABLE_BYTES = 8 << 20
RING_CAPACITY = 1 << 19
RECORD_BYTES = 96
COUNTER_CONTROL_OFFSET = HEADER_BYTES + NAME_TABLE_BYTES + RING_CAPACITY * RECORD_BYTES
CHANNEL_BYTES = COUNTER_CONTROL_OFFSET + 6_504_728

_MEMFD_NAME = "gputop-link"
_F_GET_SEALS, _F_SEAL_SHRINK = 1034, 2  # missing from a Python built against an old glibc
_SYS_FUTEX = 98 if platform.machine() == "aarch64" else 202
_FUTEX_WAKE = 1
_libc = ctypes.CDLL(None)


class AgentState(IntEnum):
    IDLE = 0
    PREPARING = 1
    RECORDING = 2
    FLUSHING = 3
    DONE = 4
    FREEING = 5


class AgentOutcome(IntEnum):
    OK = 0
    NO_CUPTI = 1
    OLD_CUPTI = 2
    PROFILER_BUSY = 3
    CUPTI_ERROR = 4
    JOB_EXITING = 5
    NO_MEMORY = 6
    YIELDED = 7
    NOT_DRAINED = 8
    LONG_STEPS = 9
    DRAIN_UNKNOWN = 10
    UNKNOWN_CUPTI = 11


class RequestFlag(IntFlag):
    CALLS = 1
    KEEP = 2
    JOIN_ONLY = 4
    FROM_START = 8
    COUNT = 16
    OWN = 32
    BORROW = 64


class LoadBits(IntFlag):
    """Bits above a percentage: how much of the time the job has work on a GPU, at most."""

    UNKNOWN = 100
    QUIET = 128
    SHARED = 256
    HOLDS_JOB = 512
    OWN = 1024


class StayAttachedReason(IntEnum):
    NONE = 0
    GRAPHS = 1
    UNFINISHED = 2
    IDLE = 3
    NO_MOMENT = 4
    CONTEXTS = 5
    OTHER_TOOL = 6
    OLD_CUPTI = 7
    LIMIT = 8
    FROM_START = 9
    ERROR = 10
    THREADS = 11
    COUNTERS = 12
    BORROWED = 13


class ChannelHeader(ctypes.Structure):
    _fields_ = (
        ("magic", c_uint64),
        ("version", c_uint32),
        ("pid", c_uint32),
        ("bell", c_uint32),
        ("request", c_uint32),
        ("stop", c_uint32),
        ("release", c_uint32),
        ("pulse", c_uint64),
        ("tail", c_uint64),
        ("duration_ns", c_uint64),
        ("cupti_path", c_char * 4096),
        ("hold_ns", c_uint64),
        ("options", c_uint32),
        ("cupti_bytes", c_uint32),
        ("loads", c_uint32 * 64),
        ("loads_read", c_uint32),
        ("job_age_s", c_uint32),
        ("serving", c_uint32),
        ("state", c_uint32),
        ("head", c_uint64),
        ("window_start", c_uint64),
        ("window_end", c_uint64),
        ("dropped", c_uint64),
        ("unfinished", c_uint64),
        ("primary_contexts", c_uint64),
        ("outcome", c_uint32),
        ("cupti_status", c_uint32),
        ("cupti_version", c_uint32),
        ("device_count", c_uint32),
        ("device_uuids", c_uint8 * 16 * 64),
        ("detail", c_char * 256),
        ("residue", c_uint32),
        ("checking", c_uint32),
        ("borrowed", c_uint32),
    )

    def gpu_uuids(self) -> list[str]:
        """The UUIDs of the job's GPUs as NVML spells them, in the order of its own numbers."""
        known = self.device_uuids[: self.device_count]
        return [f"GPU-{uuid.UUID(bytes=bytes(raw))}" for raw in known]


def _try_lock(descriptor: int) -> bool:
    # The kernel lets go of a killed collector's lock a moment after it dies.
    for _ in range(20):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.01)
        else:
            return True
    return False


def _find_channels(job: ProcessHandle) -> Iterator[tuple[Path, int, ChannelHeader]]:
    """The job's link, if it has one: its path, an open descriptor and a copy of its header."""
    for path in job.find_memfds(_MEMFD_NAME):
        with open_memfd(path, _MEMFD_NAME) as file:
            header = ChannelHeader.from_buffer_copy(
                file.read(HEADER_BYTES).ljust(HEADER_BYTES, b"\0")
            )
            # A forked child inherits its parent's link, but not the agent's thread.
            if header.magic != MAGIC or header.pid != job.pids()[-1]:
                continue
            # Unsealed, the file could shrink under our mapping and crash the collector.
            sealed = fcntl.fcntl(file, _F_GET_SEALS) & _F_SEAL_SHRINK
            whole = sealed and os.fstat(file.fileno()).st_size == CHANNEL_BYTES
            if header.version != VERSION or not whole:
                raise GputopError("agent_mismatch", pid=job.pid, version=header.version)
            yield path, file.fileno(), header


def peek_header(job: ProcessHandle) -> ChannelHeader | None:
    """What the job's agent says of itself, without disturbing a capture."""
    return next((header for _, _, header in _find_channels(job)), None)


class AgentChannel:
    """Sole use of one agent, for one capture."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor
        self._memory = mmap.mmap(descriptor, HEADER_BYTES)
        self.header = ChannelHeader.from_buffer(self._memory)
        self._number = 0

    @classmethod
    def find(cls, job: ProcessHandle) -> "AgentChannel | None":
        for path, descriptor, _ in _find_channels(job):
            if not _try_lock(descriptor):
                raise GputopError("capture_running", pid=job.pid)
            return cls(path, os.dup(descriptor))
        return None

    def ring(self) -> None:
        self.header.bell += 1
        bell = ctypes.byref(self.header, ChannelHeader.bell.offset)
        _libc.syscall(ctypes.c_long(_SYS_FUTEX), bell, _FUTEX_WAKE, 1, None, None, 0)

    def release(self) -> None:
        """Give up the latest capture: ours, or one whose collector died."""
        self.header.release = self.header.request
        self.header.cupti_bytes = 0
        self.ring()

    def idle(self) -> bool:
        return bool(
            self.header.serving == self.header.request and self.header.state == AgentState.IDLE
        )

    def send_cupti(self, library: bytes) -> None:
        """For the next request. The ring is free while the agent is idle."""
        self.header.cupti_bytes = os.pwrite(
            self._descriptor, library, HEADER_BYTES + NAME_TABLE_BYTES
        )

    def request(self, duration_ns: int, cupti_path: str, options: int = 0) -> None:
        self.header.tail = 0
        self.header.options = options
        self.header.duration_ns = duration_ns
        self.header.cupti_path = os.fsencode(cupti_path)
        self.ring()  # a system call, so that the agent sees these before it sees the number
        self._number = self.header.request = self.header.request % 0xFFFFFFFF + 1
        self.ring()

    def stop(self) -> None:
        self.header.stop = self._number
        self.ring()

    def state(self) -> AgentState:
        """How far our capture is. Asking also tells the agent that we are still here."""
        self.header.pulse += 1
        state = (
            AgentState(self.header.state)
            if self.header.serving == self._number
            else AgentState.PREPARING
        )
        return AgentState.IDLE if state == AgentState.FREEING else state

    def checking(self) -> bool:
        """Whether the agent is finding out if running work drains. That does not hold the job."""
        return bool(self.header.serving == self._number and self.header.checking)

    def tell_loads(self, loads: Sequence[int], job_age_s: float) -> None:
        """Give the checking agent each GPU's `LoadBits`, in the order of the job's own numbers."""
        for number, load in enumerate(loads):
            self.header.loads[number] = load
        self.header.job_age_s = max(0, int(job_age_s))
        self.header.loads_read = True

    def alive(self) -> bool:
        """False once the job has exited or called exec."""
        try:
            return os.path.samestat(self._path.stat(), os.fstat(self._descriptor))
        except OSError:
            return False

    def take_records(self, most: int) -> bytes:
        if self.header.serving != self._number:
            return b""
        slot = self.header.tail % RING_CAPACITY
        count = max(0, min(self.header.head - self.header.tail, RING_CAPACITY - slot, most))
        offset = HEADER_BYTES + NAME_TABLE_BYTES + slot * RECORD_BYTES
        records = os.pread(self._descriptor, count * RECORD_BYTES, offset)
        self.header.tail += count
        return records

    def name_at(self, offset: int) -> bytes:
        if offset >= NAME_TABLE_BYTES:
            return b""
        return os.pread(self._descriptor, 16384, HEADER_BYTES + offset).partition(b"\0")[0]

    def map_desk(self) -> mmap.mmap:
        return mmap.mmap(
            self._descriptor, CHANNEL_BYTES - COUNTER_CONTROL_OFFSET, offset=COUNTER_CONTROL_OFFSET
        )

    def close(self) -> None:
        self.release()
        self.close_without_release()

    def close_without_release(self) -> None:
        """Without a release, the agent keeps a subscription until 5 s of silence."""
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # the mapping holds a copy of the descriptor
        os.close(self._descriptor)
