"""Recognises the memory that an agent shares, and reads the step time at its start."""

import logging
import struct
import time
from pathlib import Path

from gputop.base.suppress import log_once
from gputop.base.units import MILLISECOND, SECOND
from gputop.linux.process import find_memfds, open_memfd

logger = logging.getLogger(__name__)

# As in agent/core/shared_memory.h.
MEMFD_NAME = "gputop-link"
MAGIC = 0x706F74757067
VERSION = 7
_HEADER_START = struct.Struct("QI4xQQ")

_MAX_LAG_NS = SECOND  # for which the agent may have seen steps, and not told of them
_MIN_STALE_NS = 10 * SECOND
_STALE_STEPS = 3


class StepTimeReader:
    """Reads the step time that the agent keeps in a job that `gputop run` has started."""

    def __init__(self, pid: int) -> None:
        self._proc = Path(f"/proc/{pid}")
        self._paths: list[Path] | None = None

    def read_ms(self) -> float | None:
        """Return the mean of the latest steps, or this one's time if that is longer already.

        It is None if no step has ended lately.
        """
        try:
            if self._paths is None:
                self._paths = []  # it is not searched again if that is refused
                self._paths = find_memfds(self._proc, MEMFD_NAME)
            # A forked child has its parent's too, which came first.
            for path in self._paths[-1:]:
                with open_memfd(path, MEMFD_NAME, "rb") as file:
                    content = file.read(_HEADER_START.size)
                magic, version, step_ns, ended_ns = _HEADER_START.unpack(content)
                max_age_ns = max(_MIN_STALE_NS, _STALE_STEPS * step_ns)
                is_fresh = abs(age_ns := time.time_ns() - ended_ns) <= max_age_ns
                if (magic, version) == (MAGIC, VERSION) and step_ns and is_fresh:
                    return round(max(step_ns, age_ns - _MAX_LAG_NS) / MILLISECOND, 3) or None
        except (OSError, struct.error) as error:
            log_once(logger, "read the step time in", self._proc, error)
        return None
