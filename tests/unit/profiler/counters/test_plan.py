"""Plans against NVIDIA's own CUPTI, whose pass counts need no GPU before 13.4."""

import ctypes

import numpy as np
import pytest

from gputop.errors.failure import GputopError
from gputop.kernels import counters as names
from gputop.kernels.sizes import find_size_period
from gputop.model.counters import METRIC_PRESETS, Counting
from gputop.profiler.counters.plan import MetricPlan
from tests.support.wheels import cupti_wheel


class Chip:
    def __init__(self, name):
        (folder,) = {path.parent for path in cupti_wheel("12").rglob("libcupti.so.12")}
        ctypes.CDLL(str(folder / "libnvperf_host.so"))
        self._cupti = ctypes.CDLL(str(folder / "libcupti.so.12"))
        self._name = ctypes.create_string_buffer(name.encode())

    def _call(self, function, *fields):
        words = (ctypes.c_uint64 * (len(fields) + 2))(8 * len(fields) + 16, 0, *fields)
        return None if getattr(self._cupti, f"cuptiProfilerHost{function}")(words) else words

    def _host(self):
        return self._call("Initialize", 0, ctypes.addressof(self._name), 0, 0)[-1]

    def metric_names(self):
        lists = (self._call("GetBaseMetrics", self._host(), kind, 0, 0) for kind in range(3))
        return [
            n.decode() for *_, at, size in lists for n in (ctypes.c_char_p * size).from_address(at)
        ]

    def count_passes(self, metrics):
        host, words = self._host(), (ctypes.c_char_p * len(metrics))(*map(str.encode, metrics))
        try:
            if not self._call("ConfigAddMetrics", host, ctypes.addressof(words), len(metrics)):
                return None
            image = ctypes.create_string_buffer(self._call("GetConfigImageSize", host, 0)[-1])
            self._call("GetConfigImage", host, len(image), ctypes.addressof(image))
            return self._call("GetNumOfPasses", len(image), ctypes.addressof(image), 0)[-1]
        finally:
            self._call("Deinitialize", host)


@pytest.mark.parametrize("name", ["TU104", "GA100", "AD102", "GH100", "GB100", "GB202"])
def test_every_preset_fits_sets_of_one_pass_on_each_generation(name):
    chip, done = Chip(name), []
    plan = MetricPlan(chip, Counting(METRIC_PRESETS), push_ranges=True)
    seen = [{names.TENSOR_INSTRUCTIONS: 1}]  # and no operations, so every type is tried
    while metrics := plan.next_set("fp16_gemm", done, seen):
        assert chip.count_passes(metrics) == 1
        done.append(metrics)
    first, measured = done[0], {metric for each in done for metric in each}
    assert {names.DURATION, names.TENSOR_INSTRUCTIONS, names.MAX_SM_CYCLES} <= {*first}
    assert names.DRAM_PEAK in measured
    assert names.dram_bytes(dict.fromkeys(measured, 1)) == 2
    assert {names.OCCUPANCY, names.L2_HITS, names.L2_MISSES, names.ISSUE_ACTIVE} <= measured
    assert {names.flop_metric("f", "fma"), names.SASS_INSTRUCTIONS, names.TENSOR_CYCLES} <= measured
    operations = [m for m in done[len(plan.base_sets)] if names.TENSOR_OPS_PATTERN.match(m)]
    assert "fp16" in operations[0]
    assert {names.DURATION, names.MAX_SM_CYCLES} <= {*done[len(plan.base_sets)]}


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ("sm__throughput.avg.pct_of_peak_sustained_elapsed", "passes"),
        ("dram__bytes_reed.sum", "Did you mean dram__bytes_read.sum"),
        ("l1tex__t_sector_hit_rate", "l1tex__t_sector_hit_rate.pct?"),
        ("speed", "ncu --query-metrics"),
    ],
)
def test_a_metric_that_cannot_be_read_is_refused_with_a_way_on(metric, words):
    with pytest.raises(GputopError) as raised:
        MetricPlan(Chip("GH100"), Counting((metric,)))
    assert words in raised.value.failure.message + raised.value.failure.fix


def test_a_shape_that_serves_several_sizes_is_measured_at_one_point_in_its_period():
    step = np.array([80, 80, 260, 80, 1000]) * 1000
    noise = np.random.default_rng(0).uniform(0.95, 1.05, 40)
    assert find_size_period(np.tile(step, 8) * noise) == 5
    assert find_size_period(80_000 * noise) == find_size_period(step) == 1
