"""Reads ROCm's SQLite databases."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from gputop.formats.builder import ColumnBatch, TraceBuilder
from gputop.formats.kineto_names import classify_annotation
from gputop.formats.rocm.common import (
    HOW_TO_RECORD,
    SKIPPED_KIND,
    add_events,
    classify_gpu_op,
    classify_host_event,
    classify_transfer,
    intern_name,
    kernel_name,
    link_to_hip_calls,
)
from gputop.formats.sqlite import Database
from gputop.model.capture import Device
from gputop.model.trace import Array, EventKind


def matches_schema(database: Database) -> bool:
    return "rocpd_op" in database.tables or any(
        str(table).startswith("rocpd_kernel_dispatch") for table in database.tables
    )


def _extdata_field(extdata: str, key: str) -> object:
    try:
        return msgspec.json.decode(extdata, type=dict[str, Any]).get(key)
    except (msgspec.DecodeError, RecursionError):
        return None


class _Reader:
    def __init__(self, database: Database, format: str) -> None:
        self.database, self.builder = database, TraceBuilder(database.source, format, HOW_TO_RECORD)
        self.keys: dict[tuple[int, str], int] = {}

    def _key(self, pid: int, guid: str = "") -> int:
        """A merged database can have one pid from several machines."""
        key = self.keys.setdefault((pid, guid), pid % (1 << 31) << 32 | len(self.keys))
        self.builder.processes[key].pid = pid
        return key

    def _add(
        self,
        rows: ColumnBatch,
        words: Callable[..., tuple[int, str]],
        *texts: str,
        **columns: Array,
    ) -> None:
        """`words` gives an event's kind and name from these texts."""
        kind, name = self.database.mapped(
            lambda *cells: intern_name(self.builder, *words(*cells)), *(rows[key] for key in texts)
        ).T
        add_events(
            self.builder,
            self.database.mapped(self._key, rows["pid"], rows["guid"]),
            start=rows["start"],
            end=rows["end"],
            kind=kind,
            name=name,
            # Not corr_id, which is an id of the job's own, and is usually 0.
            correlation=rows["stack_id"],
            **columns,
        )

    def add_rocpd(self) -> None:
        batches, common = self.database.batches, "start end pid stack_id"
        on_gpu = f"{common} stream_id|queue_id graph_exec_id graph_node_id"

        def placed(rows: ColumnBatch) -> ColumnBatch:
            graph = rows["graph_exec_id"]
            node = np.where(graph, rows["graph_node_id"] + 1, 0)
            return {"stream": rows["stream_id"], "graph": graph, "node": node}

        for rows in batches(
            "kernels",
            f"{on_gpu} agent_type_index|agent_abs_index grid_x grid_y grid_z workgroup_x "
            "workgroup_y workgroup_z lds_size|lds_block_size vgpr_count|arch_vgpr_count "
            "accum_vgpr_count",
            "guid name",
        ):
            self._add(
                rows,
                lambda name: (EventKind.KERNEL, kernel_name(name)),
                "name",
                device=rows["agent_type_index"],
                grid=np.column_stack([rows[f"grid_{axis}"] for axis in "xyz"]),
                block=np.column_stack([rows[f"workgroup_{axis}"] for axis in "xyz"]),
                shared=rows["lds_size"],
                registers=rows["vgpr_count"] + rows["accum_vgpr_count"],
                **placed(rows),
            )
        for rows in batches(
            "memory_copies",
            f"{on_gpu} size src_agent_type_index dst_agent_type_index",
            "guid name dst_agent_type",
        ):
            outward = rows["dst_agent_type"] == "CPU"
            device = np.where(outward, rows["src_agent_type_index"], rows["dst_agent_type_index"])
            self._add(
                rows, classify_transfer, "name", device=device, bytes=rows["size"], **placed(rows)
            )
        for rows in batches("regions", f"{common} tid", "guid category name extdata"):
            self._add(rows, _classify_region, "category", "name", "extdata", stream=rows["tid"])

    def describe(self) -> None:
        rows = self.database.rows
        known = {key: self.builder.processes[number] for key, number in self.keys.items()}
        for pid, guid, command, host in rows("processes", "pid", "guid command hostname"):
            if process := known.get((pid, guid)):
                process.command, process.host = command, host
        for pid, tid, guid, name in rows("threads", "pid tid", "guid name"):
            if name and (process := known.get((pid, guid))):
                process.threads[tid] = name
        gpus: dict[str, dict[int, Device]] = {}
        texts = "guid type product_name name extdata"
        for index, guid, kind, product, name, more in rows("rocpd_info_agent", "type_index", texts):
            if kind == "GPU":
                units = _extdata_field(more, "cu_count")
                count = units if isinstance(units, int) and 0 < units < 1 << 31 else None
                gpus.setdefault(guid, {})[index] = Device(index, None, product or name, None, count)
        for (_, guid), process in known.items():
            process.devices = gpus.get(guid, {})

    def add_rpd(self) -> None:
        """rocmProfileData's schema, in which a call's row number is its correlation id."""
        self.database.define(
            "linked_op",
            "SELECT op.*, api_id, size, coalesce(pid, (SELECT pid FROM rocpd_api LIMIT 1)) AS pid "
            "FROM op LEFT JOIN (SELECT op_id, min(api_id) AS api_id FROM rocpd_api_ops "
            "GROUP BY op_id) ON op_id = op.id "
            "LEFT JOIN (SELECT id AS call, pid FROM rocpd_api) ON call = api_id "
            "LEFT JOIN (SELECT api_ptr_id, size FROM rocpd_copyapi) ON api_ptr_id = api_id",
        )
        numbers = "start end pid stack_id|api_id gpuId queueId size"
        for rows in self.database.batches("linked_op", numbers, "guid opType description"):
            place = {"device": rows["gpuId"], "stream": rows["queueId"], "bytes": rows["size"]}
            self._add(rows, classify_gpu_op, "opType", "description", **place)
        numbers = "start end pid stack_id|id tid"
        for rows in self.database.batches("api", numbers, "guid apiName args"):
            self._add(rows, _classify_rpd_call, "apiName", "args", stream=rows["tid"])


def _classify_region(category: str, name: str, extdata: str) -> tuple[int, str]:
    """rocprofv3 names a ROCTx range after the function that made it, and keeps its text apart."""
    message = _extdata_field(extdata, "message") if "message" in extdata else None
    return classify_host_event(category, message if message and isinstance(message, str) else name)


def _classify_rpd_call(name: str, arguments: str) -> tuple[int, str]:
    if name == "UserMarker":
        return classify_annotation(arguments)
    return EventKind.CALL if name.startswith(("hip", "cu")) else SKIPPED_KIND, name


def read(database: Database) -> TraceBuilder:
    if "rocpd_op" in database.tables:
        database.expect("rocpd_op", "rocpd_api")
        reader = _Reader(database, "rocmProfileData")
        reader.add_rpd()
        return reader.builder
    if "kernels" not in database.tables:
        database.fault = database.fault or "its view of the kernels is missing"
    database.expect("rocpd_kernel_dispatch", "rocpd_memory_copy", "rocpd_region")
    reader = _Reader(database, "rocpd")
    reader.add_rocpd()
    reader.describe()
    return link_to_hip_calls(reader.builder)
