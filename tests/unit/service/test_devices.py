"""What the monitor adds to a capture's devices."""

import pytest
from msgspec.structs import replace

from gputop.model.capture import CaptureInfo, CaptureRoute, Device
from gputop.model.gpu import Gpu, MigInstance
from gputop.model.snapshot import Process, Snapshot
from gputop.service.server.devices import annotate_devices

INSTANCES = (
    MigInstance(1, 0, "MIG-a", "3g.40gb", sm_count=42),
    MigInstance(2, 0, "MIG-b", "1c.2g.20gb", sm_count=14),
    MigInstance(2, 1, "MIG-c", "1c.2g.20gb"),
)
SNAPSHOT = Snapshot(
    time=0,
    host="n1",
    gpus=(
        Gpu(0, "GPU-0", "A100", sm_count=108),
        Gpu(1, "GPU-1", "A100", sm_count=108, mig_enabled=True, mig_instances=INSTANCES),
    ),
    processes=(
        Process(10, 0, sm_pct=50),
        Process(11, 0, sm_pct=40),
        Process(20, 1, gpu_instance=1, compute_instance=0),
        Process(21, 1, gpu_instance=1, compute_instance=0),
        Process(30, 1, gpu_instance=2, compute_instance=0),
        Process(40, 1, gpu_instance=2, compute_instance=1),
    ),
)


def capture(pid, uuid):
    return CaptureInfo(pid=pid, start_ns=0, end_ns=1, devices=(Device(0, uuid),))


@pytest.mark.parametrize(
    ("pid", "uuid", "expected"),
    [
        (10, "GPU-0", Device(0, "GPU-0", "A100", 0, 108, True)),
        (20, "GPU-a", Device(0, "MIG-a", "A100 MIG 3g.40gb", 1, 42, True)),
        (99, "GPU-b", Device(0, "MIG-b", "A100 MIG 1c.2g.20gb", 1, 14, False)),
        (40, "GPU-c", Device(0, "MIG-c", "A100 MIG 1c.2g.20gb", 1, None, False)),
        (30, "GPU-1", Device(0, "GPU-1", "A100 MIG 1c.2g.20gb", 1, 14, False)),
        (99, "GPU-1", Device(0, "GPU-1", "A100", 1, None, None)),
        (10, "GPU-x", Device(0, "GPU-x")),
        (10, None, Device(0)),
    ],
)
def test_an_instance_never_gets_its_gpus_sm_count(pid, uuid, expected):
    info = annotate_devices(capture(pid, uuid), SNAPSHOT)
    assert (info.host, info.devices) == ("n1", (expected,))


@pytest.mark.parametrize(("pid", "gpu", "shared"), [(10, 0, True), (20, 1, True), (30, 1, False)])
def test_kineto_keeps_its_own_sm_count(pid, gpu, shared):
    info = replace(capture(pid, None), via=CaptureRoute.KINETO, devices=())
    assert annotate_devices(info, SNAPSHOT).devices == (Device(0, gpu=gpu, shared=shared),)
