"""The one table of what a frame, a range or a call says that the host is doing."""

import re
from collections.abc import Iterable
from functools import lru_cache

from gputop.model.report import Cause
from gputop.model.stacks import Frame
from gputop.stacks.frames import GARBAGE_COLLECTOR

_PACKAGE = r"(^|-packages/)"  # torch.profiler drops the folder that a file was imported from

# Searched for in "file:function". Compilers also have code that runs at every call.
_FRAMES = {
    Cause.COMPILATION: (
        r"torch/_dynamo/(convert_frame\.py:_compile$|symbolic_convert|output_graph)"
        r"|torch/_inductor/(compile_fx\.py:_?compile_fx\w*$|async_compile|scheduler|codegen/)"
        r"|triton_heuristics\.py:.*(autotune_to_one|benchmark_all|coordinate_descent|precompile$)"
        r"|triton/(compiler/compiler\.py:(compile|.*_init_handles)$|runtime/autotuner\.py:.*_bench)"
        r"|jax/_src/(compiler\.py|pjit\.py:_?(create_pjit_jaxpr|pjit_lower|trace_for_jit))"
        r"|numba/core/compiler|cupy/cuda/compiler|torch/utils/cpp_extension"
    ),
    Cause.CHECKPOINT: (
        r"torch/serialization\.py:save$|safetensors/\w+\.py:save|checkpoint/state_dict_saver\.py"
        r"|orbax/checkpoint/.*[:.]save$|[:.]_?(save_(pretrained|checkpoint|ckpt|model|state)|dump_checkpoint)$"
    ),
    Cause.DATA_LOADING: (
        rf"torch/utils/data/|{_PACKAGE}(webdataset|torchdata|litdata|streaming|grain)/"
        rf"|{_PACKAGE}datasets/.*[:.](__iter__|__getitems?__)$"
        r"|nvidia/dali/|tensorflow/python/data/|accelerate/data_loader|torchvision/datasets/"
        r"|PIL/(ImageFile\.py:.*load|Image\.py:open)$|[:.]_?(load|read|fetch|next|get)_batch$"
    ),
    Cause.ALLOCATOR: r"torch/(cuda|accelerator)/memory\.py:empty_cache$",
}
# Searched for in the name of a range or a call. "Checkpoint" alone may mean recomputation.
_EVENTS = {
    Cause.COMPILATION: r"\(dynamo_timed\)|^(cu|hip)(Module|Library)Load|^nvrtcCompile",
    Cause.CHECKPOINT: r"(?i:sav(e|ing).?(checkpoint|ckpt)|(checkpoint|ckpt).?sav(e|ing))",
    Cause.GARBAGE_COLLECTION: r"^Python GC$",
    Cause.DATA_LOADING: r"(?<![a-z])(?i:data.?load|(load|read|fetch|next|get).?(batch|data)\b)",
    Cause.ALLOCATOR: (
        r"^(cuda|hip)(Malloc|Free|Host(Alloc|Malloc|Free))"
        r"|^(cu|hip)Mem(Alloc|HostAlloc|Free|Create|Release|Map|Unmap|SetAccess)"
    ),
}
_WAITING_FILE = re.compile(
    r"(^|/)(threading|queue|socket|ssl|selectors|subprocess)\.py$|(^|/)(multiprocessing|concurrent)/"
    r"|torch/distributed/|torch/cuda/(__init__|streams)\.py$"
)
_WAITING_CALL = re.compile(r"\b(sleep|recv\w*|wait\w*|acquire|barrier|synchronize|communicate)\(")


def describe_frame(frame: Frame) -> str:
    """Return "file:function", the form in which patterns look at a frame."""
    return f"{frame.file}:{frame.function}"


def _look_up(table: dict[Cause, str], text: str) -> Cause | None:
    return next((cause for cause, pattern in table.items() if re.search(pattern, text)), None)


@lru_cache(maxsize=16384)
def frame_cause(frame: Frame) -> Cause | None:
    if frame == GARBAGE_COLLECTOR:
        return Cause.GARBAGE_COLLECTION
    return _look_up(_FRAMES, describe_frame(frame))


def event_cause(name: str) -> Cause | None:
    """Return what the host does in a range or a call, if its name tells."""
    return _look_up(_EVENTS, name)


def combine_causes(innermost_first: Iterable[Cause | None]) -> Cause | None:
    """Return what a stack does, given what its frames do: the outermost's work holds the rest.

    A loader is the exception. It has its own cure, which would leave the garbage collector's time.
    """
    causes = list(filter(None, innermost_first))
    if causes[-1:] == [Cause.DATA_LOADING] and causes[0] == Cause.GARBAGE_COLLECTION:
        return causes[0]
    return causes[-1] if causes else None


def is_waiting(innermost: Frame) -> bool:
    """Return whether a thread that stands in this frame waits for something."""
    return bool(_WAITING_FILE.search(innermost.file) or _WAITING_CALL.search(innermost.text or ""))
