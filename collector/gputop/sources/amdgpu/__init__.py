"""AMD GPUs, from the driver's files in sysfs and procfs. No ROCm library is needed."""

from gputop.sources.amdgpu.card import AmdGpu, find_amd_gpus

__all__ = ["AmdGpu", "find_amd_gpus"]
