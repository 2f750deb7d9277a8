"""The roofline with no known peak, and with any values."""

from hypothesis import given
from hypothesis import strategies as st

from gputop.analysis.counters.roofline import derive_metrics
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
