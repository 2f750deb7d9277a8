"""The collector's side of the counter control block, a part of the agent's shared memory.

This mirrors agent/counters/control_block.h, which explains each field and enum member.
"""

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
from gputop.profiler.agent.decode import decode_kernel_name
from gputop.profiler.agent.shared_memory import MAX_NAME_BYTES, AgentChannel

MAX_KERNELS, MAX_SAMPLES, MAX_METRICS_PER_SET = 4096, 2048, 64
TEXT_BYTES, NAME_BYTES = 1 << 20, 4 << 20
_INVALID_METRIC_STATUSES = 1, 17  # CUPTI's statuses for a bad parameter and a bad name


class Command(IntEnum):
    PREPARE = 0
    LIST_METRICS = 1
    COUNT_PASSES = 2
    DEFINE_SET = 3
    END = 4


class MeasureRequest(IntEnum):
    """What to do with a kernel's next launch. FIRST_SET + n measures set n."""

    NONE = 0
    SKIP = 1
    FIRST_SET = 2


class AgentStatus(IntEnum):
    """The agent's own error statuses, which share a field with CUPTI's."""

    OLD_CUPTI = 1001
    OLD_DRIVER = 1002
    NO_LIBRARY = 1003
    BAD_REQUEST = 1004


class SkipReason(IntFlag):
    BUDGET_SPENT = 1
    BUSY_GPU = 2
    GRAPH_BUILDING = 4
    UNANSWERED = 8
    UNSUBSCRIBED = 16


class RawError(ctypes.Structure):
    _fields_ = (("call", c_char * 60), ("status", c_uint32))


class RawKernel(ctypes.Structure):
    """A kernel that the agent has seen launched, and the request for its next launch."""

    _fields_ = (
        ("expected_ns", c_uint64),
        *((name, c_uint32) for name in ("request", "launch_period", "name", "device")),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
    )


class RawSample(ctypes.Structure):
    _fields_ = (("kernel", c_uint32), ("set", c_uint32), ("values", c_double * MAX_METRICS_PER_SET))


class RawCounterControl(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("command_number", "command_type", "device")),
        *((name, c_uint32) for name in ("string_count", "push_ranges")),
        *((name, c_uint32) for name in ("completed_number", "passes", "draining")),
        ("command_error", RawError),
        ("launch_error", RawError),
        ("gpu_name", c_char * 96),
        ("held_ns", c_uint64),
        *((name, c_uint32) for name in ("skip_reasons", "kernel_count", "sample_count")),
        ("waiting_kernel", c_uint32),
        ("kernels", RawKernel * MAX_KERNELS),
        ("samples", RawSample * MAX_SAMPLES),
        ("text", c_char * TEXT_BYTES),
        ("names", c_char * NAME_BYTES),
    )


class LaunchKey(NamedTuple):
    """Identifies the launches that are measured as one kernel."""

    name: str
    device: int
    grid: Dim3
    block: Dim3


class CounterCallError(Exception):
    """The agent reported that a call failed."""

    def __init__(self, raw: RawError) -> None:
        self.call = safe_text(raw.call)
        self.status = int(raw.status)
        super().__init__(f"{self.call} returned {self.status}")


class CounterControl:
    """Sends commands to the agent and reads its samples. Create it before the request.

    While a command waits, `check` is called with the seconds so far, and may raise to give up.
    """

    def __init__(self, channel: AgentChannel, check: Callable[[float], None]) -> None:
        self._channel = channel
        self._check = check
        self._memory = channel.map_counter_control()
        self._memory[: RawCounterControl.kernels.offset] = bytes(RawCounterControl.kernels.offset)
        self.raw = RawCounterControl.from_buffer(self._memory)
        self._sets: list[Sequence[str]] = []
        self._samples_read = 0
        self.launches: list[LaunchKey] = []  # indexed by the agent's kernel numbers

    def _run_command(self, command: Command, strings: Sequence[str] = ()) -> None:
        raw = self.raw
        text = b"".join(os.fsencode(string) + b"\0" for string in strings)
        start = RawCounterControl.text.offset
        self._memory[start : start + len(text)] = text
        raw.command_type = command
        raw.string_count = len(strings)
        self._channel.wake()  # a system call, so that the agent sees these before the number
        raw.command_number += 1
        self._channel.wake()
        began = time.monotonic()
        while raw.completed_number != raw.command_number:
            self._check(time.monotonic() - began)
            time.sleep(0.0002)
        if raw.command_error.status:
            raise CounterCallError(raw.command_error)

    def prepare(self, device: int, host_library: str, push_ranges: bool) -> None:
        self.raw.device = device
        self.raw.push_ranges = push_ranges
        self._run_command(Command.PREPARE, [host_library])

    def metric_names(self) -> list[str]:
        self._run_command(Command.LIST_METRICS)
        text = self._memory[RawCounterControl.text.offset : RawCounterControl.names.offset]
        return [safe_text(string) for string in text.split(b"\0", self.raw.string_count)[:-1]]

    def count_passes(self, metrics: Sequence[str]) -> int | None:
        """Return the passes that these metrics need, or None if this GPU lacks one of them."""
        if len(metrics) > MAX_METRICS_PER_SET:
            return 2  # too many for one set, which is all that matters
        try:
            self._run_command(Command.COUNT_PASSES, metrics)
        except CounterCallError as error:
            if error.status in _INVALID_METRIC_STATUSES:
                return None
            raise
        return int(self.raw.passes)

    def request(self, kernel: int, metrics: Sequence[str], expected_ns: float, period: int) -> None:
        """Have the agent read these metrics, which fit one pass, at the kernel's next launch."""
        if metrics not in self._sets:
            self._run_command(Command.DEFINE_SET, metrics)
            self._sets.append(metrics)
        self.raw.kernels[kernel].expected_ns = round(expected_ns)
        self.raw.kernels[kernel].launch_period = period
        self.raw.kernels[kernel].request = MeasureRequest.FIRST_SET + self._sets.index(metrics)

    def skip(self, kernel: int) -> None:
        self.raw.kernels[kernel].request = MeasureRequest.SKIP

    def was_skipped(self, kernel: int) -> bool:
        return bool(self.raw.kernels[kernel].request == MeasureRequest.SKIP)

    def end(self) -> None:
        self._run_command(Command.END)

    def read_new_launches(self) -> None:
        """Add the kernels that the agent has newly listed to `launches`."""
        for number in range(len(self.launches), min(self.raw.kernel_count, MAX_KERNELS)):
            raw = self.raw.kernels[number]
            start = RawCounterControl.names.offset + min(raw.name, NAME_BYTES)
            name = self._memory[start : start + MAX_NAME_BYTES].partition(b"\0")[0]
            key = LaunchKey(decode_kernel_name(name), raw.device, tuple(raw.grid), tuple(raw.block))
            self.launches.append(key)

    def read_new_samples(self) -> Iterator[tuple[int, Sequence[str], dict[str, float]]]:
        """Yield each new sample's kernel number, requested metrics, and the values that it has."""
        while self._samples_read < min(self.raw.sample_count, MAX_SAMPLES):
            raw = self.raw.samples[self._samples_read]
            self._samples_read += 1
            if raw.set < len(self._sets):
                pairs = zip(self._sets[raw.set], raw.values, strict=False)
                yield raw.kernel, self._sets[raw.set], {k: v for k, v in pairs if math.isfinite(v)}
