"""NVIDIA GPUs, through NVML. Any call here may block for ever."""

from gputop.sources.nvml.driver import DriverInfo, open_driver
from gputop.sources.nvml.gpu import GPU_FIX, NvmlGpu
from gputop.sources.reading import GpuReading

__all__ = ["GPU_FIX", "DriverInfo", "GpuReading", "NvmlGpu", "open_driver"]
