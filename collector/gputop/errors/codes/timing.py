"""The failures of `gputop.bench` and `gputop.trace`."""

TIMING_FAILURES = {
    "no_cuda": (
        "CUDA cannot be used in this process: {cause}.",
        "gputop.bench and gputop.trace need an NVIDIA GPU. Check nvidia-smi and "
        "CUDA_VISIBLE_DEVICES; a forked child of a CUDA process cannot use CUDA.",
    ),
    "cuda_error": (
        "{call} failed with {error}.",
        "If that is not for want of memory, an earlier kernel has probably failed. "
        "CUDA_LAUNCH_BLOCKING=1 shows which.",
    ),
    "nothing_launched": (
        "The function launched nothing on the GPU.",
        "Check that its arrays are on the GPU. With JAX, have it return its result.",
    ),
    "not_capturable": (
        "The function cannot be captured in a CUDA graph: {cause}.",
        'Use method="cupti". A graph\'s function must not wait for the GPU, and must launch on '
        "PyTorch's or CuPy's current stream, or on the one given as stream=.",
    ),
}
