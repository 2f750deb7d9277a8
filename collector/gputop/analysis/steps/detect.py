"""Finds where a job's steps begin, from the names of its kernels alone.

A kernel that runs once in each step cuts the trace into pieces with the same contents. So may
one that runs once in each layer, or once in ten steps; the rules below choose among those.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.model.trace import Array, EventKind

MIN_STEPS = 3
OPTIMIZER_RE = re.compile(r"adam|sgd|lamb_|adagrad|optimi[sz]er|multi_tensor_apply", re.I)
_TRANSFER_RE = re.compile(r"HtoD|DtoH")
_MIN_AGREEMENT = 0.85
_MIN_MULTI_ANCHOR_AGREEMENT = 0.97  # where the anchor runs more than once in a step
_MAX_ANCHORS_PER_STEP = 8
_MIN_STABLE_TOKENS = 3
_MAX_COUNTS_TRIED = 12
_MAX_SEGMENTS_COMPARED = 64
_MAX_LAYERS, _MAX_KERNELS_PER_LAYER = 128, 200
_SIGNIFICANT_FRACTION = (
    0.25  # of one piece: more kernels than this are a part of the model, not an aside
)


@dataclass(frozen=True)
class _Segmentation:
    places: Array
    typical: Array  # how often each token is in a piece
    size: float  # how many tokens it has
    agreement: float  # from 0 to 1. One odd step in five does not count against the rest
    exactness: float  # the same, of all
    framed: bool  # whether the pieces, though kernels vary with shapes, have one frame and size


class _LaunchSequence:
    """One GPU's launches, by name. A graph launch is one, so no step begins inside a graph."""

    def __init__(self, study: TraceIndex, device: int) -> None:
        events, trace = study.devices[device], study.trace
        self.events = events = events[study.is_launch_start[events]]
        self.graphs = trace.graph[events] != 0
        # Which of a graph's parallel branches starts first is chance, so its size names it.
        sizes = np.bincount(study.first)[events]
        keys = np.where(self.graphs, len(trace.names) + sizes, trace.name[events])
        _, self.firsts, self.all, self.counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        every = study.devices[device]
        worked = np.cumsum(study.length[every] * (trace.kind[every] == EventKind.KERNEL))
        self._ns_before = np.append(0, worked)[np.append(np.searchsorted(every, events), -1)]
        self.gaps, self.times = study.gap[events], trace.start[events]
        examples = events[self.firsts]
        self.optimizes = study.name_matches(OPTIMIZER_RE)[examples]
        # No layer of a model holds one of these.
        self.whole = (
            self.optimizes | study.name_matches(_TRANSFER_RE)[examples] | self.graphs[self.firsts]
        )

    def cut(self, places: Array) -> _Segmentation:
        chosen = np.unique(np.linspace(0, len(places) - 2, _MAX_SEGMENTS_COMPARED).astype(int))
        pieces = (self.all[places[n] : places[n + 1]] for n in chosen.tolist())
        contents = np.array([np.bincount(piece, minlength=len(self.counts)) for piece in pieces])
        typical = np.median(contents, 0)
        alike = np.minimum(contents, typical).sum(1) / np.maximum(contents, typical).sum(1)
        sizes, steady = contents.sum(1), (contents == typical).all(0) & (typical > 0)
        framed = (
            steady.sum() >= _MIN_STABLE_TOKENS
            and np.ptp(sizes) <= _SIGNIFICANT_FRACTION * sizes.min()
        )
        agreement = np.sort(alike)[len(alike) // 5 :].mean()
        return _Segmentation(
            places, typical, float(np.median(sizes)), agreement, alike.mean(), bool(framed)
        )

    def _fills(self, cut: _Segmentation) -> bool:
        """Whether it accounts for much of the trace, in events and in time."""
        ns = self._ns_before[cut.places[-1]] - self._ns_before[cut.places[0]]
        most = 2 * len(cut.places) * cut.size >= len(self.all)
        return bool(most and ns >= _SIGNIFICANT_FRACTION * self._ns_before[-1])

    def cuts(self) -> list[_Segmentation]:
        """Those whose pieces agree and fill most of the trace, from the fewest pieces up."""
        counts, shared = np.unique(self.counts[self.counts >= MIN_STEPS], return_counts=True)
        # The rarest, and those that most kernels have: most run once in a step, or once in a layer.
        counts = np.union1d(counts[:_MAX_COUNTS_TRIED], counts[np.argsort(-shared)[:4]])
        anchors = [self.graphs] if self.graphs.sum() >= MIN_STEPS else []
        for count in counts.tolist():
            tokens = np.flatnonzero(self.counts == count)
            anchors += [self.all == t for t in tokens[np.argsort(self.firsts[tokens])[:2]].tolist()]
        found = []
        for places in map(np.flatnonzero, anchors):
            for runs in range(1, min(_MAX_ANCHORS_PER_STEP, len(places) // MIN_STEPS) + 1):
                cut = self.cut(places[::runs])
                least = _MIN_MULTI_ANCHOR_AGREEMENT if runs > 1 else _MIN_AGREEMENT
                if cut.agreement >= least or (cut.framed and runs == 1):
                    found += [cut] * self._fills(cut)
                    break
        return sorted(found, key=lambda cut: len(cut.places))


def _should_replace(tokens: _LaunchSequence, best: _Segmentation, other: _Segmentation) -> bool:
    """`other` has at least as many pieces."""
    if other.size > best.size / 1.5:
        lead = other.exactness - best.exactness
        return lead > 0.001 or (lead >= -0.001 and len(other.places) > len(best.places))
    # What the long pieces have beyond their short ones may be a log line now and then.
    extra = best.typical * (other.typical == 0)
    first, last = best.places[[0, -1]]
    short_ones = ((other.places >= first) & (other.places < last)).sum() / (len(best.places) - 1)
    beyond = extra.sum()
    if beyond >= short_ones:  # or in every short one, kernels that vary with shapes
        beyond = min(beyond, (last - first) / (len(best.places) - 1) - short_ones * other.size)
    return bool(beyond < _SIGNIFICANT_FRACTION * other.size and not extra[tokens.optimizes].any())


def _segments_are_layers(tokens: _LaunchSequence, cut: _Segmentation) -> bool:
    """Whether the pieces are a model's layers, in a trace of one or two steps."""
    rare = (cut.typical == 0) & (tokens.counts < MIN_STEPS)
    if rare[tokens.optimizes].any() and not cut.typical[tokens.optimizes].any():
        return bool(len(cut.places) <= 2 * _MAX_LAYERS)
    if cut.typical[tokens.whole].any() or cut.size > _MAX_KERNELS_PER_LAYER:
        return False
    passes = 2 if (tokens.counts[rare] == 2).sum() > 1 else 1
    places = np.flatnonzero(rare[tokens.all])
    if len(cut.places) > passes * _MAX_LAYERS or not len(places):
        return False
    # A model has a beginning and an end. What runs only at the start is a job's setting up.
    around = places[0] < cut.places[0] and places[-1] > cut.places[-1]
    between = rare[tokens.whole].any() or passes == 2 or rare.sum() >= 2 * _MIN_STABLE_TOKENS
    much = len(places) >= passes * _SIGNIFICANT_FRACTION * cut.size
    return bool(around or (between and much and places[-1] > cut.places[0]))


def _regroup_by_pauses(tokens: _LaunchSequence, cut: _Segmentation) -> _Segmentation:
    """A step of nothing but like layers shows by the pause after it. A loader's pauses do not."""
    idle = np.maximum.reduceat(tokens.gaps, cut.places)[:-1]
    usual = np.median(np.diff(tokens.times[cut.places]))
    pauses = np.flatnonzero((idle > 10 * np.median(idle)) & (idle > usual))
    apart = np.unique(np.diff(pauses))
    if cut.typical[tokens.whole].any() or len(pauses) < MIN_STEPS or len(apart) > 1:
        return cut
    places = cut.places[pauses[0] % apart[0] :: apart[0]]
    return tokens.cut(places) if len(places) <= len(pauses) + 1 else cut


class StepBoundaries(NamedTuple):
    starts: Array  # the same event of each step
    steps: int  # how many the trace holds, with its edges
    ends_whole: bool  # whether the last of `starts` is followed by all of a step and no more


def find_step_boundaries(study: TraceIndex, device: int) -> StepBoundaries | None:
    tokens = _LaunchSequence(study, device)
    if not (cuts := tokens.cuts()):
        return None
    best = cuts[0]
    for other in cuts[1:]:
        best = other if _should_replace(tokens, best, other) else best
    if _segments_are_layers(tokens, best := _regroup_by_pauses(tokens, best)):
        return None
    head, tail = (
        np.bincount(edge, minlength=len(tokens.counts))
        for edge in (tokens.all[: best.places[0]], tokens.all[best.places[-1] :])
    )
    spare = np.minimum(head + tail, 2 * best.typical).sum() / best.typical.sum()
    steps = len(best.places) - 1 + int(spare + 0.1)
    # The end of a trace may cut a graph launch, which its token does not show.
    whole = (tail >= best.typical).all() and tail.sum() <= (1 + _SIGNIFICANT_FRACTION) * best.size
    whole &= not tokens.graphs[-1]
    return (
        StepBoundaries(tokens.events[best.places], steps, bool(whole))
        if steps >= MIN_STEPS
        else None
    )
