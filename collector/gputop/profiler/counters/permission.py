"""Whether the driver lets a process read hardware counters."""

import re
from pathlib import Path

from gputop.linux.process import ProcessHandle

DRIVER_PARAMS_PATH = Path("/proc/driver/nvidia/params")
_PROFILING_CAPABILITIES = 1 << 21 | 1 << 38  # CAP_SYS_ADMIN, CAP_PERFMON


def is_profiling_admin_only() -> bool | None:
    try:
        found = re.search(r"RmProfilingAdminOnly: (\d+)", DRIVER_PARAMS_PATH.read_text())
    except OSError:
        return None
    return found[1] != "0" if found else None


def can_read_counters(job: ProcessHandle) -> bool:
    """True unless it is known not to."""
    return not is_profiling_admin_only() or bool(
        int(job.status()["CapEff"], 16) & _PROFILING_CAPABILITIES
    )
