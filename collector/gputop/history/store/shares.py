"""Divides a GPU's time and energy among the processes on it. docs/history.md states the rule."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gputop.model.gpu import Gpu
from gputop.model.snapshot import Process, ProcessType
from gputop.sources.health.spinning import is_driver_row
from gputop.sources.health.tracker import is_idle


class Share(NamedTuple):
    """A process's fractions of a GPU at one moment."""

    process: Process
    time: float
    energy: float
    is_idle: bool | None


def _find_idleness(process: Process, gpu: Gpu, is_alone: bool) -> bool | None:
    if process.looks_hung:
        return True
    # A process's own figures lag behind its GPU's.
    if gpu.utilization_pct is not None and (is_alone or not gpu.utilization_pct):
        return not (gpu.utilization_pct or gpu.encoder_pct or gpu.decoder_pct)
    return is_idle(process, gpu)


def _divide_by_memory(processes: Sequence[Process]) -> list[float]:
    held = [process.gpu_memory_bytes or 0 for process in processes]
    if not all(held):
        return [1 / len(held)] * len(held)
    total = sum(held)
    return [each / total for each in held]


def _split_partitions(gpu: Gpu, rows: Sequence[Process]) -> Iterator[tuple[float, list[Process]]]:
    """Yield each MIG instance's fraction of the GPU, with its processes."""
    sizes = {each.gpu_instance: each.memory_total_bytes for each in gpu.mig_instances}
    if not (sizes and gpu.memory_total_bytes and all(sizes.get(row.gpu_instance) for row in rows)):
        yield 1, list(rows)
        return
    partitions = defaultdict(list)
    for row in rows:
        partitions[row.gpu_instance].append(row)
    for instance, members in partitions.items():
        yield (sizes[instance] or 0) / gpu.memory_total_bytes, members


def divide_gpu(gpu: Gpu, rows: Sequence[Process]) -> list[Share]:
    """Return the shares of those rows that hold the GPU. Each kind adds up to at most 1."""
    # In a container, a process has the driver's row and one of its own.
    holders = [
        row
        for row in list(filter(is_driver_row, rows)) or rows
        if row.type is not ProcessType.GRAPHICS or row.sm_pct
    ]
    shares = []
    for size, members in _split_partitions(gpu, holders) if holders else ():
        busy = [member.sm_pct or 0 for member in members]
        total_busy = sum(busy) if all(member.sm_pct is not None for member in members) else 0
        for member, part, own in zip(members, _divide_by_memory(members), busy, strict=True):
            energy = own / total_busy if total_busy else part
            idle = _find_idleness(member, gpu, len(holders) == 1)
            shares.append(Share(member, size * part, size * energy, idle))
    return shares
