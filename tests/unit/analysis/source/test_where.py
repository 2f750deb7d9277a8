"""The line that a finding points at, on simulated jobs with planted faults."""

import numpy as np
import pytest

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.report import analyse
from gputop.analysis.source.where import locate_launches
from gputop.model.stacks import Operator, Site
from gputop.model.trace import EventKind
from tests.support.planted_sites import launches, library_line, user_line, with_sites
from tests.support.simulated_jobs import PAGEABLE, training

DTOH, SYNC = "Memcpy DtoH (Device -> Pinned)", "cudaStreamSynchronize"
PLANTED = Site((user_line(7, "the_fault()"),))
INNOCENT = dict.fromkeys(["gemm_bwd", "norm0", "norm1", "norm2", "other"], Site((user_line(99),)))


def blamed(recorded, kind, *names):
    """Return the line of the only finding, with the events of these names at the planted line."""
    (finding,) = analyse(with_sites(recorded, INNOCENT | dict.fromkeys(names, PLANTED))).findings
    assert finding.kind == kind
    return finding.where and (finding.where.line, finding.where.text, finding.where.share_pct)


@pytest.mark.parametrize(("calls", "name"), [(True, DTOH), (False, DTOH), (True, SYNC)])
def test_a_host_sync_is_at_the_line_of_its_copy_or_of_its_wait(calls, name):
    recorded = training(item=True).trace(calls)
    assert blamed(recorded, "host_sync", name) == (7, "the_fault()", 100)
    assert blamed(recorded, "host_sync") is None


def test_a_pageable_copy_is_at_its_own_line():
    recorded = training(batch=PAGEABLE, copy=1500).trace()
    assert blamed(recorded, "pageable_copy", PAGEABLE) == (7, "the_fault()", 100)
    assert blamed(recorded, "pageable_copy") is None


def loading(*frames, **info):
    """Return a job with frames on the host, each a name, µs into every load, µs and a thread."""
    job = training(load=20_000)
    job.events += [
        (name, start + at_us * 1000, length_us * 1000, {"kind": EventKind.FRAME, "stream": thread})
        for start in [event[1] for event in job.events if event[0] == "DataLoader"][1:]
        for name, at_us, length_us, thread in frames
    ]
    return job.trace(**info)


def test_a_host_gap_is_at_the_line_of_most_samples_in_it():
    in_gap = [("load", at_us, 1, 1) for at_us in (8000, 10_000, 12_000)] + [("other", 14_000, 1, 1)]
    while_busy = [("other", at_us, 1, 1) for at_us in range(100, 1000, 100)]
    recorded = loading(*in_gap, *while_busy, cupti_version=130000)
    assert blamed(recorded, "host_gap", "load") == (7, "the_fault()", 75)


def test_a_host_gap_with_no_samples_in_it_has_no_line():
    assert blamed(loading(("load", 100, 1, 1), cupti_version=130000), "host_gap", "load") is None


def test_in_pytorchs_trace_a_host_gap_is_at_the_innermost_frame_of_the_thread_that_launches():
    recorded = loading(("other", 0, 20_500, 1), ("load", 1, 20_400, 1), ("other", 2, 20_300, 2))
    assert blamed(recorded, "host_gap", "load") == (7, "the_fault()", 100)


def locate(*weighted):
    index = TraceIndex(launches(*((site, 1) for site, _ in weighted)))
    return locate_launches(index, np.arange(len(weighted)), np.array([w for _, w in weighted]))


def test_there_is_no_line_where_most_of_the_weight_has_none():
    assert locate((PLANTED, 51), (Site(), 49)).share_pct == 51
    assert locate((PLANTED, 49), (Site(), 30), (Site(operator=Operator("aten::mm")), 21)) is None
    assert locate((PLANTED, 0)) is None


def test_a_line_weighs_as_all_its_sites_and_is_described_by_the_heaviest_work_under_it():
    heavy, light = ((library_line(line), user_line(7)) for line in (1, 2))
    where = locate(
        (INNOCENT["other"], 40),
        (Site(light, Operator("aten::add")), 25),
        (Site(heavy, Operator("aten::mm"), True), 20),
        (Site(heavy, Operator("aten::sum"), True), 15),
    )
    assert (where.line, where.share_pct, where.inner) == (7, 60, library_line(1))
    assert (where.operator, where.in_forward, where.in_backward) == ("aten::mm", False, True)
