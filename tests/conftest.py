import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.fakes.machine import Machine, build, sanitize
from tests.support import containers

ISOLATED = "GPUTOP_TEST_ISOLATED"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# A script's background job ignores SIGINT, and so would every command that the tests interrupt.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--sanitize", choices=("address", "thread"), help="for the agent and the jobs")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """gputop finds CUDA jobs all over the host, so each worker gets pids of its own, if it may."""
    # The shell stays as pid 1, to reap orphans.
    isolated = "unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", '"$@"; exit', "sh"
    if subprocess.run([*isolated, "true"], capture_output=True).returncode == 0:
        os.environ[ISOLATED] = "1"
        for spec in specs:
            spec.python = shlex.join([*isolated, sys.executable])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items, config):
    """Among workers that see each other's processes, tests that may start a job take turns."""
    if ISOLATED in os.environ or not config.pluginmanager.hasplugin("xdist"):
        return
    for item in items:
        if "built" in item.fixturenames and item.path.name != "test_pytorch.py":
            item.add_marker(pytest.mark.xdist_group("jobs"))


@pytest.fixture(scope="session")
def built(tmp_path_factory, pytestconfig):
    """The stand-ins, which the first worker to need them builds for all."""
    run = tmp_path_factory.getbasetemp()
    run = run.parent if hasattr(pytestconfig, "workerinput") else run
    with open(run / "build.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if sanitizer := pytestconfig.getoption("sanitize"):
            sanitize(run, sanitizer.replace("address", "address,undefined"))
        if not (run / "fakes/job").exists():  # it is built last
            build(run / "fakes")
    return run / "fakes"


@pytest.fixture
def machine(built):
    # Not tmp_path, which is too long for a socket's address.
    folder = Path(tempfile.mkdtemp(prefix="gputop-test-"))
    machine = Machine(built, folder)
    yield machine
    machine.close()
    shutil.rmtree(folder)


@pytest.fixture
def open_machine(machine):
    """One whose programs and folders every user may reach."""
    containers.need_root()
    machine.built = shutil.copytree(machine.built, machine.folder / "built")
    for folder in (machine.folder, machine.built):
        folder.chmod(0o777)
    return machine


@pytest.fixture(autouse=True)
def private_places(tmp_path, monkeypatch):
    """No test finds a collector that it did not start, or writes to the real home."""
    monkeypatch.setenv("GPUTOP_RUNTIME_DIR", str(tmp_path / "run"))
    monkeypatch.setenv("GPUTOP_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("GPUTOP_DCGM", "off")
    monkeypatch.setenv("KINETO_IPC_SOCKET_DIR", str(tmp_path / "kineto"))
    for name in ("GPUTOP_CUPTI", "GPUTOP_CONFIG", "NO_COLOR", "COLORFGBG", "SUDO_UID"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def nothing_logged_yet(monkeypatch):
    monkeypatch.setattr("gputop.base.suppress._logged", set())
