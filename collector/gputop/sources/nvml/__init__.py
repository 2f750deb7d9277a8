"""NVIDIA GPUs, through NVML. Any call here may block for ever."""
