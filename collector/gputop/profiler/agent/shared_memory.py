"""The collector's side of the memory that it shares with an agent.

This mirrors agent/core/shared_memory.h, which explains each field and enum member.
"""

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
from gputop.linux.agent_memory import MAGIC, MEMFD_NAME, VERSION
from gputop.linux.process import ProcessHandle, find_memfds, open_memfd

HEADER_BYTES = 65536
ENTRY_BYTES = 16 << 20
RING_CAPACITY = 1 << 19
RECORD_BYTES = 96
RING_OFFSET = HEADER_BYTES + ENTRY_BYTES
COUNTER_CONTROL_OFFSET = RING_OFFSET + RING_CAPACITY * RECORD_BYTES
CHANNEL_BYTES = COUNTER_CONTROL_OFFSET + 6_504_728  # sizeof(struct counter_control)
MAX_NAME_BYTES = 16384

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
    GRAPHS_OLD_CUPTI = 12
    FIRST_GRAPH = 13
    WOULD_STAY = 14
    LEAK_LIMIT = 15
    BACKLOG = 16


class RequestFlag(IntFlag):
    RECORD_CALLS = 1
    KEEP_SUBSCRIBED = 2
    SUBSCRIBE_ONLY = 4
    FROM_START = 8
    COUNTERS = 16
    IN_PROCESS = 32
    BORROW = 64
    STACKS = 128
    SHAPES = 256
    MUST_DETACH = 512


class StackNote(IntFlag):
    UNKNOWN_PYTHON = 1
    MEMORY_CLOSED = 2
    NO_UNWINDER = 4
    UNKNOWN_TORCH = 8
    NO_SHAPES = 16
    FULL = 32
    REPEATED_IDS = 64


class TrainingSign(IntFlag):
    HOOKED = 1
    FORWARD = 2
    BACKWARD = 4


class LoadBits(IntFlag):
    """What NVML says of a GPU. The low 7 bits bound the job's busy time on it, in percent."""

    UNKNOWN = 100
    LOW_ACTIVITY = 128
    SHARED = 256
    HAS_JOB = 512
    JOB_ONLY = 1024


class RecordKind(IntEnum):
    """What a record in the ring is. These are not the trace's `EventKind` values."""

    KERNEL = 0
    COPY = 1
    MEMSET = 2
    CALL = 3
    RANGE_BEGIN = 4
    RANGE_END = 5
    SAMPLE = 6
    NODE = 7


class InputKind(IntEnum):
    OTHER = 0
    TENSOR = 1
    NUMBER = 2
    LIST = 3


class StayAttachedReason(IntEnum):
    NONE = 0
    GRAPHS = 1
    UNFINISHED = 2
    IDLE = 3
    NO_SYNC_POINT = 4
    MULTIPLE_CONTEXTS = 5
    OTHER_TOOL = 6
    OLD_CUPTI = 7
    FINALIZE_LIMIT = 8
    FROM_START = 9
    ERROR = 10
    CONCURRENT_CALLS = 11
    COUNTERS = 12
    BORROWED = 13
    TRACING = 14


class RawFrame(ctypes.Structure):
    _fields_ = tuple((name, c_uint32) for name in ("function", "file", "module", "line"))


class RawSite(ctypes.Structure):
    _fields_ = (
        ("unlinked_node", c_uint64),
        *((name, c_uint32) for name in ("forward", "frames", "native", "kernel")),
        *((name, c_uint32) for name in ("operator_name", "inputs")),
        ("is_backward", c_uint64),
    )


class ChannelHeader(ctypes.Structure):
    """The start of the shared memory: the collector's request, and the agent's progress."""

    _fields_ = (
        ("magic", c_uint64),
        ("version", c_uint32),
        ("pid", c_uint32),
        ("step_ns", c_uint64),
        ("step_ended", c_uint64),
        ("wake_word", c_uint32),
        ("request", c_uint32),
        ("stop", c_uint32),
        ("release", c_uint32),
        ("heartbeat", c_uint64),
        ("tail", c_uint64),
        ("duration_ns", c_uint64),
        ("cupti_path", c_char * 4096),
        ("max_hold_ns", c_uint64),
        ("options", c_uint32),
        ("cupti_bytes", c_uint32),
        ("loads", c_uint32 * 64),
        ("loads_ready", c_uint32),
        ("job_age_s", c_uint32),
        ("hold_open", c_uint32),
        ("iterations", c_uint32),
        ("current_request", c_uint32),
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
        ("stay_attached_reason", c_uint32),
        ("checking_drain", c_uint32),
        ("borrowed", c_uint32),
        ("stack_notes", c_uint32),
        ("training_signs", c_uint32),
        ("python_version", c_uint32),
        ("backward_passes", c_uint32),
        ("steps", c_uint32),
        ("first_step_end", c_uint64),
        ("last_step_end", c_uint64),
        ("leaked_records", c_uint64),
        ("pool_is_stuck", c_uint32),
    )

    def gpu_uuids(self) -> list[str]:
        """Return the UUIDs of the job's GPUs as NVML spells them, in the job's device order."""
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
    """Yield the path of the job's shared memory, an open descriptor and a copy of the header."""
    for path in find_memfds(job.proc, MEMFD_NAME):
        with open_memfd(path, MEMFD_NAME) as file:
            content = file.read(HEADER_BYTES).ljust(HEADER_BYTES, b"\0")
            header = ChannelHeader.from_buffer_copy(content)
            # A forked child inherits its parent's shared memory, but not the agent's thread.
            if header.magic != MAGIC or header.pid != job.namespace_pids()[-1]:
                continue
            # Unsealed, the file could shrink under our mapping and crash the collector.
            sealed = fcntl.fcntl(file, _F_GET_SEALS) & _F_SEAL_SHRINK
            whole = sealed and os.fstat(file.fileno()).st_size == CHANNEL_BYTES
            if header.version != VERSION or not whole:
                raise GputopError("agent_mismatch", pid=job.pid, version=header.version)
            yield path, file.fileno(), header


def peek_header(job: ProcessHandle) -> ChannelHeader | None:
    """Return a copy of the header of the job's agent, if any, without disturbing a capture."""
    return next((header for _, _, header in _find_channels(job)), None)


class AgentChannel:
    """Exclusive use of one agent's shared memory, under a file lock."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor
        self._memory = mmap.mmap(descriptor, HEADER_BYTES)
        self.header = ChannelHeader.from_buffer(self._memory)
        self._request_number = 0

    @classmethod
    def find(cls, job: ProcessHandle) -> "AgentChannel | None":
        """Lock the job's agent, or return None if it has none. Raises if it is in use."""
        for path, descriptor, _ in _find_channels(job):
            if not _try_lock(descriptor):
                raise GputopError("capture_running", pid=job.pid)
            return cls(path, os.dup(descriptor))
        return None

    def wake(self) -> None:
        self.header.wake_word += 1
        word = ctypes.byref(self.header, ChannelHeader.wake_word.offset)
        _libc.syscall(ctypes.c_long(_SYS_FUTEX), word, _FUTEX_WAKE, 1, None, None, 0)

    def release(self) -> None:
        """Give up the latest capture: ours, or one whose collector died."""
        self.header.release = self.header.request
        self.header.cupti_bytes = 0
        self.wake()

    def is_idle(self) -> bool:
        header = self.header
        return bool(header.current_request == header.request and header.state == AgentState.IDLE)

    def send_cupti(self, library: bytes) -> None:
        """Put a CUPTI for the next request in the ring, which is free while the agent is idle."""
        self.header.cupti_bytes = os.pwrite(self._descriptor, library, RING_OFFSET)

    def request(
        self,
        duration_ns: int,
        cupti_path: str,
        options: int = 0,
        hold_open: bool = False,
        iterations: int = 0,
    ) -> None:
        """Ask for a window. `options` holds `RequestFlag` bits."""
        self.header.tail = 0
        self.header.options = options
        self.header.duration_ns = duration_ns
        self.header.hold_open = hold_open
        self.header.iterations = iterations
        self.header.cupti_path = os.fsencode(cupti_path)
        self.wake()  # a system call, so that the agent sees these before it sees the number
        self._request_number = self.header.request = self.header.request % 0xFFFFFFFF + 1
        self.wake()

    def hold_open(self, hold: bool) -> None:
        """Keep our window open past its duration, or let it end."""
        if hold != self.header.hold_open:
            self.header.hold_open = hold
            self.wake()

    def stop(self) -> None:
        """End our window early, keeping its records."""
        self.header.stop = self._request_number
        self.wake()

    def state(self) -> AgentState:
        """Send a heartbeat, without which the agent gives up, and return our request's state."""
        self.header.heartbeat += 1
        if self.header.current_request != self._request_number:
            return AgentState.PREPARING
        state = AgentState(self.header.state)
        return AgentState.IDLE if state == AgentState.FREEING else state

    def is_checking_drain(self) -> bool:
        """Return whether the agent is checking that running work ends. The job runs meanwhile."""
        header = self.header
        return bool(header.current_request == self._request_number and header.checking_drain)

    def write_gpu_loads(self, loads: Sequence[int], job_age_s: float) -> None:
        """Give the agent's drain check each GPU's `LoadBits`, in the job's device order."""
        for number, load in enumerate(loads):
            self.header.loads[number] = load
        self.header.job_age_s = max(0, int(job_age_s))
        self.header.loads_ready = True

    def is_alive(self) -> bool:
        """Return False once the job has exited or called exec."""
        try:
            return os.path.samestat(self._path.stat(), os.fstat(self._descriptor))
        except OSError:
            return False

    def take_records(self, limit: int) -> bytes:
        """Remove up to `limit` records from the ring, and return them."""
        if self.header.current_request != self._request_number:
            return b""
        slot = self.header.tail % RING_CAPACITY
        count = max(0, min(self.header.head - self.header.tail, RING_CAPACITY - slot, limit))
        offset = RING_OFFSET + slot * RECORD_BYTES
        records = os.pread(self._descriptor, count * RECORD_BYTES, offset)
        self.header.tail += count
        return records

    def read_entry(self, entry: int, size: int) -> bytes:
        """Return `size` bytes from the start of an entry, or zeros if there is no such entry."""
        if not 0 < entry < ENTRY_BYTES:
            return bytes(size)
        return os.pread(self._descriptor, size, HEADER_BYTES + entry)

    def read_name(self, entry: int) -> bytes:
        return self.read_entry(entry, MAX_NAME_BYTES).partition(b"\0")[0]

    def map_counter_control(self) -> mmap.mmap:
        size = CHANNEL_BYTES - COUNTER_CONTROL_OFFSET
        return mmap.mmap(self._descriptor, size, offset=COUNTER_CONTROL_OFFSET)

    def close(self) -> None:
        self.release()
        self.close_without_release()

    def close_without_release(self) -> None:
        """Unlock the agent. It keeps its CUPTI subscription until 5 s pass with no heartbeat."""
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # the mapping holds a copy of the descriptor
        os.close(self._descriptor)
