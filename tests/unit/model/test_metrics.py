"""The tables that declare the metrics."""

import inspect

import pytest

from gputop.model.gpu import ALL_GPU_METRICS, Gpu
from gputop.model.snapshot import ALL_HOST_METRICS, PROCESS_METRICS, Process, Snapshot
from gputop.sources.nvml.calls import pynvml


@pytest.mark.parametrize(
    ("struct", "metrics"),
    [(Gpu, ALL_GPU_METRICS), (Snapshot, ALL_HOST_METRICS), (Process, PROCESS_METRICS)],
)
def test_each_metric_is_a_field_and_is_declared_once(struct, metrics):
    keys = [metric.key for metric in metrics]
    assert len(keys) == len(set(keys))
    assert {*keys, *(m.top_key for m in metrics if m.top_key)} <= set(struct.__struct_fields__)


@pytest.mark.parametrize(
    ("key", "value", "text", "axis_max"),
    [
        ("utilization_pct", 96, "96%", 100),
        ("memory_used_bytes", 5 << 30, "5.0G", 8 << 30),
        ("pcie_rx_bytes_per_s", 2048, "2K/s", 1 << 20),
        ("power_w", 643.4, "643W", 643.4),
        ("temperature_c", 48, "48C", 100),
        ("memory_clock_mhz", 2619, "2619MHz", 2619),
    ],
)
def test_a_key_gives_the_unit_and_the_top_of_the_graph(key, value, text, axis_max):
    (metric,) = (each for each in ALL_GPU_METRICS if each.key == key)
    gpu = Gpu(0, memory_total_bytes=8 << 30, **{key: value})
    assert (metric.format(metric.value(gpu)), metric.format(None)) == (text, "-")
    assert metric.axis_max(gpu, peak=value) == axis_max


def test_each_nvml_query_fits_the_binding():
    """A misspelt function would pass for one that an older binding lacks."""
    fields = {value for name, value in vars(pynvml).items() if name.startswith("NVML_FI_DEV_")}
    for query in (metric.nvml for metric in ALL_GPU_METRICS if metric.nvml):
        if isinstance(query.call, str):
            function = getattr(pynvml, f"nvmlDeviceGet{query.call}")
            inspect.signature(function).bind("handle", *query.arguments)
        else:
            assert query.call in fields
