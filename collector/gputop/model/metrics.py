"""The figures that are kept in the history and can be graphed. `key` is the JSON key."""

from collections.abc import Callable
from dataclasses import dataclass

from gputop.base.units import UNKNOWN, format_bytes, format_int, format_pct, format_throughput

Formatter = Callable[[float | None], str]


@dataclass(frozen=True)
class Metric:
    key: str
    label: str
    text: Formatter = format_pct
    full: float | str | None = 100  # the top of a graph: a number, a key, or None for the peak
    colour: str = "green"

    def of(self, row: object) -> float | None:
        value: float | None = getattr(row, self.key)
        return value

    def top(self, row: object, peak: float) -> float:
        full = getattr(row, self.full) if isinstance(self.full, str) else self.full
        return max(full or 0, peak) or 1


def _unit_formatter(unit: str) -> Formatter:
    return lambda value: format_int(value, unit)


def _traffic_metric(key: str, label: str) -> Metric:
    return Metric(f"{key}_bytes_per_s", label, format_throughput, 1 << 20, "blue")


GPU_METRICS = (
    Metric("utilization_pct", "Util"),
    Metric("sm_active_pct", "SM active", colour="magenta"),
    Metric("sm_occupancy_pct", "Occupancy", colour="magenta"),
    Metric("tensor_active_pct", "Tensor", colour="magenta"),
    Metric("fp16_active_pct", "FP16", colour="magenta"),
    Metric("fp32_active_pct", "FP32", colour="magenta"),
    Metric("fp64_active_pct", "FP64", colour="magenta"),
    Metric("memory_used_bytes", "Memory", format_bytes, "memory_total_bytes", "cyan"),
    Metric("dram_active_pct", "DRAM bandwidth", colour="cyan"),
    Metric("memory_busy_pct", "Memory busy", colour="cyan"),
    Metric("power_w", "Power", _unit_formatter("W"), "power_limit_w", "yellow"),
    Metric("temperature_c", "Temperature", _unit_formatter("C"), colour="yellow"),
    Metric("memory_temperature_c", "Memory temp", _unit_formatter("C"), colour="yellow"),
    Metric("fan_pct", "Fan", colour="yellow"),
    Metric("sm_clock_mhz", "SM clock", _unit_formatter("MHz"), "sm_clock_max_mhz"),
    Metric("memory_clock_mhz", "Memory clock", _unit_formatter("MHz"), None),
    _traffic_metric("pcie_rx", "PCIe in"),
    _traffic_metric("pcie_tx", "PCIe out"),
    _traffic_metric("nvlink_rx", "NVLink in"),
    _traffic_metric("nvlink_tx", "NVLink out"),
    Metric("encoder_pct", "Encoder"),
    Metric("decoder_pct", "Decoder"),
)
PROCESS_METRICS = (
    Metric("sm_pct", "SM"),
    Metric("gpu_memory_bytes", "GPU memory", format_bytes, None, "cyan"),
    Metric("memory_busy_pct", "Memory busy", colour="cyan"),
    Metric("cpu_pct", "CPU", colour="magenta"),
    Metric("ram_bytes", "RAM", format_bytes, None, "cyan"),
)
HOST_METRICS = (
    Metric("cpu_pct", "CPU"),
    Metric("ram_used_bytes", "RAM", format_bytes, "ram_total_bytes", "cyan"),
    _traffic_metric("network_rx", "Network in"),
    _traffic_metric("disk_read", "Disk read"),
    _traffic_metric("network_tx", "Network out"),
    _traffic_metric("disk_write", "Disk write"),
    Metric("swap_used_bytes", "Swap", format_bytes, "swap_total_bytes", "cyan"),
    Metric("load_average", "Load", lambda v: UNKNOWN if v is None else f"{v:.1f}", "cpu_count"),
)
DEFAULT_GRAPHS = ("utilization_pct", "sm_active_pct", "memory_used_bytes", "power_w")  # by default
