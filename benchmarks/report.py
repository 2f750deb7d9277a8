"""`gputop report` beside Holistic Trace Analysis (HTA). Needs no GPU.

    python -m benchmarks.report PYTHON_WITH_HTA TRACE [LARGER_TRACE]

Each figure is of a whole process, imports included, and is the median of its runs. The two take
turns. HTA only loads the trace and makes its temporal breakdown.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

RUNS = 5
PEER = (
    "import sys; from hta.trace_analysis import TraceAnalysis; "
    "TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)"
)


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float


def cost(*command: str | Path) -> Cost:
    began = time.monotonic()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            output.seek(0)
            sys.exit(output.read().decode(errors="replace")[-2000:])
    return Cost(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def shown(label: str, trace: Path, costs: list[Cost]) -> Cost:
    middle = Cost(*map(statistics.median, zip(*costs, strict=True)))
    walls = ", ".join(f"{each.wall_s:.1f}" for each in costs)
    print(
        f"{label}, {trace.stat().st_size / 1e6:,.0f} MB: {middle.wall_s:.1f} s ({walls}), "
        f"{middle.cpu_s:.1f} s of CPU, {middle.peak_mib:,.0f} MiB"
    )
    return middle


def compare(peer: str, trace: Path, larger: Path | None = None) -> tuple[Cost, Cost]:
    """Prints the figures, and gives gputop's and HTA's."""
    report = sys.executable, "-m", "gputop", "report"
    ours, theirs, large = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, trace.name).symlink_to(trace.resolve())
        for _ in range(RUNS):
            ours.append(cost(*report, trace))
            theirs.append(cost(peer, "-c", PEER, folder))
            large += [cost(*report, larger)] if larger else []
    own, other = shown("gputop", trace, ours), shown("HTA", trace, theirs)
    print(
        f"gputop is {other.wall_s / own.wall_s:.1f} times as fast, "
        f"in {own.peak_mib / other.peak_mib:.2f} of the memory"
    )
    if larger:
        print(f"That is {shown('gputop', larger, large).cpu_s / own.cpu_s:.1f} times the CPU time")
    return own, other


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    compare(sys.argv[1], *map(Path, sys.argv[2:]))
