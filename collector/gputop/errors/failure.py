"""Every way in which gputop can fail, each with its fix."""

import msgspec

from gputop.base.text import safe_text
from gputop.errors.counters import COUNTER_FAILURES
from gputop.errors.fleet import FLEET_FAILURES
from gputop.errors.kineto import KINETO_FAILURES

_REPORT_BUG_FIX = "Please report this, with the versions of gputop and of the driver."

# code: (message, fix). docs/capture.md lists the codes.
FAILURES: dict[str, tuple[str, str]] = {
    "no_driver": (
        "No NVIDIA driver was found: {cause}.",
        "Install the driver, or start the container with --gpus all. "
        "To look around without a GPU, run: gputop --demo",
    ),
    "driver_mismatch": (
        "The NVIDIA kernel module and its library are of different versions.",
        "The driver was upgraded while the old one was loaded. Reboot, or reload the nvidia "
        "kernel modules; in a container, remove the image's own copy of libnvidia-ml.",
    ),
    "driver_error": (
        "The NVIDIA driver {cause}.",
        "Check that nvidia-smi works and that you may open /dev/nvidiactl; "
        "dmesg shows the driver's own errors.",
    ),
    "binding_outdated": (
        "The pynvml module at {path} is too old, or is not NVIDIA's.",
        "Several packages install a module of that name. Run: pip uninstall -y pynvml "
        "nvidia-ml-py3 py3nvml && pip install --force-reinstall nvidia-ml-py",
    ),
    "no_gpu": (
        "The NVIDIA driver reports no GPU.",
        "In a container or a Slurm job, ask for one (--gpus). "
        "To look around without a GPU, run: gputop --demo",
    ),
    "no_such_gpu": ("There is no GPU {index}.", "Choose from: {choices}."),
    "no_collector": (
        "No collector answers at {path}: {cause}.",
        "Start one with gputop serve, or leave out --socket and gputop runs its own.",
    ),
    "collector_lost": (
        "The connection to the collector ended: {cause}.",
        "Start gputop serve again, or run gputop without it.",
    ),
    "collector_silent": (
        "The collector has sent no data since {time}, so its figures are stale.",
        "It is stopped or overloaded. If it is stopped, resume it: kill -CONT {pid}",
    ),
    "no_thread": (
        "gputop could not start a thread.",
        "It is short of memory, or at its limit on processes (ulimit -u, or TasksMax under "
        "systemd). Free some or raise the limit, and try again.",
    ),
    "untrusted_socket": (
        "{path} is open to another user, so it was not used.",
        "Remove it, or choose a private place with --socket.",
    ),
    "socket_unusable": (
        "Cannot listen at {path}: {cause}.",
        "Stop what is using that path, or choose another with --socket.",
    ),
    "protocol_mismatch": (
        "The collector speaks protocol {theirs}, and this gputop speaks {ours}.",
        "Restart gputop serve from the same installation as this command.",
    ),
    "collector_outdated": (
        "The collector is of an earlier release, whose captures can hang or crash a job.",
        "Restart gputop serve from the same installation as this command. On another host, "
        "upgrade gputop there.",
    ),
    "collector_too_old": (
        "The running collector is of an earlier release, which cannot {deed}.",
        "Restart gputop serve from the same installation as this command.",
    ),
    "bad_config": ("In {path}: {cause}.", "{fix}"),
    "bad_recording": (
        "{path} cannot be replayed: {cause}.",
        "A recording is the output of gputop --json, which may be gzipped or indented.",
    ),
    "only_recorded": (
        "Process {pid} is only in a recording, which holds nothing more of it.",
        "Run gputop on the job's host, without --demo or --replay.",
    ),
    "process_stuck": (
        "Process {pid} is stuck in the kernel, so its memory cannot be read.",
        "Look for Xid errors or a hung file system in dmesg, and try again.",
    ),
    "not_yours": (
        "You may not {deed} process {pid}.",
        "Only its owner or root may. Run gputop as that user, or with sudo.",
    ),
    "privileged_process": (
        "gputop will not {deed} process {pid}: it has privileges beyond its user's, another "
        "group, or has made itself undumpable.",
        "Start the job as an ordinary process, or run: sudo gputop capture {pid} --via agent",
    ),
    "too_many": (
        "The collector takes at most {limit} {what} at once.",
        "Wait for some to end, then try again.",
    ),
    "worker_failed": (
        "The shared collector could not act with the rights of uid {uid}: {cause}.",
        "It needs CAP_SETUID and CAP_SETGID, and an installation that every user can read. "
        "Its log may say more.",
    ),
    "port_unusable": (
        "Cannot listen on port {port}: {cause}.",
        "Stop what has that port, which may be dynolog, or choose another with --dyno-port.",
    ),
    "bad_request": ("The request was refused: {cause}.", "See docs/formats.md for the limits."),
    "no_process": (
        "None of your processes is using a GPU.",
        "Start the job first, or name a process: gputop capture {there}PID",
    ),
    "several_processes": (
        "Several of your processes are using a GPU:\n{choices}",
        "Name one or more: gputop capture {there}PID",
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
        "Process {pid} holds the agent of another gputop release (link version {version}).",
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
    "graphs_rebuilt": (
        "Live kernels of process {pid} were stopped. It keeps building new CUDA graphs, and CUPTI "
        "leaks host memory with each that it traces: an estimated 20 MiB so far.",
        "If the job can spare that much more, start them again. "
        "A single capture costs far less: gputop capture {pid}",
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
    **KINETO_FAILURES,
    **COUNTER_FAILURES,
    **FLEET_FAILURES,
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
    "output_unwritable": (
        "Cannot write {path}: {cause}.",
        "Mend that, or choose another file with -o FILE.",
    ),
    "output_exists": (
        "Will not write to {path}: {cause}.",
        "Choose another name, or overrule this with --force (in Python, force=True).",
    ),
    "output_diverted": (
        "Could not write {path}: {cause}. It was saved as {other} instead.",
        "Use that file, or move it to where you want it.",
    ),
    "stdout_unwritable": (
        "Cannot write to standard output: {cause}.",
        "Check where the output goes.",
    ),
    "bad_capture": (
        "{path} cannot be read as a gputop capture: {cause}.",
        "Check that the file is whole, and that this gputop is no older than the one that made it.",
    ),
    "trace_unreadable": ("Cannot read {path}: {cause}.", "{fix}"),
    "not_a_trace": (
        "{path} is not a trace that gputop knows: {cause}.",
        "It reads torch.profiler's and JAX's JSON, Nsight Systems SQLite, and ROCm's rocpd, JSON, "
        "kernel CSV and Perfetto files, or a folder of them.",
    ),
    "trace_needs_export": ("{path} is {what}, which gputop does not read.", "Run: {command}"),
    "trace_too_large": ("{path} is past a limit: {limit}.", "{fix}"),
    "extra_missing": (
        "{path} is a Perfetto trace, and reading one needs the perfetto package.",
        "Run: pip install 'gputop-trace[perfetto]'",
    ),
    "nothing_to_show": ("{path} has no events to show.", "{why}"),
    "nothing_to_compare": (
        "{path} holds no kernels, so there is nothing to compare.",
        "gputop report on it says what it holds, and the likely cause.",
    ),
    "not_recorded": (
        "The recording holds no capture of process {pid}.",
        "Choose another process.",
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
    "wrong_usage": ("{cause}", "See: {command} --help"),
    "out_of_memory": (
        "gputop ran out of memory.",
        "Raise the limit (ulimit -v), or use a machine with more memory: a saved trace can be "
        "read anywhere. Or take fewer traces at once, or capture a shorter window with -d.",
    ),
    "system_error": ("A request to the operating system failed: {cause}.", "{fix}"),
    "internal_error": ("gputop met an error of its own: {cause}.", _REPORT_BUG_FIX),
}


class ThreadGroup(msgspec.Struct, frozen=True):
    """Threads of one name that are doing the same."""

    name: str
    state: str
    waits_in: str | None
    count: int

    def line(self) -> str:
        place = f" in {self.waits_in}" if self.waits_in else ""
        return f"{self.count:>3} {self.name:<15}  {self.state}{place}"


class ProcessState(msgspec.Struct, frozen=True, omit_defaults=True):
    pid: int
    command: str
    threads: tuple[ThreadGroup, ...] = ()
    python_stack: tuple[str, ...] = ()
    note: str | None = None  # why there is no stack


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    code: str
    message: str
    fix: str
    processes: tuple[ProcessState, ...] = ()  # a launcher's children, or the ranks of a stuck job
    lasting_cost: str | None = None  # as in CaptureInfo

    def details(self) -> list[str]:
        """The lines that follow the message and the fix."""
        lines = []
        for process in self.processes:
            lines.append(f"{process.pid}  {process.command[:200]}")
            lines += [f"  {threads.line()}" for threads in process.threads]
            lines += [f"    {line}" for line in (*process.python_stack, process.note) if line]
        return lines + ([self.lasting_cost] if self.lasting_cost else [])


def make_failure(code: str, **facts: object) -> Failure:
    """Fill in a row of the table. A list of facts becomes one line each."""
    words = {
        key: "\n".join(map(safe_text, fact)) if isinstance(fact, list) else safe_text(str(fact))
        for key, fact in facts.items()
    }
    message, fix = FAILURES[code]
    return Failure(code, message.format(**words), fix.format(**{"there": ""} | words))


class GputopError(Exception):
    """Carries a Failure up the stack."""

    def __init__(self, reason: str | Failure, /, **facts: object) -> None:
        self.failure = make_failure(reason, **facts) if isinstance(reason, str) else reason
        super().__init__(self.failure.message)
