"""One kernel at one shape can serve several sizes of problem, as cuBLAS's persistent ones do."""

import numpy as np

from gputop.model.trace import Array

_MAX_PERIOD = 512


def durations_vary(lengths_ns: Array) -> bool:
    if len(lengths_ns) < 2:
        return False
    low, high = np.quantile(lengths_ns, (0.05, 0.95))
    return bool(high > 1.5 * low + 5000)


def find_size_period(lengths_ns: Array) -> int:
    """After how many launches the same size comes again; 1 if all are alike or none repeats."""
    logs = np.log(np.maximum(lengths_ns[: 8 * _MAX_PERIOD], 1))
    for step in (
        range(2, min(len(logs) // 2, _MAX_PERIOD) + 1) if durations_vary(lengths_ns) else ()
    ):
        if np.mean(np.abs(logs[step:] - logs[:-step]) < 0.25) > 0.97:
            return step
    return 1
