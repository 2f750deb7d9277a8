import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.source.flame import build_flame, fold_stacks
from gputop.analysis.source.totals import line_totals, module_totals, operator_totals, shape_totals
from gputop.model.stacks import Frame, Operator, Site
from tests.support.planted_sites import launches, library_line, module_call, user_line, with_sites
from tests.support.source_traces import GEMM_BACKWARD, LOSS_TEXT, llama_training
from tests.support.traces import in_a_row, trace

OPTIMIZER = Frame("step", "/venv/site-packages/torch/optim/adam.py", 247)


@pytest.fixture(scope="module")
def llama():
    """Four steps, each with 5.5 ms forward, 11 backward, 1.2 of Adam and 0.3 of the rest."""
    return TraceIndex(llama_training())


def test_lines_are_the_users_with_a_librarys_under_them(llama):
    loss, *_ = lines = line_totals(llama)
    assert [(each.line, each.gpu_us, each.launch_count) for each in lines] == [
        (41, 66_000, 88),
        (44, 4800, 4),
        (None, 1160, 4),
        (40, 40, 4),
    ]
    assert (loss.function, loss.text, loss.operator) == ("main", LOSS_TEXT, "aten::mm")
    assert loss.share_pct == pytest.approx(100 * 66 / 72, abs=0.05)
    assert [(each.line, each.gpu_us) for each in loss.inner] == [
        (176, 25_920),
        (473, 18_000),
        (253, 12_000),
        (236, 9600),
        (64, 480),
    ]


def test_an_optimizers_work_an_inputs_copy_and_work_of_unknown_origin_are_in_neither_pass(llama):
    passes = {each.line: (each.forward_us, each.backward_us) for each in line_totals(llama)}
    assert passes == {41: (22_000, 44_000), 44: (0, 0), None: (0, 0), 40: (0, 0)}


def test_a_module_has_its_own_time_and_apart_from_it_that_of_the_modules_inside(llama):
    assert [
        (each.name, each.gpu_us, each.inclusive_us, {x.name: x.gpu_us for x in each.layers})
        for each in module_totals(llama)
    ] == [
        ("LlamaMLP", 25_920, 25_920, {"Linear": 24_000}),
        ("LlamaAttention", 21_600, 21_600, {"Linear": 9600}),
        ("LlamaForCausalLM", 18_000, 66_000, {"Linear": 18_000}),
        (None, 6000, None, {}),
        ("LlamaRMSNorm", 480, 480, {}),
    ]


def test_a_module_inside_one_of_its_own_class_counts_once():
    nested = (user_line(5), module_call("Block")) * 2
    (block,) = module_totals(TraceIndex(launches((Site(nested), 70))))
    assert (block.gpu_us, block.inclusive_us) == (70, 70)


def test_an_operator_is_apart_by_shapes_and_whole_by_name(llama):
    totals = shape_totals(llama)
    assert [(x.shapes[1], x.calls, x.gpu_us) for x in totals if x.operator == "aten::mm"] == [
        ((1024, 2816), 16, 24_000),
        ((1024, 4096), 8, 18_000),
        ((1024, 1024), 16, 9600),
    ]
    assert [(x.gpu_us, x.calls, x.tflops) for x in totals if not x.operator] == [(1160, None, None)]
    top = operator_totals(llama)[0]
    assert (top.name, top.calls, top.gpu_us) == ("aten::mm", 40, 51_600)
    assert top.top_kernel == GEMM_BACKWARD


def test_a_call_with_several_launches_does_its_flops_once():
    first, later = (
        Site(operator=Operator("aten::mm", ((8, 8),), "float32", 2e9, is_later))
        for is_later in (False, True)
    )
    index = TraceIndex(launches(*[(first, 60), (later, 30), (later, 10)] * 3))
    (total,) = shape_totals(index)
    assert (total.calls, total.launch_count, total.tflops) == (3, 9, 20)  # 2 GFLOP in 100 µs
    assert operator_totals(index)[0].calls == 3


def test_there_is_no_rate_if_the_flops_of_any_call_are_unknown():
    work = [(Site(operator=Operator("aten::conv2d", flops=flops)), 50) for flops in (1e9, None)]
    (total,) = shape_totals(TraceIndex(launches(*work)))
    assert (total.calls, total.tflops) == (2, None)


def test_a_compiled_kernel_is_named_after_the_operators_in_it():
    name = "triton_poi_fused_add_mul_3"
    recorded = with_sites(trace(in_a_row([name])), {name: Site((user_line(5),), Operator(name))})
    assert shape_totals(TraceIndex(recorded))[0].operator == "compiled: add_mul"


@pytest.mark.parametrize("totals", [line_totals, module_totals, shape_totals, operator_totals])
def test_a_trace_without_stacks_has_no_totals(totals):
    assert totals(TraceIndex(trace(in_a_row("ab")))) == []
    assert totals(TraceIndex(launches((Site(), 5)))) == []


FRAMES = user_line(1), user_line(2), library_line(3), module_call("A"), module_call("B"), OPTIMIZER
SITES = st.builds(
    Site,
    st.lists(st.sampled_from(FRAMES), max_size=4).map(tuple),
    st.sampled_from([None, Operator("add"), Operator("mm", ((2, 2),)), Operator("mm", ((4, 4),))]),
    st.booleans(),
)


@given(st.lists(st.tuples(SITES, st.integers(1, 5000)), max_size=12))
def test_every_table_adds_up_to_all_gpu_time(work):
    work = [
        (Site((user_line(1), module_call("A")), Operator("add")), 7),
        *work,
    ]  # no table is empty
    index, whole_us = TraceIndex(launches(*work)), sum(us for _, us in work)
    backward_us = sum(us for site, us in work if site.is_backward)
    for totals in (line_totals(index), module_totals(index), shape_totals(index)):
        times = [each.gpu_us for each in totals]
        assert (sum(times), times) == (whole_us, sorted(times, reverse=True))
        assert sum(each.launch_count for each in totals) == len(work)
        assert sum(each.backward_us for each in totals) == backward_us
        assert all(each.forward_us + each.backward_us <= each.gpu_us for each in totals)
    assert sum(int(line.rpartition(" ")[2]) for line in fold_stacks(index)) == whole_us
    assert sum(bar.gpu_ns for bar in build_flame(index, False).children) == whole_us * 1000
