"""The lines at which real graphs were captured, in jobs under `gputop run`."""

import json
import subprocess
from collections import Counter

import pytest

from gputop.stacks.frames import find_module
from tests.gpu.rig import JOBS as JOB_FOLDER
from tests.gpu.rig import PYTHON, paused_jobs
from tests.gpu.test_lines import capture, shares
from tests.support.python_jobs import line_text
from tests.support.tracing import trace_of


@pytest.fixture(scope="module")
def jobs():
    names = "graphed-both", "graphed-compiled", "decode", "rebuild"
    with paused_jobs(*names, prefix=["gputop", "run", "--"]) as started:
        yield started


def describe(trace, row):
    site = trace.stacks[trace.stack[row]]
    place = line_text(site), find_module(site.frames), site.is_backward
    return *place, site.operator and (site.operator.name, site.operator.is_later_launch)


def test_each_node_has_the_site_that_its_kernel_has_when_run_eagerly(jobs):
    job = jobs["graphed-both"]
    for _ in range(2):
        trace = trace_of(job, "steps 1", seconds=0.1)
        eager, nodes = Counter(), Counter()
        for row in range(len(trace)):
            (nodes if trace.graph[row] else eager)[describe(trace, row)] += 1
        print(*nodes.items(), "only eager:", eager - nodes, "only nodes:", nodes - eager, sep="\n")
        print(trace.names)
        assert nodes.total() > 20
        # Triton's kernel is in no operator, and each replay first sets the random generator.
        assert [site[0] for site in (nodes - eager).elements()] == ["graph.replay()"]
        assert {site[0] for site in eager - nodes} <= {"count[(1,)](counter)", "graph.replay()"}
    job.finish()


def assert_at_the_decoders_lines(report):
    found = shares(report)
    assert found.get("graph.replay()", 0) < 1
    assert sum(share for text, share in found.items() if text and "functional." in text) > 80


def test_a_decoder_that_is_captured_late(jobs):
    assert_at_the_decoders_lines(capture(jobs["decode"]))
    jobs["decode"].finish()


def test_a_job_that_builds_graphs_between_and_during_captures(jobs):
    job = jobs["rebuild"]
    job.order("resume")
    assert all(len(trace_of(job, seconds=0.15)) for _ in range(15))
    job.finish()


def test_torch_compile_with_its_own_graphs(jobs):
    found = shares(capture(jobs["graphed-compiled"]))
    assert found["output = network(batch)"] > 85
    assert found.get(None, 0) < 5
    jobs["graphed-compiled"].finish()


def test_a_graph_that_is_built_inside_the_window():
    command = "run", "--capture", "--json", "--", PYTHON, JOB_FOLDER / "decode.py"
    ran = subprocess.run(["gputop", *command], input="steps 200\n", capture_output=True, text=True)
    report = json.loads(ran.stdout[ran.stdout.index("{") :])["captures"][0]["report"]
    assert_at_the_decoders_lines(report)
