"""Detects a kernel that serves several sizes of problem at one shape, as some of cuBLAS's do."""

import numpy as np

from gputop.base.arrays import Array

_MAX_PERIOD = 512


def durations_vary(durations_ns: Array) -> bool:
    if len(durations_ns) < 2:
        return False
    low, high = np.quantile(durations_ns, (0.05, 0.95))
    return bool(high > 1.5 * low + 5000)


def find_size_period(durations_ns: Array) -> int:
    """Return after how many launches a size comes again; 1 if all are alike or none repeats."""
    if durations_vary(durations_ns):
        logs = np.log(np.maximum(durations_ns[: 8 * _MAX_PERIOD], 1))
        for period in range(2, min(len(logs) // 2, _MAX_PERIOD) + 1):
            if np.mean(np.abs(logs[period:] - logs[:-period]) < 0.25) > 0.97:
                return period
    return 1
