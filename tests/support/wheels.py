"""NVIDIA's own headers and libraries, which `make test` fetches."""

import os

import pytest

from tests.fakes.machine import ROOT


def cupti_wheel(release):
    folder = ROOT / ".cache/cupti" / release
    if not folder.exists() and not os.environ.get("CI"):
        pytest.skip("make test fetches NVIDIA's wheels")
    return folder
