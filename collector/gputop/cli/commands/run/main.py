"""`gputop run`: start a job that can be traced without ptrace."""

import argparse
import json
import os
import shlex
import signal
from pathlib import Path

from gputop.base.masking import mask_arguments
from gputop.cli.output import report_failure
from gputop.errors.failure import make_failure
from gputop.linux.environment import read_environment
from gputop.profiler.inject import preload

# Python ignores these, and a command would inherit that.
RESTORED_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)


def report_exec_failure(options: argparse.Namespace, error: OSError) -> int:
    """Say so, and give the status that a shell would."""
    cause = error.strerror or error
    command = mask_arguments(options.program[:1])  # it may be NAME=value, or a whole quoted command
    report_failure(make_failure("command_not_run", command=command, cause=cause), options.json)
    return 127 if isinstance(error, FileNotFoundError) else 126


def _format_variables(variables: dict[str, str], form: str) -> list[str]:
    if form == "pod":
        lines = ["# For a container whose image has gputop installed at this path.", "env:"]
        for name, value in variables.items():
            lines += [f"  - name: {name}", f"    value: {json.dumps(value)}"]
        return lines
    comment = {
        "shell": "# For a shell profile. Jobs started afterwards can be captured without ptrace.",
        "sbatch": "# Put these before srun. The nodes must see this path.",
    }[form]
    return [comment, *(f"export {name}={shlex.quote(value)}" for name, value in variables.items())]


def run(options: argparse.Namespace) -> int:
    if options.print_env:
        print("\n".join(_format_variables(preload.injection_variables({}), options.print_env)))
        return 0
    # Not os.environ, to which Python and gputop have added.
    environment = read_environment(Path("/proc/self"))
    if options.kineto:
        from gputop.profiler.kineto import sidecar

        environment |= sidecar.start_sidecar(environment)
    # With --kineto too, since the agent serves a PyTorch that its own trace could crash.
    if not (options.kineto and preload.find_other_injection(environment)):
        environment |= preload.injection_variables(environment)
    if options.capture:
        from gputop.cli.commands.run.capture import run_and_capture

        return run_and_capture(options, environment)
    for number in RESTORED_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(options.program[0], options.program, environment)
    except OSError as error:
        return report_exec_failure(options, error)
