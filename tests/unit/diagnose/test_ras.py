"""NCCL's RAS, played by a socket of this process."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from gputop.diagnose.evidence import ras
from gputop.diagnose.evidence.members import Member
from gputop.linux.ranks import RankInfo


def status(counts=(7, 7, 6), missing=(), pid=None):
    """The first two ranks are on this host, and the first is this process."""
    places = [("10.0.0.1", pid or os.getpid()), ("10.0.0.1", 1 << 23), ("10.0.0.2", 1 << 24)]
    ranks = [
        {"rank": n, "host": host, "pid": pid, "collective_counts": {"Broadcast": 1, "AllReduce": c}}
        for n, ((host, pid), c) in enumerate(zip(places, counts, strict=True))
    ]
    listed = [rank for rank in ranks if rank["rank"] not in missing]
    silent = [ranks[n] | {"collective_counts": {}} for n in missing]
    communicator = {"size": 3, "ranks": listed, "missing_ranks": silent}
    return json.dumps({"communicators": [communicator]}).encode()


class Server:
    def __init__(self):
        self.socket = socket.create_server(("127.0.0.1", 0), reuse_port=True)
        self.port = self.socket.getsockname()[1]
        self.answers, self.heard, self.knows_json = [status()], [], True
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                with self.socket.accept()[0] as client:
                    self._talk(client)

    def _talk(self, client):
        for line in client.makefile("rb"):
            self.heard.append(line)
            if line.startswith(b"CLIENT"):
                client.sendall(b"SERVER PROTOCOL 2\n")
            elif line != b"STATUS\n":
                is_known = self.knows_json or b"json" not in line
                client.sendall(b"OK\n" if is_known else b"ERROR: Unknown command\n")
            elif answer := self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]:
                client.sendall(answer)
                return

    def ask(self, pid=None):
        member = Member(pid or os.getpid(), 1, 1, 0, True, True, True, RankInfo(0, 3, "g"))
        member.ras_address = f"localhost:{self.port}"
        return ras.ask_ras([member])


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(ras, "_PAUSE_S", 0)
    server = Server()
    with server.socket:
        yield server
        server.socket.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (status(), [("10.0.0.2", 2, "behind", False, "all_reduce")]),
        (status((6, 7, 7)), [("10.0.0.1", 0, "behind", True, "all_reduce")]),
        (status((7, 7, 7), missing=[2]), [("10.0.0.2", 2, "unresponsive", False, None)]),
        (status((7, 7, 7)), []),
    ],
    ids=range(4),
)
def test_the_odd_rank_is_named(server, answer, expected):
    server.answers = [answer]
    found = server.ask()
    assert [(p.address, p.rank, p.state, p.is_local, p.call) for p in found.peers] == expected
    assert (found.moved, found.note, server.heard.count(b"STATUS\n")) == (False, None, 2)


def test_counts_that_move_name_nobody(server):
    server.answers = [status(), status((8, 8, 7))]
    assert (server.ask().moved, server.ask().moved) == (True, False)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (status(pid=1 << 25), "does not list this job's processes"),
        (b"Job summary\n", "not the expected JSON"),
        (b"[" * 3000, "not the expected JSON"),
        (b" " * 5000, "is over"),
        (b"", "no answer in"),
    ],
    ids=range(5),
)
def test_a_bad_answer_is_not_used(server, monkeypatch, answer, words):
    monkeypatch.setattr(ras, "MAX_REPLY_BYTES", 4096)
    monkeypatch.setattr(ras, "QUERY_TIMEOUT_S", 20 if answer else 0.2)
    server.answers = [answer]
    found = server.ask()
    assert (found.collectives, found.peers, words in found.note) == (None, (), True)


def test_an_older_nccl_is_never_asked_for_its_status(server):
    server.knows_json = False
    assert "2.28.7" in server.ask().note
    assert b"STATUS\n" not in server.heard


def test_only_a_port_that_the_job_alone_listens_on_is_asked(server):
    code = (
        "import socket, sys; input(); port = int(sys.argv[1]); "
        "s = socket.create_server(('127.0.0.1', port), reuse_port=True); print(flush=True); input()"
    )
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-c", code, str(server.port)], bufsize=0, **pipes
    ) as other:
        assert server.ask(other.pid) is None
        other.stdin.write(b"\n")
        other.stdout.readline()
        assert "another job listens" in server.ask().note
        other.stdin.write(b"\n")
    assert server.heard == []
