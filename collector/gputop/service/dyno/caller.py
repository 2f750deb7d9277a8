"""Finds the user at the other end of a TCP connection within this host."""

import asyncio
import ipaddress
import struct
import time
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address

import psutil

from gputop.linux.blocking import run_in_daemon_thread
from gputop.linux.procfs import read_proc

IpAddress = IPv4Address | IPv6Address
IpNetwork = ipaddress.IPv4Network | ipaddress.IPv6Network
Endpoint = tuple[IpAddress, int]
SocketOwners = dict[tuple[bytes, bytes], int | None]  # by a socket's own end, and its other end


def parse_endpoint(name: tuple[str, int]) -> Endpoint:
    address = ipaddress.ip_address(name[0].partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address, name[1]


def _proc_net_keys(endpoint: Endpoint) -> list[bytes]:
    """Spell an endpoint as the kernel's tables do: in 32-bit words of the processor's order."""
    address, port = endpoint
    forms: list[IpAddress] = [address]
    if address.version == 4:
        forms.append(IPv6Address(f"::ffff:{address}"))
    words = (struct.unpack(f"={len(form.packed) // 4}I", form.packed) for form in forms)
    return [b"".join(b"%08X" % word for word in each) + b":%04X" % port for each in words]


def _scan_sockets() -> tuple[SocketOwners, set[str]]:
    """Return the owners of the host's sockets, and its addresses."""
    owners: SocketOwners = {}
    for table in ("net/tcp", "net/tcp6"):
        for fields in map(bytes.split, read_proc("self", table).splitlines()[1:]):
            # A socket that was closed at once lingers with no inode, and under root's uid.
            owners[fields[1], fields[2]] = int(fields[7]) if fields[9] != b"0" else None
    names = (each.address for found in psutil.net_if_addrs().values() for each in found)
    return owners, {name.partition("%")[0] for name in names}


class CallerResolver:
    """Identifies callers: a local one as its user, and one from a trusted network as root."""

    def __init__(self, trusted_networks: Sequence[IpNetwork]) -> None:
        self._trusted_networks = trusted_networks
        self._lock = asyncio.Lock()
        self._owners: SocketOwners = {}
        self._addresses: set[str] = set()
        self._scanned_at = 0.0

    async def find_uid(self, peer: Endpoint, local: Endpoint) -> int | None:
        asked_at = time.monotonic()
        async with self._lock:
            if self._scanned_at < asked_at:  # one scan serves all who were waiting for it
                began = time.monotonic()
                self._owners, self._addresses = await run_in_daemon_thread(_scan_sockets)
                self._scanned_at = began
        for ends in zip(_proc_net_keys(peer), _proc_net_keys(local), strict=False):
            if ends in self._owners:
                return self._owners[ends]
        # A socket that was reset is in no table, and must not pass for another host's.
        if (address := peer[0]).is_loopback or str(address) in self._addresses:
            return None
        return 0 if any(address in network for network in self._trusted_networks) else None
