"""The failures of reading hardware counters. The capture before them is kept."""

_CHOOSE_OTHERS_FIX = (
    "Choose others with --kernel REGEX, or leave it out for those that take most time."
)

COUNTER_FAILURES = {
    "counters_restricted": (
        "The driver lets only administrators read counters, and process {pid} is not one.",
        "It is the job that needs the right, so sudo gputop does not help. Start the job with "
        "CAP_SYS_ADMIN (docker run --cap-add SYS_ADMIN), or have the operator load the nvidia "
        "module with NVreg_RestrictProfilingToAdminUsers=0.",
    ),
    "counters_busy": (
        "Another tool holds the counters of the GPU of process {pid}: DCGM, Nsight, or a capture "
        "of another process on that GPU.",
        "Wait for it to end. DCGM lends them out between dcgmi profile --pause and --resume.",
    ),
    "counters_old_cupti": (
        "The CUPTI of process {pid} is too old to read this GPU's counters.",
        "Run the job with CUDA 12.6 or later, and no older than the GPU.",
    ),
    "counters_old_driver": (
        "The driver is too old to read counters without the risk of hanging process {pid}.",
        "Upgrade it to release 555 or later.",
    ),
    "counters_after_profiler": (
        "Counters need CUPTI's one subscription, and in process {pid} PyTorch has kept it since "
        "torch.profiler ran.",
        "Read them in a run of the job that does not use torch.profiler.",
    ),
    "counters_no_library": (
        "Process {pid} cannot load libnvperf_host.so, which CUPTI needs for counters.",
        "It comes with CUPTI, and must be beside the libcupti that the job uses. Install a whole "
        "CUPTI where the job runs, as with pip install {wheel}, and restart the job.",
    ),
    "counters_mig": (
        "Process {pid} runs on a MIG instance, whose counters CUPTI could not read.",
        "Run it on a whole GPU, or on a compute instance that has its GPU instance to itself.",
    ),
    "counters_unreadable": (
        "CUPTI measured kernels of process {pid}, but gave no values.",
        "MPS and virtual GPUs can hide the counters. Try the job on a whole GPU of its own.",
    ),
    "unknown_metric": ("This GPU has no metric called {metric}.", "{fix}"),
    "metric_needs_passes": (
        "{metric} needs {passes} passes, and gputop never runs a kernel of a live job again.",
        "Ask for the counters that it is made of, which are read from separate launches, or run "
        "a copy of the job under Nsight Compute.",
    ),
    "counters_only_graphs": (
        "{which} of process {pid} run only inside CUDA graphs, where CUPTI reads no counters.",
        "Run the job with graphs off for the measurement (vLLM: --enforce-eager; PyTorch: no "
        "reduce-overhead mode).",
    ),
    "counters_only_communication": (
        "{which} of process {pid} are communication kernels, which could hang if they were held.",
        _CHOOSE_OTHERS_FIX,
    ),
    "no_such_kernel": (
        "No kernel of process {pid} matches {pattern}. The busiest are: {names}.",
        _CHOOSE_OTHERS_FIX,
    ),
    "kernels_not_launched": (
        "Process {pid} launched no kernel that could be measured while gputop waited.",
        "A kernel must come again at the same shape, and not as a cooperative launch. For a slow "
        "step, lengthen the window with -d.",
    ),
    "counters_gpu_busy": (
        "The GPU of process {pid} did not run out of work within the hold, and a kernel can only "
        "be measured alone.",
        "If the job queues its work far ahead, allow more with --hold 10s. A job with a "
        "persistent kernel cannot be measured.",
    ),
    "counters_graph_building": (
        "Process {pid} was building CUDA graphs, which measuring would have spoiled.",
        "Try again once it has finished starting up.",
    ),
    "counters_interrupted": (
        "Process {pid} ended, or began a long kernel or its own profiler, before a kernel was "
        "measured.",
        "Capture it earlier in its run, or without that profiler. For a short script: "
        "gputop run --capture --counters -- COMMAND",
    ),
    "hold_too_short": (
        "No kernel of process {pid} could be measured within the hold of {hold}.",
        "Allow more with --hold, as in --hold 10s.",
    ),
}
