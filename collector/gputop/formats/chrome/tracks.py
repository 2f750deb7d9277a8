"""Tells what an event with no known category is, by the names of its process and thread."""

import re
import zlib

from msgspec.structs import replace

from gputop.formats.chrome.event import ChromeEvent, EventArgs, parse_uint
from gputop.formats.kineto_names import copy_name
from gputop.kernels.kinds import NameKind, has_kind

_XLA_GPU_RE = re.compile(r"/device:GPU:(\d+)")
_ROCM_GPU_RE = re.compile(r"GPU ?(\d+)$")
_XLA_COPY_RE = re.compile(r"Memcpy(\w)2(\w)$")
_STREAM_RE = re.compile(r"Stream #?(\d+)")

HASHED_TRACK_BIT = 1 << 31  # set in the number of a track whose id is only a name
TrackId = int | str | None


def track_number(track: TrackId) -> int:
    """Return a number for a track, whose id may be text: "stream 7" or "PyTorch Profiler"."""
    if isinstance(track, int):
        return track % (1 << 32)
    if number := re.fullmatch(r"(?:stream |thread )?(\d{1,9})", track or "0"):
        return int(number[1])
    return zlib.crc32(str(track).encode(errors="replace")) | HASHED_TRACK_BIT


def _gpu_category(name: str, copy: NameKind, memset: NameKind) -> str:
    if has_kind(name, copy):
        return "memcpy"
    return "memset" if has_kind(name, memset) else "kernel"


def _xla_detail(args: EventArgs, key: str) -> list[str]:
    """Return one field of the string into which XLA packs an event's details."""
    details = f"{args.kernel_details or args.memcpy_details or args.memset_details}"
    found = re.search(rf"\b{key}:([\w,]+)", details)
    return found[1].split(",") if found else []


def _xla_number(args: EventArgs, key: str) -> str | None:
    return next(iter(_xla_detail(args, key)), None)


def _convert_xla_event(event: ChromeEvent, device: str, thread: str) -> ChromeEvent:
    args, name = event.args, event.name
    stream = _STREAM_RE.match(thread)
    if copy := _XLA_COPY_RE.match(name):
        kinds = ((_xla_number(args, f"kind_{end}") or "unknown").title() for end in ("src", "dst"))
        name = copy_name(f"{copy[1]}to{copy[2]}", *kinds)
    filled = EventArgs(
        device=parse_uint(device),
        stream=parse_uint(stream[1]) if stream else None,
        correlation=args.correlation_id,
        graph=args.cuda_graph_id,
        node=args.cuda_graph_node_id,
        grid=_xla_detail(args, "grid"),
        block=_xla_detail(args, "block"),
        registers=_xla_number(args, "regs"),
        bytes=parse_uint(_xla_number(args, "size") or _xla_number(args, "num_bytes")),
    )
    category = _gpu_category(name, NameKind.XLA_COPY, NameKind.XLA_MEMSET)
    return replace(event, cat=category, name=name, args=filled)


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
        if device := _XLA_GPU_RE.search(process):
            thread = self.threads.get((str(event.pid), str(event.tid)), "")
            is_stream = thread.startswith("Stream")
            return _convert_xla_event(event, device[1], thread) if is_stream else None
        if process == "COPY":
            return replace(event, cat="memcpy", args=EventArgs(device=parse_uint(args.dev_id)))
        if device := _ROCM_GPU_RE.match(process):
            category = _gpu_category(name, NameKind.ROCM_COPY, NameKind.ROCM_MEMSET)
            return replace(event, cat=category, args=replace(args, device=parse_uint(device[1])))
        # XLA names a call after the work that it launches.
        if has_kind(name, NameKind.API_CALL) or args.correlation_id:
            args = replace(args, correlation=args.correlation or args.correlation_id)
            return replace(event, cat="runtime", name=name.partition(" (CudaGraph:")[0], args=args)
        if name.startswith("$"):
            return replace(event, cat="python_function", name=name[1:])
        return replace(event, cat="cpu_op" if process == "CPU functions" else "user_annotation")
