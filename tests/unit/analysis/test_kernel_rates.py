from gputop.analysis.kernel_rates import KernelRateTracker
from gputop.base.units import MILLISECOND, SECOND
from tests.support.traces import EPOCH, in_a_row, trace


def test_rates_are_over_the_time_recorded_and_not_that_between_windows():
    tracker = KernelRateTracker()
    for second, steps in enumerate((40, 160)):
        start_ns = EPOCH + second * SECOND
        events = in_a_row(["gemm", "gemm", "adam"] * steps)
        live = tracker.add(trace(events, start_ns=start_ns, end_ns=start_ns + 200 * MILLISECOND))
    assert {each.name: each.calls_per_s for each in live.kernels} == {"gemm": 1000, "adam": 500}
    assert (live.windows, live.sampled_us, live.kernels_per_s) == (2, 400_000, 1500)
