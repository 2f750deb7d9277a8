"""`gputop report` beside Holistic Trace Analysis (HTA), and on one core. Needs no GPU.

    python -m benchmarks.report PYTHON_WITH_HTA TRACE [LARGER_TRACE] [--ranks N]

Each figure is of a whole process, imports and workers included, and is the median of its runs. The
commands take turns. HTA only loads the trace and makes its temporal breakdown.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

RUNS = 5
PEER = (
    "import sys; from hta.trace_analysis import TraceAnalysis; "
    "TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)"
)
CORES = os.sched_getaffinity(0)
REPORT = sys.executable, "-m", "gputop", "report"
ON_ONE_CORE = "taskset", "-c", str(min(CORES))

Command = Sequence[str | Path]


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float


def cost(command: Command) -> Cost:
    began = time.monotonic()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            output.seek(0)
            sys.exit(output.read().decode(errors="replace")[-2000:])
    return Cost(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def peak_with_workers_mib(command: Command) -> float:
    """Sample the memory of a process and its children, in a run that is not timed."""
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
        time.sleep(0.01)
    return peak / (1 << 20)


def measure(commands: dict[str, Command]) -> list[Cost]:
    """Run the commands in turns. Print and return the median cost of each."""
    rounds = [list(map(cost, commands.values())) for _ in range(RUNS)]
    medians = []
    for (label, command), costs in zip(commands.items(), zip(*rounds, strict=True), strict=True):
        wall_s, cpu_s, peak_mib = map(statistics.median, zip(*costs, strict=True))
        if tuple(command[: len(REPORT)]) == REPORT:
            peak_mib = max(peak_mib, peak_with_workers_mib(command))
        walls = ", ".join(f"{each.wall_s:.2f}" for each in costs)
        print(f"{label}: {wall_s:.2f} s ({walls}), {cpu_s:.1f} s of CPU, {peak_mib:,.0f} MiB")
        medians.append(Cost(wall_s, cpu_s, peak_mib))
    return medians


def format_size(trace: Path) -> str:
    return f"{trace.stat().st_size / 1e6:,.0f} MB"


def on_all_cores_and_one(label: str, path: Path) -> dict[str, Command]:
    return {
        f"gputop on {len(CORES)} cores, {label}": (*REPORT, path),
        f"gputop on one core, {label}": (*ON_ONE_CORE, *REPORT, path),
    }


def compare(peer: str, trace: Path, larger: Path | None = None) -> tuple[Cost, Cost]:
    """Print the figures, and return gputop's on all cores and HTA's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, trace.name).symlink_to(trace.resolve())
        commands = on_all_cores_and_one(format_size(trace), trace)
        commands[f"HTA, {format_size(trace)}"] = peer, "-c", PEER, folder
        if larger:
            commands[f"gputop, {format_size(larger)}"] = *REPORT, larger
        own, one_core, other, *large = measure(commands)
    print(
        f"gputop is {other.wall_s / own.wall_s:.1f} times as fast, "
        f"in {own.peak_mib / other.peak_mib:.2f} of the memory; "
        f"on one core, {other.wall_s / one_core.wall_s:.1f} times"
    )
    for each in large:
        print(
            f"The larger trace takes {each.wall_s / own.wall_s:.1f} times as long, "
            f"and {each.cpu_s / own.cpu_s:.1f} times the CPU time"
        )
    return own, other


def copy_as_rank(trace: Path, rank: int, copy: Path) -> None:
    with trace.open("rb") as source, copy.open("wb") as target:
        head, found = re.subn(rb'"rank": \d+', b'"rank": %d' % rank, source.read(1 << 16), count=1)
        if not found:
            sys.exit("--ranks needs plain JSON that names its rank at the start")
        target.write(head)
        shutil.copyfileobj(source, target)


def compare_cores(trace: Path, ranks: int) -> None:
    """Print how much faster a folder of ranks is reported on all cores than on one."""
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(ranks):
            copy_as_rank(trace, rank, Path(folder, f"rank{rank}.json"))
        label = f"{ranks} ranks of {format_size(trace)}"
        own, one_core = measure(on_all_cores_and_one(label, Path(folder)))
    gain = one_core.wall_s / own.wall_s
    print(f"That is {gain:.2f} times as fast as on one core, or {gain / len(CORES):.2f} of linear")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("peer", help="a Python that has HTA")
    parser.add_argument("trace", type=Path)
    parser.add_argument("larger", type=Path, nargs="?")
    parser.add_argument("--ranks", type=int, help="also time a folder of this many copies of TRACE")
    args = parser.parse_args()
    compare(args.peer, args.trace, args.larger)
    if args.ranks:
        compare_cores(args.trace, args.ranks)


if __name__ == "__main__":
    main()
