"""The traces of several processes as one."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from gputop.model.capture import CaptureInfo
from gputop.model.trace import COLUMNS, PROCESS_STRIDE, Array, Trace


def process_labels(trace: Trace) -> list[str]:
    """The first kind of name that tells the processes apart: ranks, pids, files, numbers."""
    infos, origins = zip(*trace.processes, strict=True)
    hosts_differ = len({info.host for info in infos}) > 1
    for labels in (
        [info.rank is not None and f"rank {info.rank}" for info in infos],
        [
            hosts_differ and info.host and info.pid and f"{info.host} pid {info.pid}"
            for info in infos
        ],
        [info.pid and "pid " * bool(origins[0]) + str(info.pid) for info in infos],
        [
            origin and os.path.basename(origin.path).partition(".json")[0][-24:]
            for origin in origins
        ],
    ):
        if all(labels) and len(set(labels)) == len(labels):
            return list(map(str, labels))
    return [f"process {place + 1}" for place in range(len(infos))]


def device_labels(trace: Trace, devices: Sequence[int]) -> dict[int, str]:
    """As in "GPU 3", "rank 2" or "711 GPU 3". "dev 0" is the job's own number for a GPU."""
    gpus = {device.id: device.gpu for device in trace.info.devices}
    processes = process_labels(trace) if trace.members else [""]
    one_each = len({device // PROCESS_STRIDE for device in devices}) == len(devices)
    labels = {}
    for device in devices:
        process, gpu = processes[device // PROCESS_STRIDE], gpus.get(device)
        own = f"dev {device % PROCESS_STRIDE}" if gpu is None else f"GPU {gpu}"
        labels[device] = process if one_each and "rank" in process else f"{process} {own}".strip()
    return labels


def _merge_info(trace: Trace) -> CaptureInfo:
    infos = [info for info, _ in trace.members]
    labelled = zip(process_labels(trace), infos, strict=True)
    said: dict[str, list[str]] = {}
    for label, info in labelled:
        for warning in info.warnings:
            said.setdefault(warning, []).append(label)
    return msgspec.structs.replace(
        infos[0],
        start_ns=min(info.start_ns for info in infos if info.end_ns or not infos[0].end_ns),
        end_ns=max(info.end_ns for info in infos),
        devices=tuple(
            msgspec.structs.replace(device, id=place * PROCESS_STRIDE + device.id)
            for place, info in enumerate(infos)
            for device in info.devices
        ),
        dropped=sum(info.dropped for info in infos),
        unfinished=sum(info.unfinished for info in infos),
        warnings=tuple(
            warning if len(labels) == len(infos) else f"{', '.join(labels)}: {warning}"
            for warning, labels in said.items()
        ),
    )


def merge_columns(parts: Sequence[dict[str, Array]]) -> dict[str, Any]:
    """Columns joined, in order of start. Those that a reader left empty go on taking no memory."""
    order = np.argsort(np.concatenate([part["start"] for part in parts]), kind="stable")
    columns = {}
    for key in parts[0]:
        pieces = [part[key] for part in parts]
        if any(piece.strides[0] or piece[:1].any() for piece in pieces):
            columns[key] = np.concatenate(pieces)[order]
        else:
            nothing = np.zeros((), pieces[0].dtype)
            columns[key] = np.broadcast_to(nothing, (len(order), *pieces[0].shape[1:]))
    return columns


def _renumber_columns(part: Trace, place: int, numbers: Array) -> dict[str, Array]:
    own = part.correlation.astype(np.int64)
    marks = np.zeros(len(part), np.uint32) if part.collective is None else part.collective
    return {key: getattr(part, key) for key in COLUMNS} | {
        "name": numbers[part.name],
        "device": part.device + np.uint32(place * PROCESS_STRIDE),
        "correlation": np.where(own, own + (place << 32), 0),
        "collective": np.concatenate(([0], numbers + 1)).astype(np.uint32)[marks],
    }


def combined(traces: Sequence[Trace]) -> Trace:
    """`device` then tells the process, on the host too, and no two share a correlation id."""
    if len(traces) == 1:
        return traces[0]
    known: dict[str, int] = {}
    on_gpu, on_host = [], []
    for place, trace in enumerate(traces):
        numbers = np.array([known.setdefault(name, len(known)) for name in trace.names], np.uint32)
        on_gpu.append(_renumber_columns(trace, place, numbers))
        on_host += [_renumber_columns(trace.host, place, numbers)] if trace.host else []
    names, members = list(known), tuple(trace.processes[0] for trace in traces)
    host = Trace(traces[0].info, names, **merge_columns(on_host)) if on_host else None
    whole = Trace(traces[0].info, names, **merge_columns(on_gpu), host=host, members=members)
    return replace(whole, info=_merge_info(whole))


def group_by_run(traces: Sequence[Trace]) -> list[list[Trace]]:
    """Those that belong together: the ranks of one job, or else what ran at the same time."""
    ranks = [trace.info.rank for trace in traces]
    if None not in ranks and len(set(ranks)) == len(ranks):  # their hosts' clocks may differ
        return [list(traces)]
    found: list[list[Trace]] = []
    for trace in sorted(traces, key=lambda trace: trace.info.start_ns):
        if not found or trace.info.start_ns > max(other.info.end_ns for other in found[-1]):
            found.append([])
        found[-1].append(trace)
    return [sorted(run, key=traces.index) for run in found]
