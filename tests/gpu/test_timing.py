import subprocess

import pytest

from tests.gpu.rig import JOBS, PYTHON, with_gputop


@pytest.mark.parametrize("framework", ["torch", "triton", "cupy", "jax"])
def test_bench_and_trace(framework):
    command = [PYTHON, JOBS / "timing.py", framework]
    result = subprocess.run(command, env=with_gputop(), capture_output=True, text=True, timeout=90)
    print(result.stdout)
    assert (result.returncode, result.stdout.split()[-1:]) == (0, ["correct"]), result.stderr
