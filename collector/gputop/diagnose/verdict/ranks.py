"""Decides whether one process moves, waits for the others, or is stuck by itself."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from gputop.model.evidence import Phase, RankEvidence, ThreadEvidence, Wait
from gputop.model.gpu import GpuState
from gputop.model.stacks import Stack
from gputop.model.verdict import Culprit
from gputop.sources.health.spinning import SPINNING_STATES
from gputop.stacks.frames import FrameKind, classify_frame
from gputop.stacks.waits import select_own_frames

_MIN_WORKING_CPU_PCT = 10
_MIN_WAKING_CPU_PCT = 5
_MIN_OTHER_THREADS_CPU_PCT = 50
_MIN_WORKING_IO_BYTES_PER_S = 64 << 10


class Status(Enum):
    """In the order in which groups are shown."""

    HALTED = auto()  # only a person can let it go on
    STUCK = auto()  # on something outside the job
    UNCLEAR = auto()  # it waits for a GPU of which too little is known
    MOVING = auto()
    WAITING = auto()  # for other ranks, or for a GPU that spins


def _works_on_host(seen: RankEvidence) -> bool:
    thread = seen.thread
    if thread.waits_on is Wait.LOADER:  # it wakes on a timer too, but then asks for no batch
        is_held = any(worker.polls or (worker.asleep_s or 0) > 1 for worker in seen.related)
        if thread.woke and seen.written_bytes_per_s and not is_held:
            return True
    elif thread.woke and thread.progress:
        return True
    if thread.woke and seen.cpu_pct >= _MIN_WAKING_CPU_PCT:  # more than polling costs
        return True
    if thread.waits_on is Wait.SLEEP and thread.phase in (None, Phase.DATA_LOADING):
        return seen.cpu_pct >= _MIN_OTHER_THREADS_CPU_PCT  # more than a logger takes
    if thread.waits_on is Wait.LOCK:  # its holder may be at work
        is_writing = seen.written_bytes_per_s >= _MIN_WORKING_IO_BYTES_PER_S
        return is_writing or seen.cpu_pct >= _MIN_WORKING_CPU_PCT
    is_busy = thread.is_running or seen.cpu_pct + seen.children_cpu_pct >= _MIN_WORKING_CPU_PCT
    return is_busy or seen.io_bytes_per_s >= _MIN_WORKING_IO_BYTES_PER_S


def find_status(seen: RankEvidence) -> Status:
    thread, gpu = seen.thread, seen.gpu.state if seen.gpu else None
    if thread.waits_on in (Wait.STOPPED, Wait.DEBUGGER):
        return Status.HALTED
    if gpu is GpuState.WORKING or seen.stepped or thread.moved:
        return Status.MOVING
    if gpu in SPINNING_STATES:
        return Status.WAITING
    may_wait_for_gpu = thread.is_running or thread.waits_on in (None, Wait.GPU, Wait.BACKWARD)
    if gpu is GpuState.BUSY and (may_wait_for_gpu or thread.waits_on is Wait.COLLECTIVE):
        return Status.UNCLEAR
    if thread.waits_on is Wait.COLLECTIVE:
        return Status.WAITING
    if _works_on_host(seen):
        return Status.MOVING
    return (
        Status.WAITING if thread.waits_on is Wait.BACKWARD and seen.is_distributed else Status.STUCK
    )


@dataclass
class Rank:
    """A process of a job, with what was made of it."""

    host: str
    seen: RankEvidence
    status: Status
    watched_s: float = 0.0  # for which we have seen it stand still

    @property
    def key(self) -> tuple[str, int]:
        return self.host, self.seen.pid

    @property
    def thread(self) -> ThreadEvidence:
        return self.seen.thread

    @property
    def gpu_state(self) -> GpuState | None:
        return self.seen.gpu.state if self.seen.gpu else None

    @property
    def worker(self) -> ThreadEvidence | None:
        """The worker that its loader waits for, if that is known."""
        is_loader = self.thread.waits_on in (Wait.LOADER, Wait.DEAD_WORKER)
        return self.seen.related[0] if is_loader and self.seen.related else None

    @cached_property
    def own_frames(self) -> Stack:
        """The user's frames in its own thread, from the innermost."""
        return select_own_frames(self.thread.frames)

    @cached_property
    def frames(self) -> Stack:
        """The same, after those of the worker that it waits for."""
        inner = self.worker.frames if self.worker else ()
        own = tuple(frame for frame in inner if classify_frame(frame) <= FrameKind.LIBRARY)
        return select_own_frames(own) + self.own_frames

    @property
    def known_still_s(self) -> float | None:
        """For how long it has stood still, by the scheduler or by the collector's own samples."""
        if self.seen.gpu and self.gpu_state in SPINNING_STATES and self.status is not Status.HALTED:
            return self.seen.gpu.spinning_s
        return self.thread.asleep_s or (self.worker.asleep_s if self.worker else None)

    @property
    def still_s(self) -> float:
        is_moving = self.status is Status.MOVING
        return 0.0 if is_moving else max(self.watched_s, self.known_still_s or 0)

    @property
    def may_progress(self) -> bool:
        """Whether what it waits for could be under way, and only slow."""
        if self.seen.gpu and self.gpu_state in SPINNING_STATES:
            # Without the SMs' activity, a graph of tiny kernels looks like one kernel that spins.
            return self.gpu_state is GpuState.POLLING or self.seen.gpu.sm_active_pct is None
        return self.thread.woke or self.seen.cpu_pct >= _MIN_WORKING_CPU_PCT

    def to_culprit(self) -> Culprit:
        gpu = self.seen.gpu.index if self.seen.gpu else None
        return Culprit(self.host, self.seen.pid, self.seen.rank, gpu)

    def follow(self, earlier: "Rank | None", watched_s: float, since_earlier_s: float) -> None:
        """Take account of the look before, and of anything that happened between the two."""
        if earlier and earlier.status is not Status.MOVING and self.status is not Status.HALTED:
            places = {each.own_frames for each in (self, earlier) if each.own_frames}
            counts = {(each.seen.steps, each.thread.progress) for each in (self, earlier)}
            if len(counts) > 1 or len(places) > 1:
                self.status = Status.MOVING
            else:
                watched_s = earlier.watched_s + since_earlier_s
        self.watched_s = 0.0 if self.status is Status.MOVING else watched_s
