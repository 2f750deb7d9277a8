"""The messages between a collector and its clients. docs/protocol.md describes them."""

import asyncio
import struct
from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec

from gputop import __version__
from gputop.errors.failure import Failure, GputopError, ProcessState
from gputop.history.series import PackedTrack
from gputop.linux.environment import EnvVariable
from gputop.model.capture import CaptureInfo, CaptureStage, CaptureTarget, Chunk, Recipe
from gputop.model.counters import Counting
from gputop.model.evidence import MAX_NAMED_PIDS, HostEvidence
from gputop.model.kernel_rates import LiveKernels
from gputop.model.past import Account, Moment, Question, Usage
from gputop.model.snapshot import Snapshot

PROTOCOL_VERSION = 1
# For outside programs, which may ask what a collector can do. Ours accept only their own greeting.
FEATURES = (
    "api",
    "live",
    "history",
    "control",
    "kineto",
    "counters",
    "together",
    "safe_capture",
    "diagnose",
    "past",
)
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
LENGTH_HEADER = struct.Struct(">I")

_MessageT = TypeVar("_MessageT")
_Pid = Annotated[int, msgspec.Meta(ge=1, lt=1 << 31)]
_READ_CHUNK_BYTES = 64 << 10


class Message(msgspec.Struct, frozen=True, tag_field="type"):
    """The base of all messages. A request's `id` is the client's, and comes back in its replies."""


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
    gated: bool = False  # the agent then waits for `go`, and `start_ns` is only for PyTorch


class StartAt(Message, frozen=True, tag="go"):
    """Starts a gated capture at a Unix time."""

    id: int
    start_ns: int


class StartLive(Message, frozen=True, tag="live"):
    """Asks for each target's top kernels, every second."""

    id: int
    targets: list[CaptureTarget]
    duration_ns: int  # of each window


class StopCapture(Message, frozen=True, tag="stop"):
    """Ends a capture early, with a result."""

    id: int


class CancelCapture(Message, frozen=True, tag="cancel"):
    """Ends a capture with no result."""

    id: int


class GetHistory(Message, frozen=True, tag="history"):
    id: int


class GetClock(Message, frozen=True, tag="clock"):
    """Asks for the collector's time. It also serves as a ping."""

    id: int


class GetEnvironment(Message, frozen=True, tag="environment"):
    id: int
    pid: int
    start_ticks: int
    reveal: bool = False  # leave its secrets unmasked


class SendSignal(Message, frozen=True, tag="signal"):
    id: int
    pid: int
    start_ticks: int
    signal: str  # one of SIGNALS


class GetDiagnosis(Message, frozen=True, tag="diagnose"):
    """Asks for the evidence on the jobs of these pids, or with none on all the user's jobs."""

    id: int
    pids: Annotated[tuple[_Pid, ...], msgspec.Meta(max_length=MAX_NAMED_PIDS)] = ()
    slurm_job: str | None = None  # only its processes
    nccl: bool = False  # ask NCCL's RAS about a job that stands still


class GetPast(Message, frozen=True, tag="past"):
    """Puts a question to the stored history."""

    id: int
    question: Question


class Answer(Message, frozen=True, tag="answer", omit_defaults=True):
    """The reply to a query: an error, or the field that was asked for."""

    id: int
    error: Failure | None = None
    tracks: list[PackedTrack] = []
    variables: list[EnvVariable] = []
    time_ns: int | None = None
    evidence: HostEvidence | None = None
    account: Account | None = None
    usage: Usage | None = None
    moment: Moment | None = None  # with its `tracks`
    processes: tuple[ProcessState, ...] = ()  # only from a worker to its collector


class Hello(Message, frozen=True, tag="hello"):
    protocol: int
    version: str
    features: tuple[str, ...] = ()
    uid: int | None = None  # on standard streams: whom the client has logged in as


class SnapshotUpdate(Message, frozen=True, tag="sample"):
    snapshot: Snapshot  # its events are those that this connection has not had


class Refused(Message, frozen=True, tag="refused"):
    """The reason why the collector closes the connection, or why a worker's task failed."""

    error: Failure


class CaptureEvent(Message, frozen=True):
    """The base of all messages about one process of a capture."""

    id: int
    pid: int


class StageChanged(CaptureEvent, frozen=True, tag="stage"):
    stage: CaptureStage


class CaptureChunk(CaptureEvent, frozen=True, tag="events"):
    chunk: Chunk


class TraceFilePart(CaptureEvent, frozen=True, tag="part"):
    content: bytes  # the next of PyTorch's own file


class LiveKernelsUpdate(CaptureEvent, frozen=True, tag="top"):
    live: LiveKernels


class CaptureDone(CaptureEvent, frozen=True, tag="done"):
    info: CaptureInfo


class CaptureFailed(CaptureEvent, frozen=True, tag="failed"):
    error: Failure


StartRequest = StartCapture | StartLive
SlowQuery = GetEnvironment | SendSignal | GetDiagnosis | GetHistory | GetPast
Query = GetClock | SlowQuery
Request = Subscribe | StartRequest | StartAt | StopCapture | CancelCapture | Query
ProgressEvent = StageChanged | CaptureChunk | TraceFilePart | LiveKernelsUpdate
FinalEvent = CaptureDone | CaptureFailed  # the last about a process; a cancelled capture has none
Reply = Hello | SnapshotUpdate | Refused | Answer | ProgressEvent | FinalEvent

_REQUEST_DECODER: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
_REPLY_DECODER: msgspec.msgpack.Decoder[Reply] = msgspec.msgpack.Decoder(Reply)


def make_hello(uid: int | None = None) -> Hello:
    return Hello(PROTOCOL_VERSION, __version__, FEATURES, uid)


def check_hello(hello: Hello, host: str | None = None) -> None:
    """Raise GputopError unless the greeting is our own. `host` is given for another host's."""
    if hello == make_hello(hello.uid):
        return
    same_numbers = (hello.protocol, hello.version) == (PROTOCOL_VERSION, __version__)
    build = "another build of " if same_numbers else ""
    theirs = f"{hello.protocol} ({build}gputop {hello.version})"
    ours = f"{PROTOCOL_VERSION} (gputop {__version__})"
    if host:
        cause = f"it speaks protocol {theirs}, not {ours}"
        raise GputopError("host_outdated", host=host, cause=cause)
    raise GputopError("protocol_mismatch", theirs=theirs, ours=ours)


def encode_frame(message: Message) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH_HEADER.pack(len(body)) + body


def parse_length(header: bytes, max_bytes: int) -> int:
    """Return the length of a frame's body. Raises ValueError if it is over the limit."""
    (length,) = LENGTH_HEADER.unpack(header)
    if length > max_bytes:
        raise ValueError(f"a message of {length} bytes is over the limit of {max_bytes}")
    return int(length)


def decode_body(decode: Callable[[bytes], _MessageT], body: bytes) -> _MessageT:
    """Decode an untrusted message. Raises ValueError for any bad one."""
    try:
        return decode(body)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


async def _read_frame(
    reader: asyncio.StreamReader, max_bytes: int, on_progress: Callable[[], None] | None = None
) -> bytes:
    length = parse_length(await reader.readexactly(LENGTH_HEADER.size), max_bytes)
    pieces = []
    for start in range(0, length, _READ_CHUNK_BYTES):
        pieces.append(await reader.readexactly(min(_READ_CHUNK_BYTES, length - start)))
        if on_progress:
            on_progress()
    return b"".join(pieces)


async def read_request(reader: asyncio.StreamReader) -> Request:
    """Read a request. Raises EOFError at the end of the stream, and ValueError for a bad one."""
    return decode_body(_REQUEST_DECODER.decode, await _read_frame(reader, MAX_REQUEST_BYTES))


async def read_reply(
    reader: asyncio.StreamReader, on_progress: Callable[[], None] | None = None
) -> Reply:
    """Read a reply. `on_progress` is called for each piece, since a large one can take long."""
    body = await _read_frame(reader, MAX_REPLY_BYTES, on_progress)
    return decode_body(_REPLY_DECODER.decode, body)
