"""The failures of a capture through PyTorch's Kineto, and of dyno's requests."""

KINETO_FAILURES = {
    "kineto_off": (
        "Process {pid} was not started with KINETO_USE_DAEMON, so it has no Kineto route.",
        "For operators, iterations, shapes or stacks, start it so: gputop run --kineto -- COMMAND\n"
        "For its kernels alone, it needs no restart: gputop capture {pid}",
    ),
    "kineto_not_polling": ("Process {pid} does not poll gputop: {cause}.", "{fix}"),
    "kineto_name_taken": (
        "{holder} holds Kineto's socket {place}, and gputop has left it alone.",
        "Stop it, or give the job a socket of its own: gputop run --kineto -- COMMAND",
    ),
    "kineto_no_model": (
        "Process {pid} is {role}, and runs no model itself.",
        "Capture what does: gputop capture {pids}\nTo trace it all the same, add --via kineto.",
    ),
    "kineto_own_profiler": (
        "Process {pid} is inside its own torch.profiler.profile, and takes no request meanwhile.",
        "Take that block out of the job, or use the trace that it writes. If the block ends "
        "soon, wait for it: gputop capture {pid} --wait 10m",
    ),
    "kineto_unsafe_stop": (
        "Process {pid} was not asked to trace itself: it runs {release}, and before 2.14 the end "
        "of such a trace can crash the job.",
        "{instead}\nOr use PyTorch 2.14 or later.\n"
        "To accept the risk, as after a checkpoint: gputop capture {pid} --via kineto",
    ),
    "kineto_cancelled": (
        "Process {pid} took the request, then dropped it: it opened its own torch.profiler, "
        "which comes first.",
        "Capture again between the job's own profiles, or take those out of it.",
    ),
    "kineto_missed_start": (
        "Process {pid} took the request, but was too late for its start time or could not read it.",
        "Try again when the host is less busy. With dyno, leave --profile-start-time out or set "
        "it 15 s ahead. KINETO_LOG_LEVEL=0 makes the job log the reason.",
    ),
    "kineto_unwritable": ("Process {pid} cannot write its trace to {path}: {cause}.", "{fix}"),
    "kineto_ignored": (
        "Process {pid} took the request and did nothing. Kineto does that while an earlier "
        "request by iterations waits for a step, and newer ones after a missed start too.",
        "Try again once the job is stepping. Nothing but a step or a restart clears that request.",
    ),
    "kineto_not_stepping": (
        "Process {pid} took no optimizer step in {wait}, so the trace has not begun. If it has "
        "ever stepped, it will at its next step, and Kineto ignores other requests until then.",
        "Try again once the job is stepping, with a longer --wait if its steps are slow.\n"
        "If it never calls optimizer.step(), capture it by duration: gputop capture {pid} -d 500ms",
    ),
    "kineto_stalled": (
        "Process {pid} is in the middle of a trace that does not end: it has stopped stepping, or "
        "is slow to write. Nothing can cancel that trace.",
        "Let the job go on, then capture again with fewer --iterations or a longer --wait.",
    ),
    "kineto_never_stepped": (
        "Process {pid} has never called optimizer.step(), so it has no iterations to count.",
        "Capture it by duration: gputop capture {pid} -d 500ms",
    ),
    "kineto_empty": (
        "The trace of process {pid} holds no operator and no kernel.",
        "The job was idle or still importing, or only starts others. Try again once it is at "
        "work, or with a longer window: gputop capture {pid} -d 5s",
    ),
    "kineto_job_ended": (
        "Process {pid} ended before it had written its trace. PyTorch can crash if it exits then, "
        "and before 2.14 the end of a trace can itself crash it.",
        "If it was about to end, capture it earlier in its run. If not, the trace may have killed "
        "it: use PyTorch 2.14 or later, or leave out --via kineto.",
    ),
    "kineto_no_keeper": (
        "The command was not run, since no collector could be started for it: {cause}.",
        "Check that /tmp, or TMPDIR, can be written.",
    ),
    "kineto_no_socket": (
        "PyTorch's polls cannot be answered at {place}: {cause}.",
        "KINETO_IPC_SOCKET_DIR must name a folder that gputop and the jobs can write.",
    ),
    "kineto_start_past": (
        "The start time is past, or under 2 s away, so process {pid} would miss it.",
        "Leave --profile-start-time out, or set it 15 s ahead, in Unix milliseconds.",
    ),
    "dyno_no_match": (
        "No process that you may trace, that runs a model and that polls has job id {job} and "
        "one of those pids.",
        "Start PyTorch with KINETO_USE_DAEMON=1. Under Slurm give --job-id, since 0 matches only "
        "jobs with none. A job under gputop run --kineto polls a socket of its own: trace it with "
        "gputop capture. These poll now: {choices}.",
    ),
    "dyno_over_limit": (
        "Process {pid} matches, but is past the limit of {limit}.",
        "Raise it with --process-limit.",
    ),
    "dyno_same_file": (
        "Process {pid} would write {path} at the same time as another process.",
        "End the name in .json, so that each process adds its pid to it.",
    ),
    "dyno_unknown_caller": (
        "gputop cannot tell which user is asking from {address}.",
        "Run dyno on the job's host, or have the operator name your network in --dyno-remote.",
    ),
}
