"""Takes the events out of Chrome-trace JSON a block at a time, however damaged it is."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gputop.base.arrays import keep_freed_memory
from gputop.formats.chrome.event import ChromeEvent, event_from_dict
from gputop.formats.chrome.kineto import COUNTER_CATEGORY, USUAL_EVENTS_DECODER, UsualEvent
from gputop.formats.chrome.repair import STRICT_DECODER, STRING_PATTERN, repair_event
from gputop.formats.damage import Damage
from gputop.formats.source import BLOCK_BYTES, RECORD_LESS_FIX, InputFile

MAX_NESTING_DEPTH = 256
MAX_VALUE_BYTES = 64 << 20  # one event, or all that stands before the events
_LIMIT_FIX = f"No profiler writes that: check that the file is a trace. {RECORD_LESS_FIX}"
_EVENTS_START_RE = re.compile(rb'"traceEvents"\s*:\s*\[')
_DEFAULT_FIRST_KEYS = ("ph", "name", "cat", "args", "pid", "tid", "ts", "dur", "id")
_MAX_FIRST_KEYS = 32
_FIRST_KEY_RE = re.compile(r'\{\s*"([\w ]{1,40})"\s*:', re.A)
_LIST_END_PATTERN = (
    r'\]\s*(?:,\s*"[^"]+"\s*:|\}\s*(?:\{\s*"(?!ph"|name"|cat")|$)|,?\s*(?:"[^"]*"?\s*)?$)'
)
_LIST_END_RE = re.compile(_LIST_END_PATTERN)
_LAST_EVENT_END_RE = re.compile(rf"\}}(?=[\s,]*{_LIST_END_PATTERN})")
_LOOKAHEAD_CHARS = 8192
_SEPARATORS_RE = re.compile(r"[\s,]*")
_BYTE_SEPARATORS_RE = re.compile(rb"[\s,]*")
_STRING_RE = re.compile(STRING_PATTERN.encode(), re.S)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_BRACKET_DEPTH_DELTAS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_COUNTER_THREAD = "__cupti_profiler__"
_EVENT_DECODER = msgspec.json.Decoder(ChromeEvent)
_EVENT_LIST_DECODER = msgspec.json.Decoder(list[ChromeEvent])

EventBatch = list[ChromeEvent] | list[UsualEvent] | list[ChromeEvent | UsualEvent]


def _nesting_depth(data: bytes) -> int:
    steps = np.frombuffer(data.translate(_BRACKET_DEPTH_DELTAS, _NOT_BRACKETS), np.int8)
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


class Position(NamedTuple):
    """A place between two batches. Two streams of one file go on alike from equal positions."""

    offset: int  # how much of the file has been taken
    rest: bytes  # the end of that, which has not been decoded
    first_keys: frozenset[str]


class EventStream:
    """Yields a file's events. Afterwards `metadata` is its text with an empty list of events."""

    def __init__(self, source: InputFile) -> None:
        keep_freed_memory()
        self._source = source
        self._offset = 0
        self._rest = b""
        self._blocks = self._take_blocks()
        self.metadata = ""
        self.event_count = 0
        self.counter_ranges: list[dict[str, Any]] = []
        self.counter_mode = False
        self._keys: frozenset[str] = frozenset()
        self._add_first_keys(*_DEFAULT_FIRST_KEYS)

    def _take_blocks(self) -> Iterator[bytes]:
        for block in self._source.blocks():
            self._offset += len(block)
            yield block

    def _add_first_keys(self, *keys: str) -> None:
        """Learn keys that events begin with, which tell an event from an object inside one."""
        self._keys = self._keys.union(keys)
        opening = rf'(?=\{{\s*"(?:{"|".join(sorted(self._keys))})"\s*:)'
        self._between = re.compile(rf"\}}\s*,\s*{opening}".encode())
        self._following = re.compile(rf"[,}}]\s*{opening}")

    def _check_nesting(self, data: bytes) -> None:
        too_deep = _nesting_depth(data) > MAX_NESTING_DEPTH  # quick, but strings hold brackets too
        if too_deep and _nesting_depth(_STRING_RE.sub(b"", data)) > MAX_NESTING_DEPTH:
            limit = f"its JSON is nested more than {MAX_NESTING_DEPTH} deep"
            raise self._source.too_large_error(limit, _LIMIT_FIX)

    def _read_more(self, data: bytes) -> bytes | None:
        """Return twice the data, so that a long event is not parsed anew for every block."""
        if len(data) > MAX_VALUE_BYTES:
            limit = f"it has over {MAX_VALUE_BYTES >> 20} MiB without a whole event"
            raise self._source.too_large_error(limit, _LIMIT_FIX)
        parts = [data]
        wanted = min(len(data), MAX_VALUE_BYTES + 1 - len(data))
        for block in self._blocks:
            parts.append(block)
            if (wanted := wanted - len(block)) <= 0:
                break
        if len(parts) == 1:
            return None
        data = b"".join(parts)
        self._check_nesting(data)
        return data

    def _read_head(self) -> tuple[bytes, bytes]:
        """Return the text up to the first event, and what has been read of the rest."""
        data = self._read_more(b"") or b""
        if b"\r\n" in data:
            self._source.damage[Damage.CRLF] += 1
        if data.lstrip().startswith(b"["):
            self._source.damage[Damage.BARE_LIST] += 1
            return b"[", data.lstrip()[1:]
        while not (found := _EVENTS_START_RE.search(data)):
            if (longer := self._read_more(data)) is None:
                cause = "it is JSON with no traceEvents, or is cut off before them"
                raise self._source.not_a_trace_error(cause)
            data = longer
        return data[: found.end()], data[found.end() :]

    def batches(self) -> Iterator[EventBatch]:
        """Yield lists of events. Each is emptied when the next is asked for."""
        head, self._rest = self._read_head()
        ended = final = False
        while not (ended or final):
            longer = self._read_more(self._rest)
            final = longer is None
            events, self._rest = self._decode_fast(longer or self._rest)
            if not events or final:
                others, self._rest, ended = self._decode_slow(self._rest, final)
                events = [*events, *others]
            self.event_count += len(events)
            yield events
            events.clear()  # while they are in the processor's cache, and for the next to reuse
        data = self._rest
        while len(data) < MAX_VALUE_BYTES and (longer := self._read_more(data)):
            data = longer
        if not ended:
            self._source.damage[Damage.EVENTS_CUT_OFF] += 1
            data = b"]" if head == b"[" else b"]}"
        self.metadata = (head + data).decode(errors="surrogateescape")

    @property
    def position(self) -> Position:
        return Position(self._offset, self._rest, self._keys)

    def _skip_blocks(self, offset: int) -> bytes:
        """Take blocks up to this offset, within the limits and with progress. Return the last."""
        block = b""
        while self._offset < offset and (following := next(self._blocks, None)) is not None:
            block = following
        return block

    def skip_to(self, position: Position, event_count: int) -> None:
        """Go on from a later position, up to which another stream has read this many events."""
        self._skip_blocks(position.offset)
        self._rest = position.rest
        self.event_count += event_count

    def guess_position(self, offset: int) -> Position:
        """Go to where `batches` is likely to stand once it has reached this offset."""
        block = self._skip_blocks(offset)
        last = self._find_last_gap(block)
        self._rest = block[last.end() :] if last else b""
        return self.position

    def sound_batches(self) -> Iterator[EventBatch]:
        """Yield as `batches` would from here, up to a block that is damaged or has counters."""
        while longer := self._read_more(self._rest):
            events, self._rest = self._decode_fast(longer)
            if not events or self.counter_ranges or self.counter_mode:
                return
            yield events
            events.clear()

    def _find_last_gap(self, data: bytes) -> re.Match[bytes] | None:
        """Find the last place that seems to lie between two events."""
        near_end = list(self._between.finditer(data, max(0, len(data) - 4096)))
        return max(near_end or self._between.finditer(data), key=re.Match.end, default=None)

    def _decode_fast(self, data: bytes) -> tuple[EventBatch, bytes]:
        """Decode in one go up to the last gap. Return no events if that fails."""
        if (last := self._find_last_gap(data)) is None:
            return [], data
        first = _BYTE_SEPARATORS_RE.match(data).end()  # type: ignore[union-attr]
        text = b"".join((b"[", memoryview(data)[first : last.start() + 1], b"]"))
        try:
            if not text.isascii():
                text.decode()  # as a check, since msgspec checks only the strings that it keeps
            return self._decode_list(text), data[last.end() :]
        except ValueError:
            return [], data

    def _decode_list(self, text: bytes) -> EventBatch:
        with suppress(msgspec.ValidationError):
            return USUAL_EVENTS_DECODER.decode(text)
        events = _EVENT_LIST_DECODER.decode(text)
        # A counter's name is a key of its own, which ChromeEvent has no field for.
        if any(e.cat == COUNTER_CATEGORY or e.tid == _COUNTER_THREAD for e in events):
            self._keep_counters(*msgspec.json.decode(text))
        return events

    def _keep_counters(self, *events: dict[str, Any]) -> None:
        self.counter_ranges += [e for e in events if e.get("cat") == COUNTER_CATEGORY]
        self.counter_mode |= any(e.get("tid") == _COUNTER_THREAD for e in events)

    def _decode_slow(self, data: bytes, final: bool) -> tuple[list[ChromeEvent], bytes, bool]:
        """Decode event by event. Return them, the text that is left, and whether the list ended."""
        text = data.decode(errors="surrogateescape")
        events = []
        at = 0
        while True:
            at = _SEPARATORS_RE.match(text, at).end()  # type: ignore[union-attr]
            # What follows a bracket shows whether it is the list's own, so that must be here.
            can_tell = final or len(text) - at > _LOOKAHEAD_CHARS
            ended = can_tell and bool(_LIST_END_RE.match(text, at))
            if ended or at == len(text):
                break
            event, end = self._decode_event(text, at, final)
            if end is None:
                break
            if event:
                events.append(event)
            at = end
        return events, text[at:].encode(errors="surrogateescape"), ended

    def _guess_end(self, text: str, at: int, limit: int) -> int | None:
        """Return where this event seems to end, by the start of the next."""
        following = self._following.search(text, at, limit)
        return following and following.start() + following[0].startswith("}")

    def _decode_event(
        self, text: str, at: int, final: bool
    ) -> tuple[ChromeEvent | None, int | None]:
        """Return the event that starts here, if it is readable, and its end, if that has come."""
        key = _FIRST_KEY_RE.match(text, at)
        if key and key[1] not in self._keys and len(self._keys) < _MAX_FIRST_KEYS:
            self._add_first_keys(key[1])
        end = self._guess_end(text, at, at + _LOOKAHEAD_CHARS) if key else None
        if end and COUNTER_CATEGORY not in (piece := text[at:end]):
            with suppress(ValueError):
                return _EVENT_DECODER.decode(piece), end
        faults: list[Damage] = []
        try:
            fields, end = STRICT_DECODER.raw_decode(text, at)
        except (ValueError, ArithmeticError):
            if not final and len(text) - at < BLOCK_BYTES:
                return None, None  # it may only be incomplete
            end = self._guess_end(text, at, len(text))
            last = _LAST_EVENT_END_RE.search(text, at, len(text) if end is None else end + 200)
            # Matched again, because the search's limit passes for the end of the text.
            if last and _LAST_EVENT_END_RE.match(text, last.start()):
                end = min(end or len(text), last.end())
            if end is None and not (final and text.rstrip(", \r\n").endswith("}}")):
                return None, None
            end = end or len(text)
            fields, faults = repair_event(text[at:end].rstrip(", \r\n")) or (None, [])
        if not isinstance(fields, dict):
            self._source.damage[Damage.UNREADABLE] += 1
            return None, end
        if re.search("[\udc80-\udcff]", text[at:end]):
            faults.append(Damage.NOT_UTF_8)
        self._source.damage.update(faults)
        self._keep_counters(fields)
        return event_from_dict(fields), end
