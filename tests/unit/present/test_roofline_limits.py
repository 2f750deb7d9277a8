"""The roofline with no known peak, and with any values."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.analysis.counters.roofline import derive_metrics
from gputop.kernels import counters as names
from gputop.model.report import KernelCounters
from gputop.present.blocks import RooflinePlot
from gputop.present.layout.roofline import format_roofline


def test_without_a_peak_there_are_rates_but_no_share_or_verdict():
    values = {
        "gpu__time_duration.sum": 1e3,
        "dram__bytes_read.sum": 2e6,
        "dram__bytes_write.sum": 0,
    }
    found = derive_metrics(values)
    assert (found["dram_bytes_per_s"], found["dram_peak_pct"]) == (2e12, None)
    assert (found.get("verdict"), found["flops"]) == (None, None)


POSITIVE = st.floats(1e-6, 1e18)


@given(
    st.lists(
        st.tuples(POSITIVE, POSITIVE, st.none() | POSITIVE, st.none() | POSITIVE),
        min_size=1,
        max_size=4,
    ),
    st.integers(50, 300),
)
def test_the_plot_fits_its_width_and_shows_every_kernel(points, width):
    keys = "flops_per_byte", "flops_per_s", "peak_flops_per_s", "peak_dram_bytes_per_s"
    kernels = {
        mark: KernelCounters(
            "k", None, 1, 1, {}, precision="FP32", **dict(zip(keys, point, strict=True))
        )
        for mark, point in zip("WXYZ", points, strict=False)
    }
    lines = format_roofline(RooflinePlot(kernels), width)
    assert max(map(len, lines)) <= width
    assert all(mark in "".join(lines) or "*" in "".join(lines) for mark in kernels)


def flop_counts(**per_cycle_and_count):
    """Return the counters of a launch of 1,000 cycles, given each precision's FMA peak and FMAs."""
    values = {names.DURATION: 1000, names.SM_CLOCK: 1e9}
    for precision, (peak, count) in per_cycle_and_count.items():
        values |= {
            names.peak_flop_metric(precision): peak,
            names.flop_metric(precision, "fma"): count,
        }
    return values


@pytest.mark.parametrize("share", [50, 90])
def test_each_precision_is_held_against_its_own_peak(share):
    found = derive_metrics(flop_counts(d=(2, 20 * share), f=(128, 18 * share)))
    assert (found["precision"], found["flops_peak_pct"]) == ("FP64", pytest.approx(share))
    assert found["flops"] == 2 * 38 * share


def test_the_precision_nearest_its_peak_is_named_though_it_is_the_rarer():
    found = derive_metrics(flop_counts(d=(2, 1800), f=(128, 12800)))
    assert (found["precision"], found["flops_peak_pct"]) == ("FP64", pytest.approx(90))


def test_an_fp16_instruction_works_on_a_pair():
    found = derive_metrics(flop_counts(h=(128, 64_000)))
    assert (found["flops"], found["flops_peak_pct"]) == (4 * 64_000, pytest.approx(50))
