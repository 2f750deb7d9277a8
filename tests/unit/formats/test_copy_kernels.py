"""ROCm's copies and fills are never counted as kernels."""

import pytest

from gputop.formats.file import read_file
from gputop.model.trace import EventKind
from tests.fakes.machine import ROOT
from tests.support.chrome_files import document, kernel, opened

CSV_HEAD = "Kind,Agent_Id,Queue_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\n"


def test_jax_on_rocm():
    (trace,) = read_file(ROOT / "tests/data/cases/jax_copies_counted_as_kernels.json")
    kernels, copies = (trace.take(trace.kind == k) for k in (EventKind.KERNEL, EventKind.COPY))
    assert (len(kernels), (kernels.end - kernels.start).sum()) == (15, 12_000_000)
    assert copies.bytes.tolist() == [1 << 20] * 40


@pytest.mark.parametrize(
    "write",
    [
        lambda name: document([kernel(name)]),
        lambda name: f"{CSV_HEAD}KERNEL_DISPATCH,1,1,{name},1,10,20\n".encode(),
    ],
    ids=["Kineto", "rocprofv3"],
)
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("__amd_rocclr_copyBuffer", EventKind.COPY),
        ("__amd_rocclr_copyBufferRectAligned.kd", EventKind.COPY),
        ("MEMORY_COPY_HOST_TO_DEVICE", EventKind.COPY),
        ("CopyDeviceToHost2D", EventKind.COPY),
        ("__amd_rocclr_fillBufferAligned2D", EventKind.MEMSET),
        ("FillBuffer", EventKind.MEMSET),
        ("__amd_rocclr_streamOpsWait", EventKind.KERNEL),
        ("my_copyBuffer", EventKind.KERNEL),
    ],
)
def test_the_name_decides(tmp_path, write, name, kind):
    assert opened(tmp_path, write(name)).kind.tolist() == [kind]
