"""What ROCm's formats share: naming events, adding them, and linking work to its calls."""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gputop.base.arrays import Array, group_by
from gputop.formats.builder import ColumnBatch, TraceBuilder
from gputop.formats.kineto_names import classify_annotation, copy_name
from gputop.kernels.mangling import strip_kd_suffix
from gputop.model.trace import EventKind

HOW_TO_RECORD = "run rocprofv3 with --kernel-trace"
SKIPPED_KIND = -1  # stands for the kind of an event that is left out
_HSA_KIND = 255  # a kind for calls below HIP's, which are kept only until the work is linked
# A row has these columns, and then three each for the grid, in work-items, and for the workgroup.
ROW_COLUMNS = (
    *("start", "end", "kind", "name", "device", "stream", "correlation"),
    *("bytes", "shared", "registers"),
)
ROW_WIDTH = len(ROW_COLUMNS) + 6

_COPY_RE = re.compile(r"(?:MEMORY_COPY_|Copy)(host|device)_?to_?(host|device)", re.IGNORECASE)
_HIP_CATEGORY_RE = re.compile(r"HIP_RUNTIME_API|hip_api$|rocm_hip(_api)?$")
_HSA_CATEGORY_RE = re.compile(r"HSA_\w+_API|(rocm_)?hsa_api$")
_RANGE_CATEGORY_RE = re.compile(
    r"MARKER_CORE|RCCL_API|(rocm_)?(marker_api|roctx|rccl|rccl_api)$|(user|kokkos|mpi)$"
)


def classify_transfer(operation: str) -> tuple[int, str]:
    """Return the kind of a copy or a fill, and its name in Kineto's words."""
    if operation == "FillBuffer":
        return EventKind.MEMSET, "Memset"
    if not (route := _COPY_RE.match(operation)):
        return EventKind.COPY, "Memcpy"
    source, target = route[1].title(), route[2].title()
    kind = SKIPPED_KIND if source == target == "Host" else EventKind.COPY
    return kind, copy_name(f"{source[0]}to{target[0]}", source, target)


def classify_gpu_op(kind: str, kernel: str) -> tuple[int, str]:
    """Return the kind and name of GPU work as roctracer reports it. Barriers are not work."""
    if kind.startswith(("Copy", "FillBuffer")):
        return classify_transfer(kind)
    is_work = not kind.endswith(("Marker", "Barrier"))
    return EventKind.KERNEL if is_work else SKIPPED_KIND, strip_kd_suffix(kernel or kind)


def classify_host_event(category: str, name: str) -> tuple[int, str]:
    """Return the kind and name of a host event. The compiler's stubs are left out."""
    if _HIP_CATEGORY_RE.match(category):
        return SKIPPED_KIND if name.startswith("__hip") else EventKind.CALL, name
    if _HSA_CATEGORY_RE.match(category):
        return _HSA_KIND, ""
    if _RANGE_CATEGORY_RE.match(category):
        return classify_annotation(name)
    return EventKind.FRAME if category == "python" else SKIPPED_KIND, name


def intern_name(builder: TraceBuilder, kind: int, name: str) -> tuple[int, int]:
    """Return the values of the `kind` and `name` columns. A skipped event takes no name."""
    return kind, 0 if kind == SKIPPED_KIND else builder.intern_name(name)


def add_events(builder: TraceBuilder, process: ArrayLike, **columns: Any) -> None:
    """Add events as TraceBuilder.add does, but with `grid` in work-items and with SKIPPED_KIND."""
    if "grid" in columns:
        block = columns["block"]
        columns["grid"] = np.where(block > 0, -(-columns["grid"] // np.maximum(block, 1)), 0)
    kept = np.broadcast_to(columns["kind"] != SKIPPED_KIND, len(columns["start"]))
    builder.add(
        np.broadcast_to(process, len(kept))[kept],
        **{key: column[kept] if np.ndim(column) else column for key, column in columns.items()},
    )


def add_rows(builder: TraceBuilder, process: ArrayLike, rows: ArrayLike) -> None:
    """Add events that are given as rows of ROW_WIDTH numbers."""
    table = np.asarray(rows, np.int64).reshape(-1, ROW_WIDTH)
    columns = dict(zip(ROW_COLUMNS, table.T, strict=False))
    add_events(builder, process, grid=table[:, -6:-3], block=table[:, -3:], **columns)


def _correlation_remap(host: ColumnBatch) -> tuple[Array, Array]:
    """Return the ids that are not those of HIP calls, in order, and what each should be."""
    kind, start, end, ids = host["kind"], host["start"], host["end"], host["correlation"]
    wanted = np.where(kind == _HSA_KIND, ids, 0)
    by_thread = dict(group_by(host["stream"], np.flatnonzero(kind == EventKind.CALL)))
    for thread, inner in group_by(host["stream"], np.flatnonzero(kind == _HSA_KIND)):
        if (calls := by_thread.get(thread)) is not None:
            calls = calls[np.argsort(start[calls])]
            outer = calls[np.searchsorted(start[calls], start[inner], "right") - 1]
            inside = (start[outer] <= start[inner]) & (end[inner] <= end[outer])
            wanted[inner[inside]] = ids[outer[inside]]
    others = np.flatnonzero(kind != EventKind.CALL)
    others = others[np.argsort(ids[others])]
    return ids[others], wanted[others]


def link_to_hip_calls(builder: TraceBuilder) -> TraceBuilder:
    """Give work the id of its HIP call. ROCm gives it that of the innermost thing it traced.

    That can be an HSA call; or a range, whose work would then pass for one launch of a graph.
    """
    for process in builder.processes.values():
        if all((batch["kind"] == EventKind.CALL).all() for batch in process.on_host):
            continue
        keys = ("kind", "start", "end", "stream", "correlation")
        host = {key: np.concatenate([batch[key] for batch in process.on_host]) for key in keys}
        old, new = _correlation_remap(host)
        for batch in process.on_gpu:
            ids = batch["correlation"]
            index = np.searchsorted(old, ids).clip(max=len(old) - 1)
            batch["correlation"] = np.where(old[index] == ids, new[index], ids)
        for batch in process.on_host:
            is_call = batch["kind"] == EventKind.CALL
            batch["correlation"] = np.where(is_call, batch["correlation"], 0)
            kept = batch["kind"] != _HSA_KIND
            batch.update({key: column[kept] for key, column in batch.items()})
    return builder
