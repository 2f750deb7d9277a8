"""The numbers in a report, on traces small enough to work out by hand."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple

from gputop.analysis.report import analyse
from gputop.model.report import IdleTime
from gputop.model.trace import EventKind
from tests.support.traces import in_a_row, launched, trace


def test_totals():
    copy = ("Memcpy", 9000, 1000, {"kind": EventKind.COPY})
    report = analyse(trace([("a", 0, 1000), ("b", 500, 3000), ("a", 5000, 1500), copy]))
    assert (report.kernel_count, report.kernel_time_us, report.copy_count) == (3, 5.5, 1)
    assert list(map(astuple, report.kernels)) == [
        ("b", "b", 1, 3, 3, 3, 3, 3, 3, None, 54.545, "other", None, None),
        ("a", "a", 2, 2.5, 1.25, 1.25, 1.5, 1, 1.5, 0.354, 45.455, "other", None, None),
    ]
    (device,) = report.devices
    assert (device.device, device.span_us, device.busy_us, device.gpu) == (0, 10, 6, 3)
    assert (report.step, report.graphs, report.findings) == (None, [], [])


def test_a_trace_of_copies_alone():
    report = analyse(trace(in_a_row(["Memcpy"] * 9, kind=EventKind.COPY)))
    assert (report.kernels, report.step, report.devices[0].busy_us) == ([], None, 9)


@given(st.lists(st.tuples(st.just("k"), st.integers(0, 200), st.integers(0, 40)), min_size=1))
def test_busy_time_is_the_union(events):
    covered = {ns for _, start, length in events for ns in range(start, start + length)}
    assert analyse(trace(events)).devices[0].busy_us == len(covered) / 1000


def test_the_99th_percentile_is_a_real_call():
    (total,) = analyse(trace([("k", 1000 * n, n) for n in range(1, 201)])).kernels
    assert (total.median_us, total.p99_us) == (0.101, 0.198)


def test_every_99th_percentile_is_by_nearest_rank():
    lengths = [1, 2, 3, 100]  # interpolation would give 97.09
    events = [
        e for n, us in enumerate(lengths) for e in launched("k", 999 * n, 999 * n + 1 + us, us)
    ]
    report = analyse(trace(events))
    assert report.kernels[0].p99_us == report.launches.delay_p99_us == 100


def test_time_by_kind_counts_each_moment_once():
    events = [("small_reduce", 0, 4000), ("ncclDevKernel_AllReduce", 3000, 4000, {"stream": 8})]
    events += [
        ("Memcpy", 6000, 2000, {"kind": EventKind.COPY}),
        ("dpsk::ep::internode::combine", 9000, 1000),
    ]
    (d,) = analyse(trace(events)).devices
    assert (d.compute_us, d.communication_us, d.memory_us, d.idle_us) == (4, 4, 1, 1)
    assert (d.communication_total_us, d.overlap_pct) == (5, 20)


def test_each_gap_is_split_among_its_causes():
    events = [*launched("a", 0, 10, 10), *launched("b", 50, 58, 2), *launched("c", 51, 63, 7)]
    events += [*launched("d", 52, 170, 10), ("e", 200_000, 1000)]
    assert analyse(trace(events)).devices[0].idle == IdleTime(30, 8, 3, 100, 20)
    assert analyse(trace([("a", 0, 1000), ("a", 3000, 1)])).devices[0].idle == IdleTime(
        *[None] * 4, 2
    )


def test_launches_and_queues():
    events = [*launched("a", 0, 10, 200), *launched("b", 10, 210, 0.5), *launched("c", 110, 300, 5)]
    report = analyse(trace([*events, ("untraced", 400_000, 1)]))
    each, (queue,) = report.launches, report.queues
    assert (each.count, each.unrecorded_count, each.delay_median_us) == (3, 1, 189)
    assert (each.long_delay_count, each.short_kernel_count, each.slow_call_count) == (2, 1, 0)
    assert (queue.max_depth, queue.mean_depth, queue.full_us) == (2, round(400 / 300, 3), 0)


def test_bandwidth_is_bytes_over_time_and_unknown_without_them():
    copies = [("in", 0, 100, 1000), ("in", 200, 900, 1000), ("in", 2000, 0, 8), ("out", 3000, 5, 0)]
    report = analyse(
        trace([(*copy[:3], {"kind": EventKind.COPY, "bytes": copy[3]}) for copy in copies])
    )
    assert [(c.bytes, c.gb_per_s, c.peak_gb_per_s) for c in report.copies] == [
        (2008, 2, 10),
        (None, None, None),
    ]


def scope(name, start_us, length_us, kind=EventKind.OPERATOR, thread=1):
    return name, start_us * 1000, length_us * 1000, {"kind": kind, "stream": thread}


def test_time_by_operator_and_annotation():
    events = [scope("linear", 0, 20), scope("mm", 1, 10), scope("mm", 2, 5)]
    events += [*launched("gemm", 3, 100, 50), *launched("bias", 15, 150, 7)]
    events += [
        scope("ProfilerStep#1", 0, 40, EventKind.RANGE),
        scope("ProfilerStep#2", 40, 9, EventKind.RANGE),
    ]
    events += [scope("MmBackward0", 30, 5, thread=2), *launched("grad", 31, 160, 20, thread=2)]
    report = analyse(trace(events))
    assert [
        (s.name, s.calls, s.host_us, s.gpu_us, s.self_gpu_us, s.top_kernel)
        for s in report.operators
    ] == [
        ("mm", 2, 10, 50, 50, "gemm"),
        ("MmBackward0", 1, 5, 20, 20, "grad"),
        ("linear", 1, 20, 57, 7, "bias"),
    ]
    assert [(s.name, s.calls, s.gpu_us) for s in report.annotations] == [("ProfilerStep", 2, 77)]


def test_repeated_sequences_need_no_hint():
    events = []
    for number, order in enumerate(["abc", "cba", "abc", "abc"]):
        events.append(scope("block", 100 * number, 50))
        for n, name in enumerate(order):
            events += launched(name, 100 * number + 10 * n, 100 * number + 10 * n + 5, 2)
    (found,) = analyse(trace(events)).sequences
    assert (found.operator, found.calls, found.kernels, found.gpu_us) == (
        "block",
        3,
        list("abc"),
        18,
    )


def test_the_critical_path_goes_through_the_host_and_leaves_out_what_ran_beside_it():
    events = [*launched("long", 0, 10, 100), *launched("beside", 2, 20, 30, stream=8)]
    events += [
        scope("cudaStreamSynchronize", 5, 107, EventKind.CALL),
        *launched("nccl_sum", 150, 155, 45),
    ]
    path = analyse(trace(events)).critical_path
    assert (path.total_us, path.compute_us, path.communication_us) == (190, 100, 45)
    assert (path.host_us, path.launch_us, path.gap_us) == (40, 5, 0)
    assert [kernel.name for kernel in path.kernels] == ["long", "nccl_sum"]


WORK = st.tuples(st.sampled_from(["k", "nccl"]), *[st.integers(0, 300)] * 3, st.integers(0, 2))


@given(
    st.lists(WORK, min_size=1, max_size=12),
    st.lists(st.tuples(*[st.integers(0, 300)] * 2), max_size=3),
)
def test_the_parts_add_up_for_any_trace(work, waits):
    events = [e for *rest, stream in work for e in launched(*rest, stream=stream)]
    report = analyse(
        trace(events + [scope("cudaDeviceSynchronize", *w, EventKind.CALL) for w in waits])
    )
    (device,), path = report.devices, report.critical_path
    assert sum(astuple(device.idle)) == device.idle_us
    assert min(astuple(path)[2:-1]) >= 0
    assert sum(astuple(path)[2:-1]) == path.total_us == device.span_us


def test_a_graph_node_by_node_when_the_window_cuts_its_first_launch():
    nodes = [("a", 0, 2000), ("b", 2500, 6000), ("a", 9500, 2000)]
    events = [
        (name, 100_000 * launch + start, length, {"graph": 4, "node": 9 - n, "correlation": launch})
        for launch in (1, 2, 3)
        for n, (name, start, length) in enumerate(nodes)
    ]
    report = analyse(trace([*events[1:], ("eager", 0, 2000)]))
    (graph,) = report.graphs
    assert [(n.name, n.mean_us, n.gap_us) for n in graph.nodes] == [
        ("a", 2, None),
        ("b", 6, 0.5),
        ("a", 2, 1),
    ]
    assert (graph.launches, graph.total_us, report.eager_us) == (3, 28, 2)
