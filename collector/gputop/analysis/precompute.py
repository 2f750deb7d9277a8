"""Starts the slowest analyses of a large trace on several CPUs. numpy lets go of the GIL."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.findings import apply_rules
from gputop.analysis.host.scopes import kernel_sequences, scope_totals
from gputop.base.suppress import log_errors
from gputop.formats.parallel import limits
from gputop.model.trace import EventKind

logger = logging.getLogger(__name__)

MIN_EVENTS = 500_000  # fewer are analysed in under a quarter of a second
_THREAD_BYTES_PER_EVENT = 40


@contextmanager
def precompute(index: TraceIndex) -> Iterator[None]:
    """Fill the index's cache beside the block, which computes whatever it does not find there.

    The threads keep to the readers' limits on CPUs and memory.
    """
    event_count = len(index.trace) + len(index.trace.host or ())
    wanted = limits.MAX_READERS if event_count >= MIN_EVENTS else 1
    if (count := limits.count_readers(wanted, event_count * _THREAD_BYTES_PER_EVENT)) < 2:
        yield
        return
    pool = ThreadPoolExecutor(count - 1, "analysis")
    try:
        with log_errors(logger, "start a thread", RuntimeError):
            pool.submit(scope_totals, index, EventKind.OPERATOR)
            pool.submit(scope_totals, index, EventKind.RANGE)
            if not index.trace.false_gap_cause:  # or else the report has no findings
                for device in reversed(index.events_by_device):  # the block begins with the first
                    pool.submit(apply_rules, index, device)
            pool.submit(kernel_sequences, index)
        yield
    finally:
        pool.shutdown(cancel_futures=True)
