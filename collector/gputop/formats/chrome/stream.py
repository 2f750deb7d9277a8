"""Takes the events out of Chrome-trace JSON a block at a time, however damaged it is."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from gputop.errors.failure import GputopError
from gputop.formats.chrome.event import ChromeEvent, event_from_dict
from gputop.formats.chrome.repair import STRICT_DECODER, STRING_PATTERN, repair_event
from gputop.formats.source import BLOCK_BYTES, RECORD_LESS_FIX, InputFile

MAX_NESTING_DEPTH = 256
MAX_VALUE_BYTES = 64 << 20  # one event, or all that stands before the events
_EVENTS_START_RE = re.compile(rb'"traceEvents"\s*:\s*\[')
_DEFAULT_FIRST_KEYS = ("ph", "name", "cat", "args", "pid", "tid", "ts", "dur", "id")
_MAX_FIRST_KEYS = 32
_FIRST_KEY_RE = re.compile(r'\{\s*"([\w ]{1,40})"\s*:', re.A)
_LIST_END_PATTERN = (
    r'\]\s*(?:,\s*"[^"]+"\s*:|\}\s*(?:\{\s*"(?!ph"|name"|cat")|$)|,?\s*(?:"[^"]*"?\s*)?$)'
)
_LIST_END_RE, _LAST_EVENT_END_RE = (
    re.compile(_LIST_END_PATTERN),
    re.compile(rf"\}}(?=[\s,]*{_LIST_END_PATTERN})"),
)
_LOOKAHEAD_CHARS = 8192
_SEPARATORS_RE = re.compile(r"[\s,]*")
_BYTE_SEPARATORS_RE = re.compile(rb"[\s,]*")
_STRING_RE = re.compile(STRING_PATTERN.encode(), re.S)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_BRACKET_DEPTH_DELTAS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_EVENT_DECODER, _EVENT_LIST_DECODER = (
    msgspec.json.Decoder(ChromeEvent),
    msgspec.json.Decoder(list[ChromeEvent]),
)
_TRUNCATED_WARNING = "The file is cut off; every complete event was read."
_SKIPPED_WARNING = "Skipped as unreadable: {events}."


def _nesting_depth(data: bytes) -> int:
    steps = np.frombuffer(data.translate(_BRACKET_DEPTH_DELTAS, _NOT_BRACKETS), np.int8)
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


class EventStream:
    """Once the batches are done, `outside` is the file's text with an empty list of events."""

    def __init__(self, source: InputFile) -> None:
        self._source, self._blocks = source, source.blocks()
        self.outside = ""
        self.counter_ranges: list[dict[str, Any]] = []
        self.counter_mode = False
        self._keys: set[str] = set()
        self._learn(*_DEFAULT_FIRST_KEYS)

    def _learn(self, *keys: str) -> None:
        """An event is told from an object inside one by its first key."""
        self._keys.update(keys)
        opening = rf'(?=\{{\s*"(?:{"|".join(sorted(self._keys))})"\s*:)'
        self._between = re.compile(rf"\}}\s*,\s*{opening}".encode())
        self._following = re.compile(rf"[,}}]\s*{opening}")

    def _past(self, limit: str) -> GputopError:
        fix = f"No profiler writes that: check that the file is a trace. {RECORD_LESS_FIX}"
        return GputopError("trace_too_large", path=self._source.path, limit=limit, fix=fix)

    def _check_nesting(self, data: bytes) -> None:
        if (
            _nesting_depth(data) > MAX_NESTING_DEPTH
            and _nesting_depth(_STRING_RE.sub(b"", data)) > MAX_NESTING_DEPTH
        ):
            raise self._past(f"its JSON is nested more than {MAX_NESTING_DEPTH} deep")

    def _more(self, data: bytes) -> bytes | None:
        """At least twice as much, so that a long event is not parsed again for every block."""
        if len(data) > MAX_VALUE_BYTES:
            raise self._past(f"it has over {MAX_VALUE_BYTES >> 20} MiB without a whole event")
        parts, wanted = [data], min(len(data), MAX_VALUE_BYTES + 1 - len(data))
        for block in self._blocks:
            parts.append(block)
            if (wanted := wanted - len(block)) <= 0:
                break
        if len(parts) == 1:
            return None
        data = b"".join(parts)
        self._check_nesting(data)
        return data

    def _start(self) -> tuple[bytes, bytes]:
        """The text up to the first event, and what has been read of the rest."""
        data = self._more(b"") or b""
        if b"\r\n" in data:
            self._source.damage["Windows line ends (CRLF) were read as plain ones."] += 1
        if data.lstrip().startswith(b"["):
            self._source.damage["The file is a bare list of events, with no metadata."] += 1
            return b"[", data.lstrip()[1:]
        while not (found := _EVENTS_START_RE.search(data)):
            if (longer := self._more(data)) is None:
                cause = "it is JSON with no traceEvents, or is cut off before them"
                raise GputopError("not_a_trace", path=self._source.path, cause=cause)
            data = longer
        return data[: found.end()], data[found.end() :]

    def batches(self) -> Iterator[list[ChromeEvent]]:
        head, data = self._start()
        ended = final = False
        while not (ended or final):
            longer = self._more(data)
            data, final = longer or data, longer is None
            events, data = self._sound_part(data)
            if not events or final:
                rest, data, ended = self._one_by_one(data, final)
                events += rest
            yield events
        while len(data) < MAX_VALUE_BYTES and (longer := self._more(data)):
            data = longer
        if not ended:
            self._source.damage[_TRUNCATED_WARNING] += 1
            data = b"]" if head == b"[" else b"]}"
        self.outside = (head + data).decode(errors="surrogateescape")

    def _sound_part(self, data: bytes) -> tuple[list[ChromeEvent], bytes]:
        """Up to the last place that looks as if it lay between two events, in one go."""
        last = None
        for reach in (4096, len(data)):
            last = last or max(
                self._between.finditer(data, max(0, len(data) - reach)),
                key=re.Match.end,
                default=None,
            )
        if last is None:
            return [], data
        first = _BYTE_SEPARATORS_RE.match(data).end()  # type: ignore[union-attr]
        text = b"".join((b"[", memoryview(data)[first : last.start() + 1], b"]"))
        try:
            text.isascii() or text.decode()  # msgspec checks only the strings that it keeps
            return self._with_counters(_EVENT_LIST_DECODER.decode(text), text), data[last.end() :]
        except ValueError:
            return [], data

    def _with_counters(self, events: list[ChromeEvent], text: bytes) -> list[ChromeEvent]:
        """A counter's name is a key of its own, which Event has no field for."""
        if b"cuda_profiler_range" in text or b"__cupti_profiler__" in text:
            self._keep_counters(*msgspec.json.decode(text))
        return events

    def _keep_counters(self, *events: dict[str, Any]) -> None:
        self.counter_ranges += [e for e in events if e.get("cat") == "cuda_profiler_range"]
        self.counter_mode |= any(e.get("tid") == "__cupti_profiler__" for e in events)

    def _one_by_one(self, data: bytes, final: bool) -> tuple[list[ChromeEvent], bytes, bool]:
        """The events, the text that is left, and whether their list has ended."""
        text, events, at = data.decode(errors="surrogateescape"), [], 0
        while True:
            at = _SEPARATORS_RE.match(text, at).end()  # type: ignore[union-attr]
            # What follows a bracket shows whether it is the list's own, so that must be here.
            ended = bool(_LIST_END_RE.match(text, at)) and (
                final or len(text) - at > _LOOKAHEAD_CHARS
            )
            if ended or at == len(text):
                break
            event, end = self._next(text, at, final)
            if end is None:
                break
            events += [event] if event else []
            at = end
        return events, text[at:].encode(errors="surrogateescape"), ended

    def _extent(self, text: str, at: int, limit: int) -> int | None:
        """Where this event seems to end, by the start of the next."""
        following = self._following.search(text, at, limit)
        return following and following.start() + following[0].startswith("}")

    def _next(self, text: str, at: int, final: bool) -> tuple[ChromeEvent | None, int | None]:
        """The event that starts here, if it can be read; and its end, if that has arrived."""
        key = _FIRST_KEY_RE.match(text, at)
        if key and key[1] not in self._keys and len(self._keys) < _MAX_FIRST_KEYS:
            self._learn(key[1])
        end = self._extent(text, at, at + _LOOKAHEAD_CHARS) if key else None
        if end and "cuda_profiler_range" not in (piece := text[at:end]):
            with suppress(ValueError):
                return _EVENT_DECODER.decode(piece), end
        notes: list[str] = []
        try:
            fields, end = STRICT_DECODER.raw_decode(text, at)
        except (ValueError, ArithmeticError):
            if not final and len(text) - at < BLOCK_BYTES:
                return None, None  # it may only be incomplete
            end = self._extent(text, at, len(text))
            last = _LAST_EVENT_END_RE.search(text, at, len(text) if end is None else end + 200)
            if last and _LAST_EVENT_END_RE.match(
                text, last.start()
            ):  # the search's limit passes for an end
                end = min(end or len(text), last.end())
            if end is None and not (final and text.rstrip(", \r\n").endswith("}}")):
                return None, None
            end = end or len(text)
            fields, notes = repair_event(text[at:end].rstrip(", \r\n")) or (None, [])
        if not isinstance(fields, dict):
            self._source.damage[_SKIPPED_WARNING] += 1
            return None, end
        if re.search("[\udc80-\udcff]", text[at:end]):
            notes.append("Bytes that are not UTF-8 were spelled out in {events}.")
        self._source.damage.update(notes)
        self._keep_counters(fields)
        return event_from_dict(fields), end
