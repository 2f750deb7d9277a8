import shlex

import pytest

from gputop.service import protocol


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """Put a script in place of ssh, and return a function that sets what a host sends or does."""
    (ssh := tmp_path / "ssh").write_text(
        f'for word; do name=$last last=$word; done; cd {tmp_path}; . "./$name.sh"'
    )
    monkeypatch.setenv("GPUTOP_SSH", f"sh {ssh}")

    def host(name, *messages, then="exec cat >/dev/null", greet=True):
        hello = protocol.STDIO_MAGIC, protocol.make_hello(uid=0)
        pieces = (*(hello if greet else ()), *messages)
        sent = b"".join(p if isinstance(p, bytes) else protocol.encode_frame(p) for p in pieces)
        (tmp_path / name).write_bytes(sent)
        (tmp_path / f"{name}.sh").write_text(f"cat {shlex.quote(name)}; {then}")

    return host
