"""One event of a Chrome trace, and its numbers however they are written."""

from array import array
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from gputop.formats.builder import MAX_TIME_NS, NO_TIME
from gputop.model.trace import Array

_MAX_EXACT_FLOAT_US = 1 << 43  # microseconds below which a float still holds the nanosecond
_FLOATS_DECODER = msgspec.json.Decoder(list[float])
RAW_NULL = Raw(b"null")


class EventArgs(msgspec.Struct, gc=False, frozen=True):
    """Of any type, since one surprise would fail a whole batch."""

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
    rank: Any = None  # in a merge of several ranks' files
    name: Any = None  # of a process or a thread
    # JAX's
    correlation_id: Any = None
    cuda_graph_id: Any = None
    cuda_graph_node_id: Any = None
    kernel_details: Any = None
    memcpy_details: Any = None
    memset_details: Any = None
    # rocprof's first version
    dev_id: Any = msgspec.field(default=None, name="dev-id")


class ChromeEvent(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Raw = RAW_NULL  # undecoded, so that no digit is lost
    dur: Raw = RAW_NULL
    args: EventArgs = EventArgs()


def event_from_dict(fields: dict[str, Any]) -> ChromeEvent:
    """From values of any type, with fractions as Decimals."""
    args = fields.get("args")
    found = args if isinstance(args, dict) else {}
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
    return ChromeEvent(ph, cat, name, pid, tid, ts, dur, EventArgs(*map(found.get, _ARG_KEYS)))


_ARG_KEYS = [field.encode_name for field in msgspec.structs.fields(EventArgs)]


def _parse_scaled(value: object, scale: int, limit: int) -> int | None:
    try:
        number = Decimal(value) * scale  # type: ignore[arg-type]
        return round(number) if abs(number) < limit else None
    except (ArithmeticError, TypeError, ValueError):
        return None


def parse_uint(value: object, default: int = 0) -> int:
    """An id or a size. None is negative."""
    if not isinstance(value, int):
        value = (
            _parse_scaled(value, 1, 1 << 64) if isinstance(value, str | float | Decimal) else None
        )
    return value if value is not None and 0 <= value < 1 << 64 else default


def parse_uints(values: list[Any]) -> Array:
    with suppress(ArithmeticError, TypeError, ValueError):  # the quick way, for the usual values
        return np.frombuffer(array("Q", [value or 0 for value in values]), "u8")
    return np.array(list(map(parse_uint, values)), "u8")


def parse_dim3s(values: list[Any]) -> Array:
    rows = [value if type(value) is list and len(value) == 3 else (0, 0, 0) for value in values]
    return parse_uints(list(chain.from_iterable(rows))).reshape(-1, 3)


def parse_times_ns(microseconds: list[Raw]) -> tuple[Array, Array]:
    """Exact, or NO_TIME; and which of them were written as strings."""
    text = b"[" + b",".join(microseconds) + b"]"
    try:
        values = np.fromiter(_FLOATS_DECODER.decode(text), float, len(microseconds))
    except msgspec.DecodeError:
        pass
    else:
        limit = _MAX_EXACT_FLOAT_US if b"." in text else MAX_TIME_NS // 1000
        if np.abs(values).max(initial=0) < limit:
            whole = np.floor(values)
            exact = whole.astype("i8") * 1000 + np.rint((values - whole) * 1000).astype("i8")
            return exact, np.zeros(len(values), bool)
    texts = [bytes(raw).decode(errors="replace") for raw in microseconds]
    times = [_parse_scaled(text.strip('"'), 1000, MAX_TIME_NS) for text in texts]
    exact = np.array([NO_TIME if time is None else time for time in times], "i8")
    return exact, np.array([text[:1] == '"' for text in texts], bool) & (exact != NO_TIME)
