"""Checks whether the driver lets a process read hardware counters."""

import logging
import re
from pathlib import Path

from gputop.base.suppress import log_errors
from gputop.linux.process import ProcessHandle

logger = logging.getLogger(__name__)

DRIVER_PARAMS_PATH = Path("/proc/driver/nvidia/params")
_PROFILING_CAPABILITIES = 1 << 21 | 1 << 38  # CAP_SYS_ADMIN, CAP_PERFMON


def is_profiling_admin_only() -> bool | None:
    """Return whether the driver keeps counters for administrators, or None if it does not say."""
    with log_errors(logger, "read the driver's parameters", OSError):
        if found := re.search(r"RmProfilingAdminOnly: (\d+)", DRIVER_PARAMS_PATH.read_text()):
            return found[1] != "0"
    return None


def can_read_counters(job: ProcessHandle) -> bool:
    """Return False only if the job is known to lack the right."""
    if not is_profiling_admin_only():
        return True
    return bool(int(job.status()["CapEff"], 16) & _PROFILING_CAPABILITIES)
