"""Groups a trace's GPU events by where they come from, for every table of source code to sum."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np

from gputop.analysis.core.index import TraceIndex, cached_on_index
from gputop.kernels.names import fused_operators
from gputop.model.stacks import NO_STACK, Frame, Operator, Site
from gputop.stacks.frames import find_line, find_module, is_in_optimizer

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Origin:
    """The events of one name that were launched at one site."""

    site_id: int
    name_id: int
    site: Site
    line: Frame | None  # the user's
    inner_line: Frame | None  # a library's, under it
    module: str | None
    layer: str | None
    is_forward: bool  # in a module, or at a line that also has backward work
    operator: Operator | None
    gpu_ns: int
    count: int
    example: int  # an event


@cached_on_index
def find_origins(index: TraceIndex) -> list[Origin]:
    """Return the origins of all GPU events, costliest first, or none if no event has a site."""
    trace = index.trace
    if trace.stack is None or not trace.stack.any():
        return []

    @cache
    def describe(site_id: int) -> tuple[Site, Frame | None, Frame | None, str | None, str | None]:
        site = trace.stacks[site_id]
        line, inner_line = find_line(site.frames) if site.frames else (None, None)
        return site, line, inner_line, *find_module(site.frames)

    used = map(describe, np.unique(trace.stack).tolist())
    backward_lines = {line for site, line, *_ in used if site.is_backward}

    @cache
    def is_forward(site_id: int) -> bool:
        site, line, _, module, _ = describe(site_id)
        if site_id == NO_STACK or site.is_backward or is_in_optimizer(site.frames):
            return False
        return module is not None or line in backward_lines

    keys, inverse, counts = np.unique(
        trace.stack.astype(np.int64) << 32 | trace.name, return_inverse=True, return_counts=True
    )
    gpu_ns = np.bincount(inverse, index.duration_ns).astype(np.int64)
    examples = np.argsort(inverse, kind="stable")[np.cumsum(counts) - (counts + 1) // 2]
    origins = []
    for key, ns, count, example in np.transpose((keys, gpu_ns, counts, examples)).tolist():
        site_id, name_id = divmod(key, 1 << 32)
        described = describe(site_id)
        fused = fused_operators(trace.names[name_id])
        operator = Operator(f"compiled: {fused}") if fused else described[0].operator
        details = *described, is_forward(site_id), operator
        origins.append(Origin(site_id, name_id, *details, ns, count, example))
    return sorted(origins, key=lambda origin: -origin.gpu_ns)


def total_ns(origins: Iterable[Origin]) -> int:
    return sum(origin.gpu_ns for origin in origins)


def group_origins(
    origins: Iterable[Origin], key: Callable[[Origin], Key]
) -> list[tuple[Key, list[Origin]]]:
    """Return each key with its origins, costliest first."""
    groups = defaultdict(list)
    for origin in origins:
        groups[key(origin)].append(origin)
    return sorted(groups.items(), key=lambda group: -total_ns(group[1]))
