import types

import pytest

from gputop.sources.dcgm import engine, library, scraper
from tests.support.dcgm_gpus import NOW


@pytest.fixture(autouse=True)
def clock(monkeypatch, tmp_path):
    """Also keeps every test from a real libdcgm."""
    monkeypatch.setattr(library, "SONAMES", [str(tmp_path / name) for name in library.SONAMES])
    clock = types.SimpleNamespace(s=100.0)
    for module in (engine, scraper):
        monkeypatch.setattr(module, "monotonic", lambda: clock.s)
        monkeypatch.setattr(module, "time", lambda: NOW)
    return clock
