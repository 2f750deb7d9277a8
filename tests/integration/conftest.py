"""The stand-in machine. Unit tests cannot reach these fixtures."""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests.fakes.machine import Machine, build, sanitize
from tests.support import containers


@pytest.fixture(scope="session")
def built(tmp_path_factory, pytestconfig):
    if sanitizer := pytestconfig.getoption("sanitize"):
        sanitize(
            tmp_path_factory.mktemp("agent"), sanitizer.replace("address", "address,undefined")
        )
    return build(tmp_path_factory.mktemp("fakes"))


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
