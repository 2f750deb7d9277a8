"""The client of another host, which checks all that it is sent."""

import asyncio
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from gputop.errors.failure import Failure, make_failure
from gputop.fleet.routes import HostRoute
from gputop.formats.untrusted import are_sanitized, decode_untrusted, validate_timestamps
from gputop.history.events import MAX_LOG_EVENTS
from gputop.history.series import is_valid_track
from gputop.model.capture import MAX_TIME_NS, CaptureInfo
from gputop.model.snapshot import Snapshot
from gputop.service import protocol
from gputop.service.client import Client
from gputop.service.protocol.chunks import sanitize_chunk

_ReplyT = TypeVar("_ReplyT", bound=protocol.Reply)

MAX_GPUS = 256
MAX_PROCESSES = 16384


def _sanitize(message: _ReplyT) -> _ReplyT:
    """Sanitize a message by way of JSON, in which NaN and the infinities become null."""
    return decode_untrusted(msgspec.json.encode(message), type(message))


def _validate_snapshot(snapshot: Snapshot) -> None:
    processes = len(snapshot.processes) + len(snapshot.ancestors)
    if len(snapshot.gpus) > MAX_GPUS or processes > MAX_PROCESSES:
        raise ValueError(f"it has over {MAX_GPUS} GPUs or {MAX_PROCESSES:,} processes")
    if len(snapshot.events) > MAX_LOG_EVENTS:
        raise ValueError(f"it has over {MAX_LOG_EVENTS:,} events")
    validate_timestamps(snapshot)


def _validate_times(info: CaptureInfo) -> None:
    times = info.start_ns, info.end_ns, *(sample.time_ns for sample in info.host_samples)
    if not 0 <= min(times) <= max(times) < MAX_TIME_NS:
        raise ValueError("a capture's times are out of range")


def validate_reply(reply: protocol.Reply) -> protocol.Reply:
    """Return the reply with its text made safe. Raise ValueError if no collector would send it."""
    match reply:
        case protocol.TraceFilePart():  # it is read as any trace file is
            return reply
        case protocol.CaptureChunk():
            return replace(reply, chunk=sanitize_chunk(reply.chunk))
        case protocol.Answer():
            if seen := reply.evidence:
                validate_timestamps(Snapshot(time=seen.time, host=seen.host, events=seen.ended))
            if reply.account:
                validate_timestamps(Snapshot(time=0, host="", events=tuple(reply.account.events)))
            if reply.moment:
                _validate_snapshot(reply.moment.snapshot)
            tracks = list(filter(is_valid_track, reply.tracks))
            return replace(_sanitize(replace(reply, tracks=[])), tracks=tracks)
        case protocol.SnapshotUpdate():
            _validate_snapshot(reply.snapshot)
            if are_sanitized((reply.snapshot,)):
                return reply
        case protocol.CaptureDone():
            _validate_times(reply.info)
    return _sanitize(reply)


class RemoteClient(Client):
    """A client that validates each reply, and names its host in each failure."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        hello: protocol.Hello,
        route: HostRoute,
    ) -> None:
        super().__init__(reader, writer)
        self.host = route.host
        self.uid = hello.uid
        self._route = route

    async def _read(self) -> protocol.Reply:
        reply = validate_reply(await super()._read())
        if isinstance(reply, protocol.CaptureFailed):  # its pids and commands mean nothing here
            fix = f"On {self.host}: {reply.error.fix}"
            return replace(reply, error=replace(reply.error, fix=fix))
        return reply

    def lost_failure(self, cause: str) -> Failure:
        return self._route.lost_failure(cause)

    def _disconnect_failure(self, fault: ValueError | None) -> Failure:
        if fault:
            return make_failure("host_garbled", host=self.host, cause=str(fault)[:200])
        return self.lost_failure("the connection ended")
