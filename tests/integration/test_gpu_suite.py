"""The tests that need a GPU skip without one, so a move could break them unseen."""

import subprocess
import sys

from tests.fakes.machine import ROOT


def test_every_gpu_test_finds_its_fixtures():
    command = [sys.executable, "-m", "pytest", "-q", "--setup-plan", "tests/gpu"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:]
    assert "SETUP    F machine" in result.stdout
