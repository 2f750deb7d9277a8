"""Reads rocprofv3's JSON. Names and records lie far apart in it, so the file is held whole."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from gputop.base.masking import mask_arguments
from gputop.formats.builder import NO_TIME, TraceBuilder
from gputop.formats.damage import Damage
from gputop.formats.kineto_names import classify_annotation
from gputop.formats.registry import FileReader
from gputop.formats.rocm import common
from gputop.formats.source import InputFile
from gputop.kernels.mangling import strip_kd_suffix
from gputop.model.capture import Device
from gputop.model.trace import EventKind

MAX_FILE_BYTES = 4 << 30
_BATCH_ROWS = 1 << 14
_GPU_AGENT_TYPE = 2
_ID_MASK = (1 << 32) - 1
_EMPTY_KERNEL_COLUMNS = (0,) * 8  # shared memory, registers, and three each for grid and block
_USE_ROCPD_FIX = (
    "Record with --output-format rocpd, which is far smaller and is not held in memory."
)

_ROOT_RE = re.compile(rb'\s*\{\s*"rocprofiler-sdk-tool"\s*:')
_PROCESS_START_RE = re.compile(rb'"metadata"\s*:\s*\{')
_PID_RE = re.compile(rb'"pid"\s*:\s*(\d{1,9})\b')
# The lists that are read, and those that may follow one.
_LIST_START_RE = re.compile(
    rb'"(agents|counters|buffer_records|code_objects|kernel_symbols|host_functions|kernel_dispatch'
    rb'|[a-z]{1,20}_api|memory_copy|memory_allocation|scratch_memory)"\s*:\s*\['
)
_FIRST_KEY_RE = re.compile(rb'\s*\{\s*("\w{1,40}")')
_LIST_END_RE = re.compile(rb"\}\s*\]")

_UInt63 = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
_Record = TypeVar("_Record")


class _Handle(Struct, frozen=True, gc=False):
    handle: int = 0


class _Dim3(Struct, frozen=True, gc=False):
    x: _UInt63 = 0
    y: _UInt63 = 0
    z: _UInt63 = 0


class _Correlation(Struct, frozen=True, gc=False):
    internal: int = 0


class _Event(Struct, kw_only=True, gc=False):
    kind: int = 0
    operation: int = 0
    thread_id: _UInt63 = 0
    correlation_id: _Correlation = _Correlation()
    start_timestamp: _UInt63 = NO_TIME
    end_timestamp: _UInt63 = NO_TIME


class _DispatchInfo(Struct, gc=False):
    kernel_id: int
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()
    group_segment_size: _UInt63 = 0
    grid_size: _Dim3 = _Dim3()
    workgroup_size: _Dim3 = _Dim3()


class _Dispatch(_Event, kw_only=True):
    dispatch_info: _DispatchInfo
    stream_id: _Handle | None = None


class _Copy(_Event):
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()
    stream_id: _Handle = _Handle()
    bytes: _UInt63 = 0


class _Symbol(Struct, gc=False):
    kernel_id: int
    kernel_name: str = ""
    formatted_kernel_name: str = ""
    demangled_kernel_name: str = ""
    arch_vgpr_count: _UInt63 = 0
    accum_vgpr_count: _UInt63 = 0


class _Agent(Struct):
    id: _Handle
    type: int = 0
    node_id: _UInt63 = 0
    logical_node_type_id: int | None = None
    name: str = ""
    product_name: str = ""
    cu_count: _UInt63 = 0


class _Operations(Struct):
    kind: str = ""
    operations: list[str] = []


class _MarkerText(Struct, gc=False):
    key: int
    value: str


class _Node(Struct, frozen=True):
    hostname: str = ""


class _Metadata(Struct):
    pid: _UInt63 = 0
    command: list[str] = []
    node: _Node = _Node()


# Each record is decoded by itself, so that a bad one costs no other.
class _Strings(Struct):
    buffer_records: list[Raw] = []
    marker_api: list[Raw] = []


class _Records(Struct):
    kernel_dispatch: list[Raw] = []
    memory_copy: list[Raw] = []
    hip_api: list[Raw] = []
    hsa_api: list[Raw] = []
    marker_api: list[Raw] = []
    rccl_api: list[Raw] = []


class _Process(Struct):
    metadata: Raw = Raw(b"{}")
    agents: list[Raw] = []
    kernel_symbols: list[Raw] = []
    strings: _Strings = msgspec.field(default_factory=_Strings)
    buffer_records: _Records = msgspec.field(default_factory=_Records)


class _File(Struct):
    processes: list[_Process] = msgspec.field(name="rocprofiler-sdk-tool")


def _salvage_records(data: bytearray, start: int, stop: int, first_key: bytes) -> Iterator[Raw]:
    """Split a list where a record opens as the first did, which no damage before it can hide."""
    view = memoryview(data)
    between = re.compile(rb"\}\s*,\s*(?=\{\s*" + first_key + rb")")
    for gap in between.finditer(data, start, stop):
        yield Raw(view[start : gap.start() + 1])
        start = gap.end()
    for end in islice(_LIST_END_RE.finditer(data, start, stop), 8):  # some close a list inside it
        with suppress(msgspec.DecodeError):
            yield msgspec.json.decode(view[start : end.start() + 1], type=Raw)
            return
    yield Raw(view[start:stop])


def _salvage_processes(data: bytearray) -> Iterator[_Process]:
    """Yield the processes of a file that is not valid JSON, by the order that rocprofv3 writes."""
    starts = [0, *[found.start() for found in _PROCESS_START_RE.finditer(data)][1:]]
    for start, stop in zip(starts, [*starts[1:], len(data)], strict=True):
        pid = _PID_RE.search(data, start, stop)
        process = _Process(Raw(b'{"pid":%d}' % int(pid[1] if pid else 0)))
        lists = list(_LIST_START_RE.finditer(data, start, stop))
        for found, end in zip(lists, [*(x.start() for x in lists[1:]), stop], strict=False):
            if not (first := _FIRST_KEY_RE.match(data, found.end(), end)):
                continue
            key = found[1].decode()
            is_text = key == "buffer_records" or first[1] == b'"key"'
            for owner in (process.strings,) if is_text else (process.buffer_records, process):
                if hasattr(owner, key):
                    setattr(owner, key, list(_salvage_records(data, found.end(), end, first[1])))
                    break
        yield process


class _Reader:
    def __init__(self, builder: TraceBuilder, key: int, process: _Process) -> None:
        self.builder = builder
        self.key = key
        self.process = process
        self.operations = [
            next(self._decode([raw], _Operations), _Operations()).operations
            for raw in process.strings.buffer_records
        ]
        self.gpus: dict[int, int] = {}

    def _decode(self, records: list[Raw], kind: type[_Record]) -> Iterator[_Record]:
        decode = msgspec.json.Decoder(kind).decode
        for number, raw in enumerate(records):
            if not number % _BATCH_ROWS:
                self.builder.source.progress(1)  # only so that it can stop the reading
            try:
                try:
                    yield decode(raw)
                except (UnicodeDecodeError, msgspec.DecodeError):  # which, depends on its release
                    yield decode(bytes(raw).decode("utf-8", "replace"))
            except msgspec.DecodeError:
                self.builder.source.damage[Damage.MALFORMED] += 1

    def _operation(self, event: _Event) -> str:
        known = self.operations[event.kind] if 0 <= event.kind < len(self.operations) else []
        return known[event.operation] if 0 <= event.operation < len(known) else ""

    def read_metadata(self) -> None:
        target = self.builder.processes[self.key]
        for metadata in self._decode([self.process.metadata], _Metadata):
            target.pid = metadata.pid
            target.host = metadata.node.hostname
            target.command = mask_arguments(metadata.command)
        agents = self._decode(self.process.agents, _Agent)
        gpus = [agent for agent in agents if agent.type == _GPU_AGENT_TYPE]
        for position, gpu in enumerate(sorted(gpus, key=lambda agent: agent.node_id)):
            stated = gpu.logical_node_type_id
            index = self.gpus[gpu.id.handle] = position if stated is None else stated & _ID_MASK
            name = gpu.product_name or gpu.name
            target.devices[index] = Device(index, name=name, sm_count=gpu.cu_count or None)

    def _device(self, agent: _Handle) -> int:
        return self.gpus.setdefault(agent.handle, len(self.gpus))

    def _events(self) -> Iterator[tuple[_Event, tuple[int, int], int, int, tuple[int, ...]]]:
        """Yield each event with its kind and name, its device, its stream and its other columns."""
        records = self.process.buffer_records
        intern = cache(partial(common.intern_name, self.builder))
        symbols = {s.kernel_id: s for s in self._decode(self.process.kernel_symbols, _Symbol)}

        @cache
        def kernel(key: int) -> tuple[tuple[int, int], int]:
            symbol = symbols.get(key) or _Symbol(key, f"(kernel {key})")
            name = symbol.demangled_kernel_name or symbol.formatted_kernel_name
            registers = (symbol.arch_vgpr_count + symbol.accum_vgpr_count) & _ID_MASK
            return intern(EventKind.KERNEL, strip_kd_suffix(name or symbol.kernel_name)), registers

        for dispatch in self._decode(records.kernel_dispatch, _Dispatch):
            launch = dispatch.dispatch_info
            label, registers = kernel(launch.kernel_id)
            grid, block = launch.grid_size, launch.workgroup_size
            shape = grid.x, grid.y, grid.z, block.x, block.y, block.z
            stream = (dispatch.stream_id or launch.queue_id).handle
            rest = 0, launch.group_segment_size, registers, *shape
            yield dispatch, label, self._device(launch.agent_id), stream, rest
        for copy in self._decode(records.memory_copy, _Copy):
            gpus = (self.gpus.get(agent.handle) for agent in (copy.dst_agent_id, copy.src_agent_id))
            device = next((gpu for gpu in gpus if gpu is not None), 0)
            label = intern(*common.classify_transfer(self._operation(copy)))
            yield copy, label, device, copy.stream_id.handle, (copy.bytes, *_EMPTY_KERNEL_COLUMNS)
        nothing = 0, *_EMPTY_KERNEL_COLUMNS
        for category in ("hip_api", "hsa_api", "rccl_api"):
            for call in self._decode(getattr(records, category), _Event):
                label = intern(*common.classify_host_event(category, self._operation(call)))
                yield call, label, 0, call.thread_id, nothing
        markers = self._decode(self.process.strings.marker_api, _MarkerText)
        texts = {each.key: each.value for each in markers}
        for marker in self._decode(records.marker_api, _Event):
            text = texts.get(marker.correlation_id.internal)
            if text is not None and marker.start_timestamp != marker.end_timestamp:
                yield marker, intern(*classify_annotation(text)), 0, marker.thread_id, nothing

    def add_events(self) -> None:
        rows = (
            (
                *(event.start_timestamp, event.end_timestamp, *label, device, stream & _ID_MASK),
                *(event.correlation_id.internal & _ID_MASK, *rest),
            )
            for event, label, device, stream, rest in self._events()
        )
        while batch := list(islice(rows, _BATCH_ROWS)):
            common.add_rows(self.builder, self.key, batch)


def _read_processes(source: InputFile) -> Iterable[_Process]:
    data = bytearray()
    for block in source.blocks():
        data += block
        if len(data) > MAX_FILE_BYTES:
            limit = f"rocprofv3's JSON is read up to {MAX_FILE_BYTES >> 30} GiB"
            raise source.too_large_error(limit, _USE_ROCPD_FIX)
    try:
        return msgspec.json.decode(data, type=_File).processes
    except (msgspec.DecodeError, UnicodeDecodeError):
        source.damage[Damage.RECORDS_CUT_OFF] += 1
        return _salvage_processes(data)


def read(source: InputFile) -> TraceBuilder:
    builder = TraceBuilder(source, common.HOW_TO_RECORD)
    try:
        for key, process in enumerate(_read_processes(source)):
            reader = _Reader(builder, key, process)
            reader.read_metadata()
            reader.add_events()
    except RecursionError:
        raise source.too_large_error("its JSON is nested too deeply", _USE_ROCPD_FIX) from None
    return common.link_to_hip_calls(builder)


READER = FileReader("rocprofv3 JSON", lambda source: bool(_ROOT_RE.match(source.head)), read)
