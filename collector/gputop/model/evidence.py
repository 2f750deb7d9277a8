"""What a collector saw of a user's jobs in about a second. Field names are the protocol's keys."""

import msgspec

from gputop.base.enums import StrEnum
from gputop.model.gpu import Alert, GpuState
from gputop.model.snapshot import Event
from gputop.model.stacks import Stack

MAX_NAMED_PIDS = 256
LOCAL_JOB_PREFIX = "process "  # of a job's name that means nothing on another host


class Wait(StrEnum):
    """What a thread waits on."""

    COLLECTIVE = "collective"
    BACKWARD = "backward"  # autograd's threads, and in a distributed job their collectives
    GPU = "gpu"
    LOADER = "loader"
    DEAD_WORKER = "dead_worker"
    LOCK = "lock"
    DISK = "disk"
    NETWORK_FILE_SYSTEM = "network_file_system"
    DRIVER = "driver"
    NETWORK = "network"
    PIPE = "pipe"
    QUEUE = "queue"  # or an event, a future or another thread
    CHILD = "child"
    SLEEP = "sleep"
    REQUESTS = "requests"
    DEBUGGER = "debugger"
    STOPPED = "stopped"


class Phase(StrEnum):
    """Work that a stack is in, which may rightly hold up a job for long."""

    CHECKPOINT = "checkpoint"
    COMPILATION = "compilation"
    DATA_LOADING = "data_loading"
    START_UP = "start_up"


class ThreadEvidence(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One thread, at the place where it was seen most often."""

    pid: int
    name: str | None = None
    frames: Stack = ()
    waits_on: Wait | None = None
    call: str | None = None  # the collective that it is in
    phase: Phase | None = None
    is_running: bool = False
    woke: bool = False
    moved: bool = False  # its stack did
    polls: bool = False  # it waits in a `while` loop or in a library's, so waking is no progress
    progress: int = 0  # rises each time that it wakes, unless it polls
    asleep_s: float | None = None  # without a break


class GpuEvidence(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The GPU that a process uses most. Figures are means."""

    state: GpuState
    index: int | None = None  # None where the driver's pids are not the process's
    name: str | None = None
    spinning_s: float | None = None
    since_work_s: float | None = None  # since the history last shows it at work for the process
    unrecorded_s: float = 0  # of that time
    utilization_pct: float | None = None
    sm_active_pct: float | None = None
    power_w: float | None = None
    sm_clock_mhz: float | None = None
    shares: dict[int, int] = {}  # of its time, by the pids of the others that use it
    alerts: tuple[Alert, ...] = ()


class RankEvidence(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One process of a job."""

    pid: int
    parent_pid: int = 0
    user: str | None = None
    command: str | None = None
    job: str  # shared by the processes of a job
    rank: int | None = None
    world_size: int | None = None
    master: str | None = None
    local_ranks: tuple[int, int] | None = None  # the first rank on its host, and their number
    is_distributed: bool = False
    has_context: bool = False  # of CUDA
    is_training: bool = False  # it has run a backward pass on a GPU
    is_serving: bool = False  # some thread waits for requests
    thread: ThreadEvidence  # the one that tells most
    related: tuple[ThreadEvidence, ...] = ()  # its loader's stuck worker, or threads at locks
    steps: int = 0  # rises with each backward pass on a GPU, and each collective of Gloo
    stepped: bool = False
    cpu_pct: float = 0
    children_cpu_pct: float = 0
    io_bytes_per_s: float = 0  # with its children's
    written_bytes_per_s: float = 0  # of that
    cpu_limited_pct: float | None = None
    peer_wait_pct: float | None = None  # of its stacks, in a collective or waiting for the GPU
    note: str | None = None  # why there is no stack, with the fix
    gpu: GpuEvidence | None = None


class DeadRank(msgspec.Struct, frozen=True):
    """A zombie beside the ranks of a job."""

    job: str
    pid: int
    exit_status: int | None


class NcclState(StrEnum):
    BEHIND = "behind"
    UNRESPONSIVE = "unresponsive"


class NcclPeer(msgspec.Struct, frozen=True):
    """A process that NCCL's RAS singles out."""

    address: str
    pid: int
    rank: int | None
    state: NcclState
    is_local: bool  # if so, the pid is the collector's own for it
    call: str | None = None  # the collective in which it is behind


class NcclEvidence(msgspec.Struct, frozen=True, omit_defaults=True):
    """What RAS said of one job, on all its hosts, when it was asked twice."""

    job: str
    collectives: int | None = None  # launched so far; None if it could not be asked
    moved: bool = False
    peers: tuple[NcclPeer, ...] = ()
    note: str | None = None


class HostEvidence(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The answer to a `diagnose` request."""

    host: str = ""
    time: float = 0
    duration_s: float = 0
    ranks: tuple[RankEvidence, ...] = ()
    dead: tuple[DeadRank, ...] = ()
    nccl: tuple[NcclEvidence, ...] = ()
    ended: tuple[Event, ...] = ()  # of the kind process_ended
    unknown_pids: tuple[int, ...] = ()  # asked for, and not running
    omitted: int = 0  # processes past the limit
