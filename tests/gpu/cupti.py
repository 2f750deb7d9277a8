"""The releases of CUPTI that tests can give a job."""

import os
from pathlib import Path

import pytest

from gputop.profiler.agent.find_cupti import find_bundled


def cupti_libraries():
    """gputop's own, and each file in the folder that GPUTOP_TEST_CUPTI names."""
    folder = os.environ.get("GPUTOP_TEST_CUPTI")
    return [path for _, path in find_bundled()] + (sorted(Path(folder).iterdir()) if folder else [])


def for_each_cupti(name_part=""):
    """Run a test with each of those, or each with this in its name, as its `library`."""
    libraries = [path for path in cupti_libraries() if name_part in path.name]
    return pytest.mark.parametrize("library", libraries, ids=lambda path: path.name)


def use_cupti_12(monkeypatch):
    monkeypatch.setenv("GPUTOP_CUPTI", str(find_bundled()[0][1]))
