"""Links the nodes of a backward pass in a Kineto trace to the operators that made them."""

import re
from collections import Counter, defaultdict
from functools import lru_cache

import numpy as np

from gputop.formats.chrome.operator_args import NO_SEQUENCE, OperatorArgs
from gputop.model.trace import EventKind, Trace

NODE_PREFIX = "autograd::engine::evaluate_function: "  # of the wrapper around a node
ACCUMULATE_GRAD = "torch::autograd::AccumulateGrad"  # the node of a parameter; it has no number
_MAX_THREADS_PER_NUMBER = 16


@lru_cache(maxsize=4096)
def _stem(name: str) -> str:
    """Return "softmax" for both "aten::_softmax" and "SoftmaxBackward0"."""
    return re.sub(r"Backward\d*$|[_ ]", "", name.rpartition(":")[2]).lower()


def _best_threads(votes: Counter[int], min_votes: int) -> set[int]:
    most = max(min_votes, *votes.values())
    return {thread for thread, count in votes.items() if count == most}


def find_forward_rows(host: Trace, args: OperatorArgs) -> dict[int, list[int]]:
    """Return for the row of each node those of the operators that may have made it.

    Each thread counts its own sequence numbers, and a node names its forward thread by a number
    that occurs nowhere else. So that is the thread whose operators' names fit its nodes best.
    Threads that run the same code fit equally well, and give a row each.
    """
    rows = np.flatnonzero(host.kind == EventKind.OPERATOR)
    rows = rows[np.asarray(args.sequences)[host.correlation[rows]] != NO_SEQUENCE]
    columns = (rows, host.thread[rows], host.name[rows], host.correlation[rows])
    makers: dict[int, dict[int, tuple[int, str]]] = defaultdict(dict)  # by number, then thread
    votes: dict[int, Counter[int]] = defaultdict(Counter)
    nodes = []
    for row, thread, name, args_row in zip(*(column.tolist() for column in columns), strict=True):
        by_thread, stem = makers[args.sequences[args_row]], _stem(host.names[name])
        if not (forward_thread := args.forward_threads[args_row]):
            by_thread[thread] = row, stem  # of several operators with one number, the last
            if len(by_thread) > _MAX_THREADS_PER_NUMBER:
                del by_thread[next(iter(by_thread))]
        elif by_thread:
            nodes.append((row, forward_thread, list(by_thread.items())))
            for candidate, (_, maker_stem) in by_thread.items():
                votes[forward_thread][candidate] += maker_stem == stem
    min_votes = int(sum(map(len, votes.values())) > 1)  # with one pairing there is no doubt
    threads = {number: _best_threads(counts, min_votes) for number, counts in votes.items()}
    return {
        row: [maker for thread, (maker, _) in candidates if thread in threads[forward_thread]]
        for row, forward_thread, candidates in nodes
    }
