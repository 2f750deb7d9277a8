"""Asks NCCL's RAS which ranks are behind or silent. One answer covers a job on all its hosts."""

import ipaddress
import socket
import sys
import time
from collections.abc import Iterator, Sequence

import msgspec

from gputop.base.text import safe_text
from gputop.diagnose.evidence.members import Member
from gputop.linux import procfs
from gputop.model.evidence import NcclEvidence, NcclPeer, NcclState

DEFAULT_PORT = 28028
MAX_REPLY_BYTES = 16 << 20
QUERY_TIMEOUT_S = 2.5
_PAUSE_S = 0.7  # between the two queries; counts that differ once are normal
_MAX_PEERS = 64
_CALLS = {
    "Broadcast": "broadcast",
    "Reduce": "reduce",
    "AllGather": "all_gather",
    "ReduceScatter": "reduce_scatter",
    "AllReduce": "all_reduce",
}


class _RasError(Exception):
    """Why RAS could not be used."""


class _Rank(msgspec.Struct):
    rank: int
    host: str  # an IP address
    pid: int  # as the process itself sees it
    collective_counts: dict[str, int] = {}


class _Communicator(msgspec.Struct):
    size: int
    ranks: list[_Rank]
    missing_ranks: list[_Rank] = []


class _Status(msgspec.Struct):
    communicators: list[_Communicator]

    def count_collectives(self) -> int:
        return sum(sum(r.collective_counts.values()) for c in self.communicators for r in c.ranks)


def _parse_address(digits: bytes) -> str:
    """Parse an address of /proc/net/tcp, which is in words of the machine's byte order."""
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    address = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    loopback = "127.0.0.1" if address.version == 4 else "::1"
    return loopback if address.is_unspecified else str(address)


def _find_listener(members: Sequence[Member]) -> tuple[str, int] | None:
    """Return the address of the job's RAS, or None if it has none. Raises _RasError."""
    first = members[0]
    named = (first.ras_address or "").rpartition(":")[2]
    port = int(named) if named.isascii() and named.isdecimal() and len(named) < 6 else DEFAULT_PORT
    on_port = (each for each in procfs.list_tcp_listeners(first.pid) if each.port == port)
    if not (listeners := {each.link: _parse_address(each.address) for each in on_port}):
        return None
    owned = {link for member in members for link in procfs.read_descriptor_links(member.pid)}
    if not owned.intersection(listeners):
        return None
    if not owned.issuperset(listeners):  # the kernel would choose among them all
        raise _RasError(f"another job listens on port {port} too. Give each its own NCCL_RAS_ADDR")
    if procfs.read_link(first.pid, "ns/net") != procfs.read_link("self", "ns/net"):
        raise _RasError("the job has a network of its own. Run gputop in its container")
    return next(iter(listeners.values())), port


def _receive(connection: socket.socket, deadline: float, one_line: bool) -> bytes:
    reply = bytearray()
    while not (one_line and reply.endswith(b"\n")):
        connection.settimeout(max(0.001, deadline - time.monotonic()))
        if not (piece := connection.recv(1 << 16)):
            break
        reply += piece
        if len(reply) > MAX_REPLY_BYTES:
            raise _RasError(f"its answer is over {MAX_REPLY_BYTES >> 20} MiB")
        if time.monotonic() > deadline:
            raise TimeoutError
    return bytes(reply)


def _query(address: tuple[str, int]) -> _Status:
    deadline = time.monotonic() + QUERY_TIMEOUT_S
    exchanges = (
        (b"CLIENT PROTOCOL 2\n", b"SERVER PROTOCOL", "it does not speak RAS's protocol"),
        (b"TIMEOUT 1\n", b"OK", "it takes no time limit"),
        (b"SET FORMAT json\n", b"OK", "that needs NCCL 2.28.7 or later"),
    )
    try:
        with socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET) as connection:
            connection.settimeout(QUERY_TIMEOUT_S)
            connection.connect(address)
            for request, expected, cause in exchanges:
                connection.sendall(request)
                if not _receive(connection, deadline, one_line=True).startswith(expected):
                    raise _RasError(cause)
            connection.sendall(b"STATUS\n")
            return msgspec.json.decode(_receive(connection, deadline, False), type=_Status)
    except TimeoutError:
        raise _RasError(f"it gave no answer in {QUERY_TIMEOUT_S:g} s") from None
    except OSError as error:
        raise _RasError(error.strerror) from None
    except (ValueError, RecursionError):
        raise _RasError("its answer is not the expected JSON") from None


def _find_odd_ranks(status: _Status) -> Iterator[tuple[_Rank, NcclState, str | None]]:
    for communicator in status.communicators:
        yield from ((rank, NcclState.UNRESPONSIVE, None) for rank in communicator.missing_ranks)
    for communicator in status.communicators:
        totals = [sum(rank.collective_counts.values()) for rank in communicator.ranks]
        most = max(totals, default=0)
        leader = communicator.ranks[totals.index(most)].collective_counts if totals else {}
        for rank, total in zip(communicator.ranks, totals, strict=True):
            if total < most:
                lacks = (op for op, n in leader.items() if rank.collective_counts.get(op, 0) < n)
                yield rank, NcclState.BEHIND, _CALLS.get(next(lacks, ""))


def _list_peers(status: _Status, members: Sequence[Member]) -> tuple[NcclPeer, ...]:
    """Name the odd ranks. Raises _RasError unless the answer is about these members."""
    ours = {
        procfs.parse_namespace_pids(procfs.read_status(m.pid), m.pid)[-1]: m.pid for m in members
    }
    listed: dict[str, set[int]] = {}
    for communicator in status.communicators:
        for rank in (*communicator.ranks, *communicator.missing_ranks):
            listed.setdefault(rank.host, set()).add(rank.pid)
    # Containers give the same pids on every host, and then only rank numbers tell them apart.
    hosts = [host for host, pids in listed.items() if pids.intersection(ours)]
    if not hosts:
        raise _RasError("its answer does not list this job's processes")
    worlds = (c for c in status.communicators if c.size == members[0].info.world_size)
    world = next(worlds, _Communicator(0, []))
    numbers = {(r.host, r.pid): r.rank for r in (*world.ranks, *world.missing_ranks)}
    peers: dict[tuple[str, int], NcclPeer] = {}
    for rank, state, call in _find_odd_ranks(status):
        key = rank.host, rank.pid
        is_local = hosts == [rank.host] and rank.pid in ours
        pid = ours[rank.pid] if is_local else rank.pid
        peer = NcclPeer(safe_text(rank.host)[:64], pid, numbers.get(key), state, is_local, call)
        peers.setdefault(key, peer)
    return tuple(peers.values())[:_MAX_PEERS]


def ask_ras(members: Sequence[Member]) -> NcclEvidence | None:
    """Ask twice about the job of these members. Return None if it has no RAS."""
    job = members[0].job
    try:
        if not (address := _find_listener(members)):
            return None
        first = _query(address)
        _list_peers(first, members)
        time.sleep(_PAUSE_S)
        second = _query(address)
        count = second.count_collectives() % (1 << 63)
        moved = second.count_collectives() != first.count_collectives()
        return NcclEvidence(job, count, moved, () if moved else _list_peers(second, members))
    except _RasError as error:
        return NcclEvidence(job, note=f"NCCL's RAS was not used: {error}.")
