"""Real jobs on a real GPU, and gputop in tmux. Benchmarks and screenshots share it."""

import os
import re
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

JOBS = Path(__file__).with_name("jobs")
# The Python that has PyTorch and JAX; gputop itself is whichever is on PATH.
PYTHON = os.environ.get("GPUTOP_JOB_PYTHON") or shutil.which("python3") or "python3"
# job: the finding that should lead its report
FAULTS = {
    "healthy": None,
    "item": "host_sync",
    "item-each": "host_sync",
    "pageable": "pageable_copy",
    "tiny": "launch_bound",
    "loader": "host_gap",
}
MODELS = ("llama", "slow-llama", "generate", "resnet", "compiled", "threads", "save")
COMMANDS = {
    **{mode: ["models.py", mode] for mode in MODELS},
    **{f"graphed-{mode}": ["graphed.py", mode] for mode in ("both", "compiled", "building")},
    **{f"slowing-{mode}": ["slowing.py", mode] for mode in ("inline", "workers", "light")},
    "restless": ["restless.py"],
    "train": ["train.py"],
    "decode": ["decode.py"],
    "rebuild": ["decode.py", "--rebuild"],
    "queued-graph": ["decode.py", "--queue"],
    "eager": ["tiny_ops.py"],
    "eager-allocating": ["tiny_ops.py", "--allocating"],
    "small-graph": ["tiny_ops.py", "--graph"],
    "torch-threads": ["tiny_ops.py", "--threads"],
    "roofline": ["roofline.py"],
    "ranges": ["ranges.py"],
    "stalls": ["stalls.py"],
    "copies": ["copies.py"],
    "graphics": ["graphics.py"],
    "jax": ["jax_train.py"],
} | {fault: ["faults.py", fault] for fault in FAULTS}


@cache
def _compiled(source: str, program: str) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    os.chmod(folder.name, 0o755)  # some tests run it as another user
    output = f"{folder.name}/{program}"
    subprocess.run(["nvcc", "-O2", "-g", "-arch=native", JOBS / source, "-o", output], check=True)
    return folder


def with_gputop() -> dict[str, str]:
    """An environment in which PYTHON imports this gputop, after its own packages."""
    command = [PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
    folders = subprocess.check_output(command, text=True).strip(), sysconfig.get_path("purelib")
    return os.environ | {"PYTHONPATH": ":".join(folders)}


def traces_safely(version: str) -> bool:
    """Before PyTorch 2.14 an on-demand trace can crash its job, so no test asks for one."""
    return tuple(map(int, version.split(".")[:2])) >= (2, 14)


@cache
def pytorch_traces_safely() -> bool:
    code = "from importlib.metadata import version; print(version('torch'))"
    return traces_safely(subprocess.check_output([PYTHON, "-c", code], text=True))


def has_gpu() -> bool:
    smi = shutil.which("nvidia-smi")
    return bool(smi and b"GPU 0" in subprocess.run([smi, "-L"], capture_output=True).stdout)


def gpu_and_driver() -> str:
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    return subprocess.check_output(command, text=True).strip()


class Job:
    """Started with no flag or variable for gputop's sake. After `#` a name may go on freely."""

    def __init__(self, name: str, prefix: Sequence[str] = ()) -> None:
        name = name.partition("#")[0]
        if name == "plain":
            command, folder = ["./heat"], Path(_compiled("plain.cu", "heat").name)
        elif name not in COMMANDS:
            program = name.partition("-")[0]
            program = program if program in ("waiting", "recorder") else "threads"
            command, folder = [f"./{program}", name], Path(_compiled(f"{program}.cu", program).name)
        else:
            command, folder = [os.path.basename(PYTHON), *COMMANDS[name]], JOBS
        path = f"{os.path.dirname(PYTHON)}:{os.environ['PATH']}"
        self.process = subprocess.Popen(
            [*prefix, *command],
            cwd=folder,
            env=os.environ | {"PATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = self.process.pid

    def send(self, order: str) -> None:
        print(order, file=self.process.stdin, flush=True)

    def answer(self) -> str:
        assert self.process.stdout
        return str(self.process.stdout.readline()).strip()

    def order(self, order: str) -> str:
        self.send(order)
        return self.answer()

    def finish(self) -> None:
        """Check that the job's result is right and that it exits cleanly."""
        output, _ = self.process.communicate(timeout=60)
        ending = output.strip(), self.process.returncode
        assert ending == ("correct", 0), f"{self.process.args!r} ended with {ending}"


@contextmanager
def paused_jobs(*names: str, prefix: Sequence[str] = ()) -> Iterator[dict[str, Job]]:
    """Started side by side, since most of the wait is imports."""
    jobs = {name: Job(name, prefix) for name in names}
    try:
        for job in jobs.values():
            job.send("pause")
        for job in jobs.values():
            assert (job.answer(), job.answer()) == ("ready", "done")
        yield jobs
    finally:
        for job in jobs.values():
            job.process.kill()
            job.process.wait()


@contextmanager
def late_rank_job() -> Iterator["subprocess.Popen[str]"]:
    """Two ranks of real NCCL. They print "stalled" when rank 0 begins to wait, for 7 s."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        ras = f"NCCL_RAS_ADDR=127.0.0.1:{unused.getsockname()[1]}"
    torchrun = PYTHON, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    command = "env", ras, "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1", *torchrun, "late_rank.py"
    with subprocess.Popen(command, cwd=JOBS, stdout=subprocess.PIPE, text=True) as launcher:
        yield launcher
        assert launcher.communicate(timeout=60)[0].strip() == "correct"


class Tmux:
    """A command in a tmux server of its own."""

    def __init__(self, *command: str, columns: int = 120, rows: int = 36) -> None:
        self._folder = tempfile.TemporaryDirectory()
        size = ("-x", str(columns), "-y", str(rows))
        self._tmux("new-session", "-d", *size, "env", "LANG=C.UTF-8", *command)
        self._tmux("set", "status", "off")
        self.resize(columns, rows)

    def _tmux(self, *arguments: str, check: bool = True) -> str:
        command = ["tmux", "-u", "-f", "/dev/null", "-S", f"{self._folder.name}/tmux", *arguments]
        return subprocess.run(command, check=check, capture_output=True, encoding="utf-8").stdout

    def __enter__(self) -> "Tmux":
        return self

    def __exit__(self, *_: object) -> None:
        self._tmux("kill-server", check=False)
        self._folder.cleanup()

    def resize(self, columns: int, rows: int) -> None:
        self._tmux("resize-window", "-x", str(columns), "-y", str(rows))

    def press(self, *keys: str) -> None:
        self._tmux("send-keys", *keys)

    def screen(self, colours: bool = False) -> str:
        return self._tmux("capture-pane", "-p", *(["-e", "-N"] if colours else []))

    def wait_for(self, pattern: str, seconds: float = 20) -> str:
        deadline = time.monotonic() + seconds
        while not re.search(pattern, screen := self.screen()):
            assert time.monotonic() < deadline, f"no {pattern!r} in:\n{screen}"
            time.sleep(0.005)
        return screen

    def first_capture(self, pid: int) -> float:
        """Press c, read for a second, and agree. Gives the seconds from then to the timeline."""
        self.wait_for(rf"▸ +{pid} ")
        self.press("c")
        self.wait_for("Attach to process")
        time.sleep(1)
        began = time.monotonic()
        self.press("y")
        self.wait_for(r"overview .*\[")
        return time.monotonic() - began
