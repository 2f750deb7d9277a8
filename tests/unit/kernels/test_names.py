"""Short and normalised forms of names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.kernels.names import normalise_name, short_name, short_operator_name, shortest_name


@pytest.mark.parametrize(
    ("name", "short", "shortest"),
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
        ("_Z7softmaxPfi.kd", "softmax", "softmax"),
        ("(unnamed kernel)", "(unnamed kernel)", "(unnamed kernel)"),
    ],
)
def test_short_names(name, short, shortest):
    assert (short_name(name), shortest_name(name)) == (short, shortest)


@given(st.text("ab<>(): ,_Memcpy", min_size=1))
def test_any_name_has_a_short_form(name):
    assert short_name(name)
    assert shortest_name(name)


def test_an_operator_loses_pytorchs_prefix():
    names = "aten::mm", "autograd::engine::evaluate_function: MmBackward0", "my::op"
    assert list(map(short_operator_name, names)) == ["mm", "MmBackward0", "my::op"]


def test_a_normalised_name_loses_a_kernels_parameters_but_not_a_copys_route():
    assert normalise_name("void ns::scan<A<int> >(int (*)(float))") == "ns scan A int"
    assert normalise_name("Memcpy HtoD (Pinned -> Device)") == "Memcpy HtoD Pinned Device"
