"""Kineto's clients, real and stand-in, and the requests of `dyno`."""

import gzip
import importlib.metadata
import json
import os
import socket
import struct
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from gputop.profiler.inject import preload
from tests.fakes.machine import FAKES, wait_for
from tests.gpu.rig import traces_safely
from tests.support.paths import DATA

REQUESTS = json.loads((DATA / "dyno_requests.json").read_text())["requests"]
LOOP = [sys.executable, str(FAKES / "torch_loop.py")]
needs_pytorch = pytest.mark.skipif(
    not any(
        traces_safely(found.version) for found in importlib.metadata.distributions(name="torch")
    ),
    reason="needs PyTorch 2.14",
)


def kineto_environment(machine, **more):
    """Return the environment that turns Kineto's polling on. A value of None unsets a variable."""
    chosen = {"KINETO_USE_DAEMON": "1", "KINETO_IPC_SOCKET_DIR": str(machine.polls)} | more
    return {name: str(value) for name, value in chosen.items() if value is not None}


def make_fake_pytorch(machine, version):
    """Make a PyTorch package of this version (None: of no known one), and return its library."""
    library = machine.folder / f"torch-{version}/lib/libtorch_cpu.so"
    if not library.exists():
        library.parent.mkdir(parents=True)
        library.write_text("stand-in")
        if version:
            (library.parents[1] / "version.py").write_text(f"__version__ = '{version}'\n")
    return library


def start_fake_kineto(machine, prefix=(), env=None, version="2.14.1", **options):
    """Start tests/fakes/kineto.py with these options."""
    options = {"library": make_fake_pytorch(machine, version)} | options
    arguments = [f"{key}={value}" for key, value in options.items()]
    command = [*prefix, sys.executable, "-S", str(FAKES / "kineto.py"), *arguments]
    return machine.program(command, **kineto_environment(machine, **env or {}))


def start_fake_kineto_on_gpu(machine, version):
    """Start a stand-in that also launches kernels. CUDA loads the agent into it."""
    env = {"LD_LIBRARY_PATH": machine.built, **preload.injection_variables({})}
    job = start_fake_kineto(machine, env=env, version=version, cuda=1)
    machine.list_process(job.pid)
    return job


def wait_for_polls(job):
    """Wait until a poll server has had the job's latest state, and return the job."""
    before = job.order("answered")
    wait_for(lambda: job.order("answered") > before + 1)
    return job


def run_capture(machine, job, *options, status=0, **keywords):
    pid = getattr(job, "pid", job)
    return machine.json("capture", pid, *options, status=status, **keywords)["captures"][0]


def error_of(machine, job, *options, **keywords):
    return run_capture(machine, job, *options, status=1, **keywords)["error"]


def events_in(path, category):
    content = Path(path).read_bytes()
    trace = json.loads(gzip.decompress(content) if str(path).endswith(".gz") else content)
    return [event for event in trace["traceEvents"] if event.get("cat") == category]


@contextmanager
def acting_as(uid):
    """Take this effective user for the block, since a socket is known by the user who made it."""
    before = os.geteuid()
    os.setegid(os.getgid() if before else uid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(before)
        os.setegid(os.getgid())


class Dyno:
    """A collector with a port for dyno, and a client of that port."""

    def __init__(self, machine, *arguments, serve=True):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.server = serve and machine.serve("--dyno-port", self.port, *arguments)
        self.folder = machine.folder

    def dial(self, host="127.0.0.1", uid=None):
        with acting_as(os.geteuid() if uid is None else uid):
            connection = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        connection.settimeout(30)
        connection.connect((host, self.port))
        return connection

    def send(self, body, **where):
        with self.dial(**where) as connection, connection.makefile("rb") as replies:
            connection.sendall(struct.pack("=i", len(body)) + body)
            return json.loads(replies.read(struct.unpack("=i", replies.read(4))[0]))

    def replay(self, name, **where):
        """Send a request that the real dyno once sent."""
        return self.send(
            REQUESTS[name]["body"].replace("FOLDER", str(self.folder)).encode(), **where
        )

    def trace(self, config=None, host="127.0.0.1", uid=None, **keys):
        config = config or f"ACTIVITIES_LOG_FILE={self.folder}/trace.json"
        request = {"fn": "setKinetOnDemandRequest", "config": config, "pids": [0]} | keys
        return self.send(json.dumps(request).encode(), host=host, uid=uid)

    def logged(self, text):
        return next(line for line in self.server.stderr if text in line)


def problems(reply):
    return {problem["pid"]: problem["code"] for problem in reply["gputop"]["problems"]}


def datagram(mask=3, job=0, pids=(1,), name=b"req"):
    """Encode a poll as Kineto sends it."""
    payload = struct.pack(f"=iiq{len(pids)}i", mask, len(pids), job, *pids)
    return struct.pack("=Q32s", len(payload), name) + payload
