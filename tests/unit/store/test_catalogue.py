import pytest

from gputop.formats.chrome.writer import save_trace
from gputop.store.catalogue import list_captures
from gputop.store.paths import new_capture_path
from tests.support.traces import trace


@pytest.mark.parametrize("content", [b"", b"{", b'{"a":' + b"[" * 200_000], ids=len)
def test_a_file_that_cannot_be_read_is_listed_beside_the_captures(tmp_path, monkeypatch, content):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("SUDO_UID", raising=False)
    save_trace(trace([("k", 0, 1)]), path := new_capture_path(711))
    path.with_name("odd.json").write_bytes(content)
    pids = {saved.file.name: saved.pid for saved in list_captures()}
    assert pids == {path.name: 711, "odd.json": None}


def test_a_secret_in_an_old_capture_is_not_listed(monkeypatch):
    monkeypatch.delenv("SUDO_UID", raising=False)
    save_trace(trace([("k", 0, 1)], command="serve --api-key abc"), new_capture_path(711))
    assert [saved.command for saved in list_captures()] == ["serve --api-key ********"]
