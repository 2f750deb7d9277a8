"""Reads the Perfetto traces of rocprofv3, rocpd, rocprofiler-systems and OmniTrace."""

import importlib
import re
import zlib
from array import array
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np

from gputop.base.masking import mask_arguments
from gputop.errors.explain import is_out_of_memory
from gputop.errors.failure import GputopError
from gputop.formats.builder import LATEST_NS, NO_TIME, Builder
from gputop.formats.rocm import common
from gputop.formats.rocm.common import LEFT_OUT, ROW, ROW_WIDTH
from gputop.formats.rocm.perfetto_packets import LARGEST_PACKET, packets, recognises
from gputop.formats.source import SHORTER, Source
from gputop.model.trace import CALL, COPY, KERNEL, Array

__all__ = ["read", "recognises"]

_MOST_INFLATION = 200  # of all compressed packets, against the bytes read
_BATCH_ROWS = 1 << 16
_ID_MASK = (1 << 32) - 1
_BEGIN, _END = 1, 2
_STATE_CLEARED = 1

# After a row's own columns: its track, the system's number for its GPU, and its thread.
_TRACK, _AGENT, _THREAD = range(ROW_WIDTH, ROW_WIDTH + 3)
_STOP, _KIND, _DEVICE, _STREAM = map(ROW.index, ("end", "kind", "device", "stream"))
_UNSTATED = -1

_GPU_TRACK = re.compile(r"GPU Kernel Dispatch \[(\d{1,9})\]|HIP Activity Device (\d{1,9})")
_AGENT_TRACK = re.compile(r"(?:AGENT|COMPUTE \w+) \[(\d{1,9})\]", re.IGNORECASE)
_STREAM_TRACK = re.compile(r"(?:QUEUE|STREAM) \[?(\d{1,9})", re.IGNORECASE)
_THREAD_TRACK = re.compile(r"THREAD \d+ \((\d{1,9})\)")
_NUMBER = re.compile(r"\d{1,9}")
_FACTS = {
    *("begin_ns", "end_ns", "corr_id", "stack_id", "tid", "agent", "node_id", "device", "queue"),
    *("stream_id", "stream_ID", "src_agent", "dst_agent", "src_agent_id", "dst_agent_id", "bytes"),
    *("copy_bytes", "group_segment_size", "LDS_Block_Size", "VGPR_Count", "Accum_VGPR_Count"),
    *("grid_size", "workgroup_size"),
}
_NO_GPU = (
    "The file does not say which GPU ran some kernels, so they are shown on the first. If the job "
    "used several, record with ROCPROFSYS_ROCM_GROUP_BY_QUEUE=ON, or as rocpd."
)
_OVERFLOW = (
    "The profiler's buffer was full, so events are missing. Record again with a larger "
    "--perfetto-buffer-size, or ROCPROFSYS_PERFETTO_BUFFER_SIZE_KB."
)


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for what is not UTF-8."""
    return value if isinstance(value, str) else value.decode("utf-8", "replace")


@lru_cache(4096)
def _numbers(value: int | str) -> list[int]:
    """A fact is a number, or a text such as "Agent-2" or "(256,1,1)"."""
    return [value & _ID_MASK] if isinstance(value, int) else list(map(int, _NUMBER.findall(value)))


def _fact(facts: dict[str, Any], *keys: str, otherwise: int = _UNSTATED) -> int:
    for key in keys:
        if key in facts and (numbers := _numbers(facts[key])):
            return numbers[0]
    return otherwise


def _extent(value: int | str | None) -> list[int]:
    """rocprofv3 gives only the product of the three."""
    return [0, 0, 0] if value is None else [*_numbers(value), 1, 1, 1][:3]


def _wide(value: object, otherwise: int) -> int:
    return value if isinstance(value, int) and 0 <= value < LATEST_NS else otherwise


def _words(category: str, name: str) -> tuple[int, str]:
    if category == "device_hip":
        return common.operation(name, "")
    on_stream = category == "rocm_hip_stream"
    if category.endswith("memory_copy") or (on_stream and name.startswith("MEMORY_COPY")):
        return common.transfer(name)
    if on_stream and name.startswith(("MEMORY_", "SCRATCH_MEMORY")):
        return LEFT_OUT, name
    if on_stream or category.endswith("kernel_dispatch"):
        return KERNEL, common.kernel_name(name)
    return common.region(category, name)


def _in_name(pattern: re.Pattern[str], name: str) -> int:
    found = pattern.search(name)
    return int(found[found.lastindex or 0]) if found else _UNSTATED


@dataclass
class _Sequence:
    """What one writer's later packets rely on."""

    categories: dict[int, str] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    facts: dict[int, str] = field(default_factory=dict)
    texts: dict[int, str] = field(default_factory=dict)
    track: int = 0
    clock: int = 0
    clocks: dict[int, list[int]] = field(default_factory=dict)  # incremental: [now, unit]


@dataclass
class _Track:
    name: str = ""
    parent: int = 0
    pid: int = 0
    tid: int = 0


class _Reader:
    def __init__(self, source: Source) -> None:
        try:
            self.messages = importlib.import_module(
                "perfetto.protos.perfetto.trace.perfetto_trace_pb2"
            )
            self.malformed = importlib.import_module("google.protobuf.message").DecodeError
        except Exception as error:  # also a protobuf that is too old for these messages
            if is_out_of_memory(error):
                raise
            raise GputopError("extra_missing", path=source.path) from None
        self.source, self.builder = source, Builder(source, "Perfetto", common.HOW_TO_RECORD)
        self.sequences: dict[int, _Sequence] = {}
        self.tracks: dict[int, _Track] = {}
        self.commands: dict[int, str] = {}
        self.used: dict[int, int] = {}  # a number for each track that has events
        # Writers' packets interleave, so a slice ends in the sequence in which it began.
        self.open: dict[tuple[int, int], list[list[int] | None]] = {}
        self.rows = array("q")
        self.allowance = LARGEST_PACKET
        self.numbered = cache(self._numbered)

    def _numbered(self, category: str, name: str) -> tuple[int, int, bool]:
        """Its kind, its name, and whether its GPU is its source."""
        kind, name = _words(category, name)
        return *common.numbered(self.builder, kind, name), "DtoH" in name

    def _row(self, event: Any, state: _Sequence, track: int, time: int) -> list[int] | None:
        if event.category_iids:
            category = state.categories.get(event.category_iids[0], "")
        else:
            category = _text(event.categories[0]) if event.categories else ""
        text = _text(event.name) or state.names.get(event.name_iid, "")
        kind, name, outward = self.numbered(category, text)
        if kind == LEFT_OUT:
            return None
        facts: dict[str, Any] = {}
        for note in event.debug_annotations:
            if (key := note.name or state.facts.get(note.name_iid)) in _FACTS:
                facts[key] = (
                    note.uint_value
                    or note.int_value
                    or _text(note.string_value)
                    or state.texts.get(note.string_value_iid, 0)
                )
        # Without annotations, the flow from a call to its work still links them.
        flow = event.flow_ids[0] & _ID_MASK if event.flow_ids else 0
        link = _fact(facts, "corr_id", "stack_id", otherwise=flow)
        times = _wide(facts.get("begin_ns"), time), _wide(facts.get("end_ns"), NO_TIME)
        number = self.used.setdefault(track, len(self.used))
        if kind >= CALL:
            row = [*times, kind, name, _UNSTATED, 0, link]
            return [*row, *[0] * (ROW_WIDTH - len(row)), number, _UNSTATED, _fact(facts, "tid")]
        side = "src_agent" if outward else "dst_agent"
        return [
            *(*times, kind, name, _fact(facts, "device")),
            _fact(facts, "stream_id", "stream_ID", "queue"),
            link,
            _wide(facts.get("copy_bytes", facts.get("bytes")), 0),
            _fact(facts, "group_segment_size", "LDS_Block_Size", otherwise=0),
            sum(_fact(facts, key, otherwise=0) for key in ("VGPR_Count", "Accum_VGPR_Count")),
            *_extent(facts.get("grid_size")),
            *_extent(facts.get("workgroup_size")),
            *(number, _fact(facts, "agent", "node_id", side, f"{side}_id"), _UNSTATED),
        ]

    def _event(self, event: Any, sequence: int, state: _Sequence, time: int) -> None:
        track = event.track_uuid or state.track
        if event.type == _BEGIN:
            self.open.setdefault((sequence, track), []).append(self._row(event, state, track, time))
        elif event.type == _END and (stack := self.open.get((sequence, track))):  # noqa: SIM102
            if row := stack.pop():
                row[_STOP] = time if row[_STOP] == NO_TIME else row[_STOP]
                self.rows.extend(row)

    def _describe(self, found: Any) -> None:
        process, thread = found.process, found.thread
        name = found.name or getattr(found, "static_name", "") or thread.thread_name
        pid = process.pid or thread.pid
        self.tracks[found.uuid] = _Track(_text(name), found.parent_uuid, pid, thread.tid & _ID_MASK)
        if process.pid:
            arguments = process.cmdline or [process.process_name]
            self.commands[pid] = mask_arguments(list(map(_text, arguments)))

    def _update(self, packet: Any, state: _Sequence) -> None:
        if packet.HasField("interned_data"):
            new = packet.interned_data
            state.categories.update((x.iid, _text(x.name)) for x in new.event_categories)
            state.names.update((x.iid, _text(x.name)) for x in new.event_names)
            state.facts.update((x.iid, _text(x.name)) for x in new.debug_annotation_names)
            state.texts.update((x.iid, _text(x.str)) for x in new.debug_annotation_string_values)
        if packet.HasField("trace_packet_defaults"):
            defaults = packet.trace_packet_defaults
            state.track = defaults.track_event_defaults.track_uuid
            state.clock = defaults.timestamp_clock_id

    def _inflated(self, packed: bytes) -> bytes:
        self.allowance += len(packed) * _MOST_INFLATION
        most = min(self.allowance, LARGEST_PACKET)
        data = zlib.decompressobj().decompress(packed, most + 1)
        if len(data) > most:
            limit = f"its packets unpack to over {_MOST_INFLATION} times their size, or 64 MiB each"
            raise GputopError("trace_too_large", path=self.source.path, limit=limit, fix=SHORTER)
        self.allowance -= len(data)
        return data

    def take(self, data: bytes, packed: bool = False) -> None:
        try:
            packet = self.messages.TracePacket.FromString(data)
            content = packet.WhichOneof("data")
            if content == "compressed_packets" and not packed:
                for inner in packets(self.source, [self._inflated(packet.compressed_packets)]):
                    self.take(inner, packed=True)
                return
        except (self.malformed, zlib.error, UnicodeDecodeError):
            self.source.damage["Left out as malformed: {events}."] += 1
            return
        sequence = packet.trusted_packet_sequence_id
        state = self.sequences.get(sequence)
        if (
            state is None
            or packet.sequence_flags & _STATE_CLEARED
            or packet.incremental_state_cleared
        ):
            state = self.sequences[sequence] = _Sequence()
        time = packet.timestamp
        if clock := state.clocks.get(packet.timestamp_clock_id or state.clock):
            time = clock[0] = clock[0] + time * clock[1]
        self._update(packet, state)
        if content == "track_event":
            self._event(packet.track_event, sequence, state, _wide(time, NO_TIME))
        elif content == "track_descriptor":
            self._describe(packet.track_descriptor)
        elif content == "clock_snapshot":
            for found in packet.clock_snapshot.clocks:
                if found.is_incremental:
                    unit = found.unit_multiplier_ns or 1
                    state.clocks[found.clock_id] = [found.timestamp * unit, unit]
        elif content == "trace_stats":
            buffers = packet.trace_stats.buffer_stats
            lost = any(buffer.chunks_discarded or buffer.chunks_overwritten for buffer in buffers)
            self.source.damage[_OVERFLOW] += lost
        elif content and content.endswith("compressed_packets"):
            self.source.damage["Packets compressed with zstd, or twice, were left out."] += 1

    def _place(self, uuid: int) -> tuple[int, int, int, int, int]:
        """A track's process, GPU, agent, stream and thread. Its events may precede it."""
        track = above = self.tracks.get(uuid, _Track())
        for _ in range(16):  # which also ends a loop
            above = above if above.pid else self.tracks.get(above.parent, above)
        pid = above.pid or (next(iter(self.commands)) if len(self.commands) == 1 else 0)
        process = self.builder.processes[pid]
        process.pid, process.command = pid, self.commands.get(pid)
        thread = track.tid or _in_name(_THREAD_TRACK, track.name)
        if track.name and thread != _UNSTATED:
            process.threads[thread] = track.name
        gpu, agent, stream = (
            _in_name(pattern, track.name) for pattern in (_GPU_TRACK, _AGENT_TRACK, _STREAM_TRACK)
        )
        return pid, gpu, agent, stream, thread

    def finish(self) -> Builder:
        for row in filter(None, (row for stack in self.open.values() for row in stack)):
            self.rows.extend(row)  # with no end, unless it stated one
        if not self.rows:
            path = self.source.path
            if any(self.source.damage.values()):
                cause = "it is damaged, or compressed with zstd, and no event in it could be read"
                fix = "Copy it again, once the profiler has ended."
                raise GputopError("trace_unreadable", path=path, cause=cause, fix=fix)
            cause = "it is a Perfetto trace, but has no kernels, copies, calls or ranges from ROCm"
            raise GputopError("not_a_trace", path=path, cause=cause)
        rows = np.frombuffer(self.rows, np.int64).reshape(-1, _THREAD + 1)
        places = np.array(list(map(self._place, self.used)))
        pid, gpu, agent, stream, thread = places[rows[:, _TRACK]].T
        gpu, agent = _first(rows[:, _DEVICE], gpu), _first(rows[:, _AGENT], agent)
        if ((gpu == _UNSTATED) & (agent == _UNSTATED) & (rows[:, _KIND] == KERNEL)).any():
            self.builder.warnings.append(_NO_GPU)
        on_gpu = rows[:, _KIND] < CALL
        rows[:, _DEVICE] = _devices(gpu, agent, rows[:, _KIND])
        streams = _first(rows[:, _STREAM], stream), _first(thread, rows[:, _THREAD])
        rows[:, _STREAM] = np.where(on_gpu, *streams).clip(0)
        for first in range(0, len(rows), _BATCH_ROWS):
            part = slice(first, first + _BATCH_ROWS)
            common.add_rows(self.builder, pid[part], rows[part, :ROW_WIDTH])
        return common.linked(self.builder)


def _first(values: Array, others: Array) -> Array:
    return np.where(values == _UNSTATED, others, values)


def _devices(gpu: Array, agent: Array, kind: Array) -> Array:
    """rocprofiler-systems gives a kernel's GPU but a copy's agent; CPUs are the first agents."""
    has_gpu, has_agent = gpu != _UNSTATED, agent != _UNSTATED
    lowest, cpus = gpu[has_gpu].min() if has_gpu.any() else 0, 0
    if (both := has_gpu & has_agent).any():
        cpus = (agent - gpu)[both][0]
    elif (~has_agent & (kind == KERNEL)).any() and (copies := has_agent & (kind == COPY)).any():
        cpus = agent[copies].min() - lowest
    return np.where(has_gpu, gpu, np.where(has_agent, (agent - cpus).clip(0), lowest))


def read(source: Source) -> Builder:
    reader = _Reader(source)
    for packet in packets(source, source.blocks()):
        reader.take(packet)
    return reader.finish()
