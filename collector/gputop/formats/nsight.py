"""Reads the SQLite export of an Nsight Systems report."""

import re
from collections.abc import Iterator

import numpy as np

from gputop.formats.builder import MAX_TIME_NS, ColumnBatch, TraceBuilder
from gputop.formats.kineto_names import classify_annotation, copy_name
from gputop.formats.sqlite import Database
from gputop.model.capture import Device
from gputop.model.trace import Array, EventKind

_KERNEL_TABLE, _MEMCPY_TABLE, _MEMSET_TABLE, _GRAPH_TABLE, _RUNTIME_TABLE = (
    f"CUPTI_ACTIVITY_KIND_{kind}"
    for kind in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "RUNTIME")
)
_NVTX_TABLE = "NVTX_EVENTS"
_EVENT_TABLES = (
    _KERNEL_TABLE,
    _MEMCPY_TABLE,
    _MEMSET_TABLE,
    _GRAPH_TABLE,
    _RUNTIME_TABLE,
    _NVTX_TABLE,
)
_ID_BITS = 24  # a global id is a machine, a process and a thread
_ID_MASK = (1 << _ID_BITS) - 1
_BACKTRACE_EVENT_CLASS = 67  # the class of a second row for a call, which holds its stack
_NVTX_RANGE_TYPES = (0, 59, 60, 70, 71)  # unstated; pushed or started, in the job or in a text file

# In Kineto's words. The last three directions are migrations of unified memory.
_COPY_DIRECTIONS = dict(
    enumerate("HtoD DtoH HtoA AtoH AtoA AtoD DtoA DtoD HtoH PtoP HtoD DtoH DtoD".split(), 1)  # noqa: SIM905
)
_MEMORY_KINDS = dict(
    enumerate(
        ("Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static")
    )
)
_VERSION_SUFFIX_RE = re.compile(r"_v\d{4,}$")
_HOW_TO_RECORD = "run nsys profile with --trace=cuda"
_WHOLE_GRAPHS_WARNING = (
    "CUDA graphs were recorded whole, so each launch counts as one kernel. "
    "To record their nodes, run: nsys profile --cuda-graph-trace=node"
)


def matches_schema(database: Database) -> bool:
    return not database.tables.isdisjoint((*_EVENT_TABLES, "StringIds"))


def _copy_name(direction: int, source: int, destination: int) -> str:
    memories = (_MEMORY_KINDS.get(memory, "Unknown") for memory in (source, destination))
    return copy_name(_COPY_DIRECTIONS.get(direction, "Unknown"), *memories)


class _Reader:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.builder = TraceBuilder(database.source, "Nsight Systems", _HOW_TO_RECORD)
        self.strings: dict[int, str] = dict(database.rows("StringIds", "id", "value"))
        # Unless every table says whose its rows are, calls would be parted from their kernels.
        self.by_process = all(
            database.columns(table) & {"globalPid", "globalTid"}
            for table in database.tables.intersection(_EVENT_TABLES)
        )

    def _name(self, text: str) -> int:
        return self.builder.names([text])[0]

    def _process(self, global_ids: Array) -> Array:
        return (global_ids >> _ID_BITS) * self.by_process

    def _on_gpu(self, table: str, columns: str) -> Iterator[ColumnBatch]:
        common = "start end globalPid deviceId contextId streamId correlationId graphId graphNodeId"
        missing = {"srcKind": -1, "dstKind": -1}
        return self.database.batches(table, f"{common} {columns}", missing=missing)

    def _add(self, rows: ColumnBatch, kind: int, name: Array | int, **more: Array) -> None:
        self.builder.add(
            self._process(rows["globalPid"]),
            start=rows["start"],
            end=rows["end"],
            kind=kind,
            name=name,
            device=rows["deviceId"],
            context=rows["contextId"],
            stream=rows["streamId"],
            correlation=rows["correlationId"],
            # Copies, and kernels in older exports, have only a node id, which begins with it.
            graph=np.where(rows["graphId"], rows["graphId"], rows["graphNodeId"] >> 32),
            node=rows["graphNodeId"],
            **more,
        )

    def add_work(self) -> None:
        mapped, name = self.database.mapped, self._name
        for rows in self._on_gpu(
            _KERNEL_TABLE,
            "demangledName|shortName|mangledName gridX gridY gridZ blockX blockY blockZ "
            "registersPerThread staticSharedMemory dynamicSharedMemory",
        ):
            self._add(
                rows,
                EventKind.KERNEL,
                mapped(lambda key: name(self.strings.get(key, "")), rows["demangledName"]),
                grid=np.column_stack([rows[f"grid{axis}"] for axis in "XYZ"]),
                block=np.column_stack([rows[f"block{axis}"] for axis in "XYZ"]),
                registers=rows["registersPerThread"],
                shared=rows["staticSharedMemory"] + rows["dynamicSharedMemory"],
            )
        for rows in self._on_gpu(_MEMCPY_TABLE, "bytes copyKind srcKind dstKind"):
            route = rows["copyKind"], rows["srcKind"], rows["dstKind"]
            names = mapped(lambda *route: name(_copy_name(*route)), *route)
            self._add(rows, EventKind.COPY, names, bytes=rows["bytes"])
        for rows in self._on_gpu(_MEMSET_TABLE, "bytes"):
            self._add(rows, EventKind.MEMSET, name("Memset"), bytes=rows["bytes"])
        for rows in self._on_gpu(_GRAPH_TABLE, ""):
            names = mapped(lambda graph: name(f"(whole graph {graph})"), rows["graphId"])
            self._add(rows, EventKind.KERNEL, names)
            self.builder.warnings = [_WHOLE_GRAPHS_WARNING]

    def _add_on_host(
        self, rows: ColumnBatch, kind: Array | int, name: Array, **more: Array
    ) -> None:
        thread = rows["globalTid"]
        times = {"start": rows["start"], "end": rows["end"], "stream": thread & _ID_MASK}
        self.builder.add(self._process(thread), kind=kind, name=name, **times, **more)

    def _call(self, key: int) -> int:
        return self._name(_VERSION_SUFFIX_RE.sub("", self.strings.get(key, "")))

    def _range(self, text: str, key: int) -> tuple[int, int]:
        kind, name = classify_annotation(text or self.strings.get(key, ""))
        return kind, self._name(name)

    def add_host(self) -> None:
        batches, mapped = self.database.batches, self.database.mapped
        for rows in batches(_RUNTIME_TABLE, "start end globalTid correlationId nameId eventClass"):
            rows = {
                key: column[rows["eventClass"] != _BACKTRACE_EVENT_CLASS]
                for key, column in rows.items()
            }
            names = mapped(self._call, rows["nameId"])
            self._add_on_host(rows, EventKind.CALL, names, correlation=rows["correlationId"])
        for rows in batches(
            _NVTX_TABLE, "start end globalTid eventType textId", "text", {"textId": -1}
        ):
            ranges = np.isin(rows["eventType"], _NVTX_RANGE_TYPES)
            rows = {key: column[ranges] for key, column in rows.items()}
            kinds, names = mapped(self._range, rows["text"], rows["textId"]).reshape(-1, 2).T
            self._add_on_host(rows, kinds, names)

    def describe(self) -> None:
        rows, processes = self.database.rows, self.builder.processes
        for (epoch,) in rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"):
            self.builder.base_ns = epoch if 0 < epoch < MAX_TIME_NS else 0
        for thread, key in rows("ThreadNames", "globalTid nameId"):
            if (process := processes.get(thread >> _ID_BITS)) and self.strings.get(key):
                process.threads[thread & _ID_MASK] = self.strings[key]
        commands = {key >> _ID_BITS: name for key, name in rows("PROCESSES", "globalPid", "name")}
        host = dict(rows("TARGET_INFO_SYSTEM_ENV", "", "name value")).get("Hostname")
        gpus = list(rows("TARGET_INFO_GPU", "id cuDevice|id smCount", "name"))
        # Events give CUDA's number for a GPU, which CUDA_VISIBLE_DEVICES changes by process.
        numbers: dict[int, dict[int, int]] = {}
        for pid, gpu, number in rows("TARGET_INFO_CUDA_DEVICE", "pid gpuId cudaId"):
            numbers.setdefault(pid, {})[gpu] = number
        for key, process in processes.items():
            process.pid, process.command, process.host = key & _ID_MASK, commands.get(key), host
            own = numbers.get(process.pid)
            for gpu, usual, sm_count, name in gpus:
                if (number := own.get(gpu) if own else usual) is not None:
                    device = Device(number, name=name, sm_count=max(sm_count, 0) or None)
                    process.devices.setdefault(number, device)


def read(database: Database) -> TraceBuilder:
    database.expect(*_EVENT_TABLES, "StringIds")
    reader = _Reader(database)
    reader.add_work()
    reader.add_host()
    reader.describe()
    return reader.builder
