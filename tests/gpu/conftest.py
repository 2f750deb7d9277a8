import shutil
import subprocess

import pytest

from tests.gpu.rig import paused_jobs


@pytest.fixture(scope="session", autouse=True)
def real_gpu():
    smi = shutil.which("nvidia-smi")
    if not smi or subprocess.run([smi, "-L"], capture_output=True).returncode:
        pytest.skip("needs an NVIDIA GPU")
    if not all(map(shutil.which, ("gputop", "tmux", "nvcc"))):
        pytest.skip("needs gputop, tmux and nvcc on PATH: run tests/gpu/check.sh")


@pytest.fixture(scope="module")
def jobs(request):
    with paused_jobs(*request.module.JOBS) as started:
        yield started
