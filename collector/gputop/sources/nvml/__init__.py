"""NVIDIA GPUs, through NVML. Any call here may block for ever."""

from gputop.sources.nvml.driver import open_driver as open_driver  # SHIM
