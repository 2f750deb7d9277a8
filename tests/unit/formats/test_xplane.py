"""XPlane files, and the folders that JAX and TensorFlow write."""

import gzip
import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.errors.failure import GputopError
from gputop.formats import protobuf, source
from gputop.formats.file import read_file
from gputop.formats.read import read
from gputop.formats.xla import plane as planes
from gputop.model.combined import combined, process_labels
from gputop.model.trace import EventKind
from tests.fakes.machine import ROOT
from tests.support.profiler_files import EPOCH, events, named, thorough, warned, written
from tests.support.xplane_files import event, field, gpu_plane, host_plane, plane

RECORDED = ROOT / "tests/data/jax_profile"  # JAX 0.11 on an H200, less its plane of HLO modules
DETAILS = "regs:168 static_shared:32 dynamic_shared:100 grid:4,2,1 block:128,1,1 occ_pct:12.5"
SMALL = (
    gpu_plane(event("k", correlation_id=3, kernel_details=DETAILS, occupancy=0.5), core_count=132)
    + host_plane(event("k", correlation_id=3), event("train", step_num=0))
    + plane("Task Environment", profile_start_time=EPOCH)
    + field(4, "node1")
)


@pytest.fixture
def opened(tmp_path):
    def opened(*parts):
        (trace,) = read_file(written(tmp_path / "t.xplane.pb", b"".join(parts)))
        return trace

    return opened


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RECORDED, tmp_path / "plugins/profile/run")


def test_a_real_profile_has_the_events_of_its_json():
    (ours,), (theirs,) = (read_file(RECORDED / f"vm.{e}") for e in ("xplane.pb", "trace.json.gz"))
    base_ns = ours.start[0] - theirs.start[0]
    for part, other in ((ours, theirs), (ours.host, theirs.host)):
        assert events(part) == [(a + base_ns, b + base_ns, name) for a, b, name in events(other)]
        for key in part.columns.keys() - {"start", "end", "name"}:
            assert np.array_equal(part.columns[key], other.columns[key]), key
    assert np.bincount(ours.kind).tolist() == [132, 18]
    first = ours.take(ours.kind == EventKind.KERNEL)
    assert (first.graph[0], first.node[0], first.registers[0]) == (2, 2 << 32, 168)
    assert (first.grid[0, 0], first.block[0, 0], first.shared[0]) == (128, 128, 98328)
    steps = [name for _, name in named(ours.host) if name.startswith("ProfilerStep")]
    assert steps == [f"ProfilerStep#{number}" for number in range(6)]
    assert set(ours.correlation) <= set(ours.host.correlation)


def test_a_profile_folder_is_one_process_from_the_xplane(tmp_path, folder):
    for derived in ("perfetto_trace.json.gz", "vm.kernel_stats.pb", "jit_step(7).hlo_proto.pb"):
        written(folder / derived, b"\0")
    for paths in ([tmp_path], [folder / "vm.trace.json.gz", folder / "vm.xplane.pb"]):
        (trace,) = read(paths)
        (device,) = trace.info.devices
        assert (device.name, device.sm_count, trace.info.warnings) == ("NVIDIA H200", 132, ())
        assert (trace.info.host, trace.info.pid, trace.origin.format) == ("vm", 637, "jax")


def test_the_json_stands_in_for_a_cut_off_xplane(folder):
    written(folder / "vm.xplane.pb", (RECORDED / "vm.xplane.pb").read_bytes()[:9000])
    (trace,) = read([folder])
    assert len(trace) == 150 and warned(trace, "vm.xplane.pb: this XLA profile is cut off")


def test_hosts_share_one_time_axis(tmp_path):
    for number in range(2):
        gpus = (gpu_plane(event("k"), device=each, process_id=5) for each in range(2))
        start = plane("Task Environment", profile_start_time=EPOCH + 100 * number)
        written(tmp_path / f"n{number}.xplane.pb", b"".join((*gpus, start, field(4, f"n{number}"))))
    trace = combined(read([tmp_path]))
    assert (trace.start - EPOCH).tolist() == [1000, 1000, 1100, 1100]
    assert (len(trace.info.devices), trace.info.warnings) == (4, ())
    assert process_labels(trace) == ["n0 pid 5", "n1 pid 5"]


def test_lines_in_unix_time_are_not_shifted(opened):
    start = plane("Task Environment", profile_start_time=EPOCH)
    assert opened(gpu_plane(event("k"), start_ns=EPOCH), start).start.tolist() == [EPOCH + 1000]


@pytest.mark.parametrize("store", [str, str.encode], ids=["by reference", "in place"])
def test_kinds_and_details(opened, store):
    work = [
        ("k.kd", "kernel_details", " grid:16,1,1 block:512,1,1 private_mem:0 group_mem:64"),
        ("MemcpyH2D", "memcpy_details", "kind_src:pageable kind_dst:device size:8 dest:0"),
        ("CopyDeviceToDevice", "memcpy_details", "kind:Unknown size:16 dest:2 async:1"),
        ("Memset", "memset_details", "kind:device num_bytes:32 async:1"),
        ("__amd_rocclr_copyBuffer.kd", "kernel_details", " grid:16,1,1 block:512,1,1"),
    ]
    each = (event(name, 1000 * n, **{key: store(text)}) for n, (name, key, text) in enumerate(work))
    trace = opened(gpu_plane(*each, start_ns=5))
    assert (trace.kind.tolist(), trace.bytes.tolist()) == ([0, 1, 1, 2, 1], [0, 8, 16, 32, 0])
    assert (trace.grid[:, 0].tolist(), trace.shared[0]) == ([16, 0, 0, 0, 0], 64)
    assert named(trace)[1][1] == "Memcpy HtoD (Pageable -> Device)"


def test_only_streams_are_work(opened):
    lines = {(1, "Stream #14(Compute)"): [event("k")], (2, "XLA Ops"): [event("fusion")]}
    trace = opened(plane("/device:GPU:3", lines), plane("/device:CUSTOM:x", lines))
    assert (trace.stream.tolist(), trace.device.tolist()) == ([14], [3])


def test_what_the_profiler_says_is_passed_on_as_text(opened):
    trace = opened(SMALL, field(3, "Dropped 5 events\x1b[2J"))
    assert trace.info.warnings == ("The profiler reported: Dropped 5 events\\x1b[2J",)


def test_a_tpu_profile_says_so(opened):
    assert warned(opened(plane("/device:TPU:0"), host_plane(event("f"))), "is of TPUs")


def test_an_unwanted_plane_is_never_held(tmp_path):
    hlo = field(1, field(2, "/host:metadata") + field(4, bytes(32 << 20)))
    path = written(tmp_path / "t", gzip.compress(hlo + SMALL, 1))
    read_file(path)  # which imports the readers
    tracemalloc.start()
    try:
        (trace,) = read_file(path)
        assert len(trace) == 1 and tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_progress_rises_through_a_plane(tmp_path, monkeypatch):
    monkeypatch.setattr(planes, "_BATCH_EVENTS", 100)
    monkeypatch.setattr(source, "BLOCK_BYTES", 1000)
    seen = []
    many = gpu_plane(*(event("k", 1000 * n) for n in range(1, 2000)))
    read_file(written(tmp_path / "t", many), seen.append)
    decoding = seen[seen.index(0) :]  # after the file's head was fetched
    assert decoding == sorted(decoding) and len(set(decoding)) > 10 and seen[-1] <= 1


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (SMALL[:60], "trace_unreadable", "is cut off"),
        (SMALL[:-1], "trace_unreadable", "is cut off"),
        (gzip.compress(SMALL, mtime=0)[:-4], "trace_unreadable", "is cut off"),
        (SMALL + b"\0\0", "trace_unreadable", "is damaged"),
        (SMALL + b"\n" + b"\xff" * 8 + b"\1", "trace_unreadable", "over 2 GiB"),
        (
            field(1, field(2, "/host:CPU") + field(3, field(4, b"\x22\x7f"))),
            "trace_unreadable",
            "overruns",
        ),
        (
            field(1, field(1, "module") + field(2, "main")),
            "not_a_trace",
            "another kind of protobuf",
        ),
    ],
    ids=["in a plane", "at the end", "gzip", "zeros", "huge", "in an event", "foreign"],
)
def test_a_bad_file_gets_its_cause(opened, content, code, words):
    with pytest.raises(GputopError, match=words) as caught:
        opened(content)
    assert caught.value.failure.code == code


@thorough
@given(
    st.lists(
        st.tuples(st.integers(1, 10**12), st.integers(1, 10**9), st.integers(0, 2**32 - 1)),
        min_size=1,
        max_size=12,
        unique_by=lambda run: run[0],
    )
)
def test_every_event_comes_back_across_lines_and_batches(opened, monkeypatch, runs):
    monkeypatch.setattr(planes, "_BATCH_EVENTS", 5)
    lines = {
        (n, f"Stream #{n}"): [event(f"k{n}", at, ns, x=1.0, correlation_id=c) for at, ns, c in part]
        for n in range(12)
        if (part := runs[n::12])
    }
    trace = opened(plane("/device:GPU:0", lines))
    found = trace.start, trace.end - trace.start, trace.correlation, trace.stream
    assert list(zip(*found, strict=True)) == sorted((*run, n) for n, run in enumerate(runs))


@thorough
@given(st.lists(st.tuples(st.integers(0, len(SMALL) - 1), st.integers(0, 255)), max_size=4))
def test_changed_bytes_give_a_valid_trace_or_a_clear_error(opened, changes):
    broken = bytearray(SMALL)
    for index, byte in changes:
        broken[index] = byte
    try:
        trace = opened(broken)
    except GputopError as error:
        assert error.failure.code in ("trace_unreadable", "not_a_trace")
    else:
        assert (trace.end >= trace.start).all() and all(map(str.isprintable, trace.names))


values = st.integers(0, 2**63 - 1) | st.binary(max_size=200) | st.just(0.0)
messages = st.lists(st.builds(field, st.integers(1, 3000), values), max_size=4).map(b"".join)


@given(st.lists(messages | st.binary(max_size=6), max_size=5))
def test_the_two_decoders_of_fields_agree(parts):
    data = b"".join(parts)
    ends = np.cumsum([len(part) for part in parts], dtype=np.int64)
    starts = ends - np.array([len(part) for part in parts], np.int64)

    def one_by_one():
        for row, span in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
            yield from ((row, *each) for each in protobuf.iter_fields(data, *span))

    def at_once():
        for columns in protobuf.iter_field_columns(np.frombuffer(data, np.uint8), starts, ends):
            yield from zip(*(column.tolist() for column in columns), strict=True)

    def outcome(fields):
        try:
            return sorted(fields)
        except protobuf.WireError:
            return "damaged"

    assert outcome(one_by_one()) == outcome(at_once())
