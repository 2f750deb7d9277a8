"""Encodes and decodes Kineto's datagrams: a length, a type name and a payload, in native order."""

import struct
from typing import NamedTuple

_HEADER = struct.Struct("=Q32s")
_PAYLOAD_PREFIX = struct.Struct("=iiq")
_CAN_TRACE_BIT = 2  # releases differ in the other bits
_MAX_PIDS = 64  # Kineto sends at most 11
MAX_DATAGRAM_BYTES = _HEADER.size + _PAYLOAD_PREFIX.size + 4 * _MAX_PIDS


class Poll(NamedTuple):
    """A process's periodic question whether there is anything to trace."""

    busy: bool
    job_id: int
    pids: tuple[int, ...]  # its own and its ancestors', in its own namespace


class GpuRegistration(NamedTuple):
    """An older PyTorch's announcement of a GPU that it uses. It waits for a reply."""

    gpu: int


def decode(datagram: bytes) -> Poll | GpuRegistration:
    """Decode a datagram from Kineto. Raises ValueError if it is malformed."""
    if len(datagram) < _HEADER.size + _PAYLOAD_PREFIX.size:
        raise ValueError("too short")
    length, name = _HEADER.unpack_from(datagram)
    first, count, job_id = _PAYLOAD_PREFIX.unpack_from(datagram, _HEADER.size)
    kind = name.partition(b"\0")[0]
    rest = datagram[_HEADER.size + _PAYLOAD_PREFIX.size :]
    if length != len(datagram) - _HEADER.size:
        raise ValueError("its length is wrong")
    if kind == b"ctxt" and not rest:
        return GpuRegistration(first)
    if kind != b"req" or not 0 < count <= _MAX_PIDS or len(rest) != 4 * count:
        raise ValueError("not a poll")
    return Poll(not first & _CAN_TRACE_BIT, job_id, struct.unpack(f"={count}i", rest))


def encode_config_reply(config: str) -> bytes:
    """Encode the reply to a poll. An empty config says that there is nothing to do."""
    text = config.encode(errors="surrogateescape")
    return _HEADER.pack(len(text), b"req") + text


def encode_registration_reply() -> bytes:
    """Encode the reply to a registration: the number of processes on that GPU, always 1."""
    return _HEADER.pack(4, b"ctxt") + struct.pack("=i", 1)
