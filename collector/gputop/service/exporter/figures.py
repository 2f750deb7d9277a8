"""The exported fields of a GPU, a MIG instance and the host. `key` is the JSON key."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gputop.model.snapshot import MigInstance
from gputop.service.exporter.series import Labels, MetricFamily, Series

_TO_BASE_UNIT = {"pct": 0.01, "mhz": 1e6}


class ExportedMetric(NamedTuple):
    key: str
    name: str  # after gputop_gpu_, gputop_mig_ or gputop_host_
    help: str
    dcgm: str | None = None  # after DCGM_FI_DEV_; the profiling fields have their own table

    @property
    def type(self) -> str:
        return "counter" if self.name.endswith("_total") else "gauge"


def _plain(key: str, help: str, dcgm: str | None = None) -> ExportedMetric:
    return ExportedMetric(key, key, help, dcgm)


def _ratio(stem: str, help: str, dcgm: str | None = None) -> ExportedMetric:
    return ExportedMetric(f"{stem}_pct", f"{stem}_ratio", help, dcgm)


def _rate(stem: str, help: str) -> ExportedMetric:
    return ExportedMetric(f"{stem}_bytes_per_s", f"{stem}_bytes_per_second", help)


def _clock(stem: str, help: str, dcgm: str) -> ExportedMetric:
    return ExportedMetric(f"{stem}_mhz", f"{stem}_hertz", help, dcgm)


def _counter(key: str, help: str, dcgm: str) -> ExportedMetric:
    return ExportedMetric(key, f"{key}_total", help, dcgm)


EXPORTED_GPU_METRICS = (
    _ratio("utilization", "Time in which any kernel ran", "GPU_UTIL"),
    _ratio("sm_active", "Time in which an SM had a warp, over all SMs"),
    _ratio("sm_occupancy", "Resident warps, against the most that fit"),
    _ratio("tensor_active", "Cycles in which the tensor cores worked"),
    _ratio("fp16_active", "Cycles in which the FP16 pipes worked"),
    _ratio("fp32_active", "Cycles in which the FP32 pipes worked"),
    _ratio("fp64_active", "Cycles in which the FP64 pipes worked"),
    _ratio("dram_active", "Memory bandwidth in use"),
    _ratio("memory_busy", "Time in which memory was read or written", "MEM_COPY_UTIL"),
    _ratio("encoder", "Use of the video encoders", "ENC_UTIL"),
    _ratio("decoder", "Use of the video decoders", "DEC_UTIL"),
    ExportedMetric("sm_count", "sms", "Streaming multiprocessors"),
    _plain("memory_used_bytes", "Memory in use", "FB_USED"),
    _plain("memory_total_bytes", "All of its memory", "FB_TOTAL"),
    _plain("memory_reserved_bytes", "Memory that the driver keeps", "FB_RESERVED"),
    _plain("memory_unaccounted_bytes", "Memory in use by no listed process"),
    _plain("memory_unified", "1 if its memory is the host's"),
    ExportedMetric("power_w", "power_watts", "Power drawn", "POWER_USAGE"),
    ExportedMetric("power_limit_w", "power_limit_watts", "The limit in force", "ENFORCED_POWER_LIMIT"),
    ExportedMetric("energy_j", "energy_joules_total", "Energy used", "TOTAL_ENERGY_CONSUMPTION"),
    ExportedMetric("temperature_c", "temperature_celsius", "Heat of the chip", "GPU_TEMP"),
    ExportedMetric("memory_temperature_c", "memory_temperature_celsius", "Heat of memory", "MEMORY_TEMP"),
    _ratio("fan", "Speed of the fan", "FAN_SPEED"),
    _clock("sm_clock", "The SMs' clock", "SM_CLOCK"),
    _clock("sm_clock_max", "The SMs' highest clock", "MAX_SM_CLOCK"),
    _clock("memory_clock", "The memory's clock", "MEM_CLOCK"),
    _plain("performance_state", "From 0, the fastest, to 15", "PSTATE"),
    _rate("pcie_tx", "Sent over PCIe"),
    _rate("pcie_rx", "Received over PCIe"),
    _plain("pcie_generation", "The link's generation now", "PCIE_LINK_GEN"),
    _plain("pcie_generation_max", "The link's best generation", "PCIE_MAX_LINK_GEN"),
    _plain("pcie_width", "The link's lanes now", "PCIE_LINK_WIDTH"),
    _plain("pcie_width_max", "The link's most lanes", "PCIE_MAX_LINK_WIDTH"),
    _counter("pcie_replays", "PCIe packets that were sent again", "PCIE_REPLAY_COUNTER"),
    _rate("nvlink_tx", "Sent over NVLink"),
    _rate("nvlink_rx", "Received over NVLink"),
    _plain("nvlinks_active", "NVLinks that are up"),
    ExportedMetric("nvlinks_total", "nvlinks", "NVLinks that it has"),
    _plain("ecc_enabled", "1 if ECC is on", "ECC_CURRENT"),
    _counter("ecc_corrected", "Corrected errors since the driver loaded", "ECC_SBE_VOL_TOTAL"),
    _counter("ecc_uncorrected", "Uncorrected errors since the driver loaded", "ECC_DBE_VOL_TOTAL"),
    _counter("ecc_corrected_lifetime", "Corrected errors in its life", "ECC_SBE_AGG_TOTAL"),
    _counter("ecc_uncorrected_lifetime", "Uncorrected errors in its life", "ECC_DBE_AGG_TOTAL"),
    _counter("rows_remapped_corrected", "Rows replaced for corrected errors",
        "CORRECTABLE_REMAPPED_ROWS"),
    _counter("rows_remapped_uncorrected", "Rows replaced for uncorrected errors",
        "UNCORRECTABLE_REMAPPED_ROWS"),
    _plain("memory_repair_pending", "1 if bad memory waits for a reset", "ROW_REMAP_PENDING"),
    _plain("row_remap_failed", "1 if a bad row could not be replaced", "ROW_REMAP_FAILURE"),
    _plain("persistence_mode", "1 if the driver stays loaded with no client"),
    _plain("display_active", "1 if it drives a display"),
    _plain("mig_enabled", "1 if MIG is on"),
)  # fmt: skip
# These are of a GPU instance, and the SM count is of each compute instance in it.
EXPORTED_MIG_METRICS = tuple(
    f
    for f in EXPORTED_GPU_METRICS
    if f.key in MigInstance.__struct_fields__ and f.key != "sm_count"
)
EXPORTED_HOST_METRICS = (
    _ratio("cpu", "Use of all CPUs"),
    ExportedMetric("cpu_count", "cpus", "Logical CPUs"),
    _plain("load_average", "Load over a minute"),
    _plain("ram_used_bytes", "RAM in use"),
    _plain("ram_total_bytes", "All of its RAM"),
    _plain("swap_used_bytes", "Swap in use"),
    _plain("swap_total_bytes", "All of its swap"),
    _rate("network_rx", "Received over the network"),
    _rate("network_tx", "Sent over the network"),
    _rate("disk_read", "Read from disks"),
    _rate("disk_write", "Written to disks"),
)


def metric_series(
    row: object, figures: Iterable[ExportedMetric], prefix: str, labels: Labels
) -> Iterator[Series]:
    for figure in figures:
        if (value := getattr(row, figure.key)) is not None:
            scale = _TO_BASE_UNIT.get(figure.key.rpartition("_")[2], 1)
            family = MetricFamily(f"gputop_{prefix}_{figure.name}", figure.help, figure.type)
            yield family, labels, value * scale
