"""gputop beside nvitop, gpustat, nvidia-smi, torch.profiler and HTA, against its targets.

The monitors are those on PATH. Install gputop there from its wheel, so that it is compiled to
bytecode as they are. The parts that need a real GPU take what tests/gpu/check.sh takes.
Whatever cannot run is named at the end. The exit status is 1 if a target is missed.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import capture, effect, monitors, report
from benchmarks.stand_ins import busy_machine
from benchmarks.targets import Result
from gputop.model.capture import DEFAULT_WINDOW_NS
from tests.fakes.machine import ROOT, build
from tests.gpu.rig import gpu_and_driver, has_gpu, paused_jobs

_TRACE = ROOT / "tests/data/captures/train.json.gz"


def on_stand_ins(seconds: float) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        built = build(Path(folder))
        for name, gpus, processes, cpu_ratio, bytes_per_s in (
            ("1 stand-in GPU", 1, 1, 0.7, 3000),
            ("8 stand-in GPUs", 8, 50, 0.35, 8000),
        ):
            with busy_machine(built, gpus, processes) as environment:
                bench = monitors.Bench(name, environment, "./job", cpu_ratio, bytes_per_s)
                yield from monitors.compare(bench, seconds)


def on_the_gpu(seconds: float) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        # Neither the user's config and captures nor a running collector take part.
        for name in (
            "XDG_DATA_HOME",
            "XDG_CONFIG_HOME",
            "GPUTOP_RUNTIME_DIR",
            "KINETO_IPC_SOCKET_DIR",
        ):
            os.environ[name] = tempfile.mkdtemp(dir=folder)
        with paused_jobs("train") as jobs:
            (job := jobs["train"]).order("resume")
            bench = monitors.Bench(gpu_and_driver(), os.environ, "train.py", 0.5, 3000, real=True)
            yield from monitors.compare(bench, seconds)
            yield from effect.compare(job, os.environ)
            job.finish()
        with paused_jobs("eager") as jobs:
            (job := jobs["eager"]).order("resume")
            kernels, first, later = capture.waits(job)
            window_s, name = DEFAULT_WINDOW_NS / 1e9, f"Key to a timeline of {kernels} kernels"
            peer_s = float(job.order(f"profile {window_s}").split()[0])
            job.finish()
    yield Result(f"{name}, with the attach, s", first, window_s + 0.3)
    yield Result(f"{name}, later, s", statistics.median(later), window_s + 0.3)
    yield Result(f"{name}, with the attach / torch.profiler", first / peer_s)


def on_a_file(hta: str, trace: Path) -> Iterator[Result]:
    print()
    own, peer = report.compare(hta, trace)
    yield Result("report's time / HTA's", own.wall_s / peer.wall_s, 1 / 20)
    yield Result("report's memory / HTA's", own.peak_mib / peer.peak_mib)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    add = parser.add_argument
    add("--seconds", type=float, default=60, help="for which the monitors run (default: 60)")
    add("--hta", default=os.environ.get("GPUTOP_TEST_HTA"), help="a Python that has HTA")
    add(
        "--trace", type=Path, default=_TRACE, help="for HTA and report (default: one of the tests')"
    )
    add("--only", choices=("stand-ins", "gpu", "file"), action="append", help="run just this part")
    options = parser.parse_args()
    if not (shutil.which("gputop") and shutil.which("nvitop")):
        parser.error("gputop and nvitop must be on PATH")
    results: list[Result] = []
    left_out = ["gpustat: it is not on PATH"] * (not shutil.which("gpustat"))
    for name, part, obstacle in (
        ("stand-ins", on_stand_ins(options.seconds), ""),
        ("gpu", on_the_gpu(options.seconds), "nvidia-smi finds none" * (not has_gpu())),
        ("file", on_a_file(options.hta, options.trace), "it needs --hta" * (not options.hta)),
    ):
        if obstacle or name not in (options.only or [name]):
            left_out.append(f"{name}: {obstacle or 'it was not asked for'}")
        else:
            results += part
    print("\n| Measure | Figure | Target |", *results, sep="\n")
    for line in left_out:
        print(f"Not run, {line}.")
    return any(result.missed for result in results)


if __name__ == "__main__":
    sys.exit(main())
