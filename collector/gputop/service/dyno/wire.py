"""dynolog's messages: one request and one reply a connection, each a native int32 and JSON."""

import struct

import msgspec

from gputop.service.protocol import decode_body

MAX_REQUEST_BYTES = 64 << 10
LENGTH_HEADER = struct.Struct("=i")


class RpcCall(msgspec.Struct, frozen=True, tag_field="fn"):
    """The base of all requests."""


class GetStatus(RpcCall, frozen=True, tag="getStatus"):
    """The request of `dyno status`."""


class GetVersion(RpcCall, frozen=True, tag="getVersion"):
    """The request of `dyno version`."""


class GputraceRequest(RpcCall, frozen=True, tag="setKinetOnDemandRequest"):
    """The request of `dyno gputrace`. The tag's spelling is dynolog's."""

    config: str
    pids: list[int]
    job_id: int = 0
    process_limit: int = 1000


class PauseDcgm(RpcCall, frozen=True, tag="dcgmProfPause"):
    duration_s: int


class ResumeDcgm(RpcCall, frozen=True, tag="dcgmProfResume"):
    """The request of `dyno dcgm-resume`."""


DynoRequest = GetStatus | GetVersion | GputraceRequest | PauseDcgm | ResumeDcgm
_REQUEST_DECODER: msgspec.json.Decoder[DynoRequest] = msgspec.json.Decoder(DynoRequest)


def parse_length(header: bytes) -> int:
    """Return the length of a request's body. Raises ValueError if it is over the limit."""
    (length,) = LENGTH_HEADER.unpack(header)
    if not 0 <= length <= MAX_REQUEST_BYTES:
        raise ValueError(f"a request is at most {MAX_REQUEST_BYTES} bytes")
    return int(length)


def decode(body: bytes) -> DynoRequest:
    """Decode a request. Raises ValueError for a bad one."""
    return decode_body(_REQUEST_DECODER.decode, body)


def encode(reply: dict[str, object]) -> bytes:
    body = msgspec.json.encode(reply)
    return LENGTH_HEADER.pack(len(body)) + body
