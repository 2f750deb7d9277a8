import pytest

from gputop.service.server import users
from tests.support.scraping import exporting


@pytest.fixture
async def node(monkeypatch):
    monkeypatch.delenv("NODE_NAME", raising=False)
    monkeypatch.setattr(users, "_has_hidepid", lambda: False)
    async with exporting() as started:
        yield started
