"""The table of categories, against real names."""

import pytest

from gputop.kernels.categories import kernel_category, operator_category
from gputop.kernels.precision import read_arithmetic
from tests.support.paths import DATA

LINES = (DATA / "kernel_categories.tsv").read_text().splitlines()
LABELLED = [line.split("\t") for line in LINES if not line.startswith("#")]
CORES = {"yes": True, "no": False, "-": None}


@pytest.mark.parametrize(("category", "precision", "cores", "name"), LABELLED, ids=lambda t: t[:50])
def test_a_name_gives_its_category_and_arithmetic(category, precision, cores, name):
    assert kernel_category(name) == category
    if category in ("matmul", "attention", "convolution"):
        assert read_arithmetic(name) == (None if precision == "-" else precision, CORES[cores])


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("aten::mm", "matmul"),
        ("aten::_scaled_mm", "matmul"),
        ("aten::convolution_backward", "convolution"),
        ("aten::_flash_attention_backward", "attention"),
        ("vllm::moe_forward", "moe"),
        ("aten::_fused_adamw_", "optimizer"),
        ("aten::add_", None),
        ("triton_poi_fused__scaled_dot_product_flash_attention_cat_10", None),
    ],
)
def test_an_operator_decides_only_if_it_is_known(name, category):
    assert operator_category(name) == category
