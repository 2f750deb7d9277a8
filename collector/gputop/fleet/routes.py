"""The commands that start a collector on another host, and what their complaints mean."""

import os
import re
import shlex
import stat
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gputop.errors.failure import Failure, GputopError, make_failure

SSH, SRUN = "ssh", "srun"
# ControlMaster=no still uses the user's master, and never becomes one that others then need.
_SSH_OPTIONS = "BatchMode=yes", "ClearAllForwardings=yes", "ControlMaster=no", "RemoteCommand=none"
_SRUN_OPTIONS = (
    *("--overlap", "--whole", "--mem=0", "--nodes=1", "--ntasks=1", "--mpi=none"),
    *("--cpu-bind=none", "--unbuffered", "--quiet", "--chdir=/", "--job-name=gputop"),
)
# Inside an allocation the others describe that one, and srun would take them as options.
_KEPT_SLURM_VARS = "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"
_EXEC_FAILED_STATUSES = 126, 127
_SSH_ERROR_STATUS, _USAGE_ERROR_STATUS = 255, 2
_LOGIN_ERROR = re.compile(r"Permission denied.*|Too many authentication failures|Access denied.*")
_HOST_KEY_ERROR = re.compile("Host key verification failed|HOST IDENTIFICATION HAS CHANGED")
_NETWORK_ERROR = re.compile("(?i)connection (failure|refused|reset)|timed out|no route|zero bytes")
_STATUS_LINE = re.compile(r"^gputop-status (\d{1,3})$", re.MULTILINE)
_NOISE_LINE = re.compile(
    r"srun: error: \S+ task 0: Exited|srun: Check|Connection closed by UNKNOWN|kex_exchange_id"
)


def _local_scripts_dirs() -> list[str]:
    """A cluster's nodes often share it. In a place like /tmp it may be somebody else's there."""
    folder = Path(sysconfig.get_path("scripts"))
    with suppress(OSError):
        private = not any(p.stat().st_mode & stat.S_IWOTH for p in (folder, *folder.parents))
        # The login shell may be csh, in which no quoting is safe for all characters.
        if private and re.fullmatch(r"[\w./@+-]+", str(folder)):
            return [str(folder)]
    return []


def _serve_script(remote: str | None, interval_s: float) -> str:
    """ssh's PATH has no virtual environment, and often no ~/.local/bin."""
    path = ":".join(["$PATH", "$HOME/.local/bin", *_local_scripts_dirs()])
    program = shlex.quote(remote or "gputop")
    program = f'"$HOME"/{shlex.quote(remote[2:])}' if remote and remote[:2] == "~/" else program
    return f'export PATH="{path}"; exec {program} serve --stdio -i {interval_s:g}'


def _wrap_for_srun(script: str, outlasts: bool) -> str:
    """It always succeeds, or its status would become the job's derived exit code."""
    on_term = '""' if outlasts else ":"
    return f'trap {on_term} TERM; ({script}) || echo "gputop-status $?" >&2'


@dataclass(frozen=True)
class Route:
    """`host` has passed hostlist's check. With a `job`, this is a step of it."""

    host: str
    job: str | None = None
    outlasts: bool = False  # the step ignores the job's SIGTERM, to hand over what it has traced
    gpu_options: tuple[str, ...] | Failure = ()  # srun's, or why Slurm did not tell the job's GPUs

    def command(self, remote: str | None, interval_s: float) -> list[str]:
        script = _serve_script(remote, interval_s)
        shell = ["/bin/sh", "-c", _wrap_for_srun(script, self.outlasts) if self.job else script]
        if isinstance(self.gpu_options, Failure):
            raise GputopError(self.gpu_options)
        if self.job:
            step = [SRUN, f"--jobid={self.job}", f"--nodelist={self.host}", *_SRUN_OPTIONS]
            return [*step, *self.gpu_options, *shell]
        try:
            ssh = shlex.split(os.environ.get("GPUTOP_SSH", "")) or [SSH]
        except ValueError as error:
            raise GputopError("program_missing", program="GPUTOP_SSH", cause=error) from None
        options = (f"-o{option}" for option in _SSH_OPTIONS)
        return [*ssh, "-T", "-x", *options, "--", self.host, f"exec {shlex.join(shell)}"]

    def environment(self) -> dict[str, str]:
        own = re.compile("SLURM_|SLURMD_|SRUN_|CUDA_INJECTION" if self.job else "$^")
        kept = {k: v for k, v in os.environ.items() if k in _KEPT_SLURM_VARS or not own.match(k)}
        return kept | {"SSH_ASKPASS_REQUIRE": "never"}  # a jump host is not told of BatchMode

    def explain_failure(self, status: int | None, complaints: str) -> Failure:
        """For a command that ended, or else fell silent, before a collector answered."""
        if self.job and (told := _STATUS_LINE.search(complaints)):
            status, complaints = int(told[1]), complaints[: told.start()]
        host, lines = self.host, [line.strip() for line in complaints.splitlines() if line.strip()]
        lines = [line for line in lines if not _NOISE_LINE.match(line)] or lines
        last = lines[-1][:300].rstrip(".") if lines else f"it ended with status {status}"
        if status is None:
            cause = "no answer in time" + f", after: {last}" * bool(lines)
            return make_failure("host_unreachable", host=host, cause=cause)
        if status in _EXEC_FAILED_STATUSES:
            return make_failure("host_lacks_gputop", host=host, cause=last.rpartition("exec: ")[2])
        if status == _USAGE_ERROR_STATUS and re.search("stdio|usage: gputop", complaints):
            return make_failure("host_outdated", host=host, cause="it has no serve --stdio")
        if self.job and last.startswith("srun:"):
            code = "host_unreachable" if _NETWORK_ERROR.search(complaints) else "step_refused"
            return make_failure(code, host=host, cause=re.sub("^srun: (error: )?", "", last))
        if self.job or status != _SSH_ERROR_STATUS:
            own = (line[8:308].rstrip(".") for line in lines if line.startswith("gputop: "))
            return make_failure("host_failed", host=host, cause=next(own, last))
        if _HOST_KEY_ERROR.search(complaints):
            return make_failure("host_key", host=host)
        if login := _LOGIN_ERROR.search(complaints):
            return make_failure("host_login", host=host, cause=login[0][:300].rstrip(".\r"))
        direct = re.sub(rf"^ssh: [^:]* {re.escape(host)}( port \d+)?: ", "", last)
        return make_failure("host_unreachable", host=host, cause=direct)
