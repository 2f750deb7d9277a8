"""Builds the stand-in libraries, and runs gputop and stand-in jobs against them."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from gputop.profiler.inject import attach

FAKES = Path(__file__).parent
ROOT = FAKES.parents[1]
GPUTOP = [sys.executable, "-m", "gputop"]
CC = os.environ.get("GPUTOP_TEST_CC", "").split() or [sys.executable, "-m", "ziglang", "cc"]
FLAGS = ["-std=gnu11", "-O1", "-Wall", "-Wextra", "-Werror"]


# So that the commands that a test runs load the sanitized agent too.
_WITH_AGENT = (
    "import pathlib, sys; from gputop.profiler.inject import attach; "
    "from gputop.cli.main import main; attach.AGENT_PATH = pathlib.Path({!r}); sys.exit(main())"
)


def sanitize(folder, sanitizer):
    """Build the agent with a sanitizer, and use that from now on. A report fails its test."""
    CC[:] = "gcc", "-g", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"
    attach.AGENT_PATH = folder / attach.AGENT_PATH.name
    sources = (ROOT / "collector/agent").glob("*/*.c")
    options = "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,nodelete", "-ldl", "-lpthread"
    if not attach.AGENT_PATH.exists():
        subprocess.run([*CC, *FLAGS, *sources, *options, "-o", attach.AGENT_PATH], check=True)
    GPUTOP[1:] = "-c", _WITH_AGENT.format(str(attach.AGENT_PATH))


def build(folder, compiler=CC):
    def compile_(output, *arguments):
        (folder / output).parent.mkdir(parents=True, exist_ok=True)
        command = [*compiler, *FLAGS, *arguments, "-ldl", "-lpthread", "-o", folder / output]
        subprocess.run(command, check=True, cwd=FAKES)

    def library(output, *arguments):
        compile_(output, "-shared", "-fPIC", f"-Wl,-soname,{Path(output).name}", *arguments)

    library("libcuda.so.1", "driver.c", "driver_calls.c")
    library("libnvperf_host.so", "-x", "c", "/dev/null")
    cupti = "cupti.c", "cupti_buffers.c", "range_profiler.c", folder / "libcuda.so.1"
    library("libcupti.so.13", *cupti)
    for binding in ("lazy", "now"):
        linking = f"-Wl,-z,{binding},-z,relro", folder / "libcupti.so.13"
        library(f"libprofiler-{binding}.so", "profiler.c", *linking)
    library("newer/libcupti.so.13", "-DNEWER", *cupti)
    linked = folder / "libcupti.so.13", folder / "libcuda.so.1"
    library("librecorder.so", "recorder.c", *linked)
    library("torch/lib/libtorch_cpu.so", "-DKINETO", "recorder.c", *linked)
    library("old-driver/libcuda.so.1", "-DOLD_DRIVER", "driver.c", "driver_calls.c")
    library("bare-driver/libcuda.so.1", "driver.c")
    library("libslow.so", "slow.c")
    library("libdriver_thread.so", "driver_thread.c")
    library("liboperator_kernels.so", "operator_kernels.c", folder / "libcuda.so.1")
    library("libcudart_fake.so", "runtime.c", folder / "libcuda.so.1")
    library("libtorch_cuda_fake.so", "-DTORCH", "runtime.c", folder / "libcudart_fake.so")
    library("libfreeze.so", "freeze.c", folder / "libcuda.so.1")
    # Python loads these, and has no sanitizer's runtime.
    plain = ["-fno-sanitize=all"] * any("-fsanitize" in word for word in compiler)
    library("nvml/libnvidia-ml.so.1", "nvml.c", *plain)
    library("old-nvml/libnvidia-ml.so.1", "nvml.c", "-DOLD_DRIVER", *plain)
    library("libskew.so", "skew.c", *plain)
    compile_("no_ptrace", "no_ptrace.c")
    compile_("job", "job.c", "driver_thread.c", folder / "libcuda.so.1")
    return folder


def wait_for(condition, seconds=20):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never came true: {condition}"
        time.sleep(0.01)
    return value


async def until(condition):
    for _ in range(1000):
        if condition():
            return
        await asyncio.sleep(0.01)
    raise AssertionError("it never came true")


class Job:
    def __init__(self, command, environment, **options):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, **options
        )
        self.pid = self.process.pid
        assert self.order("check") == 1

    def send(self, line):
        self.process.stdin.write(os.fsencode(line) + b"\n")

    def answer(self):
        return int(self.process.stdout.readline())

    def order(self, line):
        self.send(line)
        return self.answer()

    def threads(self):
        tasks = Path(f"/proc/{self.pid}/task").iterdir()
        return {int(task.name): (task / "comm").read_text().strip() for task in tasks}

    def finish(self):
        """Check that the job is unharmed, that it exits cleanly and that nothing was printed."""
        assert self.order("check") == 1
        printed = self.process.communicate(timeout=60)
        assert printed == (b"", b""), printed
        assert self.process.returncode == 0, self.process.returncode


class Machine:
    """A private world: its own GPUs, home and collector socket."""

    def __init__(self, built, folder):
        self.built, self.folder = built, folder
        self.socket = folder / "run/collector.sock"
        self.history = folder / f"state/history/{socket.gethostname()}.db"
        self.captures = folder / "home/.local/share/gputop/captures"
        self._children = []
        self._state = {}
        # The leak check stops every thread, which it cannot do in a forked child.
        log = f"log_path={folder}/sanitizer"
        reports = {
            "ASAN_OPTIONS": f"{log}:detect_leaks=0",
            "TSAN_OPTIONS": f"{log}:suppressions={FAKES / 'tsan.supp'}",
            "UBSAN_OPTIONS": log,
        }
        self.sanitizer_options = reports if any("-fsanitize" in word for word in CC) else {}
        self.polls = folder / "k"  # so that no collector takes the host's abstract name
        for name in ("lib", "k"):
            (folder / name).mkdir()
        self.install_driver("nvml")
        self.environment = {
            "LD_LIBRARY_PATH": str(folder / "lib"),
            "HOME": str(folder / "home"),
            "GPUTOP_RUNTIME_DIR": str(self.socket.parent),
            "GPUTOP_STATE_DIR": str(folder / "state"),
            "GPUTOP_DCGM": "off",
            "KINETO_IPC_SOCKET_DIR": str(self.polls),
            "GPUTOP_SYSFS": str(folder / "sys"),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            **self.sanitizer_options,
        }

    def install_driver(self, name):
        shutil.copy(self.built / name / "libnvidia-ml.so.1", self.folder / "lib")

    def set(self, key, *values, gpu=0, item=None):
        self._state[key, gpu, item] = values
        lines = [" ".join(map(str, (k, g, *v))) for (k, g, _), v in self._state.items()]
        (self.folder / "lib/next").write_text("\n".join(lines) + "\n")
        (self.folder / "lib/next").replace(self.folder / "lib/state")

    def list_process(self, pid, gpu=1, memory=3 << 30, sm=91, kind="process", instance=()):
        """The other kinds are graphics and mps."""
        self.set(kind, pid, memory, sm, *instance, gpu=gpu, item=pid)

    def configure(self, text):
        path = self.folder / "home/.config/gputop/config.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def job(self, *arguments, listed=True, prefix=(), **variables):
        environment = {"LD_LIBRARY_PATH": str(self.built), "PATH": os.environ["PATH"], **variables}
        environment |= self.sanitizer_options
        job = Job([*prefix, "./job", *arguments], environment, cwd=self.built)
        self._children.append(job.process)
        if listed:
            self.list_process(job.pid)
        return job

    def program(self, command, **variables):
        """Any other job that answers orders."""
        job = Job(command, {"PATH": os.environ["PATH"], **variables}, cwd=self.folder)
        self._children.append(job.process)
        return job

    def running(self, order="train"):
        job = self.job()
        job.order(order)
        return job

    def start(self, *arguments, program=GPUTOP, **options):
        pipe = subprocess.PIPE
        defaults = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe, "text": True}
        options = defaults | {"env": self.environment, "cwd": self.folder} | options
        self._children.append(subprocess.Popen([*program, *map(str, arguments)], **options))
        return self._children[-1]

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=60)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments, status=0, **options):
        result = self.run(*arguments, "--json", **options)
        assert result.returncode == status, result.stdout + result.stderr
        return json.loads(result.stdout)

    def serve(self, *arguments):
        process = self.start("serve", *arguments)
        assert "listening" in process.stderr.readline()
        return process

    def close(self):
        for child in reversed(self._children):
            with child:
                child.kill()
        if self.history.with_suffix(".log").exists():  # of a collector that has detached
            self.run("serve", "--stop")
        reports = [path.read_text() for path in self.folder.glob("sanitizer.*")]
        assert not reports, reports[0]
