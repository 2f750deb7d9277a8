"""Perfetto traces, as each of ROCm's profilers lays them out."""

import sys
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

from gputop.formats import source
from gputop.formats.rocm import perfetto
from gputop.model.trace import EventKind
from tests.support import profiler_files
from tests.support.profiler_files import events, failure_of, load, named, warned, written

PROCESS, THREAD, QUEUE, COPIES = 1 << 63, 2, 3, 4


def packet(sequence=1, **content):
    return Trace(packet=[{"trusted_packet_sequence_id": sequence, **content}]).SerializeToString()


def track(uuid, name="", parent=PROCESS, **more):
    return packet(track_descriptor={"uuid": uuid, "name": name, "parent_uuid": parent, **more})


def process(uuid=PROCESS, pid=7):
    return track(uuid, parent=0, process={"pid": pid, "cmdline": ["./job", "--token", "a b"]})


def edge(time, kind, sequence=1, **event):
    return packet(sequence, timestamp=time, track_event={"type": kind, **event})


def span(start, end, name, category="kernel_dispatch", on=QUEUE, flow=(), **facts):
    notes = [
        {"name": key, "string_value" if isinstance(value, str) else "uint_value": value}
        for key, value in facts.items()
    ]
    what = {"name": name, "categories": [category], "debug_annotations": notes, "flow_ids": flow}
    return edge(start, 1, track_uuid=on, **what) + edge(end, 2, track_uuid=on)


def rocprofv3():
    shape = {"grid_size": 1000, "workgroup_size": 64, "LDS_Block_Size": 512, "VGPR_Count": 24}
    route = {"src_agent": "Agent-2", "dst_agent": "Agent-0", "copy_bytes": 1 << 33}
    return b"".join(
        (
            span(20, 30, "hipLaunchKernel", "hip_api", THREAD, corr_id=2, tid=9),
            span(22, 24, "hsa_signal_store_screlease", "hsa_api", THREAD, corr_id=3, tid=9),
            span(10, 90, "step", "marker_api", THREAD, corr_id=1, tid=9),
            span(40, 60, "gemm() [clone .kd]", agent="Agent-2", stream_ID=5, corr_id=3, **shape),
            span(50, 70, "MEMORY_COPY_DEVICE_TO_HOST", "memory_copy", stream_ID=5, **route),
            process() + track(THREAD, "THREAD 1 (9)") + track(QUEUE, "STREAM [5]"),
        )
    )


@pytest.fixture
def read(tmp_path):
    return lambda *data: load(perfetto, written(tmp_path / "trace", b"".join(data)))


def test_rocprofv3_is_read_across_blocks(read, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 100)
    (trace,) = read(rocprofv3())
    assert events(trace) == [(40, 60, "gemm()"), (50, 70, "Memcpy DtoH (Device -> Host)")]
    assert named(trace.host) == [(EventKind.RANGE, "step"), (EventKind.CALL, "hipLaunchKernel")]
    assert trace.correlation[0] == trace.host.correlation[1] == 2
    assert (trace.device.tolist(), trace.stream.tolist()) == ([2, 2], [5, 5])
    assert (trace.grid[0].tolist(), trace.shared[0], trace.registers[0]) == ([16, 1, 1], 512, 24)
    assert (trace.bytes[1], set(trace.host.stream)) == (1 << 33, {9})
    assert (trace.info.pid, trace.info.warnings) == (7, ())
    assert trace.info.command == "./job --token ********"


def test_rocprofiler_systems_is_read(read):
    shape = {"grid_size": "(1024,4,1)", "workgroup_size": "(256,2,1)"}
    (trace,) = read(
        process() + track(THREAD, thread={"pid": 7, "tid": 9, "thread_name": "main"}),
        track(QUEUE, "GPU Kernel Dispatch [1] Queue 2"),
        track(COPIES, "GPU Memory Copy to Agent [3] Thread 0"),
        span(1, 99, "pthread_join", "pthread", THREAD),
        span(10, 20, "hipLaunchKernel", "rocm_hip_api", THREAD, flow=[PROCESS ^ 6]),
        span(30, 40, "fill.kd", "rocm_kernel_dispatch", flow=[PROCESS ^ 6], **shape),
        span(50, 60, "MEMORY_COPY_HOST_TO_DEVICE", "rocm_memory_copy", COPIES),
    )
    assert named(trace) == [
        (EventKind.KERNEL, "fill"),
        (EventKind.COPY, "Memcpy HtoD (Host -> Device)"),
    ]
    assert (trace.device.tolist(), trace.stream[0]) == ([1, 1], 2)
    assert (trace.grid[0].tolist(), trace.origin.threads) == ([4, 2, 1], {9: "main"})
    assert trace.correlation[0] == trace.host.correlation.item() == 6


def test_tracks_by_stream_name_no_gpu(read):
    names = "gemm", "MEMORY_COPY_HOST_TO_DEVICE", "SCRATCH_MEMORY_ALLOC"
    spans = [span(n, n + 1, x, "rocm_hip_stream") for n, x in enumerate(names, 1)]
    (trace,) = read(track(QUEUE, "HIP Activity Stream 4"), *spans)
    assert (trace.kind.tolist(), trace.stream.tolist()) == (
        [EventKind.KERNEL, EventKind.COPY],
        [4, 4],
    )
    assert warned(trace, "which GPU")


def test_omnitrace_is_read(read):
    names = "gemm", "CopyHostToDevice", "FillBuffer", "Marker"
    spans = [span(n, n + 1, x, "device_hip") for n, x in enumerate(names, 1)]
    (trace,) = read(track(QUEUE, "HIP Activity Device 2, Queue 1"), *spans)
    assert trace.kind.tolist() == [EventKind.KERNEL, EventKind.COPY, EventKind.MEMSET]
    assert (set(trace.device), set(trace.stream)) == ({2}, {1})


def test_processes_are_kept_apart(read):
    traces = read(
        process() + process(20, pid=8) + track(QUEUE) + track(21, parent=20),
        span(1, 2, "a") + span(3, 4, "b", on=21),
    )
    assert [(t.info.pid, events(t)) for t in traces] == [(7, [(1, 2, "a")]), (8, [(3, 4, "b")])]


def test_each_sequence_has_its_own_names_and_clock(read):
    def opening(sequence, name, now):
        return packet(
            sequence,
            sequence_flags=1,
            clock_snapshot={"clocks": [{"clock_id": 64, "timestamp": now, "is_incremental": True}]},
            trace_packet_defaults={
                "timestamp_clock_id": 64,
                "track_event_defaults": {"track_uuid": QUEUE},
            },
            interned_data={
                "event_names": [{"iid": 1, "name": name}],
                "event_categories": [{"iid": 1, "name": "kernel_dispatch"}],
                "debug_annotation_names": [{"iid": 1, "name": "agent"}],
            },
        )

    what = {"name_iid": 1, "category_iids": [1]}
    what["debug_annotations"] = [{"name_iid": 1, "int_value": 3}]
    (trace,) = read(
        opening(1, "a", 100) + opening(2, "b", 200),
        edge(1, 1, 1, **what) + edge(2, 1, 2, **what) + edge(3, 2, 1) + edge(4, 2, 2),
        opening(1, "c", 300) + edge(1, 1, **what) + edge(1, 2),
    )
    assert events(trace) == [(101, 104, "a"), (202, 206, "b"), (301, 302, "c")]
    assert set(trace.device) == {3}


def test_slices_nest_and_may_lack_an_edge(read):
    def begin(time, name, category="user"):
        return edge(time, 1, name=name, categories=[category])

    (trace,) = read(
        edge(1, 2) + begin(2, "never ends") + begin(3, "outer") + begin(4, "lock", "pthread"),
        edge(5, 2) + edge(6, 2),
    )
    assert (events(trace.host), trace.origin.untimed) == ([(3, 6, "outer")], 1)


def test_compressed_packets_are_read_within_bounds(read, tmp_path, monkeypatch):
    assert len(read(packet(compressed_packets=zlib.compress(rocprofv3())))[0]) == 2
    monkeypatch.setattr(perfetto, "MAX_PACKET_BYTES", 1 << 16)
    bomb = written(tmp_path / "bomb", packet(compressed_packets=zlib.compress(bytes(1 << 20))))
    assert failure_of(perfetto, bomb).code == "trace_too_large"


def test_losses_are_reported(read):
    (trace,) = read(
        span(1, 2, "a?").replace(b"a?", b"a\xff") + b"\n\x02\xff\xff" + span(3, 4, "b"),
        packet(trace_stats={"buffer_stats": [{"chunks_discarded": 1}]}),
        span(5, 6, "c")[:10],
    )
    assert events(trace) == [(1, 2, "a\ufffd"), (3, 4, "b")]
    assert all(warned(trace, words) for words in ("malformed", "buffer was full", "cut off"))


def test_a_trace_from_elsewhere_is_refused(tmp_path):
    path = written(tmp_path / "trace", span(1, 2, "draw", "gfx"))
    assert failure_of(perfetto, path).code == "not_a_trace"


def test_the_package_is_needed_only_to_read(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "perfetto.protos.perfetto.trace.perfetto_trace_pb2", None)
    assert failure_of(perfetto, written(tmp_path / "trace", rocprofv3())).code == "extra_missing"


@pytest.mark.parametrize(
    "data",
    [b"", b"\n", b"\n\nPP P P P P", b'\n{"traceEvents": []}', b"\n\x0d\x08\1\x12\t/host:CPU"],
)
def test_other_files_are_not_claimed(tmp_path, data):
    assert not profiler_files.recognised(perfetto, written(tmp_path / "trace", data))


@profiler_files.quick
@given(profiler_files.runs)
def test_times_and_names_come_back_exactly(read, runs):
    assert events(read(*(span(*run) for run in runs))[0]) == runs


@profiler_files.thorough
@given(st.data())
def test_damage_gives_a_trace_or_our_error(tmp_path, data):
    whole = rocprofv3() + packet(compressed_packets=zlib.compress(span(1, 2, "k")))
    profiler_files.survives(perfetto, tmp_path / "trace", whole, data)
