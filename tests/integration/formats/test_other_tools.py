"""Our saved captures, in Perfetto's trace processor and in Holistic Trace Analysis."""

import gzip
import json
import re
from random import Random

import numpy as np
import pytest

from gputop.formats.chrome.saved import load_capture
from gputop.formats.chrome.writer import save_trace
from gputop.formats.read import read
from gputop.model.trace import EventKind
from tests.support.hta import kernels_by_hta_rank, needs_hta
from tests.support.overlaps import tangled_trace
from tests.support.paths import DATA
from tests.support.perfetto import needs_perfetto, query_perfetto
from tests.support.traces import launched, trace

COUNTS = "select count(*) as events, sum(category = 'kernel') as kernels, sum(dur) as ns from slice"
ERRORS = "select name, value from stats where value > 0 and severity != 'info'"


def counts(saved):
    parts = [part for part in (saved, saved.host) if part]
    total_ns = sum(int(np.sum(part.end - part.start)) for part in parts)
    return [(sum(map(len, parts)), int((saved.kind == EventKind.KERNEL).sum()), total_ns)]


@needs_perfetto
def test_perfetto_keeps_every_event(tmp_path):
    real = [DATA / "captures/decode.json.gz", DATA / "captures/train.json.gz"]
    deep = [("range", n, 2000 - 2 * n, {"kind": EventKind.RANGE}) for n in range(600)]
    traces = [*map(load_capture, real), trace([("k", 0, 1), *deep])]
    traces += [tangled_trace(Random(seed), 300) for seed in range(12)]
    paths = [save_trace(each, tmp_path / f"{n}.json.gz").path for n, each in enumerate(traces)]
    assert query_perfetto(paths, COUNTS, ERRORS) == [[counts(each), []] for each in traces]


@needs_perfetto
def test_perfetto_links_a_call_to_a_kernel_that_begins_early(tmp_path):
    events = launched("gemm", 0, 10, 100) + launched("norm", 2, 90, 100)
    path = save_trace(trace(events), tmp_path / "t.json").path
    query = "select s.name as name from flow join slice s on s.id = slice_in order by s.ts"
    assert query_perfetto([path], query) == [[[("gemm",), ("norm",)]]]


def capture_two(machine, variables):
    """Capture two jobs into a folder. Return it, and each job's file and count of kernels."""
    jobs = [machine.job(**each) for each in variables]
    for job in jobs:
        job.order("train")
    (folder := machine.folder / "ranks").mkdir()
    result = machine.json("capture", *(job.pid for job in jobs), "-o", "ranks/t.json.gz")
    return folder, [(each["file"], each["report"]["kernel_count"]) for each in result["captures"]]


def stated_rank(path):
    with gzip.open(path, "rt") as file:
        text = file.read()
    rank = json.loads(text)["distributedInfo"]["rank"]
    assert re.search(r'"rank":\s+(\d+)', text)[1] == str(rank)  # which is how HTA finds it
    return rank


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [([{}, {}], [0, 1]), ([{"RANK": "5"}, {"RANK": "4"}], [5, 4]), ([{"RANK": "3"}] * 2, [0, 1])],
)
def test_each_file_of_a_capture_has_its_own_rank(machine, variables, ranks):
    folder, files = capture_two(machine, variables)
    assert [stated_rank(file) for file, _ in files] == ranks
    assert [each.info.rank for each in read([folder])] == [None, None]


def test_a_capture_of_some_ranks_keeps_the_size_of_their_job(machine):
    folder, _ = capture_two(machine, [{"RANK": rank, "WORLD_SIZE": "8"} for rank in "01"])
    assert [each.info.world_size for each in read([folder])] == [8, 8]


@needs_hta
def test_hta_loads_two_processes_as_two_ranks(machine):
    folder, files = capture_two(machine, [{}, {}])
    assert kernels_by_hta_rank(folder) == {rank: count for rank, (_, count) in enumerate(files)}
