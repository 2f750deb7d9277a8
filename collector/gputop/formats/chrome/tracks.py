"""Tells what an event with no known category is, by the names of its process and thread."""

import re
import zlib

from msgspec.structs import replace

from gputop.formats.chrome.event import ChromeEvent, EventArgs, parse_uint
from gputop.formats.kineto_names import copy_name

_API_CALL_RE = re.compile(r"(?:cuda|cu|hip)[A-Z]\w+$")
_XLA_GPU_RE = re.compile(r"/device:GPU:(\d+)")
_ROCM_GPU_RE = re.compile(r"GPU ?(\d+)$")
_XLA_COPY_RE = re.compile(r"Memcpy(\w)2(\w)$")
_STREAM_RE = re.compile(r"Stream #?(\d+)")

TrackId = int | str | None


def track_number(track: TrackId) -> int:
    """A track may have a name for an id, such as "stream 7" or "PyTorch Profiler"."""
    if isinstance(track, int):
        return track % (1 << 32)
    if number := re.fullmatch(r"(?:stream |thread )?(\d{1,9})", track or "0"):
        return int(number[1])
    return zlib.crc32(str(track).encode(errors="replace")) | 1 << 31


def _xla_detail(args: EventArgs, key: str) -> list[str]:
    """XLA packs an event's figures into one string."""
    details = f"{args.kernel_details or args.memcpy_details or args.memset_details}"
    found = re.search(rf"\b{key}:([\w,]+)", details)
    return found[1].split(",") if found else []


def _xla_number(args: EventArgs, key: str) -> str | None:
    return next(iter(_xla_detail(args, key)), None)


def _convert_xla_event(event: ChromeEvent, device: str, thread: str) -> ChromeEvent:
    args, name, stream = event.args, event.name, _STREAM_RE.match(thread)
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
    category = name[:6].lower() if name[:6].lower() in ("memcpy", "memset") else "kernel"
    return replace(event, cat=category, name=name, args=filled)


class TrackNames:
    def __init__(self) -> None:
        self.processes: dict[str, str] = {}
        self.threads: dict[tuple[str, str], str] = {}
        self.saw_xla = False

    def name(self, event: ChromeEvent) -> None:
        """Takes a metadata event."""
        if event.name == "process_name":
            self.processes[str(event.pid)] = str(event.args.name or "")
            self.saw_xla |= str(event.args.name).startswith(("/host:CPU", "/device:"))
        elif event.name == "thread_name":
            self.threads[str(event.pid), str(event.tid)] = str(event.args.name or "")

    def known(self, event: ChromeEvent) -> bool:
        """Names may come after the events, too."""
        pid = str(event.pid)
        return pid in self.processes and (not self.saw_xla or (pid, str(event.tid)) in self.threads)

    def categorised(self, event: ChromeEvent) -> ChromeEvent | None:
        """With Kineto's category and arguments, or None if it only repeats another event."""
        process, name = self.processes.get(str(event.pid), str(event.pid)), event.name
        if device := _XLA_GPU_RE.search(process):
            thread = self.threads.get((str(event.pid), str(event.tid)), "")
            return (
                _convert_xla_event(event, device[1], thread)
                if thread.startswith("Stream")
                else None
            )
        if process == "COPY":
            return replace(
                event, cat="memcpy", args=EventArgs(device=parse_uint(event.args.dev_id))
            )
        if device := _ROCM_GPU_RE.match(process):
            category = "memcpy" if re.match(r"Copy(Host|Device)To", name) else "kernel"
            category = "memset" if name == "FillBuffer" else category
            return replace(
                event, cat=category, args=replace(event.args, device=parse_uint(device[1]))
            )
        # XLA names a call after the work that it launches.
        if _API_CALL_RE.match(name) or event.args.correlation_id:
            args = replace(
                event.args, correlation=event.args.correlation or event.args.correlation_id
            )
            return replace(event, cat="runtime", name=name.partition(" (CudaGraph:")[0], args=args)
        if name.startswith("$"):
            return replace(event, cat="python_function", name=name[1:])
        return replace(event, cat="cpu_op" if process == "CPU functions" else "user_annotation")
