"""Builds the ssh and srun commands that start a collector on a host, and explains their errors."""

import logging
import os
import re
import shlex
import stat
import sysconfig
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from gputop.base.suppress import log_errors
from gputop.errors.failure import Failure, GputopError, make_failure

logger = logging.getLogger(__name__)

# ControlMaster=no still uses the user's master, and never becomes one that others then need.
_SSH_OPTIONS = "BatchMode=yes", "ClearAllForwardings=yes", "ControlMaster=no", "RemoteCommand=none"
_SRUN_OPTIONS = (
    *("--overlap", "--whole", "--mem=0", "--nodes=1", "--ntasks=1", "--mpi=none"),
    *("--cpu-bind=none", "--unbuffered", "--quiet", "--chdir=/", "--job-name=gputop"),
)
# Inside an allocation these describe that one, and srun would take them as options.
_DROPPED_VAR_PREFIXES = "SLURM_", "SLURMD_", "SRUN_", "CUDA_INJECTION"
_KEPT_SLURM_VARS = "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"
_EXEC_FAILED_STATUSES = 126, 127
_SSH_ERROR_STATUS = 255
_USAGE_ERROR_STATUS = 2
_MAX_CAUSE_CHARS = 300
_LOGIN_ERROR = re.compile(r"Permission denied.*|Too many authentication failures|Access denied.*")
_HOST_KEY_ERROR = re.compile("Host key verification failed|HOST IDENTIFICATION HAS CHANGED")
_NETWORK_ERROR = re.compile("(?i)connection (failure|refused|reset)|timed out|no route|zero bytes")
_STATUS_LINE = re.compile(r"^gputop-status (\d{1,3})$", re.MULTILINE)
_NOISE_LINE = re.compile(
    r"srun: error: \S+ task 0: Exited|srun: Check|Connection closed by UNKNOWN|kex_exchange_id"
)


def _local_scripts_dirs() -> list[str]:
    """Return the folder of our own gputop, which a cluster's nodes often share, if it is safe.

    Under a place like /tmp, the same path may be somebody else's on another host.
    """
    folder = Path(sysconfig.get_path("scripts"))
    with log_errors(logger, "inspect the folder of scripts", OSError):
        private = not any(p.stat().st_mode & stat.S_IWOTH for p in (folder, *folder.parents))
        # The login shell may be csh, in which no quoting is safe for all characters.
        if private and re.fullmatch(r"[\w./@+-]+", str(folder)):
            return [str(folder)]
    return []


def _serve_script(remote_program: str | None, interval_s: float) -> str:
    """Return the shell script that runs `gputop serve --stdio`."""
    # ssh's PATH has no virtual environment, and often no ~/.local/bin.
    path = ":".join(["$PATH", "$HOME/.local/bin", *_local_scripts_dirs()])
    if remote_program and remote_program.startswith("~/"):
        program = f'"$HOME"/{shlex.quote(remote_program[2:])}'
    else:
        program = shlex.quote(remote_program or "gputop")
    return f'export PATH="{path}"; exec {program} serve --stdio -i {interval_s:g}'


def _shorten(line: str) -> str:
    return line[:_MAX_CAUSE_CHARS].rstrip(".\r")


@dataclass(frozen=True)
class HostRoute(ABC):
    """One way to run a collector on a host, whose name base.hostlist has validated."""

    host: str
    waits_for_exit: ClassVar[bool] = False  # whether it gets time to exit before any signal

    @abstractmethod
    def command(self, remote_program: str | None, interval_s: float) -> list[str]:
        """Return the command to run here. Raise GputopError if there is none."""

    @abstractmethod
    def _launcher_failure(self, status: int, stderr: str, last_line: str) -> Failure | None:
        """Explain a failure of ssh or srun itself, or return None if it is the remote program's."""

    def environment(self) -> dict[str, str]:
        return os.environ | {"SSH_ASKPASS_REQUIRE": "never"}  # a jump host is not told of BatchMode

    def lost_failure(self, cause: str) -> Failure:
        return make_failure("host_lost", host=self.host, cause=cause)

    def explain_failure(self, status: int | None, stderr: str) -> Failure:
        """Explain why no collector answered. `status` is None if the command is still running."""
        lines = [line.strip() for line in stderr.splitlines() if line.strip()]
        lines = [line for line in lines if not _NOISE_LINE.match(line)] or lines
        last = _shorten(lines[-1]) if lines else f"it ended with status {status}"
        if status is None:
            cause = f"no answer in time, after: {last}" if lines else "no answer in time"
            return make_failure("host_unreachable", host=self.host, cause=cause)
        if status in _EXEC_FAILED_STATUSES:
            cause = last.rpartition("exec: ")[2]
            return make_failure("host_lacks_gputop", host=self.host, cause=cause)
        if status == _USAGE_ERROR_STATUS and re.search("stdio|usage: gputop", stderr):
            return make_failure("host_outdated", host=self.host, cause="it has no serve --stdio")
        if failure := self._launcher_failure(status, stderr, last):
            return failure
        own = (line.removeprefix("gputop: ") for line in lines if line.startswith("gputop: "))
        return make_failure("host_failed", host=self.host, cause=_shorten(next(own, last)))


@dataclass(frozen=True)
class SshRoute(HostRoute):
    """Logs in to the host with ssh, or with the command in GPUTOP_SSH."""

    def command(self, remote_program: str | None, interval_s: float) -> list[str]:
        try:
            ssh = shlex.split(os.environ.get("GPUTOP_SSH", "")) or ["ssh"]
        except ValueError as error:
            raise GputopError("program_missing", program="GPUTOP_SSH", cause=error) from None
        options = (f"-o{option}" for option in _SSH_OPTIONS)
        shell = ["/bin/sh", "-c", _serve_script(remote_program, interval_s)]
        return [*ssh, "-T", "-x", *options, "--", self.host, f"exec {shlex.join(shell)}"]

    def _launcher_failure(self, status: int, stderr: str, last_line: str) -> Failure | None:
        if status != _SSH_ERROR_STATUS:
            return None
        if _HOST_KEY_ERROR.search(stderr):
            return make_failure("host_key", host=self.host)
        if login := _LOGIN_ERROR.search(stderr):
            return make_failure("host_login", host=self.host, cause=_shorten(login[0]))
        cause = re.sub(rf"^ssh: [^:]* {re.escape(self.host)}( port \d+)?: ", "", last_line)
        return make_failure("host_unreachable", host=self.host, cause=cause)


@dataclass(frozen=True)
class SrunRoute(HostRoute):
    """Runs a step of a Slurm job on the host."""

    job: str
    ignores_sigterm: bool = False  # so that it outlives the job, and hands over what it has traced
    gpu_options: tuple[str, ...] | Failure = ()  # srun's, or why Slurm did not tell the job's GPUs
    waits_for_exit = True  # Slurm would record a signal as the job's DerivedExitCode

    def command(self, remote_program: str | None, interval_s: float) -> list[str]:
        if isinstance(self.gpu_options, Failure):
            raise GputopError(self.gpu_options)
        # The step reports its status on stderr and always succeeds, to keep the job's record clean.
        on_sigterm = '""' if self.ignores_sigterm else ":"
        serve = _serve_script(remote_program, interval_s)
        script = f'trap {on_sigterm} TERM; ({serve}) || echo "gputop-status $?" >&2'
        step = ["srun", f"--jobid={self.job}", f"--nodelist={self.host}", *_SRUN_OPTIONS]
        return [*step, *self.gpu_options, "/bin/sh", "-c", script]

    def environment(self) -> dict[str, str]:
        return {
            name: value
            for name, value in super().environment().items()
            if name in _KEPT_SLURM_VARS or not name.startswith(_DROPPED_VAR_PREFIXES)
        }

    def lost_failure(self, cause: str) -> Failure:
        fix = f"A step ends with its job, or with its node. To see: squeue --jobs {self.job}"
        return replace(super().lost_failure(cause), fix=fix)

    def explain_failure(self, status: int | None, stderr: str) -> Failure:
        if reported := _STATUS_LINE.search(stderr):
            return super().explain_failure(int(reported[1]), stderr[: reported.start()])
        return super().explain_failure(status, stderr)

    def _launcher_failure(self, status: int, stderr: str, last_line: str) -> Failure | None:
        if not last_line.startswith("srun:"):
            return None
        code = "host_unreachable" if _NETWORK_ERROR.search(stderr) else "step_refused"
        return make_failure(code, host=self.host, cause=re.sub("^srun: (error: )?", "", last_line))
