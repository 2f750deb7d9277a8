import math
import random

import pytest

from gputop.model.gpu import Gpu
from gputop.model.snapshot import Process, Snapshot
from gputop.sources.health.growth import GrowthTracker

MIB, GIB = 1 << 20, 1 << 30
TOTAL = 80 * GIB


def forecasts(held_at, seconds, interval_s=1, processes=1, **figures):
    """Return each forecast by the time at which it was made."""
    tracker, found = GrowthTracker(), {}
    for now in range(0, seconds, interval_s):
        held = int(held_at(now)) // (2 * MIB) * (2 * MIB)
        gpu = Gpu(0, memory_used_bytes=processes * held, memory_total_bytes=TOTAL, **figures)
        rows = tuple(Process(n, 0, gpu_memory_bytes=held) for n in range(processes))
        (row, *_), alerts = tracker.annotate(
            Snapshot(time=now, host="", gpus=(gpu,), processes=rows)
        )
        assert bool(alerts) == (row.memory_full_in_s is not None)
        if alerts:
            found[now] = row.memory_full_in_s
    return found


@pytest.mark.parametrize(
    ("step_bytes", "every_s", "interval_s", "found_by_s"),
    [
        (200 * MIB, 1, 1, 45),
        (20 * MIB, 2, 1, 45),
        (100 * MIB, 1, 10, 90),
        (512 * MIB, 15, 1, 150),
        (GIB, 300, 5, 2300),  # once an epoch
    ],
)
def test_a_leak_after_a_warm_up_is_forecast(step_bytes, every_s, interval_s, found_by_s):
    full_at = (TOTAL - 20 * GIB) / step_bytes * every_s
    found = forecasts(
        lambda now: min(now, 4) * 5 * GIB + now // every_s * step_bytes,
        int(0.9 * full_at),
        interval_s,
    )
    assert min(found) <= found_by_s
    assert all(left_s == pytest.approx(full_at - now, rel=0.3) for now, left_s in found.items())
    assert len(found) > 0.9 * (0.9 * full_at - min(found)) / interval_s  # it does not flicker


def test_leaks_on_one_gpu_add_up():
    assert forecasts(lambda now: now * 100 * MIB, 101, processes=2)[100] == pytest.approx(
        310, abs=1
    )


@pytest.mark.parametrize(
    ("received_mib", "sm_pct", "is_leak"), [(330, 0, False), (330, 80, True), (1, 0, True)]
)
def test_weights_that_are_being_loaded_are_no_leak(received_mib, sm_pct, is_leak):
    figures = {"pcie_rx_bytes_per_s": received_mib * MIB, "sm_active_pct": sm_pct}
    assert bool(forecasts(lambda now: now * 300 * MIB, 200, **figures)) == is_leak


def test_the_forecast_ends_with_the_leak():
    assert 390 < max(forecasts(lambda now: min(now, 400) * 100 * MIB, 3000)) < 440


@pytest.mark.parametrize(
    "held_at",
    [
        lambda now: 40 * GIB,
        lambda now: min(now, 15) * 3 * GIB,
        *(lambda now, s=s: 60 * GIB * (1 - math.exp(-now / s)) for s in (5, 20, 60)),
        lambda now: 6 * GIB * math.log(now + 1),
        lambda now: 20 * GIB + (now > 100) * 20 * GIB + (now > 700) * 10 * GIB,
        lambda now: 10 * GIB + now % 20 * GIB,
        lambda now: 10 * GIB + now * 1024,  # it would take years
    ],
    ids=range(9),
)
def test_what_is_no_leak(held_at):
    assert forecasts(held_at, 1500) == {}


def test_memory_that_is_freed_each_epoch_is_a_leak_only_in_the_first():
    assert max(forecasts(lambda now: 10 * GIB + now % 120 * 100 * MIB, 1500)) < 125


def test_a_cache_that_grows_with_each_longest_batch_is_no_leak():
    for seed in range(40):
        lengths, cache = random.Random(seed), [0, 0]

        def held_at(now, lengths=lengths, cache=cache):
            for _ in range(4):
                if (length := lengths.lognormvariate(0, 0.4)) > cache[0]:
                    cache[:] = length, cache[1] + length * GIB  # the old blocks are too small
            return 10 * GIB + cache[1]

        assert forecasts(held_at, 400) == {}, seed
