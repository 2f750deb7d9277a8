import pytest

from gputop.service import guests
from tests.exporter.scraping import exporting


@pytest.fixture
async def node(monkeypatch):
    monkeypatch.delenv("NODE_NAME", raising=False)
    monkeypatch.setattr(guests, "_hides_processes", lambda: False)
    async with exporting() as started:
        yield started
