"""What following many hosts costs the client, beside the ssh processes that carry them.

    python -m benchmarks.fleet [HOSTS [SECONDS]]

Needs root, sshd and iproute2. Each host is a made-up one of 8 GPUs, behind a real ssh connection
to a network namespace. The screen is 160x45.
"""

import fcntl
import os
import pty
import random
import re
import select
import statistics
import struct
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from tests.fakes.fleet import relay
from tests.fakes.machine import ROOT, build
from tests.support.nodes import Cluster

_KEYS = 100
_SSH = 'for word; do name=$last last=$word; done; exec {} -oSetEnv=NAME=$name "$@"'
_CURSOR = rb"\x1b\[%d;1H(?:\x1b\[[0-9;]*m)*" + "▸".encode()


class Terminal:
    def __init__(self) -> None:
        self._ours, self.theirs = pty.openpty()
        fcntl.ioctl(self.theirs, termios.TIOCSWINSZ, struct.pack("4H", 45, 160, 0, 0))

    def read(self, seconds: float, until: bytes = b"(?!)") -> bool:
        deadline, seen = time.monotonic() + seconds, b""
        while (left := deadline - time.monotonic()) > 0:
            if select.select([self._ours], [], [], left)[0]:
                seen = seen[-200:] + os.read(self._ours, 1 << 16)
                if re.search(until, seen):
                    return True
        return False

    def answer_ms(self, key: bytes, until: bytes) -> float:
        """From the key to the bytes that show its effect, at any moment of the second."""
        self.read(random.uniform(0.1, 0.4))
        began = time.monotonic()
        os.write(self._ours, key)
        assert self.read(5, until), f"{key!r} had no effect"
        return 1000 * (time.monotonic() - began)


def _cpu_s(processes: list[psutil.Process]) -> float:
    """From the scheduler's nanoseconds: an ssh is on the processor for less than a tick."""
    files = (file for p in processes for file in Path(f"/proc/{p.pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def _measure(label: str, outer: int, terminal: Terminal, hosts: int, seconds: float) -> None:
    (client,) = psutil.Process(outer).children()
    carriers = client.children()
    assert len(carriers) == hosts, f"{len(carriers)} of {hosts} hosts are connected"
    before = _cpu_s([client]), _cpu_s(carriers)
    terminal.read(seconds)
    ours, theirs = _cpu_s([client]) - before[0], _cpu_s(carriers) - before[1]
    memory = client.memory_info().rss / 1e6
    shared_out = sum(ssh.memory_full_info().pss for ssh in carriers) / 1e6
    print(
        f"{label}: gputop {100 * ours / seconds:.1f}% of a core, {memory:.0f} MB; "
        f"{hosts} ssh {100 * theirs / seconds:.1f}%, {shared_out:.0f} MB; "
        f"gputop / ssh {ours / theirs:.1f} and {memory / shared_out:.2f}"
    )


def _keys(terminal: Terminal) -> None:
    moves = [
        terminal.answer_ms(*((b"j", _CURSOR % 4), (b"k", _CURSOR % 3))[n % 2]) for n in range(_KEYS)
    ]
    pairs = [
        (terminal.answer_ms(b"\r", b"Processes"), terminal.answer_ms(b"\x1b[27u", b"Status"))
        for _ in range(_KEYS // 10)
    ]
    opening, leaving = zip(*pairs, strict=True)
    for label, times in (("an arrow", moves), ("Enter", opening), ("Esc", leaving)):
        print(f"{label}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")


@contextmanager
def made_up_hosts() -> Iterator[tuple[Cluster, Path]]:
    with (
        tempfile.TemporaryDirectory() as built,
        tempfile.TemporaryDirectory() as folder,
        closing(Cluster(build(Path(built)), Path(folder), 1)) as cluster,
    ):
        (node,) = cluster.nodes
        environment = node.environment | {"PYTHONPATH": str(ROOT)}
        hosts = node.start("-m", "tests.fakes.fleet", 0, program=[sys.executable], env=environment)
        node.start_sshd("AcceptEnv NAME", port=23)
        Path(folder, "ssh_config.all").write_text("HostName node1\nPort 23\n")
        (ssh := Path(folder, "ssh")).write_text(_SSH.format(node.environment["GPUTOP_SSH"]))
        cluster.head.environment |= {"GPUTOP_SSH": f"sh {ssh}", "TERM": "xterm-256color"}
        yield cluster, relay(Path(folder, "relay"), int(hosts.stdout.readline()), "$NAME")


def main(hosts: int = 256, seconds: float = 60) -> None:
    with made_up_hosts() as (cluster, remote):
        flags = "--host", f"node[0001-{hosts:04}]", "--remote", remote
        for label, more in (("the screen", ()), ("--json", ("--json",))):
            terminal, began = Terminal(), time.monotonic()
            output = os.open(os.devnull, os.O_WRONLY) if more else terminal.theirs
            client = cluster.head.start(*flags, *more, stdin=terminal.theirs, stdout=output)
            if not more:
                assert terminal.read(hosts + 10, f"{8 * hosts:,} GPUs".encode()), "some never came"
                connect_s = time.monotonic() - began
                print(f"{hosts} hosts were on screen after {connect_s:.0f} s")
            terminal.read(5 + connect_s * bool(more))
            _measure(label, client.pid, terminal, hosts, seconds)
            if not more:
                _keys(terminal)
            psutil.Process(client.pid).children()[0].terminate()
            terminal.read(5)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
