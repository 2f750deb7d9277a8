"""The package as a user gets it: built with no compiler on PATH, and run outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.fakes.machine import ROOT


@pytest.mark.timeout(600)
def test_the_wheel_built_from_a_source_archive_does_the_main_job(machine, tmp_path):
    def hatchling(target, folder):
        command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", tmp_path]
        subprocess.run(command, cwd=folder, env={"PATH": "", "HOME": tmp_path}, check=True)

    hatchling("sdist", ROOT)
    shutil.unpack_archive(next(tmp_path.glob("*.tar.gz")), tmp_path / "source")
    hatchling("wheel", next((tmp_path / "source").iterdir()))
    (wheel,) = tmp_path.glob("gputop_trace-*-py3-none-manylinux_2_17_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        assert {"gputop/py.typed", "gputop_tui/gputop.tcss"} <= set(archive.namelist())

    # -S skips the .pth file through which the checkout is installed.
    machine.environment["PYTHONPATH"] = f"{tmp_path}/site:{sysconfig.get_path('purelib')}"
    installed = [sys.executable, "-S", "-m", "gputop"]
    job = machine.job()
    job.order("train")
    (capture,) = machine.json("capture", job.pid, program=installed)["captures"]
    assert capture["report"]["kernels"][0]["name"] == "gemm"
    assert machine.json("--demo", "--once", program=installed)["recording"]
    job.finish()
