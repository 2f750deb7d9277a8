"""What the analyses say of a trace. Field names are the JSON keys; docs/formats.md defines them.

`at_us` is a position in the timeline: microseconds from the report's `start_ns`.
"""

import msgspec

from gputop.base.enums import StrEnum
from gputop.errors.failure import Failure
from gputop.model.counters import Dim3
from gputop.model.stacks import Frame, Shapes


class Category(StrEnum):
    """What kind of work a GPU event does."""

    MATMUL = "matmul"
    ATTENTION = "attention"
    CONVOLUTION = "convolution"
    MOE = "moe"
    NORMALIZATION = "normalization"
    ELEMENTWISE = "elementwise"
    REDUCTION = "reduction"
    COPY = "copy"
    OPTIMIZER = "optimizer"
    COMMUNICATION = "communication"
    OTHER = "other"


class Cause(StrEnum):
    """What the host was doing in a GPU's gaps."""

    DATA_LOADING = "data_loading"
    CHECKPOINT = "checkpoint"
    GARBAGE_COLLECTION = "garbage_collection"
    ALLOCATOR = "allocator"
    COMPILATION = "compilation"
    CPU_THROTTLING = "cpu_throttling"
    PYTHON = "python"
    UNKNOWN = "unknown"


class PrecisionTotal(msgspec.Struct, frozen=True):
    """The part of a category that ran in one arithmetic. None where kernels' names do not say."""

    precision: str | None
    tensor_cores: bool | None
    total_us: float
    share_pct: float | None  # of the category


class CategoryTotal(msgspec.Struct, frozen=True):
    category: Category
    total_us: float
    share_pct: float | None
    calls: int
    precisions: list[PrecisionTotal]  # of matrix products, attention, convolutions and experts


class KernelTotal(msgspec.Struct, frozen=True):
    """The calls of one kernel, or of any other event with one name."""

    name: str
    raw_name: str
    calls: int
    total_us: float
    mean_us: float
    median_us: float
    p99_us: float
    min_us: float
    max_us: float
    stddev_us: float | None
    share_pct: float | None


class CategorisedKernel(KernelTotal, frozen=True):
    """A kernel's calls, and the kind of work in which it spends most time."""

    category: Category
    precision: str | None
    tensor_cores: bool | None


class IdleTime(msgspec.Struct, frozen=True):
    """A GPU's idle time by cause. All but `unknown_us` are None if no launch was recorded."""

    host_wait_us: float | None
    launch_us: float | None
    kernel_wait_us: float | None
    other_us: float | None
    unknown_us: float


class DeviceTime(msgspec.Struct, frozen=True):
    """Where one GPU's time went."""

    device: int
    span_us: float
    busy_us: float
    gpu: int | None
    rank: int | None
    pid: int | None
    label: str
    compute_us: float
    communication_us: float  # where no compute ran beside it
    memory_us: float
    idle_us: float
    communication_total_us: float
    overlap_pct: float | None
    idle: IdleTime
    host: str | None
    step_us: float | None
    step_count: int | None


class GraphNode(msgspec.Struct, frozen=True):
    """One node of a graph, averaged over its launches."""

    name: str
    mean_us: float
    raw_name: str
    share_pct: float | None
    gap_us: float | None
    at_us: float


class GraphSummary(msgspec.Struct, frozen=True):
    id: int
    launches: int
    nodes: list[GraphNode]
    label: str
    kernel_count: int
    total_us: float
    launch_us: float
    share_pct: float | None


class KernelDifference(msgspec.Struct, frozen=True):
    """How a kernel differed in the slowest step from the median step."""

    name: str
    extra_us: float
    extra_calls: float


class SlowestStep(msgspec.Struct, frozen=True):
    """The slowest step, counted from 1, compared with the median of the others."""

    number: int
    at_us: float
    duration_us: float
    extra_idle_us: float
    differences: list[KernelDifference]


class StepSource(StrEnum):
    """What tells where steps begin."""

    ANNOTATION = "annotation"
    OPTIMIZER = "optimizer"
    SAMPLER = "sampler"  # a server's choice of the next tokens
    GRAPH = "graph"
    KERNELS = "kernels"


class StepSummary(msgspec.Struct, frozen=True):
    """A GPU's steps. All but `count` is of the whole ones."""

    period_us: float
    count: int  # with those that the parts at the trace's edges add up to
    median_us: float
    slowest: SlowestStep
    source: StepSource
    whole_count: int
    at_us: float
    span_us: float
    busy_pct: float | None


class LayerRun(msgspec.Struct, frozen=True):
    """Kernels that repeat within the median step, or within a trace that has no steps."""

    count: int
    period_us: float
    kernel_count: int  # in each
    share_pct: float  # of that step's time
    at_us: float


class HostActivity(msgspec.Struct, frozen=True):
    """What the job's CPUs were doing while its GPU was idle."""

    job_cpu_pct: float
    workers: int
    workers_cpu_pct: float
    io_wait_pct: float
    throttled_pct: float | None
    main_thread_cpu_pct: float | None
    main_thread_queued_pct: float | None = None


class Location(msgspec.Struct, frozen=True):
    """The user's line that a finding points at. `share_pct` is its part of the finding."""

    file: str
    line: int | None
    function: str
    text: str | None
    inner: Frame | None  # the library's line under it
    operator: str | None
    in_forward: bool
    in_backward: bool
    share_pct: float | None


class Finding(msgspec.Struct, frozen=True):
    """One reason why the job is slow. `message` is `summary` and `remedy` in one sentence."""

    kind: str
    message: str
    remedy: str
    evidence: list[str]
    stake_us: float
    stake_pct: float | None
    at_us: float
    duration_us: float
    label: str
    host_activity: HostActivity | None
    summary: str
    where: Location | None
    title: str
    cause: Cause | None  # of a host gap
    numerics: str | None  # what the remedy does to results, if anything
    stake_is_limit: bool  # the stake is all that any cure could save, and not an estimate for one


class MinorFinding(msgspec.Struct, frozen=True):
    """A fault that was seen, and saves too little to be a finding."""

    kind: str
    cause: Cause | None
    stake_pct: float | None


class Phase(StrEnum):
    """What an iteration of an inference server does."""

    PREFILL = "prefill"
    DECODE = "decode"
    MIXED = "mixed"
    DRAFT = "draft"  # of speculative decoding
    UNKNOWN = "unknown"


class PhaseTotal(msgspec.Struct, frozen=True, kw_only=True):
    """The iterations of one phase. Their times leave out waits for requests."""

    name: Phase
    count: int
    gpu_us: float
    time_us: float
    mean_us: float
    share_pct: float | None  # of all iterations' time
    busy_pct: float | None
    batch_size: float | None  # the mean number of requests
    tokens: int | None  # of all of them
    inferred: bool
    label: str
    at_us: float
    categories: list[CategoryTotal]
    findings: list[Finding]


class LaunchSummary(msgspec.Struct, frozen=True):
    """The times of launches: `call` is the call itself, and `delay` its work's wait to start."""

    count: int
    unrecorded_count: int
    call_median_us: float
    call_p99_us: float
    delay_median_us: float
    delay_p99_us: float
    slow_call_count: int
    long_delay_count: int
    short_kernel_count: int


class QueueDepth(msgspec.Struct, frozen=True):
    """How much work was launched on one stream but not yet started."""

    label: str
    stream: int
    mean_depth: float
    max_depth: int
    full_us: float


class CopyRate(msgspec.Struct, frozen=True):
    name: str
    calls: int
    total_us: float
    bytes: int | None
    gb_per_s: float | None
    peak_gb_per_s: float | None


class ScopeTotal(msgspec.Struct, frozen=True):
    """An operator or an annotation, and the GPU work launched inside it."""

    name: str
    calls: int
    host_us: float | None
    gpu_us: float | None
    self_gpu_us: float | None
    launch_count: int | None
    delay_us: float | None
    top_kernel: str | None
    at_us: float


class SourceTotal(msgspec.Struct, frozen=True, kw_only=True):
    """The GPU time of some part of the source. Some, such as an optimizer's, is in neither pass."""

    gpu_us: float
    forward_us: float
    backward_us: float
    share_pct: float | None
    launch_count: int
    at_us: float


class LineTotal(SourceTotal, frozen=True):
    """A line of source, or with no `file`, the work that has no stack."""

    file: str | None
    line: int | None
    function: str | None
    text: str | None
    operator: str | None  # the costliest
    inner: "list[LineTotal]"  # the libraries' lines under it


class ModuleTotal(SourceTotal, frozen=True):
    """A class of torch.nn.Module, or with no `name`, the work outside any."""

    name: str | None
    inclusive_us: float | None  # with the modules that it calls
    layers: "list[ModuleTotal]"  # PyTorch's own modules, which count as part of it


class ShapeTotal(SourceTotal, frozen=True):
    """An operator with one set of inputs, or with no `operator`, the work outside any."""

    operator: str | None
    shapes: Shapes | None
    dtype: str | None
    calls: int | None
    tflops: float | None


class KernelSequence(msgspec.Struct, frozen=True):
    operator: str
    calls: int
    gpu_us: float
    host_us: float
    kernels: list[str]
    at_us: float


class CriticalPath(msgspec.Struct, frozen=True):
    """The chain of events that set a GPU's finishing time."""

    label: str
    total_us: float
    compute_us: float
    communication_us: float
    memory_us: float
    host_us: float | None
    launch_us: float | None
    gap_us: float
    kernels: list[KernelTotal]


class RankWait(msgspec.Struct, frozen=True):
    """How long one rank waited in collectives, and made the others wait."""

    label: str
    collective_count: int
    last_count: int
    waited_us: float
    delayed_us: float
    delay_pct: float | None
    at_us: float | None


class Bottleneck(StrEnum):
    """What limits a kernel's speed, by its counters."""

    MEMORY = "memory-bound"
    COMPUTE = "compute-bound"
    LATENCY = "latency-bound"


class KernelCounters(msgspec.Struct, frozen=True):
    """A kernel's counters: `flops` and `values` summed over `calls`, the rest for one launch."""

    name: str
    operator: str | None
    calls: int
    flops: float | None
    values: dict[str, float]
    raw_name: str | None = None
    label: str | None = None
    grid: Dim3 | None = None
    block: Dim3 | None = None
    launch_count: int | None = None
    share_pct: float | None = None
    sizes_vary: bool | None = None
    at_us: float | None = None
    duration_us: float | None = None
    dram_read_bytes: float | None = None
    dram_write_bytes: float | None = None
    tensor_instructions: float | None = None
    dram_bytes_per_s: float | None = None
    peak_dram_bytes_per_s: float | None = None
    dram_peak_pct: float | None = None
    precision: str | None = None
    flops_per_s: float | None = None
    peak_flops_per_s: float | None = None
    flops_peak_pct: float | None = None
    flops_per_byte: float | None = None
    verdict: Bottleneck | None = None
    busiest_unit: str | None = None
    busiest_pct: float | None = None
    occupancy_pct: float | None = None
    sm_active_pct: float | None = None
    l1_hit_pct: float | None = None
    l2_hit_pct: float | None = None


class CounterSummary(msgspec.Struct, frozen=True):
    """How the counters were measured, and what went wrong."""

    held_us: float
    launch_count: int
    metrics: list[str]
    notes: list[str]
    errors: list[Failure]


class Report(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    kernel_count: int
    kernel_time_us: float
    copy_count: int
    memset_count: int
    dropped_count: int
    unfinished_count: int
    categories: list[CategoryTotal]
    kernels: list[CategorisedKernel]
    devices: list[DeviceTime]
    graphs: list[GraphSummary]
    step: StepSummary | None
    findings: list[Finding]
    minor_findings: list[MinorFinding]
    warnings: list[str]
    api_calls: list[KernelTotal]
    ranges: list[KernelTotal]
    start_ns: int
    untimed_count: int
    eager_us: float
    request_wait_us: float | None
    notes: list[str]
    launches: LaunchSummary | None
    queues: list[QueueDepth]
    copies: list[CopyRate]
    collectives: list[KernelTotal]
    operators: list[ScopeTotal]
    annotations: list[ScopeTotal]
    sequences: list[KernelSequence]
    critical_path: CriticalPath | None
    ranks: list[RankWait]
    counters: list[KernelCounters]
    counter_summary: CounterSummary | None
    findings_skipped: bool  # `notes` then says why
    gpu_time_us: float  # of kernels, copies and memsets
    lines: list[LineTotal]
    lines_are_exact: bool  # if not, each is the first of its function
    modules: list[ModuleTotal]
    shapes: list[ShapeTotal]
    layers: list[LayerRun]
    phases: list[PhaseTotal]
