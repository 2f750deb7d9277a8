"""Opens a process, acts with its owner's file rights, and explains the kernel's refusals."""

import logging
import os
import re
import shlex
import site
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from gputop.base.suppress import log_errors
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.linux.job_files import take_file_ids
from gputop.linux.privileges import CAP_SYS_PTRACE
from gputop.linux.process import ProcessHandle

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

YAMA_SCOPE_PATH = Path("/proc/sys/kernel/yama/ptrace_scope")


def find_tracer_pid(job: ProcessHandle) -> int:
    """Return the pid of the debugger that is attached to the job, or 0."""
    with log_errors(logger, f"look for a tracer of {job.pid}", OSError):
        for thread in (*job.driver_threads(), job.pid):
            if tracer := int(job.status(thread).get("TracerPid", 0)):
                return tracer
    return 0


def read_yama_scope() -> int:
    return int(YAMA_SCOPE_PATH.read_text()) if YAMA_SCOPE_PATH.exists() else 0


def has_cap_sys_ptrace(capabilities: str = "CapEff") -> bool:
    return bool(int(ProcessHandle(os.getpid()).status()[capabilities], 16) & CAP_SYS_PTRACE)


def run_as_process_owner(job: ProcessHandle, function: Callable[[], Result]) -> Result:
    """Call a function with the job's file rights, so root opens no path that the job could not.

    Raises PermissionError, without the call, if root cannot take those rights, as in a container
    that lacks CAP_SETUID or CAP_SETGID. Any other user has no rights to give up.
    """
    status = job.status()
    if os.geteuid() or not int(status["Uid"].split()[3]):
        return function()

    def as_user() -> Result:
        take_file_ids(status)
        return function()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(as_user).result()


def gputop_command() -> str:
    """Return the full command for this gputop, since sudo and docker exec change PATH and HOME."""
    scripts = (Path(sys.argv[0]).absolute(), Path(sys.executable).with_name("gputop"))
    script = next((s for s in scripts if s.name == "gputop" and s.is_file()), None)
    words = [str(script)] if script else [sys.executable, "-m", "gputop"]
    if Path(__file__).is_relative_to(packages := site.getusersitepackages()):
        words = ["env", f"PYTHONPATH={packages}", *words]
    return shlex.join(words)


def _container_id() -> str:
    with log_errors(logger, "read this container's id", OSError):
        mounts = Path("/proc/self/mountinfo").read_bytes()
        if found := re.search(rb"/containers/([0-9a-f]{12})[0-9a-f]{52}/hostname", mounts):
            return found[1].decode()
    return "CONTAINER"


def explain_permission_error(job: ProcessHandle) -> Failure:
    """Work out why the kernel refused access to the job, and what would allow it."""
    if tracer := find_tracer_pid(job):
        return make_failure("debugger_attached", pid=job.pid, tracer=tracer)
    scope = read_yama_scope()
    owner = int(job.status()["Uid"].split()[0])
    capture = f"{gputop_command()} capture {job.pid}"
    fix = [f"Run: sudo {capture}"]
    preload = "Or start the job so that it needs no ptrace: gputop run -- COMMAND"
    if scope >= 3:
        cause = "this machine forbids ptrace (kernel.yama.ptrace_scope is 3)"
        fix = ["An administrator must lower that setting, which takes a reboot.", preload]
    elif has_cap_sys_ptrace():
        cause = "a security policy (seccomp, SELinux or AppArmor) forbids ptrace"
        fix = ["Allow ptrace in that policy, or run gputop on the host.", preload]
    elif os.geteuid() == 0 or not has_cap_sys_ptrace("CapBnd"):  # sudo would not help
        cause = "this container lacks the SYS_PTRACE capability"
        fix = [
            f"Run on the host: docker exec --privileged -u 0 {_container_id()} {capture}",
            "For new containers: --cap-add SYS_PTRACE (Kubernetes: securityContext.capabilities).",
            preload if owner == os.geteuid() else f"Or run gputop as the job's user, uid {owner}.",
        ]
    elif owner != os.geteuid():
        cause = "it belongs to another user"
    elif scope:
        cause = f"Yama lets only root attach (kernel.yama.ptrace_scope is {scope})"
        fix += [preload, "Or, for all your jobs: sudo sysctl kernel.yama.ptrace_scope=0"]
    else:
        cause = "it has privileges that you lack, or has made itself undumpable"
    return make_failure("not_permitted", pid=job.pid, cause=cause, fix=fix)


@contextmanager
def open_process(pid: int, start_ticks: int | None = None) -> Iterator[ProcessHandle]:
    """Open a process for the block, turning the kernel's refusals into explained failures."""
    try:
        job = ProcessHandle(pid, start_ticks)
        try:
            yield job
        except PermissionError:
            job.check()
            raise GputopError(explain_permission_error(job)) from None
    except (FileNotFoundError, ProcessLookupError, ChildProcessError):
        raise GputopError("no_such_process", pid=pid) from None
