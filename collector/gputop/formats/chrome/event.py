"""One event of a Chrome trace, and its numbers however they are written."""

import json
import struct
from array import array
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from gputop.base.arrays import Array
from gputop.formats.builder import NO_TIME
from gputop.model.capture import MAX_TIME_NS

MAX_EXACT_FLOAT_US = 1 << 43  # microseconds below which a float still holds the nanosecond
_FLOATS_DECODER = msgspec.json.Decoder(list[float])
RAW_NULL = Raw(b"null")


class KinetoArgs(msgspec.Struct, gc=False, frozen=True):
    """Kineto's arguments. Each may be of any type, or one surprise would fail a batch."""

    device: Any = None
    context: Any = None
    stream: Any = None
    correlation: Any = None
    grid: Any = None
    block: Any = None
    bytes: Any = None
    registers: Any = msgspec.field(default=None, name="registers per thread")
    shared: Any = msgspec.field(default=None, name="shared memory")
    graph: Any = msgspec.field(default=None, name="graph id")
    node: Any = msgspec.field(default=None, name="graph node id")
    collective: Any = msgspec.field(default=None, name="Collective name")
    group_name: Any = msgspec.field(default=None, name="Process Group Name")
    group_ranks: Any = msgspec.field(default=None, name="Process Group Ranks")
    stack: Any = msgspec.field(default=None, name="gputop stack")
    thread: Any = msgspec.field(default=None, name="gputop thread")  # if `tid` is an extra track
    rank: Any = None  # in a merge of several ranks' files
    # PyTorch's, of an operator. The lists are decoded only for the few calls that launch.
    sequence: Any = msgspec.field(default=None, name="Sequence number")
    forward_thread: Any = msgspec.field(default=None, name="Fwd thread id")
    call_stack: Any = msgspec.field(default=None, name="Call stack")
    input_dims: Raw = msgspec.field(default=RAW_NULL, name="Input Dims")
    input_types: Raw = msgspec.field(default=RAW_NULL, name="Input type")
    constants: Raw = msgspec.field(default=RAW_NULL, name="Concrete Inputs")


class EventArgs(KinetoArgs, gc=False, frozen=True):
    """All the arguments that are read."""

    name: Any = None  # of a process or a thread
    # JAX's
    correlation_id: Any = None
    cuda_graph_id: Any = None
    cuda_graph_node_id: Any = None
    kernel_details: Any = None
    memcpy_details: Any = None
    memset_details: Any = None
    step_num: Any = None
    # rocprof's first version
    dev_id: Any = msgspec.field(default=None, name="dev-id")


class ChromeEvent(msgspec.Struct, gc=False):
    """An event, under the keys of the Chrome trace format."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Raw = RAW_NULL  # undecoded, so that no digit is lost
    dur: Raw = RAW_NULL
    args: EventArgs = EventArgs()


def event_from_dict(fields: dict[str, Any]) -> ChromeEvent:
    """Make an event from values of any type, with fractions as Decimals."""
    args = fields["args"] if isinstance(fields.get("args"), dict) else {}
    ph, cat, name = (str(fields.get(key) or "") for key in ("ph", "cat", "name"))
    pid, tid = (
        value if isinstance(value, int | None) else str(value)
        for value in map(fields.get, ("pid", "tid"))
    )
    ts, dur = (
        Raw(f'"{value}"'.encode(errors="replace") if isinstance(value, str) else str(value))
        if isinstance(value, str | int | Decimal)
        else RAW_NULL
        for value in map(fields.get, ("ts", "dur"))
    )
    known = {
        field.name: Raw(json.dumps(value, default=float)) if field.type is Raw else value
        for key, value in args.items()
        if (field := _ARG_FIELDS.get(key))
    }
    return ChromeEvent(ph, cat, name, pid, tid, ts, dur, EventArgs(**known))


_ARG_FIELDS = {field.encode_name: field for field in msgspec.structs.fields(EventArgs)}


def _parse_scaled(value: object, scale: int, limit: int) -> int | None:
    try:
        number = Decimal(value) * scale  # type: ignore[arg-type]
        return round(number) if abs(number) < limit else None
    except (ArithmeticError, TypeError, ValueError):
        return None


def parse_uint(value: object) -> int:
    """Parse an id or a size, or return 0 for what is not a number of 64 unsigned bits."""
    if isinstance(value, str | float | Decimal):
        value = _parse_scaled(value, 1, 1 << 64)
    return value if isinstance(value, int) and 0 <= value < 1 << 64 else 0


def parse_uints(values: list[Any]) -> Array:
    with suppress(OverflowError, TypeError):  # the quick way, for plain integers
        return np.frombuffer(array("Q", values), "u8")
    with suppress(OverflowError, TypeError):  # and for some that are missing
        return np.frombuffer(array("Q", [value or 0 for value in values]), "u8")
    return np.array(list(map(parse_uint, values)), "u8")


def parse_dim3s(values: list[Any]) -> Array:
    rows = [value if type(value) is list and len(value) == 3 else (0, 0, 0) for value in values]
    return parse_uints(list(chain.from_iterable(rows))).reshape(-1, 3)


def _to_exact_floats(microseconds: list[Any]) -> Array | None:
    """Return the times as floats, or None unless each is a number that a float holds exactly."""
    limit = MAX_TIME_NS // 1000
    try:
        values = np.frombuffer(struct.pack(f"{len(microseconds)}d", *microseconds))
    except struct.error:  # some are still text
        text = msgspec.json.encode(microseconds)
        limit = MAX_EXACT_FLOAT_US if b"." in text else limit
        try:
            values = np.fromiter(_FLOATS_DECODER.decode(text), float, len(microseconds))
        except msgspec.DecodeError:
            return None
    return values if np.abs(values).max(initial=0) < limit else None


def parse_times_ns(microseconds: list[Any]) -> tuple[Array, Array]:
    """Return exact times, or NO_TIME, and which of them were written as strings."""
    if (values := _to_exact_floats(microseconds)) is not None:
        whole = np.floor(values)
        exact = whole.astype("i8") * 1000 + np.rint((values - whole) * 1000).astype("i8")
        return exact, np.zeros(len(values), bool)
    texts = [msgspec.json.encode(time).decode(errors="replace") for time in microseconds]
    times = [_parse_scaled(text.strip('"'), 1000, MAX_TIME_NS) for text in texts]
    exact = np.array([NO_TIME if time is None else time for time in times], "i8")
    return exact, np.array([text[:1] == '"' for text in texts], bool) & (exact != NO_TIME)
