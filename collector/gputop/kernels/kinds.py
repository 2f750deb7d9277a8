"""The one table of what a name says about a kernel, a copy, a call or an operator.

A name has every kind for which some row matches. To recognise a new name, add a row to
`NAME_TABLE` and a line to tests/data/kernel_names.tsv.
"""

import re
from enum import Enum, auto
from functools import cache
from typing import NamedTuple


class NameKind(Enum):
    """Something that a name reveals."""

    # Kernels
    COLLECTIVE = auto()
    PEER_WAIT = auto()  # not a collective, but may wait for another GPU
    MEMORY_KERNEL = auto()  # a copy or memset that runs as a kernel
    OPTIMIZER = auto()
    TRAINING = auto()  # runs only in training
    SERVING = auto()  # belongs to an inference server
    UNNAMED = auto()  # the profiler did not record the real name
    # Copies and memsets
    MEMCPY = auto()
    HTOD = auto()
    DTOH = auto()
    PAGEABLE = auto()
    ROCM_COPY = auto()  # the ROCM_ and XLA_ kinds are those tools' own spellings
    ROCM_DTOH = auto()
    ROCM_MEMSET = auto()
    XLA_COPY = auto()
    XLA_MEMSET = auto()
    # Calls to CUDA or HIP
    API_CALL = auto()
    SYNC_CALL = auto()  # blocks until the GPU has finished
    KERNEL_LAUNCH_CALL = auto()
    GRAPH_LAUNCH_CALL = auto()
    ANY_LAUNCH_CALL = auto()  # the ANY_ kinds accept the prefix of any API
    ANY_GRAPH_LAUNCH_CALL = auto()
    # Operators, annotations and command lines
    AUTOGRAD = auto()
    TENSOR_ITEM = auto()  # what Tensor.item() runs
    PROFILER_STEP = auto()
    NUMBERED_PROFILER_STEP = auto()
    MENTIONS_TRAINING = auto()
    SERVER_COMMAND = auto()


class NameRow(NamedTuple):
    """A name has `kind` if the regular expression `pattern` matches anywhere in it."""

    kind: NameKind
    pattern: str


NAME_TABLE = (
    NameRow(NameKind.COLLECTIVE, r"(?i:[nr]ccl(?!CheckForNaN)|msccl)"),
    NameRow(NameKind.COLLECTIVE, r"(?i:nvshmem|rocshmem)"),
    NameRow(NameKind.COLLECTIVE, r"(?i:dpsk::ep|deep_ep)"),
    NameRow(NameKind.COLLECTIVE, r"(?i:cross_device_reduce|reduce_?scatter)"),
    NameRow(NameKind.COLLECTIVE, r"(?i:(?:(?<![a-z])all_?|(?<!sm)all)(?:reduce|gather|to_?all))"),
    NameRow(NameKind.PEER_WAIT, r"(?i:send_?recv|barrier_kernel|(put|wait)_signal|signal_wait)"),
    NameRow(NameKind.PEER_WAIT, r"(?i:p2p|multimem|symm_?mem|userbuffers|moe_?a2a|mnnvl)"),
    NameRow(NameKind.MEMORY_KERNEL, r"__amd_rocclr_(copy|fill)"),
    NameRow(NameKind.MEMORY_KERNEL, r"memcpy\d+_post|memset\d+$"),
    NameRow(NameKind.OPTIMIZER, r"(?i:adam|sgd|lamb_|adagrad|optimi[sz]er|multi_tensor_apply)"),
    NameRow(NameKind.TRAINING, r"(?i:backward|_bwd|_bw_|[dw]grad)"),
    NameRow(NameKind.TRAINING, r"(?i:adam|sgd|optimizer|multi_tensor_apply)"),
    NameRow(NameKind.SERVING, r"(?i:vllm|flashinfer|sgl_kernel|tensorrt_llm|paged_?attention)"),
    NameRow(NameKind.UNNAMED, r"(?i:^Kernel ?Execution\Z)"),
    NameRow(NameKind.MEMCPY, r"^Memcpy"),
    NameRow(NameKind.HTOD, r"HtoD"),
    NameRow(NameKind.DTOH, r"DtoH"),
    NameRow(NameKind.PAGEABLE, r"Pageable"),
    NameRow(NameKind.ROCM_COPY, r"^Copy(Host|Device)To"),
    NameRow(NameKind.ROCM_DTOH, r"DeviceToHost"),
    NameRow(NameKind.ROCM_MEMSET, r"^FillBuffer\Z"),
    NameRow(NameKind.XLA_COPY, r"(?ai:^memcpy)"),
    NameRow(NameKind.XLA_MEMSET, r"(?ai:^memset)"),
    NameRow(NameKind.API_CALL, r"^(cuda|cu|hip)[A-Z]\w+$"),
    NameRow(NameKind.SYNC_CALL, r"(cuda|cu|hip)(\w*Synchronize|(Mem)?Free(_v\d)?$)"),
    NameRow(NameKind.KERNEL_LAUNCH_CALL, r"^cu(da)?Launch(Cooperative)?Kernel"),
    NameRow(NameKind.GRAPH_LAUNCH_CALL, r"^(cuda|cu|hip)GraphLaunch"),
    NameRow(NameKind.ANY_LAUNCH_CALL, r"Launch"),
    NameRow(NameKind.ANY_GRAPH_LAUNCH_CALL, r"GraphLaunch"),
    NameRow(NameKind.AUTOGRAD, r"^autograd::engine|Backward\d*$"),
    NameRow(NameKind.TENSOR_ITEM, r"^aten::_local_scalar_dense\Z"),
    NameRow(NameKind.PROFILER_STEP, r"^ProfilerStep"),
    NameRow(NameKind.NUMBERED_PROFILER_STEP, r"^ProfilerStep#"),
    NameRow(NameKind.MENTIONS_TRAINING, r"(^|[\s/_.])(pre)?train(ing|er)?($|[\s_.])"),
    NameRow(NameKind.SERVER_COMMAND, r"(?i:vllm|sglang|tritonserver|trtllm|tensorrt_llm)"),
    NameRow(NameKind.SERVER_COMMAND, r"(?i:llama-server|ollama|text-generation|torchserve)"),
    NameRow(NameKind.SERVER_COMMAND, r"(?i:uvicorn|gunicorn|\bserver?\b|_server\b)"),
)


@cache
def name_pattern(*kinds: NameKind) -> re.Pattern[str]:
    """Return the pattern that finds a name of any of these kinds, for `Trace.name_matches`."""
    return re.compile("|".join(row.pattern for row in NAME_TABLE if row.kind in kinds))


def has_kind(name: str, *kinds: NameKind) -> bool:
    """Return whether the name is of any of these kinds."""
    return name_pattern(*kinds).search(name) is not None


def may_wait_for_peers(name: str) -> bool:
    """Return whether the kernel may wait for another GPU, so that holding it could hang the job."""
    return has_kind(name, NameKind.COLLECTIVE, NameKind.PEER_WAIT)
