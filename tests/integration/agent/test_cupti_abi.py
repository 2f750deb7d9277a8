"""The numbers in agent/cupti/cupti_abi.h, against the headers in NVIDIA's wheels."""

import re

import pytest

from gputop.profiler.agent import decode
from tests.fakes.machine import ROOT
from tests.support.compiler import assert_claims
from tests.support.wheels import cupti_wheel

ABI = ROOT / "collector/agent/cupti/cupti_abi.h"
VALUES = {
    "SUCCESS": "CUPTI_SUCCESS",
    "INVALID_PARAMETER": "CUPTI_ERROR_INVALID_PARAMETER",
    "NO_MORE_RECORDS": "CUPTI_ERROR_MAX_LIMIT_REACHED",
    "OTHER_SUBSCRIBER": "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED",
    "FLUSH_FORCED": "CUPTI_ACTIVITY_FLAG_FLUSH_FORCED",
    "POOL_BUFFER_SIZE": "CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE",
    "DOMAIN_DRIVER": "CUPTI_CB_DOMAIN_DRIVER_API",
    "DOMAIN_RESOURCE": "CUPTI_CB_DOMAIN_RESOURCE",
    "GRAPH_CREATED": "CUPTI_CBID_RESOURCE_GRAPH_CREATED",
    "GRAPH_NODE_CREATED": "CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED",
    "GRAPH_NODE_CLONED": "CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED",
    "RESOURCE_DESCRIPTOR": "offsetof(CUpti_ResourceData, resourceDescriptor)",
    "GRAPH_NODE": "offsetof(CUpti_GraphData, node)",
    "GRAPH_ORIGINAL_NODE": "offsetof(CUpti_GraphData, originalNode)",
    "KIND_DRIVER_CALL": "CUPTI_ACTIVITY_KIND_DRIVER",
    "KIND_RUNTIME_CALL": "CUPTI_ACTIVITY_KIND_RUNTIME",
    "KIND_EXTERNAL_ID": "CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION",
    "EXTERNAL_KIND": "CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2",
    "EXTERNAL_OWNER": "offsetof(CUpti_ActivityExternalCorrelation, externalKind)",
    "EXTERNAL_ID": "offsetof(CUpti_ActivityExternalCorrelation, externalId)",
    "EXTERNAL_CORRELATION": "offsetof(CUpti_ActivityExternalCorrelation, correlationId)",
    "SITE_ENTER": "CUPTI_API_ENTER",
    "CALL_SITE": "offsetof(CUpti_CallbackData, callbackSite)",
    "CALL_NAME": "offsetof(CUpti_CallbackData, functionName)",
    "CALL_RESULT": "offsetof(CUpti_CallbackData, functionReturnValue)",
    "CALL_ARGUMENTS": "offsetof(CUpti_CallbackData, functionParams)",
    "CALL_SYMBOL": "offsetof(CUpti_CallbackData, symbolName)",
    "LAUNCH_GRID": "offsetof(cuLaunchKernel_params, gridDimX)",
    "LAUNCH_GRID + 12": "offsetof(cuLaunchKernel_ptsz_params, blockDimX)",
    "LAUNCH_STREAM": "offsetof(cuLaunchKernel_params, hStream)",
    "LAUNCH_CONFIG": "offsetof(cuLaunchKernelEx_params, config)",
    "CONFIG_GRID": "offsetof(CUlaunchConfig, gridDimX)",
    "CONFIG_GRID + 12": "offsetof(CUlaunchConfig, blockDimX)",
    "CONFIG_STREAM": "offsetof(CUlaunchConfig, hStream)",
    "CALL_CONTEXT": "offsetof(CUpti_CallbackData, context)",
    "CALL_SCRATCH": "offsetof(CUpti_CallbackData, correlationData)",
    "CALL_CORRELATION": "offsetof(CUpti_CallbackData, correlationId)",
    "KIND_COPY": "CUPTI_ACTIVITY_KIND_MEMCPY",
    "KIND_MEMSET": "CUPTI_ACTIVITY_KIND_MEMSET",
    "KIND_KERNEL": "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL",
    "KIND_PEER_COPY": "CUPTI_ACTIVITY_KIND_MEMCPY2",
    "KIND_PROBE": "CUPTI_ACTIVITY_KIND_OPENACC_OTHER",
}
RELEASES = (
    "OLDEST_VERSION",
    "NEWEST_WITHOUT_RACE",
    "OLDEST_TO_DISABLE_AT_ONCE",
    "OLDEST_TO_KEEP_POOL",
    "OLDEST_TO_FINALIZE",
)
KERNEL, PEER = ["Kernel"], ["MemcpyPtoP"]
LOCAL, COPIES = ["Memcpy", "Memset"], ["Memcpy", *PEER]
# constant: (records, field, bytes that the agent reads)
FIELDS = {
    "START": (KERNEL + LOCAL + PEER, "start", 8),
    "END": (KERNEL + LOCAL + PEER, "end", 8),
    "KERNEL_REGISTERS": (KERNEL, "registersPerThread", 2),
    "KERNEL_DEVICE": (KERNEL, "deviceId", 4),
    "KERNEL_CONTEXT": (KERNEL, "contextId", 4),
    "KERNEL_STREAM": (KERNEL, "streamId", 4),
    "KERNEL_GRID": (KERNEL, "gridX", 4),
    "KERNEL_GRID + 8": (KERNEL, "gridZ", 4),
    "KERNEL_BLOCK": (KERNEL, "blockX", 4),
    "KERNEL_BLOCK + 8": (KERNEL, "blockZ", 4),
    "KERNEL_STATIC_SHARED": (KERNEL, "staticSharedMemory", 4),
    "KERNEL_DYNAMIC_SHARED": (KERNEL, "dynamicSharedMemory", 4),
    "KERNEL_CORRELATION": (KERNEL, "correlationId", 4),
    "KERNEL_NAME": (KERNEL, "name", 8),
    "KERNEL_NODE": (KERNEL, "graphNodeId", 8),
    "KERNEL_GRAPH": (KERNEL, "graphId", 4),
    "MEMORY_BYTES": (LOCAL + PEER, "bytes", 8),
    "MEMORY_DEVICE": (LOCAL + PEER, "deviceId", 4),
    "MEMORY_CONTEXT": (LOCAL + PEER, "contextId", 4),
    "MEMORY_STREAM": (LOCAL + PEER, "streamId", 4),
    "MEMORY_CORRELATION": (LOCAL, "correlationId", 4),
    "MEMORY_NODE": (LOCAL, "graphNodeId", 8),
    "MEMORY_GRAPH": (LOCAL, "graphId", 4),
    "COPY_DIRECTION": (COPIES, "copyKind", 1),
    "COPY_SOURCE": (COPIES, "srcKind", 1),
    "COPY_DESTINATION": (COPIES, "dstKind", 1),
    "PEER_CORRELATION": (PEER, "correlationId", 4),
    "PEER_NODE": (PEER, "graphNodeId", 8),
    "PEER_GRAPH": (PEER, "graphId", 4),
}


def test_every_constant_is_checked():
    checked = {*VALUES, *FIELDS, *RELEASES}
    assert set(re.findall(r"ABI_(\w+) =", ABI.read_text())) <= checked


def claims(header):
    yield "ABI_OLDEST_VERSION <= CUPTI_API_VERSION"
    yield from (f"(int)ABI_{ours} == (int){theirs}" for ours, theirs in VALUES.items())
    for constant, (kinds, field, size) in FIELDS.items():
        for kind in kinds:
            newest = max(map(int, re.findall(rf"}} CUpti_Activity{kind}(\d+);", header)))
            record = f"CUpti_Activity{kind}{newest}"
            yield f"offsetof({record}, {field}) == ABI_{constant}"
            yield f"sizeof((({record} *)0)->{field}) == {size}"
    for prefix, words in (("MEMCPY", decode._COPY_DIRECTIONS), ("MEMORY", decode._MEMORY_KINDS)):
        for value, word in enumerate(words, 1):
            yield f"CUPTI_ACTIVITY_{prefix}_KIND_{word.upper().replace(' ', '_')} == {value}"


@pytest.mark.parametrize("release", ["11.8", "12", "13"])
def test_offsets_match_nvidias_headers(release, tmp_path):
    wheels = cupti_wheel(release)
    (header,) = wheels.rglob("cupti_activity.h")
    # The real one needs the compiler's wheel too, and no record depends on it.
    (tmp_path / "builtin_types.h").write_text("typedef struct CUstream_st *cudaStream_t;\n")
    includes = ["stddef.h", "cupti_activity.h", "cupti_version.h", "generated_cuda_meta.h", ABI]
    folders = [f"-I{folder}" for folder in (tmp_path, *wheels.rglob("include"))]
    flags = *folders, "-D__CUDA_API_VERSION_INTERNAL", "-w"
    assert_claims(tmp_path, includes, claims(header.read_text()), *flags)
