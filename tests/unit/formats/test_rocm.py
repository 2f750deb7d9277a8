"""ROCm's databases, JSON and CSV."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.formats import sqlite
from gputop.formats.rocm import rocprof_csv, rocprof_json
from gputop.model.capture import Device
from gputop.model.trace import EventKind
from tests.support import profiler_files
from tests.support.corpus import TRACES, needs_corpus
from tests.support.profiler_files import (
    events,
    failure_of,
    load,
    named,
    rocprof_process,
    rocprof_record,
    rocprof_text,
    warned,
    written,
)

UPTIME = 8_819_330_200_067_564
RUNS = [(UPTIME + 101 * n, UPTIME + 101 * n + 57, f"add<{n}>(float*, int)") for n in range(4)]
HEADINGS = (
    *("Kind", "Agent_Id", "Queue_Id", "Stream_Id", "Kernel_Name", "Correlation_Id"),
    *("Start_Timestamp", "End_Timestamp", "Workgroup_Size_X", "Grid_Size_X"),
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results"


def row(start, end, name, pid=7, guid="a", **more):
    return {"start": start, "end": end, "name": name, "pid": pid, "guid": guid, **more}


def region(start, end, name, category, stack_id, **more):
    return row(start, end, name, category=category, stack_id=stack_id, tid=9, **more)


def rocpd(path, kernels, **tables):
    view = "CREATE VIEW kernels AS SELECT * FROM rocpd_kernel_dispatch_a"
    return profiler_files.write_tables(path, view, rocpd_kernel_dispatch_a=kernels, **tables)


def full_rocpd(path, shared="lds_size"):
    shape = {"grid_x": 1000, "grid_y": 2, "grid_z": 1, shared: 512}
    shape |= {"workgroup_x": 64, "workgroup_y": 1, "workgroup_z": 1}
    queue = {"agent_abs_index": 3, "agent_type_index": 1, "stream_id": 5, "queue_id": 2}
    route = {"src_agent_type_index": 1, "dst_agent_type_index": 0, "dst_agent_type": "CPU"}
    agent = {"guid": "a", "type_index": 1, "product_name": "MI300X", "extdata": '{"cu_count":304}'}
    return rocpd(
        path,
        [row(100, 110, "gemm.kd", stack_id=3, corr_id=0, **shape, **queue)],
        memory_copies=[row(120, 130, "MEMORY_COPY_DEVICE_TO_HOST", size=64, stack_id=4, **route)],
        regions=[
            region(5, 6, "__hipRegisterFunction", "HIP_COMPILER_API_EXT", 1),
            region(10, 90, "roctxThreadRangeA", "MARKER_CORE_RANGE_API", 2)
            | {"extdata": '{"message":"step"}'},
            region(20, 30, "hipLaunchKernel", "HIP_RUNTIME_API_EXT", 3),
            region(40, 50, "hipMemcpy", "rocm_hip_api", 4),
            region(60, 70, "aten::mm, seq = 1", "rocm_marker_api", 5),
        ],
        rocpd_info_agent=[agent | {"type": "GPU"}, agent | {"type": "CPU", "product_name": "EPYC"}],
        processes=[{"pid": 7, "guid": "a", "command": "./job", "hostname": "node1"}],
        threads=[{"pid": 7, "guid": "a", "tid": 9, "name": "main"}],
    )


@pytest.mark.parametrize("shared", ["lds_size", "lds_block_size"])
def test_rocpd_is_read_in_full(path, shared):
    (trace,) = load(sqlite, full_rocpd(path, shared))
    assert named(trace) == [
        (EventKind.KERNEL, "gemm"),
        (EventKind.COPY, "Memcpy DtoH (Device -> Host)"),
    ]
    assert named(trace.host) == [
        *(
            (EventKind.RANGE, "step"),
            (EventKind.CALL, "hipLaunchKernel"),
            (EventKind.CALL, "hipMemcpy"),
            (EventKind.OPERATOR, "aten::mm"),
        )
    ]
    assert (trace.correlation.tolist(), trace.host.correlation.tolist()) == ([3, 4], [0, 3, 4, 0])
    assert (trace.grid[0].tolist(), trace.shared[0], trace.bytes[1]) == ([16, 2, 1], 512, 64)
    assert (trace.device.tolist(), trace.stream[0]) == ([1, 1], 5)
    assert trace.info.devices == (Device(1, name="MI300X", sm_count=304),)
    assert (trace.info.pid, trace.info.command, trace.info.host) == (7, "./job", "node1")
    assert (trace.origin.threads, trace.info.warnings) == ({9: "main"}, ())


def test_a_merged_database_keeps_its_processes_apart(path):
    rocpd(path, [row(1, 2, "k", 8), row(3, 4, "k", 7), row(5, 6, "k", 7, guid="b")])
    assert [(t.info.pid, t.start[0]) for t in load(sqlite, path)] == [(7, 3), (7, 5), (8, 1)]


def test_recorded_graph_ids_are_kept(path):
    rocpd(path, [row(n + 1, n + 2, "k", graph_exec_id=6, graph_node_id=n) for n in range(2)])
    (trace,) = load(sqlite, path)
    assert (trace.graph.tolist(), trace.node.tolist()) == ([6, 6], [1, 2])


def test_work_is_linked_past_hsa_to_its_hip_call(path):
    calls = [
        region(10, 20, "hipLaunchKernel", "HIP_RUNTIME_API", 1),
        region(12, 14, "hsa_signal_store_screlease", "HSA_CORE_API", 2),
        region(22, 24, "hsa_signal_store_screlease", "HSA_CORE_API", 3),
    ]
    kernels = [row(30, 40, "k", stack_id=2), row(50, 60, "k", stack_id=3)]
    (trace,) = load(sqlite, rocpd(path, kernels, regions=calls))
    assert (trace.correlation.tolist(), named(trace.host)) == (
        [1, 3],
        [(EventKind.CALL, "hipLaunchKernel")],
    )


def test_the_kernels_of_a_range_are_no_graph(path):
    kernels = [row(n, n + 1, "k", stack_id=1) for n in range(10, 15)]
    rocpd(path, kernels, regions=[region(1, 9, "step", "MARKER_CORE_RANGE_API", 1)])
    assert not load(sqlite, path)[0].graph.any()


def test_rpd_is_read(path):
    kinds = [("KernelExecution", "gemm"), ("CopyHostToDevice", ""), ("FillBuffer", "")]
    calls = [("hipLaunchKernel", ""), ("hipMemcpy", ""), ("UserMarker", "step"), ("rpdflush", "")]
    profiler_files.write_tables(
        path,
        "CREATE VIEW op AS SELECT * FROM rocpd_op; CREATE VIEW api AS SELECT * FROM rocpd_api",
        rocpd_op=[
            {"id": n, "start": n, "end": n + 1, "gpuId": 2, "opType": kind, "description": text}
            for n, (kind, text) in enumerate([*kinds, ("Marker", "")], 11)
        ],
        rocpd_api=[
            {"id": n, "start": n, "end": n + 1, "pid": 7, "tid": 9, "apiName": name, "args": text}
            for n, (name, text) in enumerate(calls, 1)
        ],
        rocpd_api_ops=[{"api_id": 1, "op_id": 11}, {"api_id": 2, "op_id": 12}],
        rocpd_copyapi=[{"api_ptr_id": 2, "size": 64}],
    )
    (trace,) = load(sqlite, path)
    copy = EventKind.COPY, "Memcpy HtoD (Host -> Device)"
    assert named(trace) == [(EventKind.KERNEL, "gemm"), copy, (EventKind.MEMSET, "Memset")]
    assert named(trace.host) == [
        (EventKind.CALL, "hipLaunchKernel"),
        (EventKind.CALL, "hipMemcpy"),
        (EventKind.RANGE, "step"),
    ]
    assert (trace.correlation.tolist(), trace.bytes[1], trace.info.pid) == ([1, 2, 0], 64, 7)


def full_process(pid=908):
    route = {"src_agent_id": {"handle": 72}, "dst_agent_id": {"handle": 70}, "bytes": 64}
    return rocprof_process(
        RUNS,
        pid,
        strings=[{"key": 8, "value": "step"}],
        hip_api=[rocprof_record(UPTIME - 5, UPTIME - 1, 1, args=[{"name": "stream"}])],
        hsa_api=[rocprof_record(UPTIME - 4, UPTIME - 3, 6)],
        marker_api=[rocprof_record(UPTIME - 9, UPTIME, 8)],
        memory_copy=[rocprof_record(UPTIME + 900, UPTIME + 950, 7, kind=1, **route)],
    )


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("cut", [None, -1])
def test_json_is_read_in_full_even_with_no_end(path, indent, cut):
    text = rocprof_text(full_process(), full_process(909), indent=indent)
    first, second = load(rocprof_json, written(path, text[:cut]))
    assert events(first)[:4] == RUNS
    assert events(first) == events(second)
    assert named(first)[4] == (EventKind.COPY, "Memcpy DtoH (Device -> Host)")
    assert named(first.host) == [(EventKind.RANGE, "step"), (EventKind.CALL, "hipLaunchKernel")]
    assert (first.grid[0].tolist(), first.stream[0], first.bytes[4]) == ([16, 2, 1], 4, 64)
    assert first.info.devices == (Device(1, name="MI300X", sm_count=304),)
    assert (first.info.pid, second.info.pid, len(first.info.warnings)) == (908, 909, bool(cut))


@pytest.mark.parametrize("bad", ['"soon"', "1e400", str(1 << 64), "nan", '"', "{"])
def test_a_bad_record_costs_only_itself(path, bad):
    text = rocprof_text(rocprof_process(RUNS)).replace(str(RUNS[1][0]), bad)
    (trace,) = load(rocprof_json, written(path, text))
    assert events(trace) == [RUNS[0], *RUNS[2:]]
    assert warned(trace, "malformed: 1 event")


def test_cut_off_json_gives_its_complete_records(path):
    text = rocprof_text(rocprof_process(RUNS)).encode().replace(b"<0>", b"<\xff>")
    (trace,) = load(rocprof_json, written(path, text[: text.index(b"%d" % RUNS[3][0])]))
    assert events(trace) == [(*RUNS[0][:2], "add<\ufffd>(float*, int)"), *RUNS[1:3]]
    assert warned(trace, "cut off")


def test_json_has_limits(path, monkeypatch):
    written(path, '{"rocprofiler-sdk-tool":[{"x":' + "[" * 200_000 + "]" * 200_000 + "}]}")
    assert "nested" in failure_of(rocprof_json, path).message
    monkeypatch.setattr(rocprof_json, "MAX_FILE_BYTES", 100)
    assert "GiB" in failure_of(rocprof_json, path).message


def table(runs=RUNS, order=1, time=str, **dialect):
    rows = [
        ("KERNEL_DISPATCH", "Agent 2", 1, 5, name, key + 1, time(start), time(end), 64, 1000)
        for key, (start, end, name) in enumerate(runs)
    ]
    csv.writer(text := io.StringIO(), **dialect).writerows(r[::order] for r in [HEADINGS, *rows])
    return text.getvalue()


FORMS = {
    "quoted": table(quoting=csv.QUOTE_ALL, lineterminator="\n"),
    "semicolons": table(delimiter=";"),
    "tabs, reversed": table(order=-1, delimiter="\t"),
    "titles and blank lines": "Run 3, MI300X\r\r" + table().replace("\r\n", "\r,,,\r\r"),
    "grouped digits": table(time="{:,}".format),
    "exponents with every digit": table(time="{:.15E}".format),
    "joined": table(RUNS[:2]) + table(RUNS[2:]),
    "extra column": table().replace("\r\n", ",note\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_csv_is_read_however_it_was_saved(path, form):
    (trace,) = load(rocprof_csv, written(path, FORMS[form]))
    assert (events(trace), trace.info.warnings) == (RUNS, ())
    assert (trace.device[0], trace.stream[0], trace.grid[0].tolist()) == (2, 5, [16, 1, 1])


def test_bad_rows_are_counted(path):
    text = table().replace('"add<0>', "add<0>").replace(str(RUNS[1][0]), "n/a")
    (trace,) = load(rocprof_csv, written(path, text[:-20]))
    assert events(trace) == [RUNS[2]]
    assert warned(trace, "malformed: 2 events")
    assert warned(trace, "1 event with no readable time")


def test_a_row_of_totals_is_no_kernel(path):
    (trace,) = load(rocprof_csv, written(path, table() + f"Total,,,,,,{UPTIME},{UPTIME + 9},,"))
    assert (events(trace), len(trace.info.warnings)) == (RUNS, 1)


def test_times_from_a_spreadsheet_are_not_trusted(path):
    assert (
        "8.81933E+15" in failure_of(rocprof_csv, written(path, table(time="{:.5E}".format))).message
    )
    (trace,) = load(rocprof_csv, written(path, table(time=lambda ns: ns // 10 * 10)))
    assert warned(trace, "spreadsheet")


def test_the_first_rocprof_is_read(path):
    text = "Index,KernelName,gpu-id,pid,grd,wgr,BeginNs,EndNs\n"
    text += '0,"k(int, int) [clone .kd]",2,7,512,64,5,9'
    (trace,) = load(rocprof_csv, written(path, text))
    assert (events(trace), trace.info.pid, trace.grid[0, 0]) == ([(5, 9, "k(int, int)")], 7, 8)


@pytest.mark.parametrize(
    ("headings", "what"),
    [
        ("Node_Id,Logical_Node_Id,Agent_Type", "agents"),
        ("Domain,Function,Start_Timestamp,End_Timestamp", "calls"),
        ("Name,Calls,TotalDurationNs", "totals"),
        ("Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp", "counters"),
    ],
)
def test_other_tables_name_the_file_that_is_wanted(path, headings, what):
    failure = failure_of(rocprof_csv, written(path, headings + "\n"))
    assert failure.code == "not_a_trace"
    assert what in failure.message
    assert "kernel_trace.csv" in failure.message


@pytest.mark.parametrize("text", ["", "a,b\n1,2\n", json.dumps([HEADINGS], indent=0)])
def test_other_text_is_not_claimed(path, text):
    assert not any(
        profiler_files.recognised(r, written(path, text)) for r in (rocprof_csv, rocprof_json)
    )


@profiler_files.quick
@given(profiler_files.runs)
def test_times_and_names_come_back_exactly(path, runs):
    assert events(load(sqlite, rocpd(path, [row(*run) for run in runs]))[0]) == runs
    assert events(load(rocprof_json, written(path, rocprof_text(rocprof_process(runs))))[0]) == runs
    assert events(load(rocprof_csv, written(path, table(runs)))[0]) == runs


@pytest.mark.parametrize(
    ("reader", "whole"),
    [
        (sqlite, lambda path: full_rocpd(path).read_bytes()),
        (rocprof_json, lambda _: rocprof_text(full_process()).encode()),
        (rocprof_csv, lambda _: table().encode()),
    ],
    ids=["rocpd", "json", "csv"],
)
@profiler_files.thorough
@given(st.data())
def test_damage_gives_a_trace_or_our_error(path, reader, whole, data):
    profiler_files.survives(reader, path, whole(path), data)


@needs_corpus
@pytest.mark.parametrize(
    ("reader", "name"),
    [(rocprof_json, "rocprofv3_results.json.gz"), (rocprof_csv, "rocprofv3_kernel_trace.csv")],
)
def test_public_files_match_a_direct_query(reader, name):
    expected = json.loads((TRACES / "expected.json").read_text())[name]
    (trace,) = load(reader, TRACES / name)
    assert (len(trace), trace.info.warnings) == (expected["kernel_count"], ())
    assert (trace.end - trace.start).sum() == round(expected["kernel_total_us"] * 1000)
