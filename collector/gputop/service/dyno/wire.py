"""One exchange a connection, each way a native 4-byte length and JSON."""

import struct

import msgspec

LARGEST_REQUEST = 64 << 10
LENGTH = struct.Struct("=i")


class Call(msgspec.Struct, frozen=True, tag_field="fn"):
    pass


class GetStatus(Call, frozen=True, tag="getStatus"):
    pass


class GetVersion(Call, frozen=True, tag="getVersion"):
    pass


class Trace(Call, frozen=True, tag="setKinetOnDemandRequest"):  # spelt so
    config: str
    pids: list[int]
    job_id: int = 0
    process_limit: int = 1000


class Pause(Call, frozen=True, tag="dcgmProfPause"):
    duration_s: int


class Resume(Call, frozen=True, tag="dcgmProfResume"):
    pass


Request = GetStatus | GetVersion | Trace | Pause | Resume
_requests: msgspec.json.Decoder[Request] = msgspec.json.Decoder(Request)


def length_of(header: bytes) -> int:
    """Raises ValueError."""
    (length,) = LENGTH.unpack(header)
    if not 0 <= length <= LARGEST_REQUEST:
        raise ValueError(f"a request is at most {LARGEST_REQUEST} bytes")
    return int(length)


def decode(body: bytes) -> Request:
    """Raises ValueError."""
    try:
        return _requests.decode(body)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def encode(reply: dict[str, object]) -> bytes:
    body = msgspec.json.encode(reply)
    return LENGTH.pack(len(body)) + body
