"""The sites that a Kineto trace's Python frames and operators give to its events."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.analysis.report import analyse
from gputop.formats.chrome import sites as sites_module
from gputop.formats.chrome.call_tree import parse_frame
from gputop.formats.untrusted import MAX_STACK_DEPTH
from gputop.model.stacks import Frame, Operator, Site
from gputop.model.trace import EventKind
from tests.support.chrome_files import (
    document,
    kernel,
    launch,
    on_host,
    opened,
    operator,
    python_call,
)

WRAPPER = "autograd::engine::evaluate_function: "
ACCUMULATE = "torch::autograd::AccumulateGrad"
MATRICES = [([4, 8], "c10::BFloat16", ""), ([8, 2], "c10::BFloat16", "")]


@pytest.fixture
def sites(tmp_path):
    def read_sites(*events):
        trace = opened(tmp_path, document(events))
        return [trace.stacks[site_id] for site_id in trace.stack]

    return read_sites


def functions(site):
    return [frame.function for frame in site.frames]


def forward(function, name, ts, sequence, tid=9):
    return python_call(f"m.py(1): {function}", ts, 10, tid), operator(
        name, ts + 1, 8, tid, sequence
    )


def node(name, ts, sequence=None, forward_thread=1, tid=2):
    """Return a backward node that launches a kernel."""
    return operator(WRAPPER + name, ts, 10, tid, sequence, forward_thread), *launch(ts + 5, tid)


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("a (1)/train.py(41): main", Frame("main", "a (1)/train.py", 41)),
        ("<string>(0): <module>", Frame("<module>", "<string>", None)),
        ("nn.Module: Block_v2_13", Frame("Block_v2", "", None, module="Block_v2")),
        ("<built-in method mm of type object at 0x7f00>", None),
        (f"a.py({'9' * 5000}): f", None),
    ],
)
def test_the_names_of_frames(name, frame):
    assert parse_frame(name) == frame


def test_a_launch_has_its_threads_frames_and_the_innermost_operator(sites):
    inside, after = sites(
        python_call("train.py(41): main", 1, 100),
        python_call("other.py(1): run", 2, 99, tid=3),
        python_call("nn.Module: Linear_0", 10, 30),
        python_call("<built-in function linear>", 11, 28),
        operator("aten::linear", 12, 20),
        operator("aten::mm", 12, 10, inputs=MATRICES),
        *launch(12),
        *launch(40),
    )
    main, linear = Frame("main", "train.py", 41), Frame("Linear", "", None, module="Linear")
    assert inside == Site((linear, main), Operator("aten::mm", ((4, 8), (8, 2)), "bfloat16", 128))
    assert after == Site((main,))


def test_only_the_first_launch_of_a_call_counts_it(sites):
    calls = [operator("aten::mm", ts, 10, inputs=MATRICES) for ts in (10, 20)]
    found = sites(*calls, *launch(11), *launch(13), *launch(21))
    assert [site.operator.is_later_launch for site in found] == [False, True, False]


@pytest.mark.parametrize(
    ("written", "dtype"),
    [
        ("float", "float32"),
        ("double", "float64"),
        ("long", "int64"),
        ("long int", "int64"),
        ("unsigned char", "uint8"),
        ("c10::Half", "float16"),
        ("c10::Float8_e4m3fn", "float8_e4m3fn"),
        ("c10::complex<float>", "complex64"),
    ],
)
def test_types_have_torchs_names_and_only_tensors_have_shapes(sites, written, dtype):
    inputs = [([[2], [3]], "TensorList", ""), ([], "Double", ""), ([], written, ""), ([], "", "")]
    (site,) = sites(operator("op", 1, 9, inputs=inputs), *launch(2))
    assert site.operator == Operator("op", ((),), dtype)


def test_concrete_inputs_give_a_convolutions_flops(sites):
    tensors = [(dims, "float", "") for dims in ([2, 4, 4, 4], [2, 3, 8, 8], [4, 3, 3, 3])]
    values = ["[4]", "[2, 2]", "[1, 1]", "[1, 1]", "False", "[0, 0]", "1", "[False, True, True]"]
    inputs = tensors + [([], "Scalar", value) for value in values]
    (site,) = sites(operator("aten::convolution_backward", 1, 9, inputs=inputs), *launch(2))
    assert site.operator.flops == 2 * (2 * 4 * 4 * 4) * 27


def test_backward_work_has_the_frames_of_the_last_operator_with_its_number(sites):
    first, custom, accumulated, unknown, accumulated_unknown = sites(
        *forward("made_no_node", "aten::to", 10, sequence=5),
        *forward("layer", "aten::mm", 20, sequence=5),
        *forward("loss", "aten::sum", 30, sequence=6),
        *node("SumBackward0", 100, 6),
        *node("MmBackward0", 110, 5),
        python_call("m.py(9): backward", 112, 6, tid=2),
        *node(ACCUMULATE, 120),
        *node("ReluBackward0", 130, 4),
        *node(ACCUMULATE, 140),
    )
    assert first == Site((Frame("loss", "m.py", 1),), Operator("SumBackward0"), True)
    assert (functions(custom), functions(accumulated)) == (["backward", "layer"], ["layer"])
    assert unknown == Site((), Operator("ReluBackward0"), True)
    assert accumulated_unknown == Site((), Operator(ACCUMULATE), True)


def test_backward_on_the_forward_thread_leaves_out_the_call_of_backward(sites):
    (site,) = sites(
        *forward("layer", "aten::mm", 10, sequence=5),
        python_call("m.py(1): run_backward", 90, 50),
        *node("MmBackward0", 100, 5, tid=9),
    )
    assert functions(site) == ["layer"]


def test_threads_that_use_the_same_numbers_are_told_apart(sites):
    found = sites(
        *forward("a", "aten::mm", 10, sequence=5, tid=7),
        *forward("b", "aten::_softmax", 20, sequence=5, tid=8),
        *node("MmBackward0", 100, 5, forward_thread=1),
        *node("SoftmaxBackward0", 110, 5, forward_thread=3),
        *node("ReluBackward0", 120, 5, forward_thread=4),
    )
    assert list(map(functions, found)) == [["a"], ["b"], []]


@pytest.mark.parametrize(("other", "expected"), [("a", ["a"]), ("b", [])])
def test_threads_that_fit_equally_well_must_agree(sites, other, expected):
    threads = *forward("a", "aten::mm", 10, 5, tid=7), *forward(other, "aten::mm", 20, 5, tid=8)
    assert functions(*sites(*threads, *node("MmBackward0", 100, 5))) == expected


def test_an_old_trace_has_its_stacks_on_the_operators(sites):
    old = operator("aten::mm", 10, 10, sequence=5)
    old["args"]["Call stack"] = "a.py(3): f\x1b;<built-in method x>;train.py(46): <module>;"
    found = sites(old, *launch(11), operator("MmBackward", 50, 9, 2, 5, 1), *launch(51, tid=2))
    frames = Frame("f\\x1b", "a.py", 3), Frame("<module>", "train.py", 46)
    assert found == [Site(frames, Operator("aten::mm")), Site(frames, Operator("MmBackward"), True)]


def test_of_the_hosts_events_waits_and_long_python_calls_have_sites(tmp_path):
    events = [
        python_call("a.py(1): long", 10, 200),
        python_call("a.py(2): short", 11, 198),
        on_host("cudaStreamSynchronize", 20, 5),
        operator("aten::mm", 29, 5, sequence=1),
        *launch(30),
    ]
    host = opened(tmp_path, document(events)).host
    found = [functions(host.stacks[site_id]) for site_id in host.stack]
    assert found == [["long"], [], ["short", "long"], [], []]
    assert not host.correlation[host.kind != EventKind.CALL].any()


def test_an_id_that_calls_in_different_places_share_says_nothing(sites):
    driver_call = on_host("cuLaunchKernel", 11, 1, "cuda_driver", correlation=11)
    repeat = on_host("cudaLaunchKernel", 50, 1, correlation=13)
    found = sites(python_call("a.py(1): f", 10, 9), *launch(11), *launch(13), driver_call, repeat)
    assert list(map(functions, found)) == [["f"], []]


def test_rounded_times_do_not_change_who_called_whom(sites):
    calls = [("main", 1, 40), ("before", 2, 10), ("outlasts", 11, 31)]
    (site,) = sites(*(python_call(f"a.py(1): {n}", *times) for n, *times in calls), *launch(20))
    assert functions(site) == ["outlasts", "main"]


@pytest.mark.parametrize(
    "events",
    [
        [operator("aten::mm", 1, 9, sequence=1)],
        [
            {"ph": "M", "name": "process_name", "pid": 9, "args": {"name": "/host:CPU"}},
            python_call("a.py(1): f", 1, 9),
        ],
    ],
    ids=["neither stacks nor shapes", "JAX"],
)
def test_other_traces_are_left_alone(tmp_path, events):
    trace = opened(tmp_path, document([*events, *launch(2)]))
    assert (trace.stack, trace.host.stack, trace.stacks.sites) == (None, None, ())
    assert trace.host.correlation.tolist() == [0, 2]


def test_an_event_that_needed_repair_keeps_its_shapes(tmp_path):
    content = document([operator("a\\q", 1, 9, inputs=MATRICES), *launch(2)]).replace(
        b"\\\\", b"\\"
    )
    trace = opened(tmp_path, content)
    assert trace.stacks[trace.stack[0]].operator.shapes == ((4, 8), (8, 2))


def test_deep_stacks_are_cut_and_so_is_their_sum(tmp_path, monkeypatch):
    monkeypatch.setattr(sites_module, "MAX_TOTAL_DEPTH", MAX_STACK_DEPTH)
    calls = [python_call(f"a.py(1): f{n}", n, 4000 - 2 * n) for n in range(1, 1001)]
    trace = opened(tmp_path, document([*calls, *launch(2000), *launch(3500)]))
    deep, other = (trace.stacks[site_id] for site_id in trace.stack)
    assert "stacks were left out" in trace.info.warnings[0]
    assert (functions(deep)[0], len(deep.frames), other.frames) == ("f1000", MAX_STACK_DEPTH, ())


ANY_JSON = st.recursive(
    st.sampled_from(
        [None, True, -1, 3, 2**63, 10**400, 1.5, "float", "c10::\x1b", "[1]", "\ud800"]
    ),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.just("a"), values),
)
ARG_KEYS = "Input Dims,Input type,Concrete Inputs,Sequence number,Fwd thread id,Call stack"
ANY_SCOPE = st.builds(
    lambda name, cat, ts, dur, args: on_host(name, ts, dur, cat, **args),
    st.sampled_from(["aten::mm", WRAPPER, ACCUMULATE, "a.py(1): f", "nn.Module: A_0"]),
    st.sampled_from(["cpu_op", "python_function"]),
    st.integers(1, 20),
    st.integers(0, 20),
    st.dictionaries(st.sampled_from(ARG_KEYS.split(",")), ANY_JSON),
)


@given(st.lists(ANY_SCOPE, max_size=8))
def test_no_argument_and_no_overlap_costs_an_event(scopes):
    with tempfile.TemporaryDirectory() as folder:
        trace = opened(Path(folder), document([*scopes, *launch(10), kernel()]))
    assert (analyse(trace).kernel_count, len(trace.host)) == (2, len(scopes) + 1)
