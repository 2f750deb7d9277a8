"""The collector's end of the desk, where it has the agent read counters (agent/desk.h)."""

import ctypes
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_char, c_double, c_uint32, c_uint64
from enum import IntEnum, IntFlag
from typing import NamedTuple

from gputop.base.text import safe_text
from gputop.model.counters import Dim3
from gputop.profiler.agent.records import decode_kernel_name
from gputop.profiler.agent.shared_memory import AgentChannel

MAX_KERNELS, MAX_SAMPLES, MAX_METRICS_PER_SET = 4096, 2048, 64
TEXT_BYTES, NAME_BYTES = 1 << 20, 4 << 20
_INVALID_METRIC_STATUSES = 1, 17  # CUPTI's statuses for a bad parameter and a bad name


class Command(IntEnum):
    PREPARE = 0
    LIST = 1
    TRY = 2
    DEFINE = 3
    END = 4


class MeasureRequest(IntEnum):
    NONE = 0
    SKIP = 1
    FIRST_SET = 2


class AgentStatus(IntEnum):
    OLD_CUPTI = 1001
    OLD_DRIVER = 1002
    NO_LIBRARY = 1003
    BAD_REQUEST = 1004


class SkipReason(IntFlag):
    SPENT = 1
    BUSY_GPU = 2
    GRAPH_BUILDING = 4
    UNANSWERED = 8
    LEFT = 16


class RawError(ctypes.Structure):
    _fields_ = (("call", c_char * 60), ("status", c_uint32))


class RawKernel(ctypes.Structure):
    _fields_ = (
        ("extra_ns", c_uint64),
        *((name, c_uint32) for name in ("order", "cycle", "name", "device")),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
    )


class RawSample(ctypes.Structure):
    _fields_ = (("kernel", c_uint32), ("set", c_uint32), ("values", c_double * MAX_METRICS_PER_SET))


class RawCounterControl(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("command", "verb", "device", "words", "pushed")),
        *((name, c_uint32) for name in ("answered", "passes", "draining")),
        ("refusal", RawError),
        ("trouble", RawError),
        ("gpu", c_char * 96),
        ("held_ns", c_uint64),
        *((name, c_uint32) for name in ("hitches", "kernel_count", "sample_count", "question")),
        ("kernels", RawKernel * MAX_KERNELS),
        ("samples", RawSample * MAX_SAMPLES),
        ("text", c_char * TEXT_BYTES),
        ("names", c_char * NAME_BYTES),
    )


class LaunchKey(NamedTuple):
    """What makes two launches alike."""

    name: str
    device: int
    grid: Dim3
    block: Dim3


class CounterCallError(Exception):
    def __init__(self, fault: RawError) -> None:
        self.call, self.status = safe_text(fault.call), int(fault.status)


class CounterControl:
    """Make it before the request. `check` is called while it waits, and raises to end that."""

    def __init__(self, link: AgentChannel, check: Callable[[float], None]) -> None:
        self._link, self._check, self._memory = link, check, link.map_desk()
        self._memory[: RawCounterControl.kernels.offset] = bytes(RawCounterControl.kernels.offset)
        self.raw = RawCounterControl.from_buffer(self._memory)
        self._sets: list[Sequence[str]] = []
        self._samples_read = 0
        self.launches: list[LaunchKey] = []  # by the agent's numbers

    def _command(self, verb: Command, words: Sequence[str] = ()) -> None:
        raw, text = self.raw, b"".join(os.fsencode(word) + b"\0" for word in words)
        self._memory[RawCounterControl.text.offset : RawCounterControl.text.offset + len(text)] = (
            text
        )
        raw.verb, raw.words = verb, len(words)
        self._link.ring()  # a system call, so that the agent sees these before it sees the number
        raw.command += 1
        self._link.ring()
        began = time.monotonic()
        while raw.answered != raw.command:
            self._check(time.monotonic() - began)
            time.sleep(0.0002)
        if raw.refusal.status:
            raise CounterCallError(raw.refusal)

    def prepare(self, device: int, host_library: str, pushed: bool) -> None:
        self.raw.device, self.raw.pushed = device, pushed
        self._command(Command.PREPARE, [host_library])

    def metric_names(self) -> list[str]:
        self._command(Command.LIST)
        text = self._memory[RawCounterControl.text.offset : RawCounterControl.names.offset]
        return [safe_text(word) for word in text.split(b"\0", self.raw.words)[:-1]]

    def passes(self, metrics: Sequence[str]) -> int | None:
        """None if this GPU lacks one of them."""
        if len(metrics) > MAX_METRICS_PER_SET:
            return 2
        try:
            self._command(Command.TRY, metrics)
        except CounterCallError as error:
            if error.status in _INVALID_METRIC_STATUSES:
                return None
            raise
        return int(self.raw.passes)

    def order(self, kernel: int, metrics: Sequence[str], extra_ns: float, cycle: int = 0) -> None:
        """Have these, which fit one pass, read around the kernel's next launch."""
        if metrics not in self._sets:
            self._command(Command.DEFINE, metrics)
            self._sets.append(metrics)
        self.raw.kernels[kernel].extra_ns = round(extra_ns)
        self.raw.kernels[kernel].cycle = cycle
        self.raw.kernels[kernel].order = MeasureRequest.FIRST_SET + self._sets.index(metrics)

    def skip(self, kernel: int) -> None:
        self.raw.kernels[kernel].order = MeasureRequest.SKIP

    def was_skipped(self, kernel: int) -> bool:
        return bool(self.raw.kernels[kernel].order == MeasureRequest.SKIP)

    def end(self) -> None:
        self._command(Command.END)

    def new_launches(self) -> range:
        """Brings `launches` up to date, and gives the numbers of those that were added."""
        found = range(len(self.launches), min(self.raw.kernel_count, MAX_KERNELS))
        for raw in map(self.raw.kernels.__getitem__, found):
            start = RawCounterControl.names.offset + min(raw.name, NAME_BYTES)
            name = decode_kernel_name(self._memory[start : start + 16384].partition(b"\0")[0])
            (x, y, z), (a, b, c) = raw.grid, raw.block
            self.launches.append(LaunchKey(name, raw.device, (x, y, z), (a, b, c)))
        return found

    def new_samples(self) -> Iterator[tuple[int, Sequence[str], dict[str, float]]]:
        """A kernel's number, the metrics that were ordered, and those that have a value."""
        while self._samples_read < min(self.raw.sample_count, MAX_SAMPLES):
            raw = self.raw.samples[self._samples_read]
            self._samples_read += 1
            if raw.set < len(self._sets):
                pairs = zip(self._sets[raw.set], raw.values, strict=False)
                yield raw.kernel, self._sets[raw.set], {k: v for k, v in pairs if math.isfinite(v)}
