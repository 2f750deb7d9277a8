"""Reads ROCm's SQLite databases."""

import logging
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from gputop.base.arrays import Array
from gputop.base.suppress import log_errors
from gputop.formats.builder import ColumnBatch, TraceBuilder
from gputop.formats.kineto_names import classify_annotation
from gputop.formats.rocm import common
from gputop.formats.sqlite import Database, SchemaReader, map_rows
from gputop.kernels.mangling import strip_kd_suffix
from gputop.model.capture import Device
from gputop.model.trace import EventKind

logger = logging.getLogger(__name__)

_Classify = Callable[..., tuple[int, str]]


def recognises(database: Database) -> bool:
    return "rocpd_op" in database.tables or any(
        str(table).startswith("rocpd_kernel_dispatch") for table in database.tables
    )


def _extdata_field(extdata: str, key: str) -> object:
    with log_errors(logger, "parse extdata", msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(extdata, type=dict[str, Any]).get(key)
    return None


class _Reader:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.builder = TraceBuilder(database.source, common.HOW_TO_RECORD)
        self.keys: dict[tuple[int, str], int] = {}

    def _process_key(self, pid: int, guid: str = "") -> int:
        """Return a process's key. A merged database can have one pid from several machines."""
        key = self.keys.setdefault((pid, guid), pid % (1 << 31) << 32 | len(self.keys))
        self.builder.processes[key].pid = pid
        return key

    def _add(self, rows: ColumnBatch, classify: _Classify, *texts: str, **columns: Array) -> None:
        """Add a batch of events. `classify` gives each one's kind and name from these texts."""
        kind, name = map_rows(
            lambda *cells: common.intern_name(self.builder, *classify(*cells)),
            *(rows[key] for key in texts),
        ).T
        common.add_events(
            self.builder,
            map_rows(self._process_key, rows["pid"], rows["guid"]),
            start=rows["start"],
            end=rows["end"],
            kind=kind,
            name=name,
            # Not corr_id, which is an id of the job's own, and is usually 0.
            correlation=rows["stack_id"],
            **columns,
        )

    def add_rocpd(self) -> None:
        batches = self.database.batches
        on_gpu = "start end pid stack_id stream_id|queue_id graph_exec_id graph_node_id"

        def gpu_columns(rows: ColumnBatch) -> ColumnBatch:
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
                lambda name: (EventKind.KERNEL, strip_kd_suffix(name)),
                "name",
                device=rows["agent_type_index"],
                grid=np.column_stack([rows[f"grid_{axis}"] for axis in "xyz"]),
                block=np.column_stack([rows[f"workgroup_{axis}"] for axis in "xyz"]),
                shared=rows["lds_size"],
                registers=rows["vgpr_count"] + rows["accum_vgpr_count"],
                **gpu_columns(rows),
            )
        for rows in batches(
            "memory_copies",
            f"{on_gpu} size src_agent_type_index dst_agent_type_index",
            "guid name dst_agent_type",
        ):
            is_dtoh = rows["dst_agent_type"] == "CPU"
            device = np.where(is_dtoh, rows["src_agent_type_index"], rows["dst_agent_type_index"])
            columns = gpu_columns(rows) | {"device": device, "bytes": rows["size"]}
            self._add(rows, common.classify_transfer, "name", **columns)
        for rows in batches("regions", "start end pid stack_id tid", "guid category name extdata"):
            self._add(rows, _classify_region, "category", "name", "extdata", stream=rows["tid"])

    def read_metadata(self) -> None:
        rows = self.database.rows
        known = {key: self.builder.processes[number] for key, number in self.keys.items()}
        for pid, guid, command, host in rows("processes", "pid", "guid command hostname"):
            if process := known.get((pid, guid)):
                process.command = command
                process.host = host
        for pid, tid, guid, name in rows("threads", "pid tid", "guid name"):
            if name and (process := known.get((pid, guid))):
                process.threads[tid] = name
        gpus: dict[str, dict[int, Device]] = {}
        agents = rows("rocpd_info_agent", "type_index", "guid type product_name name extdata")
        for index, guid, kind, product, name, extdata in agents:
            if kind == "GPU":
                units = _extdata_field(extdata, "cu_count")
                count = units if isinstance(units, int) and 0 < units < 1 << 31 else None
                gpu = Device(index, name=product or name, sm_count=count)
                gpus.setdefault(guid, {})[index] = gpu
        for (_, guid), process in known.items():
            process.devices = gpus.get(guid, {})

    def add_rpd(self) -> None:
        """Read rocmProfileData's schema, in which a call's row number is its correlation id."""
        self.database.create_view(
            "linked_op",
            "SELECT op.*, api_id, size, coalesce(pid, (SELECT pid FROM rocpd_api LIMIT 1)) AS pid "
            "FROM op LEFT JOIN (SELECT op_id, min(api_id) AS api_id FROM rocpd_api_ops "
            "GROUP BY op_id) ON op_id = op.id "
            "LEFT JOIN (SELECT id AS call, pid FROM rocpd_api) ON call = api_id "
            "LEFT JOIN (SELECT api_ptr_id, size FROM rocpd_copyapi) ON api_ptr_id = api_id",
        )
        numbers = "start end pid stack_id|api_id gpuId queueId size"
        for rows in self.database.batches("linked_op", numbers, "guid opType description"):
            columns = {"device": rows["gpuId"], "stream": rows["queueId"], "bytes": rows["size"]}
            self._add(rows, common.classify_gpu_op, "opType", "description", **columns)
        numbers = "start end pid stack_id|id tid"
        for rows in self.database.batches("api", numbers, "guid apiName args"):
            self._add(rows, _classify_rpd_call, "apiName", "args", stream=rows["tid"])


def _classify_region(category: str, name: str, extdata: str) -> tuple[int, str]:
    """Return a region's kind and name. rocprofv3 keeps a ROCTx range's text in `extdata`."""
    message = _extdata_field(extdata, "message") if "message" in extdata else None
    text = message if message and isinstance(message, str) else name
    return common.classify_host_event(category, text)


def _classify_rpd_call(name: str, arguments: str) -> tuple[int, str]:
    if name == "UserMarker":
        return classify_annotation(arguments)
    return EventKind.CALL if name.startswith(("hip", "cu")) else common.SKIPPED_KIND, name


def read(database: Database) -> TraceBuilder:
    reader = _Reader(database)
    if "rocpd_op" in database.tables:
        database.count_rows("rocpd_op", "rocpd_api")
        reader.add_rpd()
        return reader.builder
    if "kernels" not in database.tables:
        database.error = database.error or "its view of the kernels is missing"
    database.count_rows("rocpd_kernel_dispatch", "rocpd_memory_copy", "rocpd_region")
    reader.add_rocpd()
    reader.read_metadata()
    return common.link_to_hip_calls(reader.builder)


READER = SchemaReader("rocpd", recognises, read)
