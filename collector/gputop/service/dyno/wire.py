"""One exchange a connection, each way a native 4-byte length and JSON."""

import struct

import msgspec

MAX_REQUEST_BYTES = 64 << 10
LENGTH_HEADER = struct.Struct("=i")


class RpcCall(msgspec.Struct, frozen=True, tag_field="fn"):
    pass


class GetStatus(RpcCall, frozen=True, tag="getStatus"):
    pass


class GetVersion(RpcCall, frozen=True, tag="getVersion"):
    pass


class GputraceRequest(RpcCall, frozen=True, tag="setKinetOnDemandRequest"):  # spelt so
    config: str
    pids: list[int]
    job_id: int = 0
    process_limit: int = 1000


class PauseDcgm(RpcCall, frozen=True, tag="dcgmProfPause"):
    duration_s: int


class ResumeDcgm(RpcCall, frozen=True, tag="dcgmProfResume"):
    pass


DynoRequest = GetStatus | GetVersion | GputraceRequest | PauseDcgm | ResumeDcgm
_REQUEST_DECODER: msgspec.json.Decoder[DynoRequest] = msgspec.json.Decoder(DynoRequest)


def parse_length(header: bytes) -> int:
    """Raises ValueError."""
    (length,) = LENGTH_HEADER.unpack(header)
    if not 0 <= length <= MAX_REQUEST_BYTES:
        raise ValueError(f"a request is at most {MAX_REQUEST_BYTES} bytes")
    return int(length)


def decode(body: bytes) -> DynoRequest:
    """Raises ValueError."""
    try:
        return _REQUEST_DECODER.decode(body)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def encode(reply: dict[str, object]) -> bytes:
    body = msgspec.json.encode(reply)
    return LENGTH_HEADER.pack(len(body)) + body
