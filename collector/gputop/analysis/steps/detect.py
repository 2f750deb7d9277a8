"""Finds where a job's steps begin, from the names of its kernels alone.

A kernel that runs once in each step cuts the trace into pieces with the same contents. So may
one that runs once in each layer, or once in ten steps; the rules below choose among those.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gputop.analysis.core.index import Study
from gputop.model.trace import KERNEL, Array

FEWEST_STEPS = 3
OPTIMIZER = re.compile(r"adam|sgd|lamb_|adagrad|optimi[sz]er|multi_tensor_apply", re.I)
_TRANSFER = re.compile(r"HtoD|DtoH")
_LEAST_AGREEMENT = 0.85
_LEAST_FOR_SEVERAL = 0.97  # where the anchor runs more than once in a step
_MOST_RUNS_IN_A_STEP = 8
_FEWEST_IN_A_FRAME = 3
_COUNTS_TRIED = 12
_PIECES_COMPARED = 64
_MOST_LAYERS, _MOST_IN_A_LAYER = 128, 200
_MUCH = 0.25  # of one piece: more kernels than this are a part of the model, not an aside


@dataclass(frozen=True)
class _Cut:
    places: Array
    typical: Array  # how often each token is in a piece
    size: float  # how many tokens it has
    agreement: float  # from 0 to 1. One odd step in five does not count against the rest
    exactness: float  # the same, of all
    framed: bool  # whether the pieces, though kernels vary with shapes, have one frame and size


class _Tokens:
    """One GPU's launches, by name. A graph launch is one, so no step begins inside a graph."""

    def __init__(self, study: Study, device: int) -> None:
        events, trace = study.devices[device], study.trace
        self.events = events = events[study.opens[events]]
        self.graphs = trace.graph[events] != 0
        # Which of a graph's parallel branches starts first is chance, so its size names it.
        sizes = np.bincount(study.first)[events]
        keys = np.where(self.graphs, len(trace.names) + sizes, trace.name[events])
        _, self.firsts, self.all, self.counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        every = study.devices[device]
        worked = np.cumsum(study.length[every] * (trace.kind[every] == KERNEL))
        self._ns_before = np.append(0, worked)[np.append(np.searchsorted(every, events), -1)]
        self.gaps, self.times = study.gap[events], trace.start[events]
        examples = events[self.firsts]
        self.optimizes = study.named(OPTIMIZER)[examples]
        # No layer of a model holds one of these.
        self.whole = self.optimizes | study.named(_TRANSFER)[examples] | self.graphs[self.firsts]

    def cut(self, places: Array) -> _Cut:
        chosen = np.unique(np.linspace(0, len(places) - 2, _PIECES_COMPARED).astype(int))
        pieces = (self.all[places[n] : places[n + 1]] for n in chosen.tolist())
        contents = np.array([np.bincount(piece, minlength=len(self.counts)) for piece in pieces])
        typical = np.median(contents, 0)
        alike = np.minimum(contents, typical).sum(1) / np.maximum(contents, typical).sum(1)
        sizes, steady = contents.sum(1), (contents == typical).all(0) & (typical > 0)
        framed = steady.sum() >= _FEWEST_IN_A_FRAME and np.ptp(sizes) <= _MUCH * sizes.min()
        agreement = np.sort(alike)[len(alike) // 5 :].mean()
        return _Cut(places, typical, float(np.median(sizes)), agreement, alike.mean(), bool(framed))

    def _fills(self, cut: _Cut) -> bool:
        """Whether it accounts for much of the trace, in events and in time."""
        ns = self._ns_before[cut.places[-1]] - self._ns_before[cut.places[0]]
        most = 2 * len(cut.places) * cut.size >= len(self.all)
        return bool(most and ns >= _MUCH * self._ns_before[-1])

    def cuts(self) -> list[_Cut]:
        """Those whose pieces agree and fill most of the trace, from the fewest pieces up."""
        counts, shared = np.unique(self.counts[self.counts >= FEWEST_STEPS], return_counts=True)
        # The rarest, and those that most kernels have: most run once in a step, or once in a layer.
        counts = np.union1d(counts[:_COUNTS_TRIED], counts[np.argsort(-shared)[:4]])
        anchors = [self.graphs] if self.graphs.sum() >= FEWEST_STEPS else []
        for count in counts.tolist():
            tokens = np.flatnonzero(self.counts == count)
            anchors += [self.all == t for t in tokens[np.argsort(self.firsts[tokens])[:2]].tolist()]
        found = []
        for places in map(np.flatnonzero, anchors):
            for runs in range(1, min(_MOST_RUNS_IN_A_STEP, len(places) // FEWEST_STEPS) + 1):
                cut = self.cut(places[::runs])
                least = _LEAST_FOR_SEVERAL if runs > 1 else _LEAST_AGREEMENT
                if cut.agreement >= least or (cut.framed and runs == 1):
                    found += [cut] * self._fills(cut)
                    break
        return sorted(found, key=lambda cut: len(cut.places))


def _better(tokens: _Tokens, best: _Cut, other: _Cut) -> bool:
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
    return bool(beyond < _MUCH * other.size and not extra[tokens.optimizes].any())


def _only_layers(tokens: _Tokens, cut: _Cut) -> bool:
    """Whether the pieces are a model's layers, in a trace of one or two steps."""
    rare = (cut.typical == 0) & (tokens.counts < FEWEST_STEPS)
    if rare[tokens.optimizes].any() and not cut.typical[tokens.optimizes].any():
        return bool(len(cut.places) <= 2 * _MOST_LAYERS)
    if cut.typical[tokens.whole].any() or cut.size > _MOST_IN_A_LAYER:
        return False
    passes = 2 if (tokens.counts[rare] == 2).sum() > 1 else 1
    places = np.flatnonzero(rare[tokens.all])
    if len(cut.places) > passes * _MOST_LAYERS or not len(places):
        return False
    # A model has a beginning and an end. What runs only at the start is a job's setting up.
    around = places[0] < cut.places[0] and places[-1] > cut.places[-1]
    between = rare[tokens.whole].any() or passes == 2 or rare.sum() >= 2 * _FEWEST_IN_A_FRAME
    much = len(places) >= passes * _MUCH * cut.size
    return bool(around or (between and much and places[-1] > cut.places[0]))


def _by_pauses(tokens: _Tokens, cut: _Cut) -> _Cut:
    """A step of nothing but like layers shows by the pause after it. A loader's pauses do not."""
    idle = np.maximum.reduceat(tokens.gaps, cut.places)[:-1]
    usual = np.median(np.diff(tokens.times[cut.places]))
    pauses = np.flatnonzero((idle > 10 * np.median(idle)) & (idle > usual))
    apart = np.unique(np.diff(pauses))
    if cut.typical[tokens.whole].any() or len(pauses) < FEWEST_STEPS or len(apart) > 1:
        return cut
    places = cut.places[pauses[0] % apart[0] :: apart[0]]
    return tokens.cut(places) if len(places) <= len(pauses) + 1 else cut


class Repeats(NamedTuple):
    starts: Array  # the same event of each step
    steps: int  # how many the trace holds, with its edges
    ends_whole: bool  # whether the last of `starts` is followed by all of a step and no more


def find_repeats(study: Study, device: int) -> Repeats | None:
    tokens = _Tokens(study, device)
    if not (cuts := tokens.cuts()):
        return None
    best = cuts[0]
    for other in cuts[1:]:
        best = other if _better(tokens, best, other) else best
    if _only_layers(tokens, best := _by_pauses(tokens, best)):
        return None
    head, tail = (
        np.bincount(edge, minlength=len(tokens.counts))
        for edge in (tokens.all[: best.places[0]], tokens.all[best.places[-1] :])
    )
    spare = np.minimum(head + tail, 2 * best.typical).sum() / best.typical.sum()
    steps = len(best.places) - 1 + int(spare + 0.1)
    # The end of a trace may cut a graph launch, which its token does not show.
    whole = (tail >= best.typical).all() and tail.sum() <= (1 + _MUCH) * best.size
    whole &= not tokens.graphs[-1]
    return (
        Repeats(tokens.events[best.places], steps, bool(whole)) if steps >= FEWEST_STEPS else None
    )
