"""Repairs the ways in which profilers break the JSON of a single event."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from gputop.formats.damage import Damage

STRING_PATTERN = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_NON_FINITE_RE = re.compile(
    rf"({STRING_PATTERN})|[-+]?\b(?:inf(?:inity)?|nan(?:\(\w*\))?)(?!\w)", re.I | re.S
)
_BAD_ESCAPE_RE = re.compile(r'(?<!\\)(?:\\\\)*\\(?!["\\/bfnrt]|u[0-9a-fA-F]{4})')
# A string value ends at the quote before the next key, or before the object's end.
_STRING_VALUE_RE = re.compile(
    r'("\s*:\s*")(.*?)("\s*(?:,\s*"[^"\n]{1,80}"\s*:|\}\s*(?:\}\s*)?$|\}\s*,\s*"))', re.S
)
_ARGS_START_RE = re.compile(r'"args"\s*:\s*\{')
_NUMERIC_ARG_RE = re.compile(r'"[\w ]{1,40}"\s*:\s*(?:\d+|\[\d+,\s*\d+,\s*\d+\])(?=\s*[,}])')
_MAX_REPAIR_CHARS = 1 << 20


def _reject_constant(token: str) -> None:
    raise ValueError(token)


STRICT_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=_reject_constant)
LENIENT_DECODER = json.JSONDecoder(
    parse_float=Decimal, parse_constant=_reject_constant, strict=False
)


def _replace_non_finite(text: str) -> str:
    return _NON_FINITE_RE.sub(lambda match: match[1] or "null", text)


def _map_string_values(text: str, repair: Callable[[str], str]) -> str:
    parts = []
    done = 0
    while match := _STRING_VALUE_RE.search(text, done):
        parts += [text[done : match.start(2)], repair(match[2]), '"']
        done = match.end(2) + 1
    return "".join(parts) + text[done:]


def _escape_backslashes(text: str) -> str:
    """Escape every backslash of a string with a bad escape, which shows that all are literal."""
    return _map_string_values(
        text, lambda v: v.replace("\\", "\\\\") if _BAD_ESCAPE_RE.search(v) else v
    )


def _escape_quotes(text: str) -> str:
    def escape(value: str) -> str:
        return re.sub(r'\\.|["\\]', lambda m: m[0] if len(m[0]) == 2 else "\\" + m[0], value)

    return _map_string_values(text, escape)


def _drop_non_numeric_args(text: str) -> str:
    """Keep only the numbers among the arguments, which Kineto writes last."""
    if not (args := _ARGS_START_RE.search(text)):
        return text
    return text[: args.end()] + ",".join(_NUMERIC_ARG_RE.findall(text, args.end())) + "}}"


_REPAIRS = (
    (_escape_backslashes, Damage.BACKSLASHES),
    (_replace_non_finite, Damage.NON_FINITE),
    (_escape_quotes, Damage.QUOTES),
    (_drop_non_numeric_args, Damage.BROKEN_ARGUMENTS),
)


def _try_parse(decoder: json.JSONDecoder, text: str) -> dict[str, Any] | None:
    try:
        value = decoder.decode(text)
    except (ValueError, ArithmeticError):
        return None
    return value if isinstance(value, dict) else None


def repair_event(text: str) -> tuple[dict[str, Any], list[Damage]] | None:
    """Return an event's fields and what was repaired: one fault if that will do, else several."""
    if len(text) > _MAX_REPAIR_CHARS:
        return None
    *gentle, last = _REPAIRS
    for repairs in ([], *([repair] for repair in gentle), gentle, [last], _REPAIRS):
        repaired = text
        faults = []
        for repair, fault in repairs:
            if (changed := repair(repaired)) != repaired:
                faults.append(fault)
            repaired = changed
        if (fields := _try_parse(LENIENT_DECODER, repaired)) is not None:
            if _try_parse(STRICT_DECODER, repaired) is None:
                faults.append(Damage.CONTROL_CHARACTERS)
            return fields, faults
    return None
