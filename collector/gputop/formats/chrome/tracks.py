"""Tells what an event with no known category is, by the names of its process and thread."""

import re
import zlib
from array import array
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from gputop.base.arrays import Array
from gputop.formats.chrome.event import ChromeEvent, EventArgs, parse_uint
from gputop.formats.xla import names as xla
from gputop.model.trace import EventKind

_ROCM_GPU_RE = re.compile(r"GPU ?(\d+)$")
_CATEGORIES = {
    EventKind.KERNEL: "kernel",
    EventKind.COPY: "memcpy",
    EventKind.MEMSET: "memset",
    EventKind.CALL: "runtime",
    EventKind.RANGE: "user_annotation",
    EventKind.FRAME: "python_function",
}

HASHED_TRACK_BIT = 1 << 31  # set in the number of a track whose id is only a name
TrackId = int | str | None


def track_number(track: TrackId) -> int:
    """Return a number for a track, whose id may be text: "stream 7" or "PyTorch Profiler"."""
    if isinstance(track, int):
        return track % (1 << 32)
    if number := re.fullmatch(r"(?:stream |thread )?(\d{1,9})", track or "0"):
        return int(number[1])
    return zlib.crc32(str(track).encode(errors="replace")) | HASHED_TRACK_BIT


def track_numbers(tracks: list[Any]) -> Array:
    with suppress(OverflowError, TypeError):  # the quick way, for plain integers
        return np.frombuffer(array("q", tracks), "i8").astype(np.uint32)
    numbers = {track: track_number(track) for track in set(tracks)}
    return np.fromiter(map(numbers.get, tracks), np.uint32, len(tracks))


def _convert_xla_event(event: ChromeEvent, device: str, stream: str | None) -> ChromeEvent:
    args = event.args
    details = args.kernel_details or args.memcpy_details or args.memset_details
    work = xla.describe_gpu_work(event.name, str(details))
    filled = EventArgs(
        device=int(device),
        stream=int(stream) if stream else None,
        correlation=args.correlation_id,
        graph=args.cuda_graph_id,
        node=args.cuda_graph_node_id,
        grid=work.grid,
        block=work.block,
        registers=work.registers,
        shared=work.shared,
        bytes=work.bytes,
    )
    return replace(event, cat=_CATEGORIES[work.kind], name=work.name, args=filled)


class TrackNames:
    """The names that a file's metadata events give to its processes and threads."""

    def __init__(self) -> None:
        self.processes: dict[str, str] = {}
        self.threads: dict[tuple[str, str], str] = {}
        self.saw_xla = False

    def add_metadata(self, event: ChromeEvent) -> None:
        if event.name == "process_name":
            self.processes[str(event.pid)] = str(event.args.name or "")
            self.saw_xla |= str(event.args.name).startswith(("/host:CPU", "/device:"))
        elif event.name == "thread_name":
            self.threads[str(event.pid), str(event.tid)] = str(event.args.name or "")

    def has_names_for(self, event: ChromeEvent) -> bool:
        """Return whether the event's track has been named yet. Names may follow the events."""
        pid = str(event.pid)
        return pid in self.processes and (not self.saw_xla or (pid, str(event.tid)) in self.threads)

    def categorise(self, event: ChromeEvent) -> ChromeEvent | None:
        """Return the event with Kineto's category and arguments, or None if it repeats another."""
        process = self.processes.get(str(event.pid), str(event.pid))
        name, args = event.name, event.args
        if device := xla.GPU_PLANE_RE.search(process):
            thread = self.threads.get((str(event.pid), str(event.tid)), "")
            stream = xla.STREAM_LINE_RE.match(thread)
            return _convert_xla_event(event, device[1], stream[1]) if stream else None
        if process == "COPY":
            return replace(event, cat="memcpy", args=EventArgs(device=parse_uint(args.dev_id)))
        if device := _ROCM_GPU_RE.match(process):
            return replace(event, cat="kernel", args=replace(args, device=parse_uint(device[1])))
        step = parse_uint(args.step_num) if self.saw_xla and args.step_num is not None else None
        kind, name = xla.classify_host_event(name, bool(args.correlation_id), step)
        if kind == EventKind.CALL:
            args = replace(args, correlation=args.correlation or args.correlation_id)
        is_operator = kind == EventKind.RANGE and process == "CPU functions"
        category = "cpu_op" if is_operator else _CATEGORIES[kind]
        return replace(event, cat=category, name=name, args=args)
