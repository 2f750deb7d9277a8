"""Kineto's datagrams: a length, a type name, and a payload, in native byte order."""

import struct
from typing import NamedTuple

_HEADER = struct.Struct("=Q32s")
_FIXED = struct.Struct("=iiq")
_CAN_TRACE = 2  # a bit: releases differ in the others
_MOST_PIDS = 64  # Kineto sends at most 11
LARGEST_DATAGRAM = _HEADER.size + _FIXED.size + 4 * _MOST_PIDS


class Poll(NamedTuple):
    busy: bool
    job_id: int
    pids: tuple[int, ...]  # its own and its ancestors', in its own namespace


class Context(NamedTuple):
    """Older releases announce each GPU that they use, and wait for an answer."""

    gpu: int


def decode(datagram: bytes) -> Poll | Context:
    """Raises ValueError."""
    if len(datagram) < _HEADER.size + _FIXED.size:
        raise ValueError("too short")
    length, name = _HEADER.unpack_from(datagram)
    first, count, job_id = _FIXED.unpack_from(datagram, _HEADER.size)
    kind, rest = name.partition(b"\0")[0], datagram[_HEADER.size + _FIXED.size :]
    if length != len(datagram) - _HEADER.size:
        raise ValueError("its length is wrong")
    if kind == b"ctxt" and not rest:
        return Context(first)
    if kind != b"req" or not 0 < count <= _MOST_PIDS or len(rest) != 4 * count:
        raise ValueError("not a poll")
    return Poll(not first & _CAN_TRACE, job_id, struct.unpack(f"={count}i", rest))


def config_reply(config: str) -> bytes:
    """An empty one says that there is nothing to do."""
    text = config.encode(errors="surrogateescape")
    return _HEADER.pack(len(text), b"req") + text


def context_reply() -> bytes:
    """The number of processes on that GPU; with 1, Kineto takes it for the only one."""
    return _HEADER.pack(4, b"ctxt") + struct.pack("=i", 1)
