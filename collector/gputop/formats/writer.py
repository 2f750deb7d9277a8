"""Saves a trace as Chrome-trace JSON in Kineto's dialect."""

import gzip
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gputop.formats.files import whole_file
from gputop.model.trace import COLUMNS, COPY, KERNEL, MEMSET, Trace
from gputop.model.units import SECOND

FORMAT_VERSION = 1
CATEGORIES = {KERNEL: "kernel", COPY: "gpu_memcpy", MEMSET: "gpu_memset"}
# column: its key in an event's args
COMMON_ARGS = {key: key for key in ("device", "context", "stream", "correlation")}
GRAPH_ARGS = {"graph": "graph id", "node": "graph node id"}
KERNEL_ARGS = {
    "grid": "grid",
    "block": "block",
    "registers": "registers per thread",
    "shared": "shared memory",
}
MEMORY_ARGS = {"bytes": "bytes"}
_BATCH = 2048


def _track_names(trace: Trace) -> Iterator[dict[str, Any]]:
    def label(what: str, device: int, stream: int, name: str) -> dict[str, Any]:
        return {"name": what, "ph": "M", "pid": device, "tid": stream, "args": {"name": name}}

    for device in np.unique(trace.device).tolist():
        yield label("process_name", device, 0, f"GPU {device}")
        for stream in np.unique(trace.stream[trace.device == device]).tolist():
            yield label("thread_name", device, stream, f"stream {stream}")


def _events(trace: Trace, first: int, base_ns: int) -> Iterator[dict[str, Any]]:
    columns = [getattr(trace, key)[first : first + _BATCH].tolist() for key in COLUMNS]
    for values in zip(*columns, strict=True):
        event = dict(zip(COLUMNS, values, strict=True))
        keys = COMMON_ARGS | (KERNEL_ARGS if event["kind"] == KERNEL else MEMORY_ARGS)
        if event["graph"]:
            keys |= GRAPH_ARGS
        args = {key: event[column] for column, key in keys.items()}
        length = event["end"] - event["start"]
        if event["kind"] != KERNEL and length:
            args["memory bandwidth (GB/s)"] = round(event["bytes"] / length, 6)
        yield {
            "ph": "X",
            "cat": CATEGORIES[event["kind"]],
            "name": trace.names[event["name"]],
            "pid": event["device"],
            "tid": event["stream"],
            "ts": (event["start"] - base_ns) / 1000,
            "dur": length / 1000,
            "args": args,
        }


def _pieces(trace: Trace) -> Iterator[bytes]:
    # Counted from a nearby base, microseconds keep their nanoseconds as floats.
    base_ns = int(trace.start.min(initial=trace.info.start_ns)) // SECOND * SECOND
    head = {
        "schemaVersion": 1,
        "deviceProperties": [{"id": d.id, "name": d.name or ""} for d in trace.info.devices],
        "displayTimeUnit": "ms",
        "baseTimeNanoseconds": base_ns,
        "gputop": {"format": FORMAT_VERSION, "capture": trace.info},
        "traceEvents": list(_track_names(trace)),
    }
    encode = msgspec.json.Encoder().encode
    yield encode(head).removesuffix(b"]}")
    for first in range(0, len(trace), _BATCH):
        yield b"".join(b",\n" + encode(event) for event in _events(trace, first, base_ns))
    yield b"\n]}\n"


def save(trace: Trace, path: Path) -> None:
    """Gzipped, unless the name ends in .json."""
    plain = path.suffix == ".json"
    with (
        whole_file(path) as file,
        nullcontext(file) if plain else gzip.GzipFile("", "wb", 4, file, mtime=0) as stream,
    ):
        for piece in _pieces(trace):
            stream.write(piece)
