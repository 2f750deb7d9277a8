"""The table of names, against real ones."""

import pytest

from gputop.kernels.kinds import NAME_TABLE, NameKind, has_kind, may_wait_for_peers
from tests.support.paths import DATA

LINES = (DATA / "kernel_names.tsv").read_text().splitlines()
LABELLED = [line.split("\t") for line in LINES if not line.startswith("#")]


def kinds_of(name):
    return {kind.name.lower() for kind in NameKind if has_kind(name, kind)}


@pytest.mark.parametrize(("labels", "name"), LABELLED, ids=lambda text: text[:60])
def test_a_captured_name_has_its_kinds_and_no_other(labels, name):
    assert kinds_of(name) == set(labels.split()) - {"-"}


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("rcclGenericKernel", "collective"),
        ("one_shot_all_reduce", "collective"),
        ("small_reduce", ""),
        ("ncclCheckForNaN", ""),
        ("multimem_barrier_kernel", "peer_wait"),
        ("__amd_rocclr_copyBuffer", "memory_kernel"),
        ("paged_attention_v1_kernel", "serving"),
        ("Kernel Execution", "unnamed"),
        ("Kernel Execution 2", ""),
        ("CopyDeviceToHost", "rocm_copy rocm_dtoh"),
        ("FillBuffer", "rocm_memset"),
        ("cudaStreamSynchronize", "api_call sync_call"),
        ("cuMemFree_v2", "api_call sync_call"),
        ("cudaFreeAsync", "api_call"),
        ("cudaLaunchKernel", "api_call kernel_launch_call any_launch_call"),
        ("hipGraphLaunch", "api_call graph_launch_call any_launch_call any_graph_launch_call"),
        ("MmBackward0", "autograd training"),
        ("aten::_local_scalar_dense", "tensor_item"),
        ("ProfilerStep#12", "profiler_step numbered_profiler_step"),
        ("python pretrain.py", "mentions_training"),
        ("python constraints.py", ""),
        ("uvicorn app:main", "server_command"),
    ],
)
def test_kinds_that_no_capture_holds(name, labels):
    assert kinds_of(name) == set(labels.split())


def test_every_kind_has_a_row():
    """A kind without one would match every name."""
    assert {row.kind for row in NAME_TABLE} == set(NameKind)


def test_more_kernels_than_collectives_wait_for_peers():
    names = ["ncclDevKernel_Broadcast", "put_signal_kernel", "gemm"]
    assert [may_wait_for_peers(name) for name in names] == [True, True, False]
