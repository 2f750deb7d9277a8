"""The releases of CUPTI that tests can give a job."""

import os
from pathlib import Path

from gputop.profiler.agent.find_cupti import find_bundled


def cupti_libraries():
    """gputop's own, and each file in the folder that GPUTOP_TEST_CUPTI names."""
    folder = os.environ.get("GPUTOP_TEST_CUPTI")
    return [path for _, path in find_bundled()] + (sorted(Path(folder).iterdir()) if folder else [])


def use_cupti_12(monkeypatch):
    monkeypatch.setenv("GPUTOP_CUPTI", str(find_bundled()[0][1]))
