"""Decodes the agent's sites: their frames, operators and inputs. This module loads numpy."""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from msgspec.structs import replace

from gputop.base.arrays import Array
from gputop.base.text import safe_text
from gputop.linux.process import ProcessHandle
from gputop.model.stacks import Frame, Operator, Site, Stack, StackTableBuilder
from gputop.profiler.agent.shared_memory import AgentChannel, InputKind, RawFrame, RawSite
from gputop.profiler.source.native import NativeSymbolizer
from gputop.profiler.source.text import SourceReader
from gputop.stacks.frames import (
    GARBAGE_COLLECTOR,
    NO_STACK_LABEL,
    FrameKind,
    classify_frame,
    find_line,
    format_place,
    qualify_forward_methods,
)
from gputop.stacks.operators import Input, TensorInput, describe_call

_MAX_LIST_WORDS = 256
_MAX_DECODED_BYTES = 32 << 20  # of texts and lists; more than any sound agent stores
_ENTRY_BYTES = 64
_MAX_FORWARD_DEPTH = 4  # a checkpoint, or a gradient of a gradient, adds one
# c10::ScalarType, whose numbers are part of PyTorch's stable interface.
_DTYPES = {
    **dict(
        enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))
    ),
    8: "complex32",
    9: "complex64",
    10: "complex128",
    11: "bool",
    15: "bfloat16",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    25: "float8_e5m2fnuz",
    26: "float8_e4m3fnuz",
    27: "uint16",
    28: "uint32",
    29: "uint64",
    44: "float8_e8m0fnu",
    45: "float4_e2m1fn_x2",
}


def parse_inputs(words: Sequence[int]) -> Iterator[Input]:
    """Yield an operator's inputs from the agent's list of them."""
    position = 0
    while position < len(words):
        kind, count, dtype = (
            words[position] & 255,
            words[position] >> 8 & 255,
            words[position] >> 16,
        )
        values = tuple(words[position + 1 : position + 1 + count])
        position += 1 + count
        if kind == InputKind.TENSOR and min(values, default=0) >= 0:
            yield TensorInput(values, _DTYPES.get(dtype))
        elif kind == InputKind.NUMBER and values:
            yield values[0]
        else:
            yield values if kind == InputKind.LIST else None


class SiteDecoder:
    """Turns one window's sites into those of a stack table. It trusts none: the job wrote them."""

    def __init__(self, channel: AgentChannel, job: ProcessHandle) -> None:
        self.table = StackTableBuilder()
        self.late_forwards: dict[int, int] = {}  # by a backward node that had none, a site
        self._channel = channel
        self._symbolizer = None if channel.header.python_version else NativeSymbolizer(job)
        self._source = SourceReader(job)
        self._bytes_left = _MAX_DECODED_BYTES
        self._read_text = cache(self._decode_text)
        self._read_frame = cache(self._decode_frame)
        self._read_site = cache(self._decode_raw_site)
        self._ids: dict[int, int] = {}

    def _decode_text(self, entry: int) -> str:
        text = safe_text(self._channel.read_name(entry)) if self._bytes_left > 0 else ""
        self._bytes_left -= len(text) + _ENTRY_BYTES
        return text

    def _read_list(self, entry: int) -> tuple[int, ...]:
        if not entry or self._bytes_left <= 0:
            return ()
        count, *words = struct.unpack(
            f"<{1 + _MAX_LIST_WORDS}q", self._channel.read_entry(entry, 8 + 8 * _MAX_LIST_WORDS)
        )
        self._bytes_left -= 8 * len(words := words[: max(count, 0)])
        return tuple(words)

    def _decode_raw_site(self, entry: int) -> RawSite:
        return RawSite.from_buffer_copy(self._channel.read_entry(entry, ctypes.sizeof(RawSite)))

    def _decode_frame(self, entry: int) -> Frame:
        self._bytes_left -= _ENTRY_BYTES
        raw = RawFrame.from_buffer_copy(self._channel.read_entry(entry, ctypes.sizeof(RawFrame)))
        function, file, module = map(self._read_text, (raw.function, raw.file, raw.module))
        return self._add_text(Frame(function, file, raw.line or None, module or None))

    def _add_text(self, frame: Frame) -> Frame:
        if not frame.line or classify_frame(frame) > FrameKind.LIBRARY:
            return frame
        place = frame.file, frame.line
        return replace(frame, text=self._source.read_lines([place]).get(place))

    def _chain(self, entry: int) -> Iterator[RawSite]:
        """Yield a site, and then the forward sites that lie outside it."""
        for _ in range(_MAX_FORWARD_DEPTH):
            if entry:
                yield (raw := self._read_site(entry))
                entry = raw.forward or self.late_forwards.get(raw.unlinked_node, 0)

    def _decode_stack(self, entry: int) -> Stack:
        frames: list[Frame] = []
        for raw in self._chain(entry):
            frames += map(self._read_frame, self._read_list(raw.frames))
            if self._symbolizer and (addresses := self._read_list(raw.native)[::2]):
                stack = self._symbolizer.resolve(addresses, self._channel.read_name(raw.kernel))
                frames += map(self._add_text, stack)
        return qualify_forward_methods(frames)

    def _decode_site(self, entry: int, is_later_launch: bool, is_collecting_garbage: bool) -> Site:
        raw, operator = self._read_site(entry), None
        if name := self._read_text(raw.operator_name):
            inputs = list(parse_inputs(self._read_list(raw.inputs)))
            operator = describe_call(name, inputs) if raw.inputs else Operator(name)
            operator = replace(operator, is_later_launch=is_later_launch)
        stack = self._decode_stack(entry)
        if is_collecting_garbage:
            stack = GARBAGE_COLLECTOR, *stack
        return Site(stack, operator, bool(raw.is_backward))

    def stack_column(self, records: Array) -> Array:
        """Return each record's id in the table, to which its site is added if it is new."""
        keys = records["site"].astype(np.int64) << 2 | (records["is_later_launch"] != 0)
        keys[records["is_collecting_garbage"] != 0] |= 2
        distinct, inverse = np.unique(keys, return_inverse=True)
        for key in distinct.tolist():
            if key not in self._ids:
                self._channel.state()  # a heartbeat, since thousands of new sites take seconds
                site = self._decode_site(key >> 2, bool(key & 1), bool(key & 2))
                self._ids[key] = self.table.add(site)
        return np.take(np.array([self._ids[key] for key in distinct.tolist()]), inverse)

    def awaits_forward(self, records: Array) -> Array:
        """Return whether each record is backward work whose forward pass was not seen."""
        entries = np.unique(records["site"]).tolist()
        waiting = [
            entry for entry in entries if any(raw.unlinked_node for raw in self._chain(entry))
        ]
        return np.isin(records["site"], waiting)

    def name_sample(self, entry: int) -> str:
        """Name a sample after its line."""
        if not (stack := self._decode_stack(entry)):
            return NO_STACK_LABEL
        frame, _ = find_line(stack)
        return format_place(frame.file, frame.line, frame.function)
