"""The one table of what a name reveals about a kernel, a copy, a call or an operator.

To recognise a new name, extend or add a member of `NameKind`, and add a line to
tests/data/kernel_names.tsv.
"""

import re
from enum import Enum, unique
from functools import cache

# At the start of a word, since "hadamard" holds "adam".
_OPTIMIZER = (
    r"(?<![A-Za-z])(?i:[nr]?adam|sgd|lamb_|adagrad|optimi[sz]er|multi_tensor_apply)"
    r"|(?<=[a-z\d])(Adam|Sgd|SGD|Adagrad|Optimi[sz]er)"
)


@unique
class NameKind(Enum):
    """Something that a name reveals. A name has every kind whose pattern matches anywhere in it."""

    # Kernels
    COLLECTIVE = (
        r"(?i:[nr]ccl(?!CheckForNaN)|msccl|nvshmem|rocshmem|dpsk::ep|deep_ep|cross_device_reduce"
        r"|reduce_?scatter|(?:(?<![a-z])all_?|(?<!sm)all)(?:reduce|gather|to_?all))"
    )
    PEER_WAIT = (  # not a collective, but may wait for another GPU
        r"(?i:send_?recv|barrier_kernel|(put|wait)_signal|signal_wait"
        r"|p2p|multimem|symm_?mem|userbuffers|moe_?a2a|mnnvl)"
    )
    MEMORY_KERNEL = r"__amd_rocclr_(copy|fill)|memcpy\d+_post|memset\d+$"  # a copy run as a kernel
    OPTIMIZER = _OPTIMIZER
    TRAINING = rf"(?i:backward|_bwd|_bw_|[dw]grad)|{_OPTIMIZER}"
    # PyTorch's own kernels of one operation: on many tensors, and on one.
    FOREACH = r"^.{0,80}multi_tensor_apply_kernel.{0,400}(Op\w{0,20}|LpNorm|Copy)Functor"
    FUSIBLE = r"^.{0,20}at(::|6)native.{0,60}((elementwise|reduce)_kernel|roll_cuda|CatArray)"
    ADAM_UPDATE = r"addcdiv"  # the last operation of Adam, for one tensor
    MEMORY_BOUND_PRODUCT = r"gemv|gemmk1|gemmSN|dot_kernel|splitKreduce|[dD]epthwise|conv2d_grouped"
    LAYOUT_CONVERSION = r"nchwToNhwc|nhwcToNchw|^batched_transpose"
    CHANNELS_FIRST_NORM = (
        r"batch_norm_(backward|collect_statistics|transform_input)_kernel|bn_[fb]w_\w{0,9}1C11"
    )
    SOFTMAX = r"(?i:soft_?max)"
    LOG_SOFTMAX = (
        r"(?i:log_?soft_?max|cross_?entropy)|softmax_warp_\w{0,9}<([^,]{1,40}, ){4}(true|\(bool\)1)"
    )
    SERVING = r"(?i:vllm|flashinfer|sgl_kernel|tensorrt_llm|paged_?attention)"
    PAGED_CACHE = (  # only a server keeps its keys and values so
        r"(reshape|concat)_and_cache|store_kvcache|set_mla_kv_buffer|Paged(KV|Kv)|paged_attention"
        r"|unified_attention|create_flashinfer_kv_indices|write_req_to_token_pool"
    )
    BLOCK_PER_TOKEN = r"(?<![a-z_])(reshape_and_cache(_flash)?|concat_and_cache_mla)_kernel"
    SAMPLER = r"ArgMax|(?<![a-z])argmax|Sampling|gumbel_sample|rejection_\w{0,20}kernel"
    PREFILL_ATTENTION = (
        r"^_fwd_kernel(\.kd)?$|fmhaSm1\w{0,200}Context|BatchPrefillWithRagged|FmhaBatchPrefill"
        r"|fmha_fwd|FmhaFwd"
    )
    DECODE_ATTENTION = (
        r"fmhaSm1\w{0,200}ForGen|BatchDecodeWithPaged|_fwd_(grouped_)?kernel_stage1|splitkv_mla"
        r"|unified_attention_3d|paged_attention_v[12]"
    )
    ROCM_PAGED_ATTENTION = r"paged_attention_(ll4mi|2d)"  # decodes, but is launched for any batch
    UNNAMED = r"(?i:^Kernel ?Execution\Z)"  # the profiler did not record the real name

    # Copies and memsets. The ROCM_ and XLA_ kinds are those tools' own spellings.
    MEMCPY = r"^Memcpy"
    HTOD = r"HtoD"
    DTOH = r"DtoH"
    PAGEABLE = r"Pageable"
    ROCM_COPY = r"^Copy(Host|Device)To|^MEMORY_COPY_(HOST|DEVICE)_TO_"
    ROCM_DTOH = r"DeviceToHost|DEVICE_TO_HOST"
    ROCM_DTOD = r"DeviceToDevice|DEVICE_TO_DEVICE"
    ROCM_MEMSET = r"^FillBuffer\Z"
    ROCM_COPY_KERNEL = r"^__amd_rocclr_copy"  # the runtime's own, behind hipMemcpy
    ROCM_FILL_KERNEL = r"^__amd_rocclr_fill"
    XLA_COPY = r"(?ai:^memcpy)"
    XLA_MEMSET = r"(?ai:^memset)"

    # Calls to CUDA or HIP. The ANY_ kinds accept the prefix of any API.
    API_CALL = r"^(cuda|cu|hip)[A-Z]\w+$"
    SYNC_CALL = r"(cuda|cu|hip)(\w*Synchronize|(Mem)?Free(_v\d)?$)"  # waits for the GPU to finish
    KERNEL_LAUNCH_CALL = r"^cu(da)?Launch(Cooperative)?Kernel"
    IN_ORDER_LAUNCH_CALL = r"^cu(da)?LaunchKernel(_|$)"  # it cannot ask for an early start
    GRAPH_LAUNCH_CALL = r"^(cuda|cu|hip)GraphLaunch"
    WORK_LAUNCH_CALL = r"^(cuda|cu|hip)\w{0,20}(Launch\w{0,20}Kernel|GraphLaunch)"
    STREAM_CAPTURE_CALL = r"^(cuda|cu|hip)Stream(Begin|End)Capture"
    ANY_LAUNCH_CALL = r"Launch"
    ANY_GRAPH_LAUNCH_CALL = r"GraphLaunch"

    # Operators, annotations and the names of programs
    AUTOGRAD = r"^autograd::engine|Backward\d*$"
    TENSOR_ITEM = r"^aten::_local_scalar_dense\Z"  # what Tensor.item() runs
    HOST_WORK = r"^aten::|\.py\(\d+\): (?!wait|_wait|acquire|select|poll|read|recv)"  # if innermost
    OPTIMIZER_RANGE = r"^Optimizer\.step#"
    PROFILER_STEP = r"^ProfilerStep"
    STEP_RANGE = r"^(?i:(train(ing)?[ _]?)?(step|iter|iteration)[ _#:]{0,2}\d*)\Z"
    ITERATION_RANGE = r"^(execute_(\d+_)?context_\d|execute_new_\d|step\[[A-Z_\d]+ (raw_)?bs=\d)"
    NUMBERED_PROFILER_STEP = r"^ProfilerStep#"
    MENTIONS_TRAINING = r"(^|[\s/_.])(pre)?train(ing|er)?($|[\s_.])"
    SERVER_PROGRAM = (
        r"(?i:vllm|sglang|tritonserver|trtllm|tensorrt_llm|llama-server|ollama|text-generation"
        r"|torchserve|uvicorn|gunicorn|(?<![a-z])serve?(r|ing)?(?![a-z]))"
    )


# What suggests the type that a kernel gives to the tensor cores, from the commonest type down.
# cuBLAS's nvjet kernels spell their types as letters, and cuDNN's wgmma_f16 is either 16-bit type.
TENSOR_DTYPES = {
    "bf16": r"bf16|bfloat16|_t[st]t_",
    "fp16": r"(?<!b)(?<!gmma_)(f|fp)16|half|_h[sh]h_|hgemm|h\d{3,5}gemm",
    "tf32": r"tf32|s1688|_sss_",
    "fp8": r"e4m3|e5m2|fp8|_[qr]{2}\w{2,3}_",
    "int8": r"int8|i8|imma",
    "fp4": r"fp4|e2m1",
    "fp64": r"f64|double|d884|dmma",
}


@cache
def name_pattern(*kinds: NameKind) -> re.Pattern[str]:
    """Return the pattern that finds a name of any of these kinds, for `Trace.name_matches`."""
    return re.compile("|".join(kind.value for kind in kinds))


def compile_patterns() -> None:
    """Do now what the first analysis would have to."""
    for kind in NameKind:
        name_pattern(kind)


def has_kind(name: str, *kinds: NameKind) -> bool:
    return name_pattern(*kinds).search(name) is not None


def may_wait_for_peers(name: str) -> bool:
    """Return whether the kernel may wait for another GPU, so that holding it could hang the job."""
    return has_kind(name, NameKind.COLLECTIVE, NameKind.PEER_WAIT)


def suggests_dtype(name: str, dtype: str) -> bool:
    return re.search(TENSOR_DTYPES[dtype], name, re.IGNORECASE) is not None
