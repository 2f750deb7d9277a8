"""Why the job is slow, by the time at stake."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from gputop.analysis.core.index import COMMUNICATION, TraceIndex
from gputop.analysis.findings.busy import (
    find_exposed_communication,
    find_pageable_copy,
    find_small_grid,
)
from gputop.analysis.findings.distributed import find_straggler
from gputop.analysis.findings.idle import find_host_gap, find_host_sync, find_launch_bound
from gputop.analysis.gpu.ranks import rank_waits
from gputop.analysis.host.idle import IdleBreakdown, break_down_idle
from gputop.model.report import Finding, RankWait
from gputop.model.trace import Trace


class Rule(NamedTuple):
    title: str
    least_pct: float  # of a GPU's time: less is not worth a finding
    find: Callable[[IdleBreakdown], Finding | None] | None  # None if it needs the other ranks too


RULES = {
    "launch_bound": Rule("Launch-bound", 15, find_launch_bound),
    "host_sync": Rule("Host synchronisation", 5, find_host_sync),
    "host_gap": Rule("Long host gaps", 10, find_host_gap),
    "pageable_copy": Rule("Pageable copies", 5, find_pageable_copy),
    "exposed_communication": Rule("Exposed communication", 10, None),
    "small_grid": Rule("Grids too small", 20, find_small_grid),
    "straggler": Rule("Straggler", 5, None),
}
# As pairs, for programs that unpack them.
KINDS = {kind: (rule.title, rule.least_pct) for kind, rule in RULES.items()}


def _is_significant(found: Finding | None) -> bool:
    return bool(found and (found.stake_pct or 0) >= RULES[found.kind].least_pct)


def _add_gpu_evidence(found: Finding, affected: int, gpus: int) -> Finding:
    if gpus == 1 or found.kind == "straggler":
        return found
    where = f"These figures are of {found.label}; {affected} of {gpus} GPUs show this."
    return replace(found, evidence=[*found.evidence, where])


def run_rules(gpus: list[IdleBreakdown], ranks: list[RankWait]) -> list[Finding]:
    """One of each kind, for the GPU where it costs most."""
    found = [find_straggler(gpu, ranks) for gpu in gpus]
    waits = {r.label: r.waited_us for r in ranks} if any(map(_is_significant, found)) else {}
    for gpu in gpus:
        waited_ns = round(waits.get(gpu.study.labels[gpu.device], 0) * 1000)
        found.append(find_exposed_communication(gpu, waited_ns))
        # A trace that was cut down to its collectives has gaps where the rest was.
        if (gpu.study.work[gpu.events] != COMMUNICATION).any():
            found += [rule.find(gpu) for rule in RULES.values() if rule.find]
    by_kind: dict[str, list[Finding]] = {}
    for each in sorted(
        filter(None, filter(_is_significant, found)), key=lambda f: -(f.stake_us or 0)
    ):
        by_kind.setdefault(each.kind, []).append(each)
    return [_add_gpu_evidence(worst, 1 + len(rest), len(gpus)) for worst, *rest in by_kind.values()]


def findings(trace: Trace) -> list[Finding]:
    if trace.false_gap_cause:
        return []
    study = TraceIndex(trace)
    return run_rules(
        [break_down_idle(study, device) for device in study.devices], rank_waits(study)
    )
