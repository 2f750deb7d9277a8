"""The traces of several processes as one."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from gputop.base.arrays import Array
from gputop.model.capture import CaptureInfo
from gputop.model.stacks import StackTableBuilder
from gputop.model.trace import (
    ALL_COLUMNS,
    OPTIONAL_NAME_COLUMNS,
    PROCESS_STRIDE,
    Trace,
    zero_column,
)


def process_labels(trace: Trace) -> list[str]:
    """Label the processes by the first of these that tells them apart: rank, host, pid, file."""
    infos, origins = zip(*trace.processes, strict=True)
    hosts_differ = len({info.host for info in infos}) > 1
    with_hosts = [f"{info.host} pid {info.pid}" for info in infos if info.host and info.pid]
    pid_prefix = "pid " if origins[0] else ""
    for labels in (
        [f"rank {info.rank}" for info in infos if info.rank is not None],
        with_hosts if hosts_differ else [],
        [f"{pid_prefix}{info.pid}" for info in infos if info.pid],
        [os.path.basename(origin.path).partition(".json")[0][-24:] for origin in origins if origin],
    ):
        if all(labels) and len(set(labels)) == len(infos):
            return labels
    return [f"process {index + 1}" for index in range(len(infos))]


def device_labels(trace: Trace, devices: Sequence[int]) -> dict[int, str]:
    """Label devices as "GPU 3", "rank 2" or "711 GPU 3". "dev 0" is the job's own number."""
    gpus = {device.id: device.gpu for device in trace.info.devices}
    processes = process_labels(trace) if trace.members else [""]
    one_each = len({device // PROCESS_STRIDE for device in devices}) == len(devices)
    labels = {}
    for device in devices:
        process = processes[device // PROCESS_STRIDE]
        gpu = gpus.get(device)
        name = f"dev {device % PROCESS_STRIDE}" if gpu is None else f"GPU {gpu}"
        labels[device] = process if one_each and "rank" in process else f"{process} {name}".strip()
    return labels


def _merge_info(trace: Trace) -> CaptureInfo:
    infos = [info for info, _ in trace.members]
    labels_by_warning: dict[str, list[str]] = {}
    for label, info in zip(process_labels(trace), infos, strict=True):
        for warning in info.warnings:
            labels_by_warning.setdefault(warning, []).append(label)
    return msgspec.structs.replace(
        infos[0],
        start_ns=min(info.start_ns for info in infos if info.end_ns or not infos[0].end_ns),
        end_ns=max(info.end_ns for info in infos),
        devices=tuple(
            msgspec.structs.replace(device, id=process * PROCESS_STRIDE + device.id)
            for process, info in enumerate(infos)
            for device in info.devices
        ),
        notes=tuple(dict.fromkeys(note for info in infos for note in info.notes)),
        dropped=sum(info.dropped for info in infos),
        unfinished=sum(info.unfinished for info in infos),
        warnings=tuple(
            warning if len(labels) == len(infos) else f"{', '.join(labels)}: {warning}"
            for warning, labels in labels_by_warning.items()
        ),
    )


def merge_columns(parts: Sequence[dict[str, Array]]) -> dict[str, Any]:
    """Join columns in order of start. Those that a reader left empty go on taking no memory."""
    order = np.argsort(np.concatenate([part["start"] for part in parts]), kind="stable")
    columns = {}
    for key in ALL_COLUMNS.keys() & set().union(*parts):
        pieces = [part.get(key, zero_column(key, len(part["start"]))) for part in parts]
        if any(piece.strides[0] or piece[:1].any() for piece in pieces):
            columns[key] = np.concatenate(pieces).take(order, 0)
        else:
            columns[key] = zero_column(key, len(order))
    return columns


def _renumber(part: Trace, process: int, name_ids: Array, stack_ids: Array) -> dict[str, Array]:
    """Return a process's columns with the ids that they have in the combined trace."""
    correlation = part.correlation.astype(np.int64)
    columns = part.columns | {
        "name": name_ids[part.name],
        "device": part.device + np.uint32(process * PROCESS_STRIDE),
        "correlation": np.where(correlation, correlation + (process << 32), 0),
    }
    for key in columns.keys() & OPTIONAL_NAME_COLUMNS:
        columns[key] = np.insert(name_ids + 1, 0, 0)[columns[key]]
    if part.stack is not None:
        columns["stack"] = stack_ids[part.stack]
    return columns


def combined(traces: Sequence[Trace]) -> Trace:
    """Return the traces of several processes as one.

    `device` then tells the process, on the host too, and no two processes share a correlation id.
    """
    if len(traces) == 1:
        return traces[0]
    names: dict[str, int] = {}
    stacks = StackTableBuilder()
    on_gpu, on_host = [], []
    for process, trace in enumerate(traces):
        name_ids = np.array([names.setdefault(name, len(names)) for name in trace.names], np.uint32)
        stack_ids = np.fromiter(map(stacks.add, trace.stacks), np.uint32)
        on_gpu.append(_renumber(trace, process, name_ids, stack_ids))
        if trace.host:
            on_host.append(_renumber(trace.host, process, name_ids, stack_ids))
    make_trace = partial(Trace, traces[0].info, list(names), stacks=stacks.build())
    host = make_trace(**merge_columns(on_host)) if on_host else None
    members = tuple(trace.processes[0] for trace in traces)
    whole = make_trace(**merge_columns(on_gpu), host=host, members=members)
    return replace(whole, info=_merge_info(whole))


def group_by_run(traces: Sequence[Trace]) -> list[list[Trace]]:
    """Group traces into the ranks of one job, or else by what ran at the same time."""
    ranks = [trace.info.rank for trace in traces]
    if None not in ranks and len(set(ranks)) == len(ranks):  # their hosts' clocks may differ
        return [list(traces)]
    runs: list[list[Trace]] = []
    for trace in sorted(traces, key=lambda trace: trace.info.start_ns):
        if not runs or trace.info.start_ns > max(other.info.end_ns for other in runs[-1]):
            runs.append([])
        runs[-1].append(trace)
    return [sorted(run, key=traces.index) for run in runs]
