"""Says why the kernel refused an attach, and what would allow it."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from gputop.capture.job import Job
from gputop.model.failure import Failure, failure

YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_CAP_SYS_PTRACE = 1 << 19


def _tracer(job: Job) -> int:
    with suppress(OSError):
        for thread in job.driver_threads():
            if tracer := int(job.status(thread).get("TracerPid", 0)):
                return tracer
    return 0


def explain_refusal(job: Job) -> Failure:
    if tracer := _tracer(job):
        return failure("debugger_attached", pid=job.pid, tracer=tracer)
    scope = int(YAMA.read_text()) if YAMA.exists() else 0
    capable = int(Job(os.getpid()).status()["CapEff"], 16) & _CAP_SYS_PTRACE
    # sudo resets PATH, so the command names this installation in full.
    fix = [f"Run: sudo {shlex.quote(sys.executable)} -m gputop capture {job.pid}"]
    if scope >= 3:
        cause = "this machine forbids ptrace (kernel.yama.ptrace_scope is 3)"
        fix = ["An administrator must lower that setting, which takes a reboot."]
    elif capable:
        cause = "a security policy (seccomp, SELinux or AppArmor) forbids ptrace"
        fix = ["Allow ptrace in that policy, or run gputop on the host."]
    elif os.geteuid() == 0:
        cause = "this container lacks the SYS_PTRACE capability"
        fix = [
            "Run gputop on the host, or in a shell from docker exec --privileged.",
            "For new containers: --cap-add SYS_PTRACE (Kubernetes: securityContext.capabilities).",
        ]
    elif int(job.status()["Uid"].split()[0]) != os.geteuid():
        cause = "it belongs to another user"
    elif scope:
        cause = f"Yama lets only root attach (kernel.yama.ptrace_scope is {scope})"
        fix.append("Or, for all your jobs: sudo sysctl kernel.yama.ptrace_scope=0")
    else:
        cause = "it has privileges that you lack, or has made itself undumpable"
    return failure("not_permitted", pid=job.pid, cause=cause, fix=fix)
