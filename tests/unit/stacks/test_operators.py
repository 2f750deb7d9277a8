import pytest

from gputop.model.stacks import Operator
from gputop.stacks.operators import TensorInput, count_flops, describe_call


def tensor(*shape, dtype="float32"):
    return TensorInput(shape, dtype)


def inputs(*first, **by_place):
    """Return 20 inputs: the first few, and others named for their places, as in `at8`."""
    return [*first, *(by_place.get(f"at{place}") for place in range(len(first), 20))]


IMAGES, FILTERS, OUTPUT = tensor(2, 6, 9, 9), tensor(4, 3, 3, 3), tensor(2, 4, 5, 5)  # in 2 groups
CONVOLUTION = 2 * (2 * 4 * 5 * 5) * (3 * 3 * 3)
BY_LENGTH, BY_HEAD = tensor(2, 16, 4, 8), tensor(2, 4, 16, 8)
PRODUCT = 2 * (2 * 4) * 16 * 16 * 8  # one of attention's


@pytest.mark.parametrize(
    ("name", "values", "flops"),
    [
        ("mm", [tensor(3, 5), tensor(5, 7)], 210),
        ("addmm", [tensor(7), tensor(3, 5), tensor(5, 7), 1, 1], 210),
        ("bmm", [tensor(2, 3, 5), tensor(2, 5, 7)], 420),
        ("baddbmm", [tensor(1), tensor(2, 3, 5), tensor(2, 5, 7)], 420),
        ("cudnn_convolution", [IMAGES, FILTERS, (1, 1), (2, 2), (1, 1)], CONVOLUTION),
        ("cudnn_convolution", [IMAGES, FILTERS, (0,), (1,), (2,)], CONVOLUTION),
        ("miopen_convolution", [IMAGES, FILTERS, None, (1, 1), (2, 2), (1, 1)], CONVOLUTION),
        (
            "convolution_backward",
            inputs(OUTPUT, IMAGES, FILTERS, at7=0, at10=(1, 1, 1)),
            2 * CONVOLUTION,
        ),
        (
            "convolution_backward",
            inputs(IMAGES, OUTPUT, FILTERS, at7=1, at10=(0, 1, 1)),
            CONVOLUTION,
        ),
        ("_flash_attention_forward", inputs(*[BY_LENGTH] * 3, at8=0), 2 * PRODUCT),
        ("_flash_attention_forward", inputs(*[BY_LENGTH] * 3, at8=1, at11=-1), PRODUCT),
        ("_flash_attention_backward", inputs(*[BY_LENGTH] * 4, at11=0), 5 * PRODUCT),
        (
            "_efficient_attention_forward",
            inputs(BY_LENGTH, BY_LENGTH, tensor(2, 16, 4, 16), at9=0),
            3 * PRODUCT,
        ),
        (
            "_efficient_attention_backward",
            inputs(*[BY_LENGTH] * 3, tensor(2, 16, 4, 16), at14=0),
            7 * PRODUCT,
        ),
        ("_cudnn_attention_forward", inputs(*[BY_HEAD] * 3, at10=0), 2 * PRODUCT),
        ("_cudnn_attention_backward", inputs(*[BY_HEAD] * 4, at14=1), 2.5 * PRODUCT),
    ],
)
def test_flops(name, values, flops):
    assert count_flops(f"aten::{name}", values) == flops


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("add", [tensor(3), tensor(3)]),
        ("mm", [tensor(3, 5)]),
        ("mm", [tensor(3, 5), tensor()]),
        ("mm", [tensor(2**62, 2**62), tensor(2**62, 2**62)]),
        ("cudnn_convolution", inputs(IMAGES, FILTERS)),
        ("cudnn_convolution", [IMAGES, FILTERS, (1,), (0,), (1,)]),
        ("_flash_attention_forward", inputs(*[BY_LENGTH] * 3)),
        ("_flash_attention_forward", inputs(*[BY_LENGTH] * 3, at8=1, at11=4)),
        ("_flash_attention_forward", inputs(*[tensor(32, 4, 8)] * 3, at8=0)),
    ],
)
def test_flops_that_the_inputs_do_not_show_are_unknown(name, values):
    assert count_flops(f"aten::{name}", values) is None


def test_a_call_has_the_shapes_of_its_tensors_and_the_type_of_the_first():
    found = describe_call("op", [1, tensor(2, dtype="int64"), (3,), tensor()])
    assert found == Operator("op", ((2,), ()), "int64")
    assert describe_call("op", [None]) == Operator("op", ())
