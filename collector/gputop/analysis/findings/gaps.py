"""Findings about a GPU that waits while its host does something else: one for each cause."""

import re

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.core.stats import weighted_median
from gputop.analysis.findings.caused_gaps import CausedGaps, find_gaps
from gputop.analysis.findings.rule import Fault, rule
from gputop.analysis.gpu.platform import Framework, find_framework
from gputop.analysis.host import activity
from gputop.analysis.host.idle import LONG_GAP_NS, break_down_idle
from gputop.analysis.host.serving import is_training
from gputop.analysis.source.where import locate_launches
from gputop.base.units import format_count
from gputop.model.report import Cause

_HOST_STALL_PCT = 20


def _loader_remedy(gaps: CausedGaps) -> str:
    host, index = gaps.host, gaps.index
    if host and host.io_wait_pct >= _HOST_STALL_PCT:
        return "move the data to faster storage, or read more of it at once with more workers"
    if find_framework(index, gaps.device) != Framework.PYTORCH and not gaps.shows("DataLoader"):
        return "prepare the next batches in other processes while the GPU works"
    if gaps.shows(r"DataLoaderIter\.(__init__|_reset|_shutdown_workers)$|_shutdown_workers$"):
        return "keep the workers between epochs, with DataLoader(..., persistent_workers=True)"
    has_workers = gaps.shows("_MultiProcessingDataLoaderIter|_try_get_data")
    if has_workers or (host and host.workers_cpu_pct >= activity.CPU_BUSY_PCT):
        return "raise the DataLoader's num_workers if cores are idle, or make samples cheaper"
    return "load in workers, with DataLoader(..., num_workers=8, pin_memory=True)"


@rule("host_gap", "Waiting for data", cause=Cause.DATA_LOADING)
def find_data_loading(index: TraceIndex, device: int) -> Fault | None:
    if not (gaps := find_gaps(index, device, Cause.DATA_LOADING)):
        return None
    evidence = activity.describe_host_activity(gaps.host)
    return gaps.fault("the next batch is loaded", _loader_remedy(gaps), *evidence)


@rule("host_gap", "Saving checkpoints", cause=Cause.CHECKPOINT)
def find_checkpoint(index: TraceIndex, device: int) -> Fault | None:
    if not (gaps := find_gaps(index, device, Cause.CHECKPOINT)):
        return None
    in_background = {
        Framework.PYTORCH: "with torch.distributed.checkpoint.async_save",
        Framework.JAX: "with Orbax's AsyncCheckpointer",
        Framework.OTHER: "from another thread",
    }[find_framework(index, device)]
    remedy = (
        f"save less often, save only what has changed, or save in the background {in_background}"
    )
    if gaps.shows("async_save$|AsyncCheckpointer"):
        remedy = "save less often or save less, since even a background save first copies the state"
    return gaps.fault(
        "the job saves a checkpoint",
        remedy,
        "That is its share of this trace. A job that seldom saves loses less.",
    )


@rule("host_gap", "Garbage collection", cause=Cause.GARBAGE_COLLECTION)
def find_garbage_collection(index: TraceIndex, device: int) -> Fault | None:
    if not (gaps := find_gaps(index, device, Cause.GARBAGE_COLLECTION)):
        return None
    where, doing = gaps.locate(), "Python collects garbage"
    lines = (where.text, where.inner and where.inner.text) if where else ()
    if any(re.search(r"(\bgc\.|(?<![\w.]))collect\(", line or "") for line in lines):
        return gaps.fault(doing, "take gc.collect() out of the loop, or call it seldom")
    return gaps.fault(
        doing,
        "call gc.freeze() and gc.set_threshold(100_000) before the loop, and remove any "
        "gc.collect() in it",
        "A collection visits every object that the job keeps. The line is where it began.",
    )


@rule("host_gap", "Allocating memory", cause=Cause.ALLOCATOR)
def find_allocator(index: TraceIndex, device: int) -> Fault | None:
    if not (gaps := find_gaps(index, device, Cause.ALLOCATOR)):
        return None
    doing = "the driver allocates or frees memory"
    if gaps.shows(":empty_cache$", min_fraction=0.05):
        return gaps.fault(
            doing,
            "take torch.cuda.empty_cache() out of the loop",
            "PyTorch would reuse that memory, and must allocate it again after each call.",
            where=gaps.locate(":empty_cache$"),
        )
    if gaps.shows("Host"):
        return gaps.fault(
            doing, "allocate the pinned buffers once, outside the loop, and reuse them"
        )
    if gaps.shows("Async|FromPool") and find_framework(index, device) != Framework.PYTORCH:
        remedy = (
            "allocate once, outside the loop, or raise the pool's cudaMemPoolAttrReleaseThreshold"
        )
        return gaps.fault(doing, remedy)
    if find_framework(index, device) != Framework.PYTORCH:
        return gaps.fault(doing, "allocate once, outside the loop, and reuse the buffers")
    if gaps.shows("Free|Unmap|Release", min_fraction=0.05):
        return gaps.fault(
            doing,
            "unset PYTORCH_NO_CUDA_MEMORY_CACHING if it is set. If not, use a smaller batch, "
            "or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
            "PyTorch frees memory only if its cache is off or emptied, or the GPU is full.",
        )
    return gaps.fault(
        doing,
        "capture again after the first steps. If it lasts, pad the inputs to a few fixed shapes",
        "PyTorch's cache is still growing, as it does at first and with each larger shape.",
    )


@rule("host_gap", "Compiling", cause=Cause.COMPILATION)
def find_compilation(index: TraceIndex, device: int) -> Fault | None:
    if not (gaps := find_gaps(index, device, Cause.COMPILATION)):
        return None
    if gaps.shows("torch/_(dynamo|inductor)/|dynamo_timed"):
        remedy = (
            "see what recompiles with TORCH_LOGS=recompiles. For a shape that varies, use "
            "torch.compile(..., dynamic=True); for a Python number, pass a tensor"
        )
    elif gaps.shows("triton/"):
        remedy = (
            "keep values that vary out of the kernel's tl.constexpr arguments and autotuning key"
        )
    elif find_framework(index, device) == Framework.JAX:
        remedy = "see what recompiles with JAX_LOG_COMPILES=1, and pad the inputs to fixed shapes"
    else:
        remedy = "compile and load each kernel once, before the loop"
    return gaps.fault(
        "the job compiles or loads kernels", remedy, "If it has only just started, this may pass."
    )


@rule("host_gap", "The CPU limit throttles the job", cause=Cause.CPU_THROTTLING)
def find_cpu_throttling(index: TraceIndex, device: int) -> Fault | None:
    if not (gaps := find_gaps(index, device, Cause.CPU_THROTTLING)):
        return None
    events = index.events_by_device[device]
    resumed = events[np.minimum(gaps.positions, len(events) - 1)]
    return gaps.fault(
        "the job has used up its cgroup's CPU quota",
        "raise the limit (resources.limits.cpu in Kubernetes, --cpus in Docker), or run fewer "
        "threads and workers",
        *activity.describe_host_activity(gaps.host),
        "The line is only where it was held most.",
        where=gaps.locate() or locate_launches(index, resumed, gaps.lost_ns),
    )


def _describe_the_rest(gaps: CausedGaps) -> list[str]:
    index, device = gaps.index, gaps.device
    evidence = activity.describe_host_activity(gaps.host)
    follows_sync = np.append(break_down_idle(index, device).follows_sync, False)
    if synced := int(follows_sync[gaps.positions].sum()):
        count = format_count(synced, "gap")
        evidence.append(f"Before {count} the host waited for the GPU, so this was not hidden.")
    return evidence + activity.describe_host_event(index, device, gaps.times)


@rule("host_gap", "The job's own CPU work", cause=Cause.PYTHON)
def find_python(index: TraceIndex, device: int) -> Fault | None:
    if not (gaps := find_gaps(index, device, Cause.PYTHON)):
        return None
    remedy = "do that work on whole tensors, do it less often, or move it to another process"
    if weighted_median(gaps.lost_ns, gaps.lost_ns) < LONG_GAP_NS:
        remedy = "launch each step before waiting for the one before, or do less between them"
    return gaps.fault("the host computes in Python", remedy, *_describe_the_rest(gaps))


@rule("host_gap", "Gaps of unknown cause", cause=Cause.UNKNOWN, is_limit=True)
def find_unknown(index: TraceIndex, device: int) -> Fault | None:
    if not (gaps := find_gaps(index, device, Cause.UNKNOWN)):
        return None
    evidence = _describe_the_rest(gaps)
    if not is_training(index, device):
        evidence.append("If this is a server that waits for requests, nothing is wrong.")
    if gaps.locate():
        remedy = "find out what that line waits for: py-spy dump --native shows every thread"
    elif index.trace.process_of(device).cupti_version:
        remedy = (
            "find out what the host does then: capture with lines and --api, or use perf record"
        )
    else:
        remedy = "find out what the host does then: gputop capture samples a Python job's stacks"
    return gaps.fault("the host launches nothing", remedy, *evidence)
