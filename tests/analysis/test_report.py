import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.analysis.headline import headline
from gputop.analysis.names import short_name, tight_name
from gputop.analysis.report import analyse
from gputop.model.report import DeviceTime, KernelTotal, Step
from gputop.model.trace import COPY
from tests.traces import trace


def in_a_row(names, length=1000, gap=0, **columns):
    return [(name, n * (length + gap), length, columns) for n, name in enumerate(names)]


def test_totals():
    copy = ("Memcpy", 9000, 1000, {"kind": COPY})
    report = analyse(trace([("a", 0, 1000), ("b", 500, 3000), ("a", 5000, 1500), copy]))
    assert (report.kernel_count, report.kernel_time_us, report.copy_count) == (3, 5.5, 1)
    assert report.kernels == [KernelTotal("b", "b", 1, 3, 3), KernelTotal("a", "a", 2, 2.5, 1.25)]
    assert report.devices == [DeviceTime(0, span_us=10, busy_us=6, gpu=3)]
    assert (report.step, report.graphs, report.findings) == (None, [], [])


def test_busy_counts_the_idle_ends_of_the_window():
    made = trace([("k", 0, 5_000_000)])
    assert headline(made.info, analyse(made)) == ["500 ms", "1 kernel", "busy 1.0%"]


def test_a_trace_of_copies_alone():
    report = analyse(trace(in_a_row(["Memcpy"] * 9, kind=COPY)))
    assert (report.kernels, report.step, report.devices[0].busy_us) == ([], None, 9)


@given(st.lists(st.tuples(st.just("k"), st.integers(0, 200), st.integers(0, 40)), min_size=1))
def test_busy_time_is_the_union(events):
    covered = {ns for _, start, length in events for ns in range(start, start + length)}
    assert analyse(trace(events)).devices[0].busy_us == len(covered) / 1000


def test_the_step_is_the_whole_model_and_not_one_layer():
    step = ["embed", *["attention", "mlp"] * 32, "loss"]
    assert analyse(trace(in_a_row((step * 6)[10:]))).step == Step(66, 5)


def test_too_few_repeats_are_no_step():
    assert analyse(trace(in_a_row(list("abcdefg") * 2))).step is None


@pytest.mark.parametrize(
    ("events", "info", "kinds"),
    [
        (in_a_row("ab" * 100, gap=9000), {}, ["launch_bound"]),
        (in_a_row("ab" * 100, length=90000, gap=9000), {}, []),
        (in_a_row("ab" * 100, gap=5_000_000), {}, []),
        (in_a_row("ab" * 100, gap=9000, graph=1), {}, []),
        (in_a_row("ab" * 100, gap=9000), {"dropped": 5}, []),
    ],
)
def test_launch_bound(events, info, kinds):
    assert [finding.kind for finding in analyse(trace(events, **info)).findings] == kinds


@pytest.mark.parametrize(
    ("name", "short", "tight"),
    [
        ("ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn"),
        ("void heat::diffuse<float>(float const*, float*)", "diffuse", "diffuse"),
        ("void a::(anonymous namespace)::scan<(a::Mode)1>(int)", "scan", "scan"),
        ("std::enable_if<!(false), void>::type inner::gemv<int>(P<int>)", "gemv", "gemv"),
        ("void cutlass::Kernel2<cutlass_80_gemm_nn>(X::Params)", *["cutlass_80_gemm_nn"] * 2),
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, "
            "std::array<char*, 3ul>>(int, at::native::CUDAFunctor_add<float>)",
            "vectorized_elementwise_kernel<CUDAFunctor_add>",
            "add",
        ),
        ("Memcpy HtoD (Pinned -> Device)", "Memcpy HtoD (Pinned -> Device)", "HtoD"),
        ("(unnamed kernel)", "(unnamed kernel)", "(unnamed kernel)"),
    ],
)
def test_short_names(name, short, tight):
    assert (short_name(name), tight_name(name)) == (short, tight)


@given(st.text("ab<>(): ,_Memcpy", min_size=1))
def test_any_name_has_a_short_form(name):
    assert short_name(name)
    assert tight_name(name)
