import pytest

from gputop.profiler.source import text


@pytest.fixture(autouse=True)
def time_to_read_source(monkeypatch):
    monkeypatch.setattr(text, "TIME_LIMIT_S", 60)
