"""Mends the ways in which profilers break the JSON of a single event."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_NOT_FINITE = re.compile(rf"({STRING})|[-+]?\b(?:inf(?:inity)?|nan(?:\(\w*\))?)(?!\w)", re.I | re.S)
_BAD_ESCAPE = re.compile(r'(?<!\\)(?:\\\\)*\\(?!["\\/bfnrt]|u[0-9a-fA-F]{4})')
# A string value ends at the quote before the next key, or before the object's end.
_VALUE = re.compile(
    r'("\s*:\s*")(.*?)("\s*(?:,\s*"[^"\n]{1,80}"\s*:|\}\s*(?:\}\s*)?$|\}\s*,\s*"))', re.S
)
_ARGS = re.compile(r'"args"\s*:\s*\{')
_NUMBER_ARG = re.compile(r'"[\w ]{1,40}"\s*:\s*(?:\d+|\[\d+,\s*\d+,\s*\d+\])(?=\s*[,}])')
_LONGEST_MENDED = 1 << 20


def _refuse(token: str) -> None:
    raise ValueError(token)


STRICT = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse)
LENIENT = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse, strict=False)


def _finite(text: str) -> str:
    return _NOT_FINITE.sub(lambda match: match[1] or "null", text)


def _in_values(text: str, mend: Callable[[str], str]) -> str:
    parts, done = [], 0
    while match := _VALUE.search(text, done):
        parts += [text[done : match.start(2)], mend(match[2]), '"']
        done = match.end(2) + 1
    return "".join(parts) + text[done:]


def _backslashes(text: str) -> str:
    """One bad escape shows that the string's other backslashes are literal too."""
    return _in_values(text, lambda v: v.replace("\\", "\\\\") if _BAD_ESCAPE.search(v) else v)


def _quotes(text: str) -> str:
    def escaped(value: str) -> str:
        return re.sub(r'\\.|["\\]', lambda m: m[0] if len(m[0]) == 2 else "\\" + m[0], value)

    return _in_values(text, escaped)


def _numbers_only(text: str) -> str:
    """Kineto writes the arguments last."""
    if not (args := _ARGS.search(text)):
        return text
    return text[: args.end()] + ",".join(_NUMBER_ARG.findall(text, args.end())) + "}}"


_REPAIRS: tuple[tuple[Callable[[str], str], str], ...] = (
    (_backslashes, "Unescaped backslashes were read as they stand, in {events}."),
    (_finite, "A bare inf or nan was read as unknown, in {events}."),
    (_quotes, "Unescaped quotes were mended in {events}."),
    (_numbers_only, "Broken arguments were dropped from {events}."),
)
_CONTROL = "Raw control characters were spelled out in {events}."


def _parsed(decoder: json.JSONDecoder, text: str) -> dict[str, Any] | None:
    try:
        value = decoder.decode(text)
    except (ValueError, ArithmeticError):
        return None
    return value if isinstance(value, dict) else None


def mended(text: str) -> tuple[dict[str, Any], list[str]] | None:
    """The event's fields and what it took, by one repair if that will do, else by several."""
    if len(text) > _LONGEST_MENDED:
        return None
    *gentle, last = _REPAIRS
    for repairs in ([], *([repair] for repair in gentle), gentle, [last], _REPAIRS):
        result, notes = text, []
        for repair, note in repairs:
            before, result = result, repair(result)
            notes += [note] * (result != before)
        if (fields := _parsed(LENIENT, result)) is not None:
            return fields, notes + [_CONTROL] * (_parsed(STRICT, result) is None)
    return None
