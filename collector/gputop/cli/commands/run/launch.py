"""Sets the variables that load the agent into a job, and replaces gputop with the job."""

import json
import os
import shlex
import signal
from pathlib import Path

from gputop.base.masking import mask_arguments
from gputop.cli.commands.run import Options
from gputop.cli.output.console import report_failure
from gputop.errors.failure import make_failure
from gputop.linux.procfs import read_environment
from gputop.profiler.inject import preload

# Python ignores these, and a command would inherit that.
RESTORED_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)
_HEADINGS = {
    "shell": "# For a shell profile. Jobs started afterwards can be captured without ptrace.",
    "sbatch": "# Put these before srun. The nodes must see this path.",
    "pod": "# For a container whose image has gputop installed at this path.\nenv:",
}


def _agent_variables(options: Options, environment: dict[str, str]) -> dict[str, str]:
    variables = preload.injection_variables(environment)
    return variables if options.recipe.lines else variables | {preload.NO_LINES_ENV: "1"}


def print_variables(options: Options, form: str) -> None:
    """Print the variables for a shell profile, an sbatch script or a pod's spec."""
    lines = [_HEADINGS[form]]
    for name, value in _agent_variables(options, {}).items():
        if form == "pod":
            lines += [f"  - name: {name}", f"    value: {json.dumps(value)}"]
        else:
            lines.append(f"export {name}={shlex.quote(value)}")
    print("\n".join(lines))


def prepare_environment(options: Options) -> dict[str, str]:
    """Return the job's environment. With --kineto, start the process that answers its polls."""
    # Not os.environ, to which Python and gputop have added.
    environment = read_environment(Path("/proc/self"))
    if options.kineto:
        from gputop.profiler.kineto.server import sidecar

        environment |= sidecar.start_sidecar(environment)
    # With --kineto too, since the agent serves a PyTorch that its own trace could crash.
    if not (options.kineto and preload.find_other_injection(environment)):
        environment |= _agent_variables(options, environment)
    return environment


def report_exec_failure(options: Options, error: OSError) -> int:
    """Say that the command could not be run, and return the status that a shell would."""
    cause = error.strerror or error
    command = mask_arguments(options.program[:1])  # it may be NAME=value, or a whole quoted command
    report_failure(make_failure("command_not_run", command=command, cause=cause), options.json)
    return 127 if isinstance(error, FileNotFoundError) else 126


def exec_program(options: Options, environment: dict[str, str]) -> int:
    """Replace this process with the job. It returns, with an exit status, only if that fails."""
    for signum in RESTORED_SIGNALS:
        signal.signal(signum, signal.SIG_DFL)
    try:
        os.execvpe(options.program[0], options.program, environment)
    except OSError as error:
        return report_exec_failure(options, error)
