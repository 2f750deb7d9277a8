"""Adds what the monitor knows of a GPU or a MIG instance to a capture's devices."""

from msgspec.structs import replace

from gputop.model.capture import CaptureInfo, CaptureRoute, Device
from gputop.model.gpu import Gpu, MigInstance
from gputop.model.snapshot import Process, Snapshot


def _runs_on(process: Process, gpu: Gpu, instance: MigInstance | None) -> bool:
    ids = process.gpu_instance, process.compute_instance
    return process.gpu == gpu.index and (
        instance is None or ids == (instance.gpu_instance, instance.compute_instance)
    )


def _find_mig_instance(snapshot: Snapshot, gpu: Gpu, pid: int) -> MigInstance | None:
    """Return the instance on which the driver lists the process, if there is just one."""
    rows = [process for process in snapshot.processes if process.pid == pid]
    found = [each for each in gpu.mig_instances if any(_runs_on(row, gpu, each) for row in rows)]
    return found[0] if len(found) == 1 else None


def _is_shared(snapshot: Snapshot, gpu: Gpu, instance: MigInstance | None) -> bool | None:
    """Return whether several processes run there. Pids are not compared: a container's differ."""
    processes = [process for process in snapshot.processes if _runs_on(process, gpu, instance)]
    if not gpu.mig_enabled:
        return sum(bool(process.sm_pct) for process in processes) > 1
    # Under MIG the driver gives no share for a process, so each one on the instance counts.
    return len(processes) > 1 if instance else None


def _annotate_device(
    device: Device, snapshot: Snapshot, gpu: Gpu, instance: MigInstance | None
) -> Device:
    name = gpu.name
    sm_count = None if gpu.mig_enabled else gpu.sm_count
    if instance:
        sm_count = instance.sm_count
        if name and instance.profile:
            name = f"{name} MIG {instance.profile}"  # as CUDA names it
    shared = _is_shared(snapshot, gpu, instance)
    return replace(device, name=name, gpu=gpu.index, sm_count=sm_count, shared=shared)


def _match_device(device: Device, snapshot: Snapshot, pid: int) -> Device:
    if not device.uuid:
        return device
    # A capture spells every UUID GPU-..., and NVML spells an instance's MIG-...
    mig_uuid = f"MIG-{device.uuid.removeprefix('GPU-')}"
    for gpu in snapshot.gpus:
        if gpu.uuid == device.uuid:
            return _annotate_device(device, snapshot, gpu, _find_mig_instance(snapshot, gpu, pid))
        for instance in gpu.mig_instances:
            if instance.uuid == mig_uuid:
                return _annotate_device(replace(device, uuid=mig_uuid), snapshot, gpu, instance)
    return device


def annotate_devices(info: CaptureInfo, snapshot: Snapshot | None) -> CaptureInfo:
    """Add the host's name, and each device's name, index, SM count and whether it is shared."""
    if snapshot is None:
        return info
    devices = tuple(_match_device(device, snapshot, info.pid) for device in info.devices)
    used = {process.gpu for process in snapshot.processes if process.pid == info.pid}
    gpus = [gpu for gpu in snapshot.gpus if gpu.index in used]
    # Kineto's file has the name and SM count that the job sees, but no UUID to tell GPUs apart.
    if info.via == CaptureRoute.KINETO and len(gpus) == 1:
        instance = _find_mig_instance(snapshot, gpus[0], info.pid)
        devices = (Device(0, gpu=gpus[0].index, shared=_is_shared(snapshot, gpus[0], instance)),)
    return replace(info, host=snapshot.host, devices=devices)
