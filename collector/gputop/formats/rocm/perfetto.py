"""Reads the Perfetto traces of rocprofv3, rocpd, rocprofiler-systems and OmniTrace."""

import importlib
import logging
import re
import zlib
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np

from gputop.base.arrays import Array
from gputop.base.masking import mask_arguments
from gputop.errors.explain import is_out_of_memory
from gputop.errors.failure import GputopError
from gputop.formats.builder import NO_TIME, TraceBuilder
from gputop.formats.damage import Damage
from gputop.formats.registry import FileReader
from gputop.formats.rocm import common
from gputop.formats.rocm.common import ROW_COLUMNS, ROW_WIDTH, SKIPPED_KIND
from gputop.formats.rocm.perfetto_packets import MAX_PACKET_BYTES, iter_packets, recognises
from gputop.formats.source import InputFile
from gputop.kernels.kinds import NameKind, has_kind
from gputop.kernels.mangling import strip_kd_suffix
from gputop.model.capture import MAX_TIME_NS
from gputop.model.trace import EventKind

logger = logging.getLogger(__name__)

_MESSAGES_MODULE = "perfetto.protos.perfetto.trace.perfetto_trace_pb2"
_MAX_COMPRESSION_RATIO = 200  # of all compressed packets, against the bytes read
_BATCH_ROWS = 1 << 16
_ID_MASK = (1 << 32) - 1
_SLICE_BEGIN, _SLICE_END = 1, 2
_STATE_CLEARED = 1

# After a row's own columns: its track, the system's number for its GPU, and its thread.
_TRACK_COL, _AGENT_COL, _THREAD_COL = range(ROW_WIDTH, ROW_WIDTH + 3)
_END_COL, _KIND_COL, _DEVICE_COL, _STREAM_COL = map(
    ROW_COLUMNS.index, ("end", "kind", "device", "stream")
)
_MISSING = -1

_GPU_TRACK_RE = re.compile(r"GPU Kernel Dispatch \[(\d{1,9})\]|HIP Activity Device (\d{1,9})")
_AGENT_TRACK_RE = re.compile(r"(?:AGENT|COMPUTE \w+) \[(\d{1,9})\]", re.IGNORECASE)
_STREAM_TRACK_RE = re.compile(r"(?:QUEUE|STREAM) \[?(\d{1,9})", re.IGNORECASE)
_THREAD_TRACK_RE = re.compile(r"THREAD \d+ \((\d{1,9})\)")
_NUMBER_RE = re.compile(r"\d{1,9}")
_ANNOTATION_KEYS = {
    *("begin_ns", "end_ns", "corr_id", "stack_id", "tid", "agent", "node_id", "device", "queue"),
    *("stream_id", "stream_ID", "src_agent", "dst_agent", "src_agent_id", "dst_agent_id", "bytes"),
    *("copy_bytes", "group_segment_size", "LDS_Block_Size", "VGPR_Count", "Accum_VGPR_Count"),
    *("grid_size", "workgroup_size"),
}
_UNKNOWN_GPU_WARNING = (
    "The file does not say which GPU ran some kernels, so they are shown on the first. If the job "
    "used several, record with ROCPROFSYS_ROCM_GROUP_BY_QUEUE=ON, or as rocpd."
)


def _to_str(value: str | bytes) -> str:
    """Decode a string field, for which protobuf gives bytes if it is not UTF-8."""
    return value if isinstance(value, str) else value.decode("utf-8", "replace")


@lru_cache(4096)
def _parse_numbers(value: int | str) -> list[int]:
    """Parse an annotation, which is a number or a text such as "Agent-2" or "(256,1,1)"."""
    if isinstance(value, int):
        return [value & _ID_MASK]
    return list(map(int, _NUMBER_RE.findall(value)))


def _annotation_int(args: dict[str, Any], *keys: str, default: int = _MISSING) -> int:
    for key in keys:
        if key in args and (numbers := _parse_numbers(args[key])):
            return numbers[0]
    return default


def _parse_dim3(value: int | str | None) -> list[int]:
    """Parse a grid's or a workgroup's size, of which rocprofv3 gives only the product."""
    return [0, 0, 0] if value is None else [*_parse_numbers(value), 1, 1, 1][:3]


def _int64_or(value: object, default: int) -> int:
    return value if isinstance(value, int) and 0 <= value < MAX_TIME_NS else default


def _classify_event(category: str, name: str) -> tuple[int, str]:
    if category == "device_hip":
        return common.classify_gpu_op(name, "")
    on_stream = category == "rocm_hip_stream"
    if category.endswith("memory_copy") or (on_stream and name.startswith("MEMORY_COPY")):
        return common.classify_transfer(name)
    if on_stream and name.startswith(("MEMORY_", "SCRATCH_MEMORY")):
        return SKIPPED_KIND, name
    if on_stream or category.endswith("kernel_dispatch"):
        return EventKind.KERNEL, strip_kd_suffix(name)
    return common.classify_host_event(category, name)


def _number_in_name(pattern: re.Pattern[str], name: str) -> int:
    found = pattern.search(name)
    return int(found[found.lastindex or 0]) if found else _MISSING


@dataclass
class _SequenceState:
    """What one writer's later packets rely on."""

    categories: dict[int, str] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    keys: dict[int, str] = field(default_factory=dict)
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
    def __init__(self, source: InputFile) -> None:
        try:
            self.messages = importlib.import_module(_MESSAGES_MODULE)
            self.decode_error = importlib.import_module("google.protobuf.message").DecodeError
        except Exception as error:  # also a protobuf that is too old for these messages
            if is_out_of_memory(error):
                raise
            logger.debug("Cannot load Perfetto's messages", exc_info=True)
            raise GputopError("extra_missing", path=source.path) from None
        self.source = source
        self.builder = TraceBuilder(source, common.HOW_TO_RECORD)
        self.sequences: dict[int, _SequenceState] = {}
        self.tracks: dict[int, _Track] = {}
        self.commands: dict[int, str] = {}
        self.track_numbers: dict[int, int] = {}  # a number for each track that has events
        # Writers' packets interleave, so a slice ends in the sequence in which it began.
        self.open_slices: dict[tuple[int, int], list[list[int] | None]] = defaultdict(list)
        self.rows = array("q")
        self.unpack_budget = MAX_PACKET_BYTES
        self.classify = cache(self._classify)

    def _classify(self, category: str, name: str) -> tuple[int, int, bool]:
        """Return an event's kind, its name, and whether it is a copy from the GPU."""
        kind, name = _classify_event(category, name)
        return *common.intern_name(self.builder, kind, name), has_kind(name, NameKind.DTOH)

    def _make_row(
        self, event: Any, state: _SequenceState, track: int, time: int
    ) -> list[int] | None:
        if event.category_iids:
            category = state.categories.get(event.category_iids[0], "")
        else:
            category = _to_str(event.categories[0]) if event.categories else ""
        text = _to_str(event.name) or state.names.get(event.name_iid, "")
        kind, name, is_dtoh = self.classify(category, text)
        if kind == SKIPPED_KIND:
            return None
        args: dict[str, Any] = {}
        for annotation in event.debug_annotations:
            if (key := annotation.name or state.keys.get(annotation.name_iid)) in _ANNOTATION_KEYS:
                args[key] = (
                    annotation.uint_value
                    or annotation.int_value
                    or _to_str(annotation.string_value)
                    or state.texts.get(annotation.string_value_iid, 0)
                )
        # Without annotations, the flow from a call to its work still links them.
        flow = event.flow_ids[0] & _ID_MASK if event.flow_ids else 0
        correlation = _annotation_int(args, "corr_id", "stack_id", default=flow)
        times = _int64_or(args.get("begin_ns"), time), _int64_or(args.get("end_ns"), NO_TIME)
        number = self.track_numbers.setdefault(track, len(self.track_numbers))
        if kind >= EventKind.CALL:
            row = [*times, kind, name, _MISSING, 0, correlation]
            padding = [0] * (ROW_WIDTH - len(row))
            return [*row, *padding, number, _MISSING, _annotation_int(args, "tid")]
        side = "src_agent" if is_dtoh else "dst_agent"
        return [
            *(*times, kind, name, _annotation_int(args, "device")),
            _annotation_int(args, "stream_id", "stream_ID", "queue"),
            correlation,
            _int64_or(args.get("copy_bytes", args.get("bytes")), 0),
            _annotation_int(args, "group_segment_size", "LDS_Block_Size", default=0),
            _annotation_int(args, "VGPR_Count", default=0)
            + _annotation_int(args, "Accum_VGPR_Count", default=0),
            *_parse_dim3(args.get("grid_size")),
            *_parse_dim3(args.get("workgroup_size")),
            *(number, _annotation_int(args, "agent", "node_id", side, f"{side}_id"), _MISSING),
        ]

    def _add_event(self, event: Any, sequence: int, state: _SequenceState, time: int) -> None:
        track = event.track_uuid or state.track
        if event.type == _SLICE_BEGIN:
            row = self._make_row(event, state, track, time)
            self.open_slices[sequence, track].append(row)
        elif event.type == _SLICE_END:
            stack = self.open_slices.get((sequence, track))
            if stack and (row := stack.pop()):
                row[_END_COL] = time if row[_END_COL] == NO_TIME else row[_END_COL]
                self.rows.extend(row)

    def _add_track(self, track: Any) -> None:
        process, thread = track.process, track.thread
        name = track.name or getattr(track, "static_name", "") or thread.thread_name
        pid = process.pid or thread.pid
        tid = thread.tid & _ID_MASK
        self.tracks[track.uuid] = _Track(_to_str(name), track.parent_uuid, pid, tid)
        if process.pid:
            arguments = process.cmdline or [process.process_name]
            self.commands[pid] = mask_arguments(list(map(_to_str, arguments)))

    def _update_sequence(self, packet: Any, state: _SequenceState) -> None:
        if packet.HasField("interned_data"):
            new = packet.interned_data
            state.categories.update((x.iid, _to_str(x.name)) for x in new.event_categories)
            state.names.update((x.iid, _to_str(x.name)) for x in new.event_names)
            state.keys.update((x.iid, _to_str(x.name)) for x in new.debug_annotation_names)
            state.texts.update((x.iid, _to_str(x.str)) for x in new.debug_annotation_string_values)
        if packet.HasField("trace_packet_defaults"):
            defaults = packet.trace_packet_defaults
            state.track = defaults.track_event_defaults.track_uuid
            state.clock = defaults.timestamp_clock_id

    def _decompress(self, packed: bytes) -> bytes:
        self.unpack_budget += len(packed) * _MAX_COMPRESSION_RATIO
        max_bytes = min(self.unpack_budget, MAX_PACKET_BYTES)
        data = zlib.decompressobj().decompress(packed, max_bytes + 1)
        if len(data) > max_bytes:
            ratio = _MAX_COMPRESSION_RATIO
            limit = f"its packets unpack to over {ratio} times their size, or 64 MiB each"
            raise self.source.too_large_error(limit)
        self.unpack_budget -= len(data)
        return data

    def add_packet(self, data: bytes, packed: bool = False) -> None:
        try:
            packet = self.messages.TracePacket.FromString(data)
            content = packet.WhichOneof("data")
            if content == "compressed_packets" and not packed:
                unpacked = self._decompress(packet.compressed_packets)
                for inner in iter_packets(self.source, [unpacked]):
                    self.add_packet(inner, packed=True)
                return
        except (self.decode_error, zlib.error, UnicodeDecodeError):
            self.source.damage[Damage.MALFORMED] += 1
            return
        sequence = packet.trusted_packet_sequence_id
        state = self.sequences.get(sequence)
        cleared = packet.sequence_flags & _STATE_CLEARED or packet.incremental_state_cleared
        if state is None or cleared:
            state = self.sequences[sequence] = _SequenceState()
        time = packet.timestamp
        if clock := state.clocks.get(packet.timestamp_clock_id or state.clock):
            time = clock[0] = clock[0] + time * clock[1]
        self._update_sequence(packet, state)
        if content == "track_event":
            self._add_event(packet.track_event, sequence, state, _int64_or(time, NO_TIME))
        elif content == "track_descriptor":
            self._add_track(packet.track_descriptor)
        elif content == "clock_snapshot":
            for reading in packet.clock_snapshot.clocks:
                if reading.is_incremental:
                    unit = reading.unit_multiplier_ns or 1
                    state.clocks[reading.clock_id] = [reading.timestamp * unit, unit]
        elif content == "trace_stats":
            buffers = packet.trace_stats.buffer_stats
            lost = any(buffer.chunks_discarded or buffer.chunks_overwritten for buffer in buffers)
            self.source.damage[Damage.BUFFER_OVERFLOW] += lost
        elif content and content.endswith("compressed_packets"):
            self.source.damage[Damage.UNKNOWN_COMPRESSION] += 1

    def _resolve_track(self, uuid: int) -> tuple[int, int, int, int, int]:
        """Return a track's process, GPU, agent, stream and thread. Its events may precede it."""
        track = above = self.tracks.get(uuid, _Track())
        for _ in range(16):  # which also ends a loop
            above = above if above.pid else self.tracks.get(above.parent, above)
        pid = above.pid or (next(iter(self.commands)) if len(self.commands) == 1 else 0)
        process = self.builder.processes[pid]
        process.pid = pid
        process.command = self.commands.get(pid)
        thread = track.tid or _number_in_name(_THREAD_TRACK_RE, track.name)
        if track.name and thread != _MISSING:
            process.threads[thread] = track.name
        gpu, agent, stream = (
            _number_in_name(pattern, track.name)
            for pattern in (_GPU_TRACK_RE, _AGENT_TRACK_RE, _STREAM_TRACK_RE)
        )
        return pid, gpu, agent, stream, thread

    def finish(self) -> TraceBuilder:
        for row in filter(None, (row for stack in self.open_slices.values() for row in stack)):
            self.rows.extend(row)  # with no end, unless it stated one
        if not self.rows:
            if any(self.source.damage.values()):
                cause = "it is damaged, or compressed with zstd, and no event in it could be read"
                fix = "Copy it again, once the profiler has ended."
                raise self.source.unreadable_error(cause, fix)
            cause = "it is a Perfetto trace, but has no kernels, copies, calls or ranges from ROCm"
            raise self.source.not_a_trace_error(cause)
        rows = np.frombuffer(self.rows, np.int64).reshape(-1, _THREAD_COL + 1)
        tracks = np.array(list(map(self._resolve_track, self.track_numbers)))
        pid, gpu, agent, stream, thread = tracks[rows[:, _TRACK_COL]].T
        gpu = _coalesce(rows[:, _DEVICE_COL], gpu)
        agent = _coalesce(rows[:, _AGENT_COL], agent)
        kind = rows[:, _KIND_COL]
        if ((gpu == _MISSING) & (agent == _MISSING) & (kind == EventKind.KERNEL)).any():
            self.builder.warnings.append(_UNKNOWN_GPU_WARNING)
        rows[:, _DEVICE_COL] = _resolve_devices(gpu, agent, kind)
        streams = _coalesce(rows[:, _STREAM_COL], stream), _coalesce(thread, rows[:, _THREAD_COL])
        rows[:, _STREAM_COL] = np.where(kind < EventKind.CALL, *streams).clip(0)
        for first in range(0, len(rows), _BATCH_ROWS):
            part = slice(first, first + _BATCH_ROWS)
            common.add_rows(self.builder, pid[part], rows[part, :ROW_WIDTH])
        return common.link_to_hip_calls(self.builder)


def _coalesce(values: Array, others: Array) -> Array:
    return np.where(values == _MISSING, others, values)


def _resolve_devices(gpu: Array, agent: Array, kind: Array) -> Array:
    """Return each event's GPU. Some give only an agent's number, in which CPUs come first."""
    has_gpu, has_agent = gpu != _MISSING, agent != _MISSING
    lowest = gpu[has_gpu].min() if has_gpu.any() else 0
    # rocprofiler-systems gives a kernel's GPU but a copy's agent.
    copies = has_agent & (kind == EventKind.COPY)
    cpus = 0
    if (both := has_gpu & has_agent).any():
        cpus = (agent - gpu)[both][0]
    elif (~has_agent & (kind == EventKind.KERNEL)).any() and copies.any():
        cpus = agent[copies].min() - lowest
    return np.where(has_gpu, gpu, np.where(has_agent, (agent - cpus).clip(0), lowest))


def read(source: InputFile) -> TraceBuilder:
    reader = _Reader(source)
    for packet in iter_packets(source, source.blocks()):
        reader.add_packet(packet)
    return reader.finish()


# After Chrome's, since JSON that begins with a newline could pass for a packet.
READER = FileReader("Perfetto", recognises, read, order=2)
