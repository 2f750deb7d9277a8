"""Starts NVML, or says which step failed."""

from dataclasses import dataclass

from gputop.errors.failure import GputopError
from gputop.sources.nvml.calls import call_or_none, decode_text, pynvml

_NO_DRIVER_CAUSES = {12: "libnvidia-ml.so.1 is missing", 9: "its kernel module is not loaded"}
_VERSION_MISMATCH = 18


@dataclass(frozen=True)
class DriverInfo:
    version: str | None
    cuda_version: str | None
    gpu_count: int


def open_driver() -> DriverInfo:
    if not hasattr(pynvml, "nvmlDeviceGetComputeRunningProcesses_v3"):
        raise GputopError("binding_outdated", path=getattr(pynvml, "__file__", "no path"))
    step = "would not start"
    try:
        pynvml.nvmlInit()
        step = "started, but would not count its GPUs"
        count = pynvml.nvmlDeviceGetCount()
        cuda = call_or_none("nvmlSystemGetCudaDriverVersion")
        version = decode_text(call_or_none("nvmlSystemGetDriverVersion"))
    except pynvml.NVMLError as error:
        if error.value in _NO_DRIVER_CAUSES:
            raise GputopError("no_driver", cause=_NO_DRIVER_CAUSES[error.value]) from None
        if error.value == _VERSION_MISMATCH:
            raise GputopError("driver_mismatch") from None
        raise GputopError("driver_error", cause=f"{step} ({error})") from None
    if not count:
        raise GputopError("no_gpu")
    return DriverInfo(version, cuda and f"{cuda // 1000}.{cuda % 1000 // 10}", count)
