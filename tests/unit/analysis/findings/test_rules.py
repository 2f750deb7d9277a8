"""The rules, on simulated jobs with planted faults."""

import random
from dataclasses import replace

import pytest

from gputop.analysis import findings
from gputop.analysis.findings.rule import Fault
from gputop.analysis.report import analyse
from gputop.model.capture import Device
from gputop.model.combined import combined
from gputop.present.report.paragraphs import text_blocks
from tests.support.simulated_jobs import PAGEABLE, Job, serving, training
from tests.support.traces import in_a_row, launched, trace


def kinds(recorded):
    return [finding.kind for finding in analyse(recorded).findings]


@pytest.mark.parametrize("calls", [True, False], ids=["calls", "no calls"])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({}, []),
        ({"big": 4}, ["launch_bound"]),
        ({"big": 4, "item": True}, ["launch_bound"]),
        ({"item": True}, ["host_sync"]),
        ({"item": True, "big": 9000}, []),
        ({"load": 20_000}, ["host_gap"]),
        ({"load": 20_000, "item": True}, ["host_gap"]),
        ({"load": 1500}, []),
        ({"batch": PAGEABLE, "copy": 1500}, ["pageable_copy"]),
        ({"batch": PAGEABLE, "big": 9000}, []),
        ({"copy": 1500}, ["exposed_copy"]),
        ({"copy": 300}, []),
        ({"collective": "exposed"}, ["exposed_communication"]),
        ({"collective": "hidden"}, []),
        ({"blocks": 8}, ["small_grid"]),
        ({"blocks": 120}, []),
    ],
    ids=str,
)
def test_a_fault_is_named_and_its_near_miss_is_not(fault, expected, calls):
    assert kinds(training(**fault).trace(calls)) == expected


def test_findings_are_ranked_and_point_into_the_timeline():
    recorded = training(load=9000, blocks=4, big=3000, item=True).trace()
    report = analyse(recorded)
    grids, gaps = report.findings
    assert (grids.kind, gaps.kind) == ("small_grid", "host_gap")
    assert grids.stake_us > gaps.stake_us
    assert "gemm_bwd ran 4 blocks on 132 SMs" in grids.evidence[0]
    assert gaps.cause == "data_loading"
    start, end = (
        report.start_ns + round(us * 1000) for us in (gaps.at_us, gaps.at_us + gaps.duration_us)
    )
    assert (gaps.duration_us > 9000, ((recorded.start < end) & (recorded.end > start)).any()) == (
        True,
        False,
    )


NEW_RULE = """
from gputop.analysis.findings.rule import Fault, rule

@rule({kind!r}, "Novel", min_pct=40)
def find_novel(index, device):
    return Fault(index.span_ns(device) / 2, index.interval_ns(0), "It takes {{share}}", "wait", [])
"""


def add_rule_module(monkeypatch, folder, kind):
    (folder / f"extra_{kind}.py").write_text(NEW_RULE.format(kind=kind))
    monkeypatch.setattr(findings, "__path__", [*findings.__path__, str(folder)])


def test_a_new_finding_needs_only_its_own_file(monkeypatch, tmp_path):
    add_rule_module(monkeypatch, tmp_path, "novel")
    monkeypatch.setattr(findings, "RULES", findings.discover_rules())
    report = analyse(training().trace())
    (finding,), (block, *_) = report.findings, text_blocks(report, "")
    assert (finding.kind, finding.message) == ("novel", "It takes 50%: wait.")
    assert block.title.startswith("1. Novel")
    assert block.lines == [finding.summary, "Try: Wait."] == ["It takes 50%.", "Try: Wait."]


def test_two_rules_cannot_share_a_kind(monkeypatch, tmp_path):
    add_rule_module(monkeypatch, tmp_path, "host_sync")
    with pytest.raises(ValueError, match="host_sync"):
        findings.discover_rules()


def test_findings_of_equal_stake_keep_their_order(monkeypatch):
    def find_same_fault(index, device):
        return Fault(index.span_ns(device), index.interval_ns(0), "It is slow", "wait", [])

    rules = [replace(rule, find=find_same_fault) for rule in findings.RULES if not rule.is_limit]
    monkeypatch.setattr(findings, "RULES", rules)
    assert kinds(training().trace()) == [rule.kind for rule in rules]


def test_the_holes_in_a_trace_of_collectives_alone_are_no_fault():
    assert kinds(trace(in_a_row(["gemm_bwd"] * 9, gap=9_000_000))) == ["host_gap"]
    assert kinds(trace(in_a_row(["nccl"] * 9, gap=9_000_000), cupti_attached=True)) == []


def test_what_could_not_be_checked_is_said():
    report = analyse(training(blocks=8).trace(devices=()))
    assert (report.findings, "how many SMs" in report.notes[0]) == ([], True)
    report = analyse(training(big=4).trace(dropped=5))
    assert (report.findings, "lost events" in report.notes[0]) == ([], True)


@pytest.mark.parametrize("dropped", [0, 5])
def test_no_findings_is_said_only_if_they_were_looked_for(dropped):
    report = analyse(training().trace(dropped=dropped))
    assert report.findings_skipped == bool(dropped)
    assert ("No findings" in [each.title for each in text_blocks(report, "")]) == (not dropped)


def test_a_finding_on_a_shared_gpu_carries_that_doubt():
    (finding,) = analyse(training(load=20_000).trace(devices=(Device(0, shared=True),))).findings
    assert "the GPU is shared" in finding.message


def test_small_grids_that_run_side_by_side_are_no_fault():
    job = Job()
    for number in range(80):
        job.launch("k", 900, stream=number % 8, grid=(16, 1, 1))
    assert kinds(job.trace()) == []


def test_a_gap_up_to_the_end_of_a_capture_counts():
    assert kinds(training().trace(cupti_attached=True)) == ["host_gap"]
    assert kinds(training().trace(cupti_attached=True, unfinished=3)) == []


def test_waiting_for_requests_is_no_fault():
    report = analyse(serving(burst=9).trace())
    assert (report.findings, len(report.graphs), report.eager_us) == ([], 2, 2400)
    assert report.request_wait_us == pytest.approx(7 * 40_000, rel=0.01)
    assert kinds(serving(burst=1).trace(command="python -m vllm.entrypoints.api_server")) == []


@pytest.mark.parametrize(
    ("command", "serves"),
    [
        ("python /home/server/eval.py", False),
        ("python eval.py --mlflow-server x --backend vllm", False),
        ("python /opt/vllm/tools/convert.py", False),
        ("python observer.py", False),
        ("/usr/bin/python3.12 /usr/local/bin/vllm serve m", True),
        ("torchrun --nproc-per-node 2 api_server.py", True),
        ("python -u -m sglang.launch_server", True),
        ("VLLM::EngineCore", True),
        ("./llama-server -m model.gguf", True),
    ],
)
def test_only_the_programs_own_name_makes_it_a_server(command, serves):
    assert kinds(serving(burst=1).trace(command=command)) == ([] if serves else ["host_gap"])


def test_a_hadamard_transform_is_no_optimizer():
    assert kinds(serving(burst=9, kernel="fast_hadamard_transform_kernel").trace()) == []


def test_no_findings_says_where_the_time_goes_and_what_was_checked():
    block, *_ = text_blocks(analyse(training(copy=300).trace()), "")
    assert block.lines[0].startswith("GPU time is 79% matmul, 13% ")
    assert "exposed copy, about 8%" in block.lines[1]
    assert "fp32 matmul" in block.lines[2] and block.lines[2].count("host gap") == 1


def test_work_that_was_launched_in_time_is_not_launch_bound():
    events = [e for n in range(99) for e in launched("k", 2 * n, 5000 + 10 * n, 4)]
    report = analyse(trace(events))
    assert (report.findings, "is idle for 60%" in report.notes[0]) == ([], True)


def test_a_loop_that_replays_graphs_is_no_server():
    assert kinds(serving(burst=1).trace()) == ["host_gap"]
    assert kinds(serving(burst=4, graphs=1).trace()) == ["host_gap"]
    assert kinds(serving(burst=9, kernel="attention_bwd").trace()) == ["host_gap"]


def ranks(late, count=4, skew_us=0, missed=0, per_host=1, **info):
    """`late` gives the ranks that compute for longer in a step. `skew_us` is between hosts."""
    traces, rng = [], random.Random(0)
    ends = [10_000 * step + rng.randrange(500) for step in range(1, 13)]
    for rank in range(count):
        events, host = [], rank // per_host
        for step, end in list(enumerate(ends))[missed * (rank == 1) :]:
            collective, end = 200 if rank in late(step) else 3000, end + skew_us * host
            events.append(("gemm_bwd", (end - 9400) * 1000, (9400 - collective) * 1000))
            events.append(("ncclDevKernel_AllReduce", (end - collective) * 1000, collective * 1000))
        traces.append(trace(events, rank=rank, pid=100 + rank, host=f"n{host}", **info))
    return analyse(combined(traces))


@pytest.mark.parametrize(
    "more", [{}, {"count": 2}, {"skew_us": 23_000}, {"skew_us": 5_000_000}, {"missed": 2}], ids=str
)
def test_a_straggler_is_named_in_place_of_the_waiting_that_it_causes(more):
    (finding,) = ranks(lambda step: [1], **more).findings
    assert (finding.kind, finding.label) == ("straggler", "rank 1")
    assert "The most is in gemm_bwd (9.2 ms a call against 6.4 ms)" in finding.evidence[2]


@pytest.mark.parametrize("count", [2, 4])
def test_a_straggler_among_some_of_a_jobs_ranks_is_named_if_it_ends_with_them(count):
    (finding,) = ranks(lambda step: [1], count, per_host=count, world_size=16).findings
    assert (finding.kind, finding.label) == ("straggler", "rank 1")


@pytest.mark.parametrize("count", [2, 4])
def test_ranks_that_take_turns_have_no_straggler(count):
    assert [f.kind for f in ranks(lambda step: [step % count], count).findings] == [
        "exposed_communication"
    ]


@pytest.mark.parametrize("more", [{}, {"per_host": 4, "skew_us": 23_000}], ids=str)
def test_two_stragglers_do_not_hide_each_other(more):
    assert "rank 2 and rank 5" in ranks(lambda step: [2, 5], count=8, **more).findings[0].message


def test_a_slow_host_is_named_if_its_collectives_end_with_the_others():
    (finding,) = ranks(lambda step: [2, 3], per_host=2, skew_us=100).findings
    assert (finding.kind, "rank 2 and rank 3" in finding.message) == ("straggler", True)


@pytest.mark.parametrize("skew_us", [1000, 23_000])
def test_ranks_that_only_keep_step_with_the_others_may_be_a_group_of_their_own(skew_us):
    (finding,) = ranks(lambda step: [2, 3], per_host=2, skew_us=skew_us).findings
    assert finding.kind == "exposed_communication"
