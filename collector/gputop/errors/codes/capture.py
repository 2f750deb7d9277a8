"""The failures of finding a process, attaching to it and recording it."""

CAPTURE_FAILURES = {
    "only_recorded": (
        "Process {pid} is only in a recording, which holds nothing more of it.",
        "Run gputop on the job's host, without --demo or --replay.",
    ),
    "process_stuck": (
        "Process {pid} is stuck in the kernel, so its memory cannot be read.",
        "Look for Xid errors or a hung file system in dmesg, and try again.",
    ),
    "not_yours": (
        "You may not {action} process {pid}.",
        "Only its owner or root may. Run gputop as that user, or with sudo.",
    ),
    "privileged_process": (
        "gputop will not {action} process {pid}: it has privileges beyond its user's, another "
        "group, or has made itself undumpable.",
        "Start the job as an ordinary process, or run: sudo gputop capture {pid} --via agent",
    ),
    "no_process": (
        "None of your processes is using a GPU.",
        "Start the job first, or name a process: gputop capture {there}PID",
    ),
    "several_processes": (
        "Several of your processes are using a GPU:\n{choices}",
        "Name one or more: gputop capture {there}PID",
    ),
    "end_not_seen": (
        "There is no process {pid}, and no collector saw it end.",
        "To have a job's end explained afterwards, keep this running: gputop serve\n"
        "For this one, see its log, and dmesg for Xid errors and kills for memory.",
    ),
    "no_such_process": (
        "There is no process {pid}; it may have ended.",
        "gputop --once lists the processes that use a GPU.",
    ),
    "unverified_process": (
        "The driver's pid {pid} names no process here ({cause}).",
        "Choose the job by its local pid, or run gputop on the host as root.",
    ),
    "own_process": (
        "Process {pid} is this one, and a process cannot attach to itself.",
        "Use gputop.trace() here, or capture it from another process: gputop capture {pid}",
    ),
    "not_cuda": (
        "Process {pid} has not started CUDA.",
        "Wait until it uses the GPU. gputop --once lists the processes that do.",
    ),
    "launcher": (
        "Process {pid} does not use a GPU itself, but its children do.",
        "Capture them together: gputop capture {children}",
    ),
    "not_permitted": ("You may not attach to process {pid}: {cause}.", "{fix}"),
    "debugger_attached": (
        "Process {pid} is being traced by process {tracer}.",
        "Detach that debugger or tracer, then capture again.",
    ),
    "process_stopped": ("Process {pid} is stopped.", "Resume it first: kill -CONT {pid}"),
    "no_safe_thread": (
        "The CUDA driver's thread in process {pid} is not at rest, so it cannot be borrowed.",
        "Try again once the job has finished starting up or loading libraries.",
    ),
    "unsupported_process": ("The agent cannot be loaded into process {pid}: {cause}.", "{fix}"),
    "agent_not_loaded": (
        "Process {pid} has not loaded the agent in time.",
        "If it is busy loading a library, the agent follows when that ends: try again then. "
        "Otherwise it has run out of threads or descriptors, or a policy (SELinux, AppArmor, "
        "seccomp, vm.memfd_noexec) forbids it to run code from a memfd.",
    ),
    "agent_mismatch": (
        "Process {pid} holds the agent of another gputop release (agent version {version}).",
        "Capture it with that release, or restart the job.",
    ),
    "agent_silent": (
        "The agent in process {pid} stopped answering while {stage}.",
        "The job or its GPU may be hung: check nvidia-smi and dmesg, then try again.",
    ),
    "driver_crowded": (
        "The threads of process {pid} call CUDA without a pause, so CUPTI could not attach.",
        "The job runs on, and CUPTI attaches at its next pause. Capture again then.",
    ),
    "capture_running": (
        "Process {pid} is already being captured.",
        "Wait for that capture to end, then try again.",
    ),
    "capture_interrupted": (
        "gputop was held up for so long that the agent in process {pid} gave the capture up.",
        "Capture again, and do not suspend gputop meanwhile.",
    ),
    "profiler_busy": (
        "Another profiler is at work in process {pid}, such as torch.profiler, JAX's, Nsight or "
        "cuda-gdb, and CUPTI serves one at a time.",
        "Use that profiler's trace, capture once its profile has ended, or start the job "
        "without it.",
    ),
    "kernels_may_wait": (
        "Process {pid} was left alone: its kernels run long while doing little, so they may be "
        "waiting for its next CUDA call. Attaching holds that call back, which would hang it.",
        "If they only compute, trace them from the job's start: gputop run --capture -- COMMAND",
    ),
    "drain_unknown": (
        "Process {pid} was left alone: its GPU never pauses, and whether its kernels end cannot "
        "be seen, because {cause}. Attaching would hang it if one is waiting for the job.",
        "Try again when the GPU is less busy, or trace the job from its start: "
        "gputop run --capture -- COMMAND",
    ),
    "unknown_cupti": (
        "Process {pid} was left alone: it makes CUDA graphs, and this gputop does not know how to "
        "keep its CUPTI (version {version}) from crashing such a job as it attaches.",
        "Upgrade gputop, or trace the job from its start: gputop run --capture -- COMMAND",
    ),
    "graphs_old_cupti": (
        "Process {pid} was left alone, since it uses CUDA graphs and its CUPTI is from before CUDA "
        "13.0 Update 1. A capture could then kill or freeze it.",
        "Run it on CUDA 13, or without graphs, as with vLLM's --enforce-eager.\n"
        "If it has no CUPTI of its own and the driver is 580 or later, its next run can use a "
        "newer one.\nRun: {install}",
    ),
    "no_cupti": (
        "Process {pid} has no CUPTI, NVIDIA's tracing library, and {cause}.",
        "Run: {install}\nOr set GPUTOP_CUPTI to a libcupti.so that the job can read.",
    ),
    "old_cupti": (
        "The CUPTI of process {pid} is older than CUDA 11.8: {path}.",
        "Run the job with CUDA 11.8 or later.",
    ),
    "cupti_error": ("{call} failed in process {pid} with CUPTI error {status}.", "{fix}"),
    "job_out_of_memory": (
        "Process {pid} has no room for the agent's buffers.",
        "Raise its limit on address space by 512 MiB: prlimit --pid {pid} --as=BYTES",
    ),
    "no_kernels": (
        "Process {pid} launched nothing on the GPU in {window}.",
        "It may be loading data, waiting for requests, or waiting for work that it queued "
        "earlier. Try a longer window: gputop capture {pid} -d 5s",
    ),
    "kernels_unfinished": (
        "Process {pid} launched GPU work, but none of it finished in time.",
        "Its kernels are long, deeply queued or hung. "
        "Try a longer window: gputop capture {pid} -d 10s",
    ),
    "no_iterations": (
        "The iterations of process {pid} cannot be counted: {cause}.",
        "An iteration ends with a PyTorch optimizer's step. Capture by time: gputop capture {pid}",
    ),
    "graphs_rebuilt": (
        "Live kernels of process {pid} were stopped. It keeps building new CUDA graphs, and CUPTI "
        "leaks host memory with each that it traces: an estimated 20 MiB so far.",
        "If the job can spare that much more, start them again. "
        "A single capture costs far less: gputop capture {pid}",
    ),
    "cupti_leaks": (
        "Tracing has leaked up to {size} of GPU memory in process {pid}. Live kernels stop at 20M, "
        "and captures at 80M.",
        "Restart the job to free it. Before CUDA 13.2, CUPTI leaks once a long kernel has "
        "outlasted a capture.",
    ),
    "gpu_stuck": (
        "Process {pid} keeps its GPU busy, but none of its kernels was seen to finish. "
        "That is a hung collective, a kernel that waits or runs very long, or a long queue."
        "{waiting}",
        "Compare the ranks below, if there are several: one that is not waiting on its GPU holds "
        "up the others.\n"
        "If the job is only slow, try a longer window: gputop capture {pid} -d 10s\n"
        "A job with a persistent kernel is traced from its start: gputop run --capture -- COMMAND",
    ),
    "clock_stepped": (
        "The system's clock was set during the capture of process {pid}, so its times are wrong.",
        "Capture again.",
    ),
    "job_ended": (
        "Process {pid} ended before any GPU work was recorded.",
        "Capture it earlier in its run.",
    ),
    "not_recorded": (
        "The demo has no capture of process {pid}.",
        "Choose one of {others}.",
    ),
    "command_not_run": (
        "Cannot run {command}: {cause}.",
        "Check its name and permissions, and put it after --, as in: gputop run -- python train.py",
    ),
    "injection_taken": (
        "CUDA_INJECTION64_PATH already names another tool, {path}, and CUDA loads only one.",
        "Run the job without that tool (Nsight sets the variable), or unset the variable.",
    ),
    "delay_too_long": (
        "The command ended before the delay was over, so process {pid} was not recorded.",
        "Shorten --delay, or leave it out to record from the first kernel.",
    ),
    "cuda_not_started": (
        "{command} ended without starting CUDA.",
        "Check that it uses an NVIDIA GPU, and that it passes its environment on to the process "
        "that does; docker run, ssh and sudo do not.",
    ),
}
