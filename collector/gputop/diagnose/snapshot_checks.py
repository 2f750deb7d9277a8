"""The checks of `gputop doctor` that read a snapshot: the driver, the GPUs and a job's activity."""

from collections.abc import Iterator

from gputop.base.units import format_count
from gputop.diagnose import hang
from gputop.errors.failure import make_failure
from gputop.model.check import Check, CheckStatus
from gputop.model.diagnosis import GpuActivity
from gputop.model.gpu import Severity
from gputop.model.snapshot import Snapshot


def check_gpus(snapshot: Snapshot) -> Iterator[Check]:
    """Check the driver, then each GPU's health, then which metrics are missing."""
    if snapshot.error:
        yield Check.from_failure("driver", snapshot.error)
        return
    versions = f"{snapshot.driver_version}, for CUDA up to {snapshot.cuda_version}"
    count = format_count(len(snapshot.gpus), "GPU")
    if any(gpu.source in ("nvml", None) for gpu in snapshot.gpus):
        yield Check("driver", CheckStatus.OK, f"Release {versions}, with {count}.")
    else:
        limit = "Without NVIDIA's driver, only PyTorch can be captured: gputop run --kineto"
        yield Check("driver", CheckStatus.WARNING, f"{count} to watch. {limit}")
    for warning in snapshot.warnings:
        yield Check("driver", CheckStatus.FAILED, warning)
    for gpu in snapshot.gpus:
        if gpu.error:
            yield Check(f"GPU {gpu.index}", CheckStatus.FAILED, gpu.error)
    for gpu in snapshot.gpus:
        for alert in gpu.alerts:
            if alert.severity != Severity.INFO:
                yield Check(f"GPU {gpu.index}", CheckStatus.WARNING, alert.message)
    for note in dict.fromkeys(note for gpu in snapshot.gpus for note in gpu.notes):
        yield Check("figures", CheckStatus.UNKNOWN, note)


def check_activity(snapshot: Snapshot, pid: int) -> Check:
    """Check whether a process is running kernels, or seems to be hung."""
    shares = [process.sm_pct for process in snapshot.processes if process.pid == pid]
    activity = hang.classify_activity(snapshot, pid)
    if activity is GpuActivity.BUSY:
        message = "Its GPU is busy. Only a capture shows whether hung."
        return Check("activity", CheckStatus.UNKNOWN, message)
    if activity is GpuActivity.SPINNING:
        message = "Its GPU is busy with no memory traffic: tiny kernels, or a hung collective."
        failure = hang.stuck_failure(hang.diagnose(pid, activity, stacks=True))
        return Check("activity", CheckStatus.WARNING, message, failure)
    if activity is GpuActivity.WORKING or any(shares):
        return Check("activity", CheckStatus.OK, "It is running kernels.")
    if not shares or None in shares:
        message = "The driver does not say whether it is running kernels."
        return Check("activity", CheckStatus.UNKNOWN, message)
    failure = make_failure("no_kernels", pid=pid, window="the last second")
    return Check.from_failure("activity", failure, CheckStatus.WARNING)
