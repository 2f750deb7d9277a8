"""A clock for durations, which reads as Unix time until somebody sets the host's clock.

It counts the time that the host spends asleep, so a graph shows that as a gap.
"""

import time

_BOOT_TIME_S = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def now() -> float:
    return _BOOT_TIME_S + time.clock_gettime(time.CLOCK_BOOTTIME)


def from_wall(seconds: float) -> float:
    """Convert a Unix time to this clock, as the two stand now."""
    return seconds + (now() - time.time())


def to_wall(seconds: float) -> float:
    """Convert a time of this clock to Unix time, as the two stand now."""
    return seconds + (time.time() - now())
