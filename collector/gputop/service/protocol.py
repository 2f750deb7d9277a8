"""The messages between a collector and its clients. docs/formats.md describes them."""

import asyncio
import struct
from collections.abc import Callable
from typing import TypeVar

import msgspec

from gputop.errors.failure import Failure
from gputop.history.series import PackedTrack
from gputop.linux.environment import EnvVariable
from gputop.model.capture import MAX_TARGETS as MAX_TARGETS
from gputop.model.capture import CaptureInfo, CaptureStage, CaptureTarget, Chunk, Recipe
from gputop.model.counters import Counting
from gputop.model.kernel_rates import LiveKernels
from gputop.model.sampling import MAX_INTERVAL_S as MAX_INTERVAL_S
from gputop.model.sampling import MIN_INTERVAL_S as MIN_INTERVAL_S
from gputop.model.snapshot import Snapshot

PROTOCOL_VERSION = 1
FEATURES = (
    "api",
    "live",
    "history",
    "control",
    "kineto",
    "counters",
    "together",
    "safe_capture",
)  # added since the protocol's first release
SIGNALS = {
    "TERM": "ask it to end",
    "INT": "interrupt it, as Ctrl-C would",
    "KILL": "end it at once, with no clean-up",
    "HUP": "hang up",
    "USR1": "whatever the job makes of it; by default it ends",
    "USR2": "likewise",
    "STOP": "suspend it; it keeps its GPU memory",
    "CONT": "resume it",
}
MAX_REQUEST_BYTES = 64 << 10
MAX_REPLY_BYTES = 256 << 20
STDIO_MAGIC = b"\0gputop\0"  # on standard streams, the messages begin after this

_MessageT = TypeVar("_MessageT")
_LENGTH_HEADER = struct.Struct(">I")
_READ_CHUNK_BYTES = 64 << 10


class Message(msgspec.Struct, frozen=True, tag_field="type"):
    pass


class Subscribe(Message, frozen=True, tag="subscribe"):
    interval_s: float


class StartCapture(Message, frozen=True, tag="capture"):
    id: int
    targets: list[CaptureTarget]
    duration_ns: int
    start_ns: int | None = None
    api: bool = False
    from_start: bool = False
    recipe: Recipe | None = None  # without one it is the agent, and no `part` is sent
    counting: Counting | None = None  # with this it is the agent, whatever the recipe
    gated: bool = False  # the agent then waits for Go, and `start_ns` is only for PyTorch


class Go(Message, frozen=True, tag="go"):
    id: int
    start_ns: int


class StartLive(Message, frozen=True, tag="live"):
    id: int
    targets: list[CaptureTarget]
    duration_ns: int  # of each window


class Stop(Message, frozen=True, tag="stop"):
    id: int


class Cancel(Message, frozen=True, tag="cancel"):
    id: int


class AskHistory(Message, frozen=True, tag="history"):
    id: int


class AskClock(Message, frozen=True, tag="clock"):
    id: int


class AskEnvironment(Message, frozen=True, tag="environment"):
    id: int
    pid: int
    start_ticks: int
    reveal: bool = False


class SendSignal(Message, frozen=True, tag="signal"):
    id: int
    pid: int
    start_ticks: int
    signal: str


class Answer(Message, frozen=True, tag="answer", omit_defaults=True):
    """To any of the four above."""

    id: int
    error: Failure | None = None
    tracks: list[PackedTrack] = []
    variables: list[EnvVariable] = []
    time_ns: int | None = None


class Hello(Message, frozen=True, tag="hello"):
    protocol: int
    version: str
    features: tuple[str, ...] = ()
    uid: int | None = None  # on standard streams: whom the client has logged in as


class Sample(Message, frozen=True, tag="sample"):
    snapshot: Snapshot


class Refused(Message, frozen=True, tag="refused"):
    error: Failure


class CaptureEvent(Message, frozen=True):
    id: int
    pid: int


class Stage(CaptureEvent, frozen=True, tag="stage"):
    stage: CaptureStage


class Events(CaptureEvent, frozen=True, tag="events"):
    chunk: Chunk


class Part(CaptureEvent, frozen=True, tag="part"):
    content: bytes  # the next of PyTorch's own file


class Top(CaptureEvent, frozen=True, tag="top"):
    live: LiveKernels


class Done(CaptureEvent, frozen=True, tag="done"):
    info: CaptureInfo


class Failed(CaptureEvent, frozen=True, tag="failed"):
    error: Failure


StartRequest = StartCapture | StartLive
Query = AskHistory | AskClock | AskEnvironment | SendSignal
Request = Subscribe | StartRequest | Go | Stop | Cancel | Query
Reply = Hello | Sample | Refused | Answer | Stage | Events | Part | Top | Done | Failed

_REQUEST_DECODER: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
_REPLY_DECODER: msgspec.msgpack.Decoder[Reply] = msgspec.msgpack.Decoder(Reply)


def encode_frame(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return _LENGTH_HEADER.pack(len(body)) + body


def parse_length(header: bytes, largest: int) -> int:
    (length,) = _LENGTH_HEADER.unpack(header)
    if length > largest:
        raise ValueError(f"a message of {length} bytes is over the limit of {largest}")
    return int(length)


async def _read_frame(
    reader: asyncio.StreamReader, largest: int, on_progress: Callable[[], None] | None = None
) -> bytes:
    length, pieces = parse_length(await reader.readexactly(_LENGTH_HEADER.size), largest), []
    for start in range(0, length, _READ_CHUNK_BYTES):
        pieces.append(await reader.readexactly(min(_READ_CHUNK_BYTES, length - start)))
        if on_progress:
            on_progress()
    return b"".join(pieces)


def _decode(decoder: "msgspec.msgpack.Decoder[_MessageT]", body: bytes) -> _MessageT:
    try:
        return decoder.decode(body)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


async def read_request(reader: asyncio.StreamReader) -> Request:
    """Raises EOFError at the end of the stream, and ValueError for a bad message."""
    return _decode(_REQUEST_DECODER, await _read_frame(reader, MAX_REQUEST_BYTES))


async def read_reply(
    reader: asyncio.StreamReader, on_progress: Callable[[], None] | None = None
) -> Reply:
    """Read a message. `on_progress` hears of each piece, since a large one can take long."""
    return _decode(_REPLY_DECODER, await _read_frame(reader, MAX_REPLY_BYTES, on_progress))
