"""Reads the SQLite export of an Nsight Systems report."""

import re
from collections.abc import Iterator

import numpy as np

from gputop.formats.builder import LATEST_NS, Batch, Builder
from gputop.formats.kineto_names import annotation, copy_name
from gputop.formats.sqlite import Database
from gputop.model.capture import Device
from gputop.model.trace import CALL, COPY, KERNEL, MEMSET, Array

_KERNELS, _COPIES, _MEMSETS, _GRAPHS, _CALLS = (
    f"CUPTI_ACTIVITY_KIND_{kind}"
    for kind in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "RUNTIME")
)
_RANGES = "NVTX_EVENTS"
_EVENTS = (_KERNELS, _COPIES, _MEMSETS, _GRAPHS, _CALLS, _RANGES)
_ID_BITS = 24  # a global id is a machine, a process and a thread
_ID_MASK = (1 << _ID_BITS) - 1
_BACKTRACE = 67  # the class of a second row for a call, which holds its stack
_RANGE_TYPES = (0, 59, 60, 70, 71)  # unstated; pushed or started, in the job or in a text file

# In Kineto's words. The last three directions are migrations of unified memory.
_DIRECTIONS = dict(
    enumerate("HtoD DtoH HtoA AtoH AtoA AtoD DtoA DtoD HtoH PtoP HtoD DtoH DtoD".split(), 1)  # noqa: SIM905
)
_MEMORIES = dict(
    enumerate(
        ("Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static")
    )
)
_VERSION = re.compile(r"_v\d{4,}$")
_HOW_TO_RECORD = "run nsys profile with --trace=cuda"
_WHOLE_GRAPHS = (
    "CUDA graphs were recorded whole, so each launch counts as one kernel. "
    "To record their nodes, run: nsys profile --cuda-graph-trace=node"
)


def holds(database: Database) -> bool:
    return not database.tables.isdisjoint((*_EVENTS, "StringIds"))


def _copy_name(direction: int, source: int, destination: int) -> str:
    memories = (_MEMORIES.get(memory, "Unknown") for memory in (source, destination))
    return copy_name(_DIRECTIONS.get(direction, "Unknown"), *memories)


class _Reader:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.builder = Builder(database.source, "Nsight Systems", _HOW_TO_RECORD)
        self.strings: dict[int, str] = dict(database.rows("StringIds", "id", "value"))
        # Unless every table says whose its rows are, calls would be parted from their kernels.
        self.by_process = all(
            database.columns(table) & {"globalPid", "globalTid"}
            for table in database.tables.intersection(_EVENTS)
        )

    def _name(self, text: str) -> int:
        return self.builder.names([text])[0]

    def _process(self, global_ids: Array) -> Array:
        return (global_ids >> _ID_BITS) * self.by_process

    def _on_gpu(self, table: str, columns: str) -> Iterator[Batch]:
        common = "start end globalPid deviceId contextId streamId correlationId graphId graphNodeId"
        missing = {"srcKind": -1, "dstKind": -1}
        return self.database.batches(table, f"{common} {columns}", missing=missing)

    def _add(self, rows: Batch, kind: int, name: Array | int, **more: Array) -> None:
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
            _KERNELS,
            "demangledName|shortName|mangledName gridX gridY gridZ blockX blockY blockZ "
            "registersPerThread staticSharedMemory dynamicSharedMemory",
        ):
            self._add(
                rows,
                KERNEL,
                mapped(lambda key: name(self.strings.get(key, "")), rows["demangledName"]),
                grid=np.column_stack([rows[f"grid{axis}"] for axis in "XYZ"]),
                block=np.column_stack([rows[f"block{axis}"] for axis in "XYZ"]),
                registers=rows["registersPerThread"],
                shared=rows["staticSharedMemory"] + rows["dynamicSharedMemory"],
            )
        for rows in self._on_gpu(_COPIES, "bytes copyKind srcKind dstKind"):
            route = rows["copyKind"], rows["srcKind"], rows["dstKind"]
            names = mapped(lambda *route: name(_copy_name(*route)), *route)
            self._add(rows, COPY, names, bytes=rows["bytes"])
        for rows in self._on_gpu(_MEMSETS, "bytes"):
            self._add(rows, MEMSET, name("Memset"), bytes=rows["bytes"])
        for rows in self._on_gpu(_GRAPHS, ""):
            names = mapped(lambda graph: name(f"(whole graph {graph})"), rows["graphId"])
            self._add(rows, KERNEL, names)
            self.builder.warnings = [_WHOLE_GRAPHS]

    def _add_on_host(self, rows: Batch, kind: Array | int, name: Array, **more: Array) -> None:
        thread = rows["globalTid"]
        times = {"start": rows["start"], "end": rows["end"], "stream": thread & _ID_MASK}
        self.builder.add(self._process(thread), kind=kind, name=name, **times, **more)

    def _call(self, key: int) -> int:
        return self._name(_VERSION.sub("", self.strings.get(key, "")))

    def _range(self, text: str, key: int) -> tuple[int, int]:
        kind, name = annotation(text or self.strings.get(key, ""))
        return kind, self._name(name)

    def add_host(self) -> None:
        batches, mapped = self.database.batches, self.database.mapped
        for rows in batches(_CALLS, "start end globalTid correlationId nameId eventClass"):
            rows = {key: column[rows["eventClass"] != _BACKTRACE] for key, column in rows.items()}
            names = mapped(self._call, rows["nameId"])
            self._add_on_host(rows, CALL, names, correlation=rows["correlationId"])
        for rows in batches(
            _RANGES, "start end globalTid eventType textId", "text", {"textId": -1}
        ):
            ranges = np.isin(rows["eventType"], _RANGE_TYPES)
            rows = {key: column[ranges] for key, column in rows.items()}
            kinds, names = mapped(self._range, rows["text"], rows["textId"]).reshape(-1, 2).T
            self._add_on_host(rows, kinds, names)

    def describe(self) -> None:
        rows, processes = self.database.rows, self.builder.processes
        for (epoch,) in rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"):
            self.builder.base_ns = epoch if 0 < epoch < LATEST_NS else 0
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


def read(database: Database) -> Builder:
    database.expect(*_EVENTS, "StringIds")
    reader = _Reader(database)
    reader.add_work()
    reader.add_host()
    reader.describe()
    return reader.builder
