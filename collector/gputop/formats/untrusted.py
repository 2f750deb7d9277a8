"""Decodes and checks structs from a file or a host that anybody may have written."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from gputop.base.masking import mask_command
from gputop.base.source_masking import mask_source
from gputop.base.text import MAX_TEXT_CHARS, safe_text
from gputop.errors.failure import Failure
from gputop.model.snapshot import MAX_TIMESTAMP_S, Event, Snapshot
from gputop.model.stacks import Frame, Operator, PackedSite, StackTable

T = TypeVar("T")

MAX_STACK_DEPTH = 512
MAX_TOTAL_DEPTH = 2_000_000  # of all the sites in a table
_MAX_FRAME_CHARS = 512  # of each of a frame's texts, which a report repeats for every site
_MAX_SOURCE_CHARS = 1 << 20  # of all the frames in a table, since masking is slow
_MAX_SHAPE_NUMBERS = 1024  # tensors and their dimensions, in one operator
_MAX_NUMBER = 1 << 64
_MAX_FAST_PATH_BYTES = 1 << 20
# Makes every digit 0, and ends every number with a comma: 1E+25} becomes 0e000, for example.
_NORMALIZE_DIGITS = bytes.maketrans(b"123456789}E+", b"000000000,e0")
_HUGE_NUMBER_PATTERNS = b"0" * 20, b"e00,", b"e000,", b"e0000,"
_COMMAND_FIELD = re.compile(rb'"command"\s*:\s*("[^"\\]*(?:\\.[^"\\]*)*")')


def _sanitize(value: Any) -> Any:
    """Return decoded JSON with safe text, masked commands and None for absurd numbers."""
    if isinstance(value, dict):
        safe = {safe_text(key): _sanitize(each) for key, each in value.items()}
        if "fix" in value and value.keys() <= set(Failure.__struct_fields__):
            for key in ("message", "fix"):  # a failure's text keeps its line breaks
                if isinstance(value.get(key), str):
                    safe[key] = "\n".join(map(safe_text, value[key].split("\n", 100)))
        if isinstance(value.get("command"), str):
            safe["command"] = mask_command(value["command"])
        return safe
    if isinstance(value, list):
        return list(map(_sanitize, value))
    if isinstance(value, int | float) and abs(value) >= _MAX_NUMBER:
        return None
    return safe_text(value) if isinstance(value, str) else value


def _short_text(text: str) -> str:
    return safe_text(text)[:_MAX_FRAME_CHARS]


def _sanitize_frame(frame: Frame, source_chars: int) -> Frame:
    """Return a safe frame, given the length of its source and of all that came before it."""
    text = frame.text if source_chars <= _MAX_SOURCE_CHARS else None
    return replace(
        frame,
        function=_short_text(frame.function),
        file=safe_text(frame.file)[-_MAX_FRAME_CHARS:],
        module=frame.module and _short_text(frame.module),
        text=text and mask_source(text)[:_MAX_FRAME_CHARS],
    )


def _sanitize_operator(operator: Operator) -> Operator:
    shapes = operator.shapes
    if shapes and len(shapes) + sum(map(len, shapes)) > _MAX_SHAPE_NUMBERS:
        shapes = None
    dtype = operator.dtype and _short_text(operator.dtype)
    return replace(operator, name=_short_text(operator.name), shapes=shapes, dtype=dtype)


def sanitize_stacks(table: StackTable) -> StackTable:
    """Return the table with safe text, masked source and bounded sites. Every id stays valid."""
    sites, depth_left = [], MAX_TOTAL_DEPTH
    for site in table.sites:
        frames = site.frames[:MAX_STACK_DEPTH] if depth_left > 0 else ()
        depth_left -= len(frames)
        operator = site.operator and _sanitize_operator(site.operator)
        sites.append(PackedSite(frames, operator, site.is_backward))
    source_chars = accumulate(len(frame.text or "") for frame in table.frames)
    return StackTable(tuple(map(_sanitize_frame, table.frames, source_chars)), tuple(sites))


def _is_clean_json(json: bytes) -> bool:
    """Return whether the bytes show that only commands need sanitizing, as is nearly always so."""
    if len(json) > _MAX_FAST_PATH_BYTES or b"\x7f" in json:
        return False
    if b"\\" in json and b"\\" in json.replace(b"\\\\", b"").replace(b'\\"', b""):
        return False
    if not (json.isascii() or json.decode().isprintable()):
        return False
    shapes = json.translate(_NORMALIZE_DIGITS)
    return not any(huge in shapes for huge in _HUGE_NUMBER_PATTERNS)


def _mask_command_field(found: re.Match[bytes]) -> bytes:
    return b'"command":' + msgspec.json.encode(mask_command(msgspec.json.decode(found[1])))


def decode_untrusted(json: bytes, kind: type[T]) -> T:
    """Decode JSON into a sanitized struct. Raise ValueError if it does not fit the type."""
    if _is_clean_json(json):
        return msgspec.json.decode(_COMMAND_FIELD.sub(_mask_command_field, json), type=kind)
    return msgspec.convert(_sanitize(msgspec.json.decode(json)), kind)


def _tuple_getter(names: list[str]) -> Callable[[Any], tuple[Any, ...]]:
    if len(names) == 1:  # attrgetter would return no tuple
        return attrgetter(names[0], names[0])
    return attrgetter(*names) if names else lambda _: ()


@cache
def _field_getters(kind: type[msgspec.Struct]) -> list[Callable[[Any], tuple[Any, ...]]]:
    """Return getters of a struct's floats, of its texts, and of all else but its integers."""
    floats, texts, others = [], [], []
    for field in msgspec.structs.fields(kind):
        optional = field.type | None
        if optional == float | None:
            floats.append(field.name)
        elif optional == str | None:
            texts.append(field.name)
        elif optional not in (int | None, bool | None):
            others.append(field.name)
    return [_tuple_getter(names) for names in (floats, texts, others)]


def are_sanitized(values: Iterable[Any]) -> bool:
    """Return True only if `decode_untrusted` would not change these values, and far more quickly.

    They are all texts, all tuples or all structs of one type. Integers are taken to have 64 bits
    at most, as in MessagePack.
    """
    if not (present := list(filter(None, values))):
        return True
    if isinstance(present[0], str):
        return len(text := "".join(present)) <= MAX_TEXT_CHARS and text.isprintable()
    if isinstance(present[0], tuple):
        return are_sanitized(chain.from_iterable(present))
    kind: type = type(present[0])
    commands = {each.command for each in present} if hasattr(kind, "command") else ()
    floats, texts, others = (map(getter, present) for getter in _field_getters(kind))
    return (
        sum(map(abs, filter(None, chain.from_iterable(floats)))) < _MAX_NUMBER  # not a NaN
        and are_sanitized(chain.from_iterable(texts))
        and all(mask_command(command) == command for command in commands if command)
        and all(map(are_sanitized, filter(any, zip(*others, strict=True))))
    )


def validate_timestamps(snapshot: Snapshot) -> None:
    timed: tuple[Snapshot | Event, ...] = (snapshot, *snapshot.events)
    for each in timed:
        if not 0 <= each.time < MAX_TIMESTAMP_S:
            raise ValueError("`time` is not in Unix seconds")
        if not 0 <= each.steady_time < MAX_TIMESTAMP_S:
            raise ValueError("`monotonic_s` is out of range")
