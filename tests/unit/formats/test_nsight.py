"""Nsight Systems exports, and what holds for any SQLite file."""

import gzip
import json
import os
import sqlite3
import tempfile
import threading
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.formats import sqlite
from gputop.model.capture import Device
from gputop.model.trace import EventKind
from tests.support import profiler_files
from tests.support.corpus import TRACES, needs_corpus
from tests.support.profiler_files import EPOCH, events, failure_of, load, named, warned, written

KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
STRINGS = ["gemm(float*)", "cudaLaunchKernel_v7000", "step", "worker", "cuMemAlloc_v2"]


def ids(pid, tid=0):
    return 1 << 48 | pid << 24 | tid


def work(start, pid=7, **more):
    return {"start": start, "end": start + 5, "globalPid": ids(pid), "streamId": 7, **more}


def on_host(start, pid=7, **more):
    return {"start": start, "end": start + 2, "globalTid": ids(pid, 9), **more}


def export(path, script="", strings=STRINGS, **tables):
    tables = {f"CUPTI_ACTIVITY_KIND_{k[1:]}" if k[0] == "_" else k: v for k, v in tables.items()}
    texts = [{"id": key, "value": text} for key, text in enumerate(strings)]
    return profiler_files.write_tables(path, script, StringIds=texts, **tables)


def plain(path, count=3):
    return export(path, _KERNEL=[work(10 * n + 10, demangledName=0) for n in range(count)])


def full(path):
    shape = {"gridX": 4, "gridY": 2, "gridZ": 1, "blockX": 128, "blockY": 1, "blockZ": 1}
    costs = {"registersPerThread": 32, "staticSharedMemory": 16, "dynamicSharedMemory": 1024}
    return export(
        path,
        _KERNEL=[work(100, demangledName=0, correlationId=3, deviceId=0, **shape, **costs)],
        _MEMCPY=[work(110, copyKind=1, srcKind=0, dstKind=2, bytes=1 << 33), work(115, copyKind=8)],
        _MEMSET=[work(120, bytes=4, graphNodeId=6 << 32 | 1)],
        _RUNTIME=[
            on_host(50, nameId=1, correlationId=3, eventClass=0),
            on_host(50, nameId=1, correlationId=3, eventClass=67),
            on_host(55, nameId=4, correlationId=4, eventClass=1),
        ],
        NVTX_EVENTS=[
            on_host(10, eventType=59, textId=2),
            on_host(20, eventType=59, text="aten::view, op_id = 314290"),
            on_host(30, eventType=59, text="aten::mm, seq = 3, op_id = 5, sizes = [[2, 2]]"),
            on_host(40, eventType=60, text="load, then wait"),
            on_host(45, eventType=34, text="a mark", end=None),
        ],
        ThreadNames=[{"globalTid": ids(7, 9), "nameId": 3}, {"globalTid": ids(8, 9), "nameId": 2}],
        TARGET_INFO_SESSION_START_TIME=[{"utcEpochNs": EPOCH}],
        TARGET_INFO_GPU=[
            {"id": 0, "name": "T4", "smCount": 40},
            {"id": 1, "name": "H100", "smCount": 132},
        ],
        TARGET_INFO_CUDA_DEVICE=[{"gpuId": 1, "cudaId": 0, "pid": 7}],
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.sqlite"


def test_an_export_is_read_in_full(path):
    shown = []
    (trace,) = load(sqlite, full(path), shown.append)
    assert named(trace) == [
        (EventKind.KERNEL, "gemm(float*)"),
        (EventKind.COPY, "Memcpy HtoD (Pageable -> Device)"),
        (EventKind.COPY, "Memcpy DtoD (Unknown -> Unknown)"),
        (EventKind.MEMSET, "Memset"),
    ]
    assert named(trace.host) == [
        *(
            (EventKind.RANGE, "step"),
            (EventKind.OPERATOR, "aten::view"),
            (EventKind.OPERATOR, "aten::mm"),
        ),
        *(
            (EventKind.RANGE, "load, then wait"),
            (EventKind.CALL, "cudaLaunchKernel"),
            (EventKind.CALL, "cuMemAlloc_v2"),
        ),
    ]
    assert (trace.start[0], trace.bytes[1], trace.graph[3]) == (EPOCH + 100, 1 << 33, 6)
    assert (trace.grid[0].tolist(), trace.block[0].tolist()) == ([4, 2, 1], [128, 1, 1])
    assert (trace.registers[0], trace.shared[0]) == (32, 1040)
    assert trace.correlation[0] == trace.host.correlation[4] == 3
    assert (set(trace.host.stream), trace.origin.threads) == ({9}, {9: "worker"})
    assert trace.info.devices == (Device(0, name="H100", sm_count=132),)
    assert (trace.info.pid, trace.info.warnings, shown[-1]) == (7, (), 1)


def test_each_process_keeps_its_own_calls(path):
    export(
        path,
        _KERNEL=[work(100 + pid, pid, correlationId=3) for pid in (8, 7)],
        _RUNTIME=[on_host(pid, pid, nameId=1, correlationId=3) for pid in (8, 7)],
    )
    found = [(trace.info.pid, trace.host.start.tolist()) for trace in load(sqlite, path)]
    assert found == [(7, [7]), (8, [8])]


def test_calls_stay_with_kernels_that_name_no_process(path):
    export(path, _KERNEL=[{"start": 5, "end": 9}], _RUNTIME=[on_host(1, nameId=1)])
    (trace,) = load(sqlite, path)
    assert (len(trace), len(trace.host)) == (1, 1)


def test_a_graph_recorded_whole_is_not_idle_time(path):
    (trace,) = load(sqlite, export(path, _GRAPH_TRACE=[work(n, graphId=5) for n in (10, 20)]))
    assert named(trace) == [(EventKind.KERNEL, "(whole graph 5)")] * 2
    assert trace.graph.tolist() == [5, 5]
    assert warned(trace, "--cuda-graph-trace=node")


def test_values_of_the_wrong_type_cost_only_their_event(path):
    rows = [work(10, gridX="wide"), work(20, end=None), work(30, end="soon"), work(40, end=1e30)]
    (trace,) = load(sqlite, export(path, _KERNEL=rows))
    assert (trace.start.tolist(), trace.origin.untimed) == ([10], 3)


def test_bad_utf8_is_replaced(path):
    script = "UPDATE StringIds SET value = CAST(x'61ff62' AS TEXT)"
    export(path, script, _KERNEL=[work(10, demangledName=0)])
    assert named(load(sqlite, path)[0]) == [(EventKind.KERNEL, "a\ufffdb")]


@pytest.mark.parametrize("name", ["a?mode=rwc#b %41.db", os.fsdecode(b"\xff\xfe.db")])
def test_any_name_is_read_and_nothing_is_written(tmp_path, name):
    (folder := tmp_path / "kept").mkdir()
    path = export(tmp_path / "x", "PRAGMA journal_mode = WAL", _KERNEL=[work(1)])
    path = path.rename(folder / name)
    before = path.read_bytes(), folder.stat().st_mtime_ns
    assert len(load(sqlite, path)[0]) == 1
    assert (path.read_bytes(), folder.stat().st_mtime_ns) == before
    folder.chmod(0o555)
    assert len(load(sqlite, path)[0]) == 1


def test_a_live_log_is_read_and_left_alone(path):
    with closing(sqlite3.connect(plain(path), isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute(f"INSERT INTO {KERNELS} SELECT * FROM {KERNELS}")
        before = {file: file.read_bytes() for file in path.parent.glob("report*")}
        (trace,) = load(sqlite, path)
        assert {file: file.read_bytes() for file in path.parent.glob("report*")} == before
    assert len(trace) == 6
    assert warned(trace, "-wal")


def test_a_journal_is_reported_and_left_alone(path):
    journal = written(plain(path).with_name(f"{path.name}-journal"), b"unfinished")
    assert warned(load(sqlite, path)[0], "-journal")
    assert journal.read_bytes() == b"unfinished"


def test_gzip_and_pipes_are_unpacked_and_cleared_away(tmp_path, path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    data = plain(path).read_bytes()
    assert len(load(sqlite, written(path, gzip.compress(data)))[0]) == 3
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(data,), daemon=True).start()
    assert len(load(sqlite, pipe)[0]) == 3
    assert not list(scratch.iterdir())


def test_a_cut_off_database_gives_its_first_rows(path):
    data = plain(path, 500).read_bytes()
    (trace,) = load(sqlite, written(path, data[: len(data) // 1024 * 512]))
    assert 100 < len(trace) < 500
    assert warned(trace, "cut off")
    assert failure_of(sqlite, written(path, data[:60])).code == "trace_unreadable"


def endless(path, condition):
    view = (
        f"CREATE VIEW {KERNELS} AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
        f"SELECT i AS start, i AS end FROM n WHERE {condition}"
    )
    return export(path, view)


@pytest.mark.parametrize("condition", ["i > 0", "i < 0"])
def test_an_endless_view_is_refused(path, condition):
    assert failure_of(sqlite, endless(path, condition)).code == "trace_too_large"


def test_progress_can_stop_a_query(path):
    def stop(_):
        raise InterruptedError

    view = f"CREATE VIEW {KERNELS} AS SELECT a.id AS start FROM StringIds a, StringIds b WHERE "
    export(path, view + "a.id + b.id < 0", strings=["x" * 20] * 500)
    with pytest.raises(InterruptedError):
        load(sqlite, path, stop)


def test_other_databases_are_told_apart(path):
    assert failure_of(sqlite, profiler_files.write_tables(path, t=[{"a": 1}])).code == "not_a_trace"
    nvprof = {"StringTable": [{"a": 1}], "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL": [{"a": 1}]}
    assert "nsys profile" in failure_of(sqlite, profiler_files.write_tables(path, **nvprof)).fix


@profiler_files.quick
@given(profiler_files.runs)
def test_times_and_names_come_back_exactly(path, runs):
    export(
        path,
        strings=[name for *_, name in runs],
        _KERNEL=[
            {"start": start - EPOCH, "end": end - EPOCH, "demangledName": key}
            for key, (start, end, _) in enumerate(runs)
        ],
        TARGET_INFO_SESSION_START_TIME=[{"utcEpochNs": EPOCH}],
    )
    assert events(load(sqlite, path)[0]) == runs


@profiler_files.thorough
@given(st.data())
def test_damage_gives_a_trace_or_our_error(path, data):
    profiler_files.survives(sqlite, path, full(path).read_bytes(), data)


@needs_corpus
@pytest.mark.parametrize("name", ["nsys_h100_2gpu.sqlite", "nsys_rtx3080_tiny.sqlite"])
def test_public_exports_match_a_direct_query(name):
    expected = json.loads((TRACES / "expected.json").read_text())[name]
    spans = [(t.end - t.start)[t.kind == EventKind.KERNEL] for t in load(sqlite, TRACES / name)]
    assert sum(map(len, spans)) == expected["kernel_count"]
    assert sum(span.sum() for span in spans) == round(expected["kernel_total_us"] * 1000)
