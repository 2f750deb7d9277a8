"""What monitors cost on one machine, real or made of stand-ins. Run by benchmarks.peers."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks.running import Running, time_command
from benchmarks.targets import Result

SCREEN, STREAM, SERVE, NVITOP = "gputop", "gputop --json", "gputop serve", "nvitop --interval 1"
AT_1_HZ = SCREEN, NVITOP, "gpustat -i 1 -cupP", "nvidia-smi -l 1"
ONCE, NVITOP_ONCE = "gputop --once --json", "nvitop -1"
_PRINTING = ONCE, NVITOP_ONCE, "gpustat --json", "nvidia-smi"
_SETTLE_S = 5.0
_PRINTS, _STARTS = 15, 7


class Bench(NamedTuple):
    """A machine, and what is asked of gputop on it."""

    name: str
    environment: Mapping[str, str]
    job: str  # a word of the first process's row, which is the last thing that a screen shows
    cpu_ratio: float
    bytes_per_s: int
    real: bool = False


class Cost(NamedTuple):
    cpu_pct: float
    resident_mb: float
    bytes_per_s: float


def installed(commands: tuple[str, ...], real: bool) -> list[str]:
    """nvidia-smi uses calls that NVIDIA does not document, so it cannot run on a stand-in."""
    return [
        command
        for command in commands
        if shutil.which(command.split()[0]) and (real or "nvidia-smi" not in command)
    ]


def _costs(bench: Bench, seconds: float) -> dict[str, Cost]:
    """All at once, so that they meet the same figures and the same load."""
    with ExitStack() as stack:
        running = {}
        for command in installed((*AT_1_HZ, STREAM, SERVE), bench.real):
            # With a folder each, none finds another's collector.
            own = {"GPUTOP_RUNTIME_DIR": stack.enter_context(tempfile.TemporaryDirectory())}
            running[command] = stack.enter_context(
                Running(command.split(), {**bench.environment, **own})
            )
            time.sleep(1.15)  # and their samples fall at different moments
        time.sleep(_SETTLE_S)
        before = {command: (each.cpu_s, each.written) for command, each in running.items()}
        time.sleep(seconds)
        return {
            command: Cost(
                100 * (each.cpu_s - before[command][0]) / seconds,
                each.resident_mb,
                (each.written - before[command][1]) / seconds,
            )
            for command, each in running.items()
        }


def _printing_s(command: str, bench: Bench) -> float:
    return time_command(command.split(), bench.environment)


def _first_screen_s(command: str, bench: Bench) -> float:
    with Running(command.split(), bench.environment) as running:
        return running.shows_after_s(bench.job)


def _start_times(bench: Bench) -> dict[str, float]:
    """Medians, taken in turns."""
    medians: dict[str, float] = {}
    for commands, measure, runs in (
        (installed(_PRINTING, bench.real), _printing_s, _PRINTS),
        (installed((SCREEN, NVITOP), bench.real), _first_screen_s, _STARTS),
    ):
        turns = [[measure(command, bench) for command in commands] for _ in range(runs)]
        medians |= dict(
            zip(commands, map(statistics.median, zip(*turns, strict=True)), strict=True)
        )
    return medians


def compare(bench: Bench, seconds: float) -> Iterator[Result]:
    starts, costs = _start_times(bench), _costs(bench, seconds)
    print(f"\n{bench.name}\n| At 1 Hz | % of a core | MB | Bytes a second |")
    for command, cost in costs.items():
        print("| {} | {:.2f} | {:.1f} | {:,.0f} |".format(command, *cost))
    print("| From its start to its first full screen, or to its end | Seconds |")
    for command, start_s in starts.items():
        print(f"| {command} | {start_s:.3f} |", flush=True)

    def result(
        measure: str, figure: float, most: float | None = None, anywhere: bool = True
    ) -> Result:
        return Result(f"{bench.name}: {measure}", figure, most if anywhere or bench.real else None)

    own, peer = costs[SCREEN], costs[NVITOP]
    yield result("screen's CPU / nvitop's", own.cpu_pct / peer.cpu_pct, bench.cpu_ratio)
    yield result("screen's memory / nvitop's", own.resident_mb / peer.resident_mb)
    yield result("bytes a second to the terminal", own.bytes_per_s, bench.bytes_per_s)
    yield result("first full screen, s", starts[SCREEN], 0.8, anywhere=False)
    yield result("--once --json / nvitop -1", starts[ONCE] / starts[NVITOP_ONCE])
    for command in (STREAM, SERVE):
        yield result(f"{command}, % of a core", costs[command].cpu_pct, 0.3, anywhere=False)
        yield result(f"{command}, MB", costs[command].resident_mb)
