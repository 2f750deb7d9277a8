"""Two installed gputops in turns: start-up, the screen's CPU, and the wait for a capture.

Install each from its wheel. With a real GPU it takes what tests/gpu/check.sh takes; without one
it runs on stand-ins.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.running import Running, time_command
from benchmarks.stand_ins import busy_machine
from tests.fakes.machine import Machine, build
from tests.gpu.rig import Job, Tmux, gpu_and_driver, has_gpu, paused_jobs

# Each goes first as often as last, so that a drift in the machine's speed falls on both alike.
_TURNS = "old", "new", "new", "old"
_START_ROUNDS, _CAPTURE_ROUNDS = 5, 2
_STAGGER_S, _SETTLE_S = 1.25, 3.0
_FOLDERS = (
    "XDG_DATA_HOME",
    "XDG_CONFIG_HOME",
    "GPUTOP_RUNTIME_DIR",
    "GPUTOP_STATE_DIR",
    "KINETO_IPC_SOCKET_DIR",
)


@contextmanager
def _private_folders() -> Iterator[dict[str, str]]:
    """Yield variables that keep a run from the user's files and from any other collector."""
    with tempfile.TemporaryDirectory() as folder:
        yield {name: tempfile.mkdtemp(dir=folder) for name in _FOLDERS}


def _print_row(name: str, figures: list[float]) -> None:
    """Print each gputop's median and range, from figures in the order of the turns."""
    turns = list(zip(_TURNS * (len(figures) // len(_TURNS)), figures, strict=True))
    old, new = ([figure for turn, figure in turns if turn == own] for own in ("old", "new"))
    cells = [f"{statistics.median(f):.3f} ({min(f):.3f} to {max(f):.3f})" for f in (old, new)]
    ratio = statistics.median(new) / statistics.median(old)
    print(f"| {name} | {cells[0]} | {cells[1]} | {ratio:.2f} |", flush=True)


def _time_once(program: str, environment: Mapping[str, str]) -> float:
    return time_command([program, "--once", "--json"], environment)


def _time_first_screen(program: str, environment: Mapping[str, str], word: str) -> float:
    with Running([program], environment) as running:
        return running.shows_after_s(word)


def _measure_cpu_pct(
    programs: list[str], environment: Mapping[str, str], seconds: float
) -> list[float]:
    """Run all the screens at once, with their samples at different moments."""
    with ExitStack() as stack:
        screens = []
        for program in programs:
            folders = stack.enter_context(_private_folders())
            screens.append(stack.enter_context(Running([program], {**environment, **folders})))
            time.sleep(_STAGGER_S)
        time.sleep(_SETTLE_S)
        before = [screen.cpu_s for screen in screens]
        time.sleep(seconds)
        return [100 * (s.cpu_s - cpu_s) / seconds for s, cpu_s in zip(screens, before, strict=True)]


def _compare_monitors(
    programs: list[str], environment: Mapping[str, str], word: str, seconds: float
) -> None:
    """Print the monitor's rows. `word` is in the job's row, the last thing that a screen shows."""
    timers: dict[str, Callable[[str, Mapping[str, str]], float]] = {
        "--once --json, s": _time_once,
        "First full screen, s": partial(_time_first_screen, word=word),
    }
    for name, timer in timers.items():
        with _private_folders() as folders:
            private = {**environment, **folders}
            _print_row(name, [timer(program, private) for program in programs * _START_ROUNDS])
    _print_row("Screen, % of a core", _measure_cpu_pct(programs, environment, seconds))


def _time_first_capture(program: str, pid: int, variables: Mapping[str, str]) -> float:
    with _private_folders() as folders:
        settings = [f"{name}={value}" for name, value in {**variables, **folders}.items()]
        with Tmux(*settings, program, "-p", str(pid)) as tmux:
            seconds = tmux.first_capture(pid)
            tmux.wait_for("Saved")
            return seconds


def _time_capture_command(program: str, pid: int, variables: Mapping[str, str]) -> float:
    with _private_folders() as folders:
        return time_command([program, "capture", str(pid)], {**os.environ, **variables, **folders})


_CaptureTimer = Callable[[str, int, Mapping[str, str]], float]
_CAPTURE_TIMERS: dict[str, _CaptureTimer] = {
    "Key to timeline": _time_first_capture,
    "gputop capture": _time_capture_command,
}


def _time_real_job(timer: _CaptureTimer, program: str, job: Job) -> float:
    job.order("resume")
    seconds = timer(program, job.pid, {})
    job.finish()
    return seconds


def _time_stand_in(timer: _CaptureTimer, program: str, built: Path) -> float:
    with tempfile.TemporaryDirectory() as folder, closing(Machine(built, Path(folder))) as machine:
        return timer(program, machine.running().pid, machine.environment)


def compare_on_the_gpu(programs: list[str], seconds: float) -> None:
    with paused_jobs("train") as jobs:
        jobs["train"].order("resume")
        _compare_monitors(programs, os.environ, "train.py", seconds)
        jobs["train"].finish()
    for name, (label, timer) in product(("train", "plain"), _CAPTURE_TIMERS.items()):
        waits: list[float] = []
        for _ in range(_CAPTURE_ROUNDS):
            # A job takes one agent only, so each turn has its own job. They start a round at a
            # time, since each training job holds 14 GiB of GPU memory.
            with paused_jobs(*(f"{name}#{turn}" for turn in range(len(programs)))) as jobs:
                waits += map(partial(_time_real_job, timer), programs, jobs.values())
        _print_row(f"{label}, {name}, s", waits)


def compare_on_stand_ins(programs: list[str], seconds: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        built = build(Path(folder))
        with busy_machine(built, gpus=1, processes=1) as environment:
            _compare_monitors(programs, environment, "./job", seconds)
        for label, timer in _CAPTURE_TIMERS.items():
            waits = [_time_stand_in(timer, each, built) for each in programs * _CAPTURE_ROUNDS]
            _print_row(f"{label}, s", waits)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.releases", description=__doc__)
    for name in ("old", "new"):
        parser.add_argument(name, type=os.path.abspath, help=f"the path of the {name} gputop")
    parser.add_argument(
        "--seconds", type=float, default=30, help="for which the screens run (default: 30)"
    )
    options = parser.parse_args()
    real = has_gpu()
    print(gpu_and_driver() if real else "Stand-ins")
    print("| Median and range | Old | New | New / old |")
    compare = compare_on_the_gpu if real else compare_on_stand_ins
    compare([getattr(options, turn) for turn in _TURNS], options.seconds)


if __name__ == "__main__":
    main()
