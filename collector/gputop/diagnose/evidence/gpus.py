"""Sums up what a process's GPUs did over a few snapshots."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from gputop.model.evidence import GpuEvidence, RankEvidence, Wait
from gputop.model.gpu import Gpu, GpuState, Severity
from gputop.model.snapshot import Process, Snapshot
from gputop.sources.health.spinning import (
    SPINNING_STATES,
    classify_gpu,
    classify_process,
    list_driver_rows,
)

_Sample = tuple[Process, Gpu, list[Process]]  # a row, its GPU, and the GPU's other rows


def _liveliest(states: Iterable[GpuState]) -> GpuState:
    return min(states, key=list(GpuState).index)


def _combine_over_time(states: set[GpuState]) -> GpuState:
    """A GPU that starts or stops spinning has finished a kernel or been given one."""
    is_mixed = GpuState.IDLE in states and states.intersection(SPINNING_STATES)
    return GpuState.WORKING if is_mixed else _liveliest(states)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 1) if known else None


def _summarize(samples: Sequence[_Sample]) -> GpuEvidence:
    process, gpu, _ = samples[-1]
    shares: Counter[int] = Counter()  # one sample's are far off where processes take turns
    for *_, others in samples:
        shares.update({other.pid: other.sm_pct for other in others if other.sm_pct})
    gpus = [each for _, each, _ in samples]
    return GpuEvidence(
        state=_combine_over_time({classify_process(*sample) for sample in samples}),
        index=gpu.index,
        name=gpu.name,
        spinning_s=process.spinning_s,
        utilization_pct=_mean(each.utilization_pct for each in gpus),
        sm_active_pct=_mean(each.sm_active_pct for each in gpus),
        power_w=_mean(each.power_w for each in gpus),
        sm_clock_mhz=_mean(each.sm_clock_mhz for each in gpus),
        shares={pid: round(total / len(samples)) for pid, total in shares.items()},
        alerts=tuple(alert for alert in gpu.alerts if alert.severity != Severity.INFO),
    )


def find_own_gpu(pid: int, snapshots: Sequence[Snapshot]) -> GpuEvidence | None:
    """Return the liveliest of the GPUs on which the driver lists a process."""
    samples: dict[int, list[_Sample]] = defaultdict(list)
    for snapshot in snapshots:
        rows = list_driver_rows(snapshot)
        for gpu in snapshot.gpus:
            here = [row for row in rows if row.gpu == gpu.index]
            for row in here:
                if row.pid == pid and row.start_ticks is not None:
                    samples[gpu.index].append((row, gpu, [r for r in here if r is not row]))
    largest_first = sorted(samples.values(), key=lambda s: -(s[-1][0].gpu_memory_bytes or 0))
    found = list(map(_summarize, largest_first))
    return min(found, key=lambda each: list(GpuState).index(each.state), default=None)


def list_unclaimed_states(snapshots: Sequence[Snapshot]) -> list[GpuState]:
    """Return the state of each GPU that has a process whose local pid is unknown."""
    states: dict[int, set[GpuState]] = defaultdict(set)
    for snapshot in snapshots:
        unclaimed = {row.gpu for row in list_driver_rows(snapshot) if row.start_ticks is None}
        for gpu in snapshot.gpus:
            if gpu.index in unclaimed:
                states[gpu.index].add(classify_gpu(gpu))
    return list(map(_combine_over_time, states.values()))


def find_gpu(rank: RankEvidence, snapshots: Sequence[Snapshot]) -> GpuEvidence | None:
    """Return what a rank's GPU did. If the driver hides which that is, all of them may yet tell."""
    if (own := find_own_gpu(rank.pid, snapshots)) or not rank.has_context:
        return own
    states = list_unclaimed_states(snapshots)
    if not states:
        return GpuEvidence(state=GpuState.BUSY)
    state = _liveliest(states)
    if state in SPINNING_STATES:
        waits_for_gpu = rank.thread.waits_on in (Wait.COLLECTIVE, Wait.BACKWARD, Wait.GPU)
        if GpuState.IDLE in states and not (waits_for_gpu or rank.thread.is_running):
            state = GpuState.IDLE
    elif len(set(states)) > 1:
        state = GpuState.BUSY
    return GpuEvidence(state=state)
