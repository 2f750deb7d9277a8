"""Whether the driver lets a process read hardware counters."""

import re
from pathlib import Path

from gputop.linux.process import Job

PARAMETERS = Path("/proc/driver/nvidia/params")
_ADMINISTRATOR = 1 << 21 | 1 << 38  # CAP_SYS_ADMIN, CAP_PERFMON


def restricted() -> bool | None:
    try:
        found = re.search(r"RmProfilingAdminOnly: (\d+)", PARAMETERS.read_text())
    except OSError:
        return None
    return found[1] != "0" if found else None


def may_count(job: Job) -> bool:
    """True unless it is known not to."""
    return not restricted() or bool(int(job.status()["CapEff"], 16) & _ADMINISTRATOR)
