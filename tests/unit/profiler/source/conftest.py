import subprocess
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def folder():
    """A folder that every user may enter."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture
def start():
    """Starts a job that prints a line and then waits. Gives the process and the line."""
    jobs = []

    def start(*command):
        jobs.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return jobs[-1], jobs[-1].stdout.readline()

    yield start
    for job in jobs:
        job.kill()
        job.communicate()
