"""The client of another host, which checks all that it is sent."""

import asyncio
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from gputop.base.text import safe_text
from gputop.errors.failure import Failure, make_failure
from gputop.history.series import MAX_LOG_EVENTS, is_valid_track
from gputop.model.capture import Chunk
from gputop.model.validate import are_sanitized, decode_untrusted, validate_timestamps
from gputop.service import protocol
from gputop.service.client import Client

_ReplyT = TypeVar("_ReplyT", bound=protocol.Reply)

MAX_GPUS, MAX_PROCESSES = 256, 16384
_MAX_TIME_NS = 1 << 62


def _sanitize(message: _ReplyT) -> _ReplyT:
    """By way of JSON, in which NaN and the infinities are unknown."""
    return decode_untrusted(msgspec.json.encode(message), type(message))


def _validate_columns(columns: dict[str, bytes], on_host: bool) -> dict[str, bytes]:
    import numpy as np

    from gputop.model.trace import COLUMNS, PROCESS_STRIDE, EventKind, concat_column

    count = len(columns.get("kind", b""))
    for key, (form, width) in COLUMNS.items():
        if key not in columns or len(columns[key]) != count * width * np.dtype(form).itemsize:
            raise ValueError(f"the column {key} is missing or cut short")
    start, end, kind, device = (
        concat_column([columns], k) for k in ("start", "end", "kind", "device")
    )
    end = np.maximum(start, end)  # a clock can be set back during a call
    unsound = (start < 0) | (end >= _MAX_TIME_NS) | (device >= PROCESS_STRIDE)
    if (unsound | (kind > EventKind.FRAME) | ((kind >= EventKind.CALL) != on_host)).any():
        raise ValueError("an event is out of range")
    return {key: columns[key] for key in COLUMNS} | {"end": end.astype("<i8").tobytes()}


def validate_reply(reply: protocol.Reply) -> protocol.Reply:
    """Raises ValueError."""
    if isinstance(reply, protocol.Part):  # it is read as any trace file is
        return reply
    if isinstance(reply, protocol.Events):
        names, host = list(map(safe_text, reply.chunk.names)), reply.chunk.host
        columns = _validate_columns(reply.chunk.columns, False)
        return replace(reply, chunk=Chunk(names, columns, host and _validate_columns(host, True)))
    if isinstance(reply, protocol.Answer):
        tracks = list(filter(is_valid_track, reply.tracks))
        return replace(_sanitize(replace(reply, tracks=[])), tracks=tracks)
    if isinstance(reply, protocol.Sample):
        each = reply.snapshot
        processes = len(each.processes) + len(each.ancestors)
        if len(each.gpus) > MAX_GPUS or processes > MAX_PROCESSES:
            raise ValueError(f"it has over {MAX_GPUS} GPUs or {MAX_PROCESSES:,} processes")
        if len(each.events) > MAX_LOG_EVENTS:
            raise ValueError(f"it has over {MAX_LOG_EVENTS:,} events")
        validate_timestamps(each)
        if are_sanitized((each,)):
            return reply
    elif isinstance(reply, protocol.Done):
        info = reply.info
        times = info.start_ns, info.end_ns, *(sample.time_ns for sample in info.host_samples)
        if not 0 <= min(times) <= max(times) < _MAX_TIME_NS:
            raise ValueError("a capture's times are out of range")
    return _sanitize(reply)


class RemoteClient(Client):
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        hello: protocol.Hello,
        host: str,
        step_of: str | None = None,
    ) -> None:
        super().__init__(reader, writer, hello.features)
        self.host, self.uid, self._step_of = host, hello.uid, step_of

    async def _read(self) -> protocol.Reply:
        reply = validate_reply(await super()._read())
        if isinstance(reply, protocol.Failed):  # its pids and commands mean nothing here
            fix = f"On {self.host}: {reply.error.fix}"
            return replace(reply, error=replace(reply.error, fix=fix))
        return reply

    def lost_failure(self, cause: str) -> Failure:
        error = make_failure("host_lost", host=self.host, cause=cause)
        fix = f"A step ends with its job, or with its node. To see: squeue --jobs {self._step_of}"
        return replace(error, fix=fix) if self._step_of else error

    def _ended(self, fault: ValueError | None) -> Failure:
        if fault:
            return make_failure("host_garbled", host=self.host, cause=str(fault)[:200])
        return self.lost_failure("the connection ended")
