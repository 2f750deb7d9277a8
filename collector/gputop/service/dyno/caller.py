"""The user at the other end of a TCP connection within this host."""

import ipaddress
import struct
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address

import psutil

from gputop.model.proc_stat import read_proc

Address = IPv4Address | IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network
End = tuple[Address, int]


def end_of(name: tuple[str, int]) -> End:
    address = ipaddress.ip_address(name[0].partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address, name[1]


def _spelt(end: End, table: str) -> bytes | None:
    """As the kernel's table has it: 32-bit words in the processor's own order."""
    address, port = end
    packed = address.packed
    if address.version == 4 and table == "tcp6":
        packed = IPv6Address(f"::ffff:{address}").packed
    elif address.version == 6 and table == "tcp":
        return None
    words = struct.unpack(f"={len(packed) // 4}I", packed)
    return b"".join(b"%08X" % word for word in words) + b":%04X" % port


def _rows(theirs: End, ours: End) -> list[tuple[int, bool]]:
    """The uid of their socket, and whether it is open. Empty if it is not on this host."""
    rows = []
    for table in ("tcp", "tcp6"):
        ends = [_spelt(theirs, table), _spelt(ours, table)]
        for fields in map(bytes.split, read_proc("self", f"net/{table}").splitlines()):
            if fields[1:3] == ends:
                # A socket that was closed at once lingers with no inode, and under root's uid.
                rows.append((int(fields[7]), fields[9] != b"0"))
    return rows


def _is_ours(address: Address) -> bool:
    """A socket that was reset is in no table, and must not pass for another host's."""
    names = (each.address for found in psutil.net_if_addrs().values() for each in found)
    return str(address) in {name.partition("%")[0] for name in names}


def uid_of(theirs: End, ours: End, remote: Sequence[Network]) -> int | None:
    """A user of this host is that user at any of its addresses. Those at `remote` count as root."""
    rows, address = _rows(theirs, ours), theirs[0]
    if rows or address.is_loopback or _is_ours(address):
        return next((uid for uid, is_open in rows if is_open), None)
    return 0 if any(address in network for network in remote) else None
