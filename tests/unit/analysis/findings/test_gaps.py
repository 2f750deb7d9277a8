"""The causes of host gaps, and gaps that are not the host's."""

import dataclasses
import gzip
import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from gputop.analysis.report import analyse
from gputop.formats.read import read
from gputop.model.capture import HostSample
from gputop.model.combined import combined
from gputop.model.stacks import Frame, Site, StackTableBuilder
from gputop.model.trace import EventKind
from gputop.stacks.frames import GARBAGE_COLLECTOR
from tests.support.chrome_files import document, kernel, on_host, opened, python_call
from tests.support.paths import DATA
from tests.support.simulated_jobs import training
from tests.support.traces import EPOCH, trace

MS = 1_000_000
PACKAGES = "/home/ml/.venv/lib/python3.12/site-packages"
MAIN = Frame("main", "/home/ml/train.py", 9, text="work()")
LOADER = Frame("_BaseDataLoaderIter.__next__", f"{PACKAGES}/torch/utils/data/dataloader.py", 7)
SAVE = Frame("save", f"{PACKAGES}/torch/serialization.py", 7)


def cpu_samples(job=0, workers=0, in_io=0, throttled=None, main=None, queued=None):
    return tuple(
        HostSample(
            EPOCH + ns,
            job * ns,
            workers * ns,
            2,
            in_io,
            throttled and int(throttled * ns),
            None if main is None else int(main * ns),
            None if queued is None else int(queued * ns),
        )
        for ns in range(0, 400 * MS, 10 * MS)
    )


def sampled(*inner, thread=711, host_event=None, other_gpu=False, period_ms=2, **rates):
    """Return the findings of a capture whose host stands in these frames for 30 of each 40 ms."""
    events = []
    for step in range(0, 400 * MS, 40 * MS):
        events.append(("void at::native::gemm_bwd()", step, 10 * MS))
        events += [("gemm_bwd", step + 10 * MS, 30 * MS, {"device": 1})] * other_gpu
        on_thread = {"kind": EventKind.FRAME, "stream": thread}
        events += [("line", step + ms * MS, 2 * MS, on_thread) for ms in range(11, 40, period_ms)]
        if host_event:
            events.append((host_event[0], step + 10 * MS, 30 * MS, host_event[1]))
    made = trace(events, cupti_version=130001, host_samples=cpu_samples(**rates))
    table = StackTableBuilder()
    column = table.add(Site((*inner, MAIN))) * (made.host.kind == EventKind.FRAME).astype(np.uint32)
    host = replace(made.host, stack=column, stacks=table.build())
    return analyse(replace(made, host=host, stacks=table.build())).findings


@pytest.mark.parametrize(
    ("inner", "rates", "cause", "advice"),
    [
        ([LOADER], {"job": 1}, "data_loading", "num_workers=8"),
        ([LOADER], {"workers": 2}, "data_loading", "Raise the DataLoader's"),
        ([LOADER], {"in_io": 1}, "data_loading", "faster storage"),
        (
            [Frame("_MultiProcessingDataLoaderIter.__init__", LOADER.file, 1)],
            {},
            "data_loading",
            "persistent_workers",
        ),
        ([SAVE, LOADER], {}, "data_loading", "num_workers=8"),
        ([LOADER], {"throttled": 1}, "cpu_throttling", "Raise the limit"),
        ([GARBAGE_COLLECTOR, LOADER], {"job": 1}, "garbage_collection", "gc.freeze()"),
        (
            [GARBAGE_COLLECTOR, Frame("f", "/home/ml/a.py", 1, text="gc.collect()")],
            {},
            "garbage_collection",
            "Take gc.collect()",
        ),
        ([SAVE], {"job": 1}, "checkpoint", "async_save"),
        (
            [Frame("compile", f"{PACKAGES}/triton/compiler/compiler.py", 1)],
            {},
            "compilation",
            "tl.constexpr",
        ),
        (
            [Frame("checkpoint", f"{PACKAGES}/torch/utils/checkpoint.py", 1)],
            {"job": 1},
            "python",
            "whole tensors",
        ),
        (
            [Frame("run", f"{PACKAGES}/torch/_inductor/compile_fx.py", 1)],
            {"job": 1},
            "python",
            "whole tensors",
        ),
        ([Frame("f", "/home/ml/datasets/metric.py", 1)], {"job": 1}, "python", "whole tensors"),
        ([], {"job": 1, "main": 0}, "unknown", "Find out"),
        ([], {"workers": 2}, "unknown", "Find out"),
        ([Frame("wait", "/usr/lib/python3.12/threading.py", 1)], {"job": 1}, "unknown", "Find out"),
        ([], {"job": 1, "other_gpu": True}, "unknown", "Find out"),
    ],
)
def test_the_stack_and_the_cpus_give_the_cause_and_the_cause_the_remedy(
    inner, rates, cause, advice
):
    finding, *others = sampled(*inner, **rates)
    assert (finding.kind, finding.cause, advice in finding.remedy) == ("host_gap", cause, True)
    assert finding.stake_pct > 65 and {other.cause for other in others} <= {"unknown"}
    assert finding.stake_is_limit == (cause == "unknown")


def test_a_deep_stack_that_is_seldom_sampled_still_explains_its_gap():
    (finding,) = sampled(SAVE, period_ms=14, job=1)
    assert (finding.cause, finding.stake_pct > 70) == ("checkpoint", True)


def test_a_gap_that_is_mostly_throttled_has_no_second_cause():
    assert [finding.cause for finding in sampled(job=1, throttled=0.7)] == ["cpu_throttling"]


@pytest.mark.parametrize("first_ms", range(0, 40, 5))
@pytest.mark.parametrize("cpus", [1, 2])
def test_throttling_explains_its_gaps_wherever_sparse_samples_fall(first_ms, cpus):
    """The job runs for 40 of each 100 ms. Its cgroup counts the other 60 as they end."""
    events = [("gemm_bwd", n * 100 * MS, 40 * MS) for n in range(6)]
    samples = []
    for ms in range(first_ms - 40, 600, 40):
        periods, part_ms = divmod(ms + 100, 100)
        used_ms, held_ms = 40 * periods + min(part_ms, 40), 60 * periods * cpus
        samples.append(HostSample(EPOCH + ms * MS, used_ms * MS, 0, 0, 0, held_ms * MS))
    (finding,) = analyse(trace(events, host_samples=tuple(samples))).findings
    assert (finding.cause, finding.stake_pct) == ("cpu_throttling", pytest.approx(58, abs=3))


def throttled_findings(step_events, throttled_ms):
    """Return the stakes of a job whose cgroup holds it for the end of each 40 ms."""
    events = [event for step in range(0, 400 * MS, 40 * MS) for event in step_events(step)]
    samples = tuple(
        HostSample(EPOCH + 40 * MS * n, n * MS, 0, 0, 0, n * throttled_ms * MS) for n in range(11)
    )
    findings = analyse(trace(events, host_samples=samples)).findings
    return {each.cause or each.kind: each.stake_pct for each in findings}


@pytest.mark.parametrize(
    ("throttled_ms", "stakes"),
    [
        (0, {"pageable_copy": 75}),
        (20, {"cpu_throttling": 50, "pageable_copy": 25}),
        (30, {"cpu_throttling": 75}),
    ],
)
def test_a_pageable_copy_is_blamed_only_for_the_time_in_which_the_host_ran(throttled_ms, stakes):
    def step(start_ns):
        copy = "Memcpy HtoD (Pageable -> Device)", start_ns + 10 * MS, 30 * MS
        return ("gemm_bwd", start_ns, 10 * MS), (*copy, {"kind": EventKind.COPY})

    assert throttled_findings(step, throttled_ms) == pytest.approx(stakes, abs=1)


@pytest.mark.parametrize(
    ("call_ms", "throttled_ms", "fault"),
    [(31, 30, "cpu_throttling"), (31, 0, "stalled_queue"), (1, 30, "stalled_queue")],
)
def test_a_launch_that_is_throttled_before_it_returns_has_queued_nothing(
    call_ms, throttled_ms, fault
):
    def step(start_ns):
        link = {"correlation": start_ns // MS + 1}
        call = "cudaLaunchKernel", start_ns + 9 * MS, call_ms * MS, link | {"kind": EventKind.CALL}
        return call, ("gemm_bwd", start_ns + 40 * MS, 10 * MS, link)

    assert throttled_findings(step, throttled_ms) == pytest.approx({fault: 73}, abs=1)


def test_the_main_threads_rest_says_nothing_of_another_that_feeds_the_gpu():
    assert sampled(thread=712, job=1, main=0)[0].cause == "python"


@pytest.mark.parametrize(("thread", "cause"), [(711, "checkpoint"), (712, "python")])
def test_only_a_range_on_the_feeding_thread_explains_a_gap(thread, cause):
    saving = "save_checkpoint", {"kind": EventKind.RANGE, "stream": thread}
    assert sampled(host_event=saving, job=1)[0].cause == cause


@pytest.mark.parametrize(
    ("rates", "cause"), [({"workers": 2}, "data_loading"), ({"job": 1}, "unknown"), ({}, "unknown")]
)
def test_with_no_stacks_only_busy_workers_before_new_input_are_a_cause(rates, cause):
    (finding,) = analyse(
        training(load=20_000).trace(False, host_samples=cpu_samples(**rates))
    ).findings
    assert (finding.cause, "workers" in finding.remedy or "processes" in finding.remedy) == (
        cause,
        cause == "data_loading",
    )


@pytest.mark.parametrize(
    ("inside", "cause"), [(None, "python"), ("<built-in function sleep>", "unknown")]
)
def test_torch_profilers_frames_tell_python_from_a_wait(tmp_path, inside, cause):
    events = []
    for n, ts in enumerate(range(1000, 100_000, 10_000), 1):
        events += [
            on_host("cudaLaunchKernel", ts, 4, correlation=n),
            kernel(ts=ts + 6, dur=900, correlation=n),
        ]
        events.append(python_call("train.py(3): score", ts + 10, 9900))
        events += [python_call(inside, ts + 20, 9800)] if inside else []
    (finding,) = analyse(opened(tmp_path, document(events))).findings
    assert finding.cause == cause


def test_the_length_quoted_is_that_of_the_gaps_which_hold_the_time():
    starts = np.cumsum([2 * MS] * 30 + [101 * MS] * 3).tolist()
    (finding,) = analyse(trace([("gemm_bwd", start, MS) for start in starts])).findings
    assert "gaps of 100 ms or more" in finding.evidence[0]


def case(name):
    return analyse(combined(read([DATA / "cases" / name])))


def test_queued_work_is_no_host_gap():
    assert [f.kind for f in case("queued_work_called_host_gap.json").findings] == ["stalled_queue"]


def test_gaps_in_the_allocator_get_its_remedy():
    (finding,) = case("allocator_gap_remedy.json").findings
    assert (finding.cause, finding.remedy.startswith("Allocate once")) == ("allocator", True)


def test_lost_kernels_are_a_warning_and_no_gap():
    report = case("kernel_records_lost.json")
    assert (report.findings, report.warnings[0].startswith("12 launches have no kernel")) == (
        [],
        True,
    )


@pytest.mark.parametrize("marks", [["Begin", "End"], ["End"]])
def test_a_launch_inside_a_stream_capture_rightly_has_no_kernel(tmp_path, marks):
    events = json.loads((DATA / "cases/kernel_records_lost.json").read_text())["traceEvents"]
    first = min(event["ts"] for event in events if event.get("ph") == "X")
    offsets = {"Begin": 8900, "End": 20_100}
    events += [on_host(f"cudaStream{mark}Capture", first + offsets[mark], 1) for mark in marks]
    assert analyse(opened(tmp_path, document(events))).warnings == []


def test_launches_that_the_traces_end_cut_off_are_not_lost(tmp_path):
    events = [on_host("cudaLaunchKernel", 10 * n, 4, correlation=n) for n in range(1, 21)]
    events += [kernel(ts=1000 * n, dur=999, correlation=n, stream=7) for n in range(1, 9)]
    events.append(kernel(ts=300, correlation=20, stream=8))
    assert analyse(opened(tmp_path, document(events))).warnings == []


def test_ranks_are_compared_only_within_their_process_group():
    report = case("two_process_groups")
    assert "straggler" not in [finding.kind for finding in report.findings]
    assert [rank.collective_count for rank in report.ranks] == [10] * 4


@pytest.mark.parametrize("hosts", ["aaaa", "aabb", "abab", "abcd", [None] * 4], ids=str)
def test_collectives_of_unnamed_groups_are_told_apart_by_their_ends(hosts):
    ranks = [
        dataclasses.replace(each, group=None, info=msgspec.structs.replace(each.info, host=host))
        for each, host in zip(read([DATA / "cases/two_process_groups"]), hosts, strict=True)
    ]
    findings = {finding.kind: finding for finding in analyse(combined(ranks)).findings}
    assert "straggler" not in findings
    assert "which ranks share" in " ".join(findings["exposed_communication"].evidence)


@pytest.mark.parametrize("chosen", [(0, 2), (1, 3), (0, 1, 3)], ids=str)
def test_one_rank_of_another_unnamed_group_is_no_straggler(chosen):
    ranks = read([DATA / f"cases/two_process_groups/rank{number}.json" for number in chosen])
    report = analyse(combined([dataclasses.replace(each, group=None) for each in ranks]))
    assert [finding.kind for finding in report.findings if finding.kind == "straggler"] == []


@pytest.mark.parametrize("chosen", [(0, 2), (0, 1, 2)], ids=str)
def test_the_first_ranks_of_a_larger_job_are_not_taken_for_all(tmp_path, chosen):
    for rank, number in enumerate(chosen):
        text = (DATA / f"cases/two_process_groups/rank{number}.json").read_text()
        content = {**json.loads(text), "distributedInfo": {"rank": rank, "world_size": 4}}
        (tmp_path / f"rank{rank}.json").write_text(json.dumps(content))
    report = analyse(combined([dataclasses.replace(each, group=None) for each in read([tmp_path])]))
    assert [finding.kind for finding in report.findings if finding.kind == "straggler"] == []


def test_a_straggler_takes_the_remedy_of_its_own_fault_which_is_not_listed_again():
    def rank(number):
        events = []
        for step in range(0, 400 * MS, 40 * MS):
            loading = 30 * MS if number == 1 else 0
            events.append(("enumerate(DataLoader)", step, loading, {"kind": EventKind.RANGE}))
            events.append(("gemm_bwd", step + loading, 9 * MS))
            events.append(("ncclKernel", step + loading + 9 * MS, 31 * MS - loading))
        return trace(events, rank=number, pid=100 + number)

    (finding,) = analyse(combined(list(map(rank, range(4))))).findings
    assert (finding.kind, finding.label, finding.cause) == ("straggler", "rank 1", "data_loading")
    assert "next batches" in finding.remedy or "DataLoader" in finding.remedy


@pytest.mark.parametrize(
    "frame",
    [
        Frame("Dataset.map", f"{PACKAGES}/datasets/arrow_dataset.py", 1),
        Frame("load", f"{PACKAGES}/torch/distributed/checkpoint/state_dict_loader.py", 1),
        Frame("Checkpointer.restore", f"{PACKAGES}/orbax/checkpoint/checkpointer.py", 1),
    ],
    ids=lambda frame: frame.function,
)
def test_a_library_that_also_loads_or_saves_is_not_blamed_for_its_other_work(frame):
    assert sampled(frame, job=1)[0].cause in ("python", "unknown")


@pytest.mark.parametrize("name", ["offload_data", "update_target_data", "metadata_load"])
def test_a_ranges_name_is_matched_by_whole_words(name):
    event = name, {"kind": EventKind.RANGE, "stream": 711}
    assert sampled(host_event=event, job=1)[0].cause == "python"


def test_a_remedy_is_not_what_the_job_already_does():
    saver = Frame("async_save", f"{PACKAGES}/torch/distributed/checkpoint/state_dict_saver.py", 1)
    assert "async_save" not in sampled(saver)[0].remedy
    collector = Frame("f", MAIN.file, 1, text="stats = collector.collect(2000)")
    assert "gc.freeze()" in sampled(GARBAGE_COLLECTOR, collector)[0].remedy


def test_a_clock_that_goes_back_among_the_samples_gives_no_false_stake():
    samples = list(cpu_samples(throttled=1))
    samples[20] = msgspec.structs.replace(samples[20], time_ns=0)
    findings = analyse(training(load=20_000).trace(False, host_samples=tuple(samples))).findings
    assert 50 < sum(finding.stake_pct for finding in findings) <= 100


def test_a_capture_with_an_impossible_sample_opens_with_a_warning(tmp_path):
    saved = json.loads(gzip.decompress((DATA / "faults/tuned_llama.json.gz").read_bytes()))
    saved["gputop"]["capture"]["host_samples"][1][1] = 10**400
    assert "damaged" in analyse(opened(tmp_path, json.dumps(saved).encode())).warnings[0]


@pytest.mark.parametrize(("gap_us", "kinds"), [(300, []), (900, ["host_sync"])])
def test_what_tracing_adds_to_a_graphs_launch_is_not_blamed_on_the_job(gap_us, kinds):
    events, period_ns = [], 2002_000 + gap_us * 1000
    for launch in range(20):
        start_ns, ids = launch * period_ns, {"graph": 1, "correlation": launch + 1}
        events += [("k_bwd", start_ns + 10_000 * n, 10_000, ids | {"node": n}) for n in range(200)]
        events.append(("Memcpy DtoH", start_ns + 2 * MS, 2000, {"kind": EventKind.COPY}))
    findings = analyse(trace(events, cupti_version=130001)).findings
    assert [finding.kind for finding in findings] == kinds


def test_a_sample_without_its_outer_frames_does_not_interrupt_a_cause():
    events = [("gemm_bwd", step * MS, 10 * MS) for step in range(0, 400, 80)]
    on_thread = {"kind": EventKind.FRAME, "stream": 711}
    times_ms = [step + ms for step in range(0, 320, 80) for ms in range(11, 80, 17)]
    events += [("line", ms * MS, 2 * MS, on_thread) for ms in times_ms]
    made, table = trace(events, cupti_version=130001), StackTableBuilder()
    sites = table.add(Site((SAVE, *[MAIN] * 20))), table.add(Site((Frame("<genexpr>", "a.py", 1),)))
    column = np.array([sites[n % 5 in (1, 3)] for n in range(len(times_ms))], np.uint32)
    host = replace(made.host, stack=column, stacks=table.build())
    findings = analyse(replace(made, host=host, stacks=table.build())).findings
    assert [finding.cause for finding in findings] == ["checkpoint"]


@pytest.mark.parametrize(
    ("inner", "kinds"),
    [
        ((), ["host_sync"]),
        ((Frame("find_mask", f"{PACKAGES}/transformers/masking.py", 3),), []),
        ((SAVE,), []),
    ],
    ids=["the user's", "a library's", "a checkpoint's"],
)
def test_a_wait_that_costs_a_little_is_a_finding_only_at_the_users_own_line(inner, kinds):
    events = []
    for step_ns in range(0, 200 * MS, 10 * MS):
        events.append(("gemm_bwd", step_ns, 9_300_000))
        events.append(("Memcpy DtoH", step_ns + 9_300_000, 2000, {"kind": EventKind.COPY}))
    made, table = trace(events, cupti_version=130001), StackTableBuilder()
    sites = table.add(Site((MAIN,))), table.add(Site((*inner, MAIN)))
    column = np.array(sites, np.uint32)[(made.kind == EventKind.COPY).astype(int)]
    findings = analyse(replace(made, stack=column, stacks=table.build())).findings
    assert [finding.kind for finding in findings] == kinds


@pytest.mark.parametrize(("queued", "cause"), [(0.55, "python"), (0, "unknown"), (None, "unknown")])
def test_a_thread_that_takes_turns_on_a_busy_host_is_computing(queued, cause):
    finding, *_ = sampled(main=0.4, queued=queued)
    assert finding.cause == cause
    assert any("55% of that time for a free core" in each for each in finding.evidence) == bool(
        queued
    )
