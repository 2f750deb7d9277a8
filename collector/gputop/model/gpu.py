"""One GPU at one moment, and the table that declares each of its metrics.

To add a metric, add a field at the end of `Gpu` and a row to `ALL_GPU_METRICS`.
"""

from collections.abc import Mapping

import msgspec

from gputop.base.enums import StrEnum
from gputop.model import metrics
from gputop.model.metrics import ColumnSpec, DcgmSpec, HwmonFile, Metric, NvmlQuery, Refresh, Show


class Severity(StrEnum):
    """How serious an alert or an event is, least first."""

    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class GpuState(StrEnum):
    """What a GPU does for a process, from the most alive down."""

    WORKING = "working"
    BUSY = "busy"  # with no figures to tell work from waiting
    POLLING = "polling"  # spinning, with traffic on its links: data, or only the polling itself
    SPINNING = "spinning"  # a kernel runs, and neither computes nor moves data
    IDLE = "idle"


class Alert(msgspec.Struct, frozen=True):
    """Something that is wrong with a GPU now."""

    kind: str
    severity: Severity
    summary: str  # a few words, for the GPU's row
    message: str


class MetricSource(msgspec.Struct, frozen=True, gc=False):
    """The metrics that did not come from the GPU's own `source`."""

    source: str
    keys: tuple[str, ...]


class MigInstance(msgspec.Struct, frozen=True):
    """One compute instance of a GPU that MIG has partitioned."""

    gpu_instance: int | None = None
    compute_instance: int | None = None
    uuid: str | None = None
    profile: str | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    sm_active_pct: float | None = None
    sm_occupancy_pct: float | None = None
    tensor_active_pct: float | None = None
    dram_active_pct: float | None = None
    sm_count: int | None = None  # of the compute instance


class Gpu(msgspec.Struct, frozen=True, gc=False):
    """One reading of a GPU. Field names are the JSON keys, and None is unknown."""

    index: int
    uuid: str | None = None
    name: str | None = None
    utilization_pct: int | None = None
    sm_active_pct: float | None = None
    sm_occupancy_pct: float | None = None
    tensor_active_pct: float | None = None
    dram_active_pct: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    temperature_c: int | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    error: str | None = None
    sm_count: int | None = None
    vendor: str | None = None
    pci_bus_id: str | None = None
    fp16_active_pct: float | None = None
    fp32_active_pct: float | None = None
    fp64_active_pct: float | None = None
    memory_busy_pct: int | None = None
    encoder_pct: int | None = None
    decoder_pct: int | None = None
    memory_reserved_bytes: int | None = None
    memory_unaccounted_bytes: int | None = None
    memory_unified: bool | None = None
    energy_j: float | None = None
    fan_pct: int | None = None
    memory_temperature_c: int | None = None
    sm_clock_max_mhz: int | None = None
    performance_state: int | None = None
    throttle_reasons: tuple[str, ...] | None = None
    pcie_tx_bytes_per_s: int | None = None
    pcie_rx_bytes_per_s: int | None = None
    pcie_generation: int | None = None
    pcie_generation_max: int | None = None
    pcie_width: int | None = None
    pcie_width_max: int | None = None
    pcie_replays: int | None = None
    nvlink_tx_bytes_per_s: int | None = None
    nvlink_rx_bytes_per_s: int | None = None
    nvlinks_active: int | None = None
    nvlinks_total: int | None = None
    ecc_enabled: bool | None = None
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    ecc_corrected_lifetime: int | None = None
    ecc_uncorrected_lifetime: int | None = None
    rows_remapped_corrected: int | None = None
    rows_remapped_uncorrected: int | None = None
    memory_repair_pending: bool | None = None
    row_remap_failed: bool | None = None
    compute_mode: str | None = None
    persistence_mode: bool | None = None
    display_active: bool | None = None
    mig_enabled: bool | None = None
    mig_instances: tuple[MigInstance, ...] = ()
    alerts: tuple[Alert, ...] = ()
    notes: tuple[str, ...] = ()  # why values are missing
    source: str | None = None
    other_sources: tuple[MetricSource, ...] = ()

    def source_of(self, key: str) -> str | None:
        """Return the name of the source that gave a field."""
        return next((o.source for o in self.other_sources if key in o.keys), self.source)

    def with_metrics(self, source: str, values: Mapping[str, object]) -> "Gpu":
        """Return a copy with these fields set, and `source` recorded as their origin."""
        if not values:
            return self
        sources = [
            MetricSource(other.source, keys)
            for other in self.other_sources
            if (keys := tuple(key for key in other.keys if key not in values))
        ]
        sources.append(MetricSource(source, tuple(values)))
        return msgspec.structs.replace(self, **values, other_sources=tuple(sources))

    def with_note(self, note: str | None) -> "Gpu":
        return msgspec.structs.replace(self, notes=(*self.notes, note)) if note else self


def valid_percent(value: int | None) -> int | None:
    return value if value is not None and value <= 100 else None


def _to_watts(milliwatts: int) -> float:
    return round(milliwatts / 1000, 1)


_COMPUTE_MODES = {0: "default", 1: "exclusive thread", 2: "prohibited", 3: "exclusive process"}

# Prometheus's series, and the NVML calls of each `Refresh`, come in this order.
ALL_GPU_METRICS = (
    Metric("utilization_pct", "Time in which any kernel ran", "Util", position=1,
        column=ColumnSpec("Util", "share of the time in which any kernel ran, however small", 1,
            Show.ALWAYS, drop_priority=0, has_bar=True),
        dcgm_name="GPU_UTIL"),
    Metric("sm_active_pct", "Time in which an SM had a warp, over all SMs",
        "SM active", "magenta", position=2,
        column=ColumnSpec("SM", "share of the GPU's cores (SMs) that had work", 2, Show.ALWAYS,
            drop_priority=0),
        gpm_id=2, dcgm=DcgmSpec(1002, "SM_ACTIVE", "SM_UTIL_RATIO", priority=1)),
    Metric("sm_occupancy_pct", "Resident warps, against the most that fit",
        "Occupancy", "magenta", position=3,
        column=ColumnSpec("Occ", "occupancy: threads in flight, of the most that fit", 3,
            Show.ALWAYS, drop_priority=4),
        gpm_id=3, dcgm=DcgmSpec(1003, "SM_OCCUPANCY", "SM_OCCUPANCY_RATIO", priority=4)),
    Metric("tensor_active_pct", "Cycles in which the tensor cores worked",
        "Tensor", "magenta", position=4,
        column=ColumnSpec("Tensor", "how busy the tensor cores, which multiply matrices, were", 4,
            Show.ALWAYS, drop_priority=2),
        gpm_id=5, dcgm=DcgmSpec(1004, "PIPE_TENSOR_ACTIVE", "TENSOR_UTIL_RATIO", priority=2)),
    Metric("fp16_active_pct", "Cycles in which the FP16 pipes worked",
        "FP16", "magenta", position=5, column=ColumnSpec("FP16", "16-bit float units", 15),
        gpm_id=13, dcgm=DcgmSpec(1008, "PIPE_FP16_ACTIVE", "FP16_UTIL_RATIO", priority=6)),
    Metric("fp32_active_pct", "Cycles in which the FP32 pipes worked",
        "FP32", "magenta", position=6, column=ColumnSpec("FP32", "32-bit float units", 16),
        gpm_id=12, dcgm=DcgmSpec(1007, "PIPE_FP32_ACTIVE", "FP32_UTIL_RATIO", priority=5)),
    Metric("fp64_active_pct", "Cycles in which the FP64 pipes worked",
        "FP64", "magenta", position=7, column=ColumnSpec("FP64", "64-bit float units", 17),
        gpm_id=11, dcgm=DcgmSpec(1006, "PIPE_FP64_ACTIVE", "FP64_UTIL_RATIO", priority=7)),
    Metric("dram_active_pct", "Memory bandwidth in use", "DRAM bandwidth", "cyan", position=9,
        column=ColumnSpec("DRAM", "memory bandwidth in use", 5, Show.ALWAYS, drop_priority=3),
        gpm_id=10, dcgm=DcgmSpec(1005, "DRAM_ACTIVE", "DRAM_UTIL_RATIO", priority=3)),
    Metric("memory_busy_pct", "Time in which memory was read or written",
        "Memory busy", "cyan", position=10, dcgm_name="MEM_COPY_UTIL"),
    Metric("encoder_pct", "Use of the video encoders", "Encoder", position=21,
        column=ColumnSpec("Enc", "video encoder", 13), dcgm_name="ENC_UTIL",
        nvml=NvmlQuery("EncoderUtilization", convert=lambda pair: valid_percent(pair[0]))),
    Metric("decoder_pct", "Use of the video decoders", "Decoder", position=22,
        column=ColumnSpec("Dec", "video decoder", 14), dcgm_name="DEC_UTIL",
        nvml=NvmlQuery("DecoderUtilization", convert=lambda pair: valid_percent(pair[0]))),
    Metric("sm_count", "Streaming multiprocessors", exported_as="sms"),
    Metric("memory_used_bytes", "Memory in use", "Memory", "cyan", position=8,
        top_key="memory_total_bytes", dcgm_name="FB_USED"),
    Metric("memory_total_bytes", "All of its memory", dcgm_name="FB_TOTAL"),
    Metric("memory_reserved_bytes", "Memory that the driver keeps", dcgm_name="FB_RESERVED"),
    Metric("memory_unaccounted_bytes", "Memory in use by no listed process"),
    Metric("memory_unified", "1 if its memory is the host's"),
    Metric("power_w", "Power drawn", "Power", "yellow", position=11, top_key="power_limit_w",
        dcgm_name="POWER_USAGE", nvml=NvmlQuery("PowerUsage", convert=_to_watts)),
    Metric("power_limit_w", "The limit in force", dcgm_name="ENFORCED_POWER_LIMIT",
        nvml=NvmlQuery("EnforcedPowerLimit", convert=_to_watts)),
    Metric("energy_j", "Energy used", is_counter=True, dcgm_name="TOTAL_ENERGY_CONSUMPTION",
        column=ColumnSpec("Energy", "since the driver was loaded", 18, width=9)),
    Metric("temperature_c", "Heat of the chip", "Temperature", "yellow", position=12,
        column=ColumnSpec("Temp", "core temperature", 8, Show.ALWAYS, drop_priority=1),
        dcgm_name="GPU_TEMP", nvml=NvmlQuery("Temperature", (0,))),
    Metric("memory_temperature_c", "Heat of memory", "Memory temp", "yellow", position=13,
        dcgm_name="MEMORY_TEMP", nvml=NvmlQuery(82, convert=lambda degrees: degrees or None)),
    Metric("fan_pct", "Speed of the fan", "Fan", "yellow", position=14, dcgm_name="FAN_SPEED",
        column=ColumnSpec("Fan", "fan speed", 10, Show.IF_KNOWN, drop_priority=4),
        nvml=NvmlQuery("FanSpeed", convert=valid_percent, refresh=Refresh.SLOW),
        hwmon=HwmonFile("pwm1", maximum=255, convert=lambda duty: round(duty * 100 / 255))),
    Metric("sm_clock_mhz", "The SMs' clock", "SM clock", position=15, top_key="sm_clock_max_mhz",
        dcgm_name="SM_CLOCK", nvml=NvmlQuery("ClockInfo", (1,))),
    Metric("sm_clock_max_mhz", "The SMs' highest clock", dcgm_name="MAX_SM_CLOCK",
        nvml=NvmlQuery("MaxClockInfo", (1,), refresh=Refresh.ONCE)),
    Metric("memory_clock_mhz", "The memory's clock", "Memory clock", position=16,
        dcgm_name="MEM_CLOCK", nvml=NvmlQuery("ClockInfo", (2,))),
    Metric("performance_state", "From 0, the fastest, to 15", dcgm_name="PSTATE"),
    Metric("pcie_tx_bytes_per_s", "Sent over PCIe", "PCIe out", "blue", position=18,
        gpm_id=20, dcgm=DcgmSpec(1009, "PCIE_TX_BYTES")),
    Metric("pcie_rx_bytes_per_s", "Received over PCIe", "PCIe in", "blue", position=17,
        gpm_id=21, dcgm=DcgmSpec(1010, "PCIE_RX_BYTES")),
    Metric("pcie_generation", "The link's generation now", dcgm_name="PCIE_LINK_GEN"),
    # The link's maxima are the most that this GPU can do in this slot.
    Metric("pcie_generation_max", "The link's best generation", dcgm_name="PCIE_MAX_LINK_GEN",
        nvml=NvmlQuery("MaxPcieLinkGeneration", refresh=Refresh.ONCE)),
    Metric("pcie_width", "The link's lanes now", dcgm_name="PCIE_LINK_WIDTH"),
    Metric("pcie_width_max", "The link's most lanes", dcgm_name="PCIE_MAX_LINK_WIDTH",
        nvml=NvmlQuery("MaxPcieLinkWidth", refresh=Refresh.ONCE)),
    Metric("pcie_replays", "PCIe packets that were sent again", is_counter=True,
        dcgm_name="PCIE_REPLAY_COUNTER", nvml=NvmlQuery("PcieReplayCounter", refresh=Refresh.SLOW)),
    Metric("nvlink_tx_bytes_per_s", "Sent over NVLink", "NVLink out", "blue", position=20,
        gpm_id=61, dcgm=DcgmSpec(1011, "NVLINK_TX_BYTES")),
    Metric("nvlink_rx_bytes_per_s", "Received over NVLink", "NVLink in", "blue", position=19,
        gpm_id=60, dcgm=DcgmSpec(1012, "NVLINK_RX_BYTES")),
    Metric("nvlinks_active", "NVLinks that are up"),
    Metric("nvlinks_total", "NVLinks that it has", exported_as="nvlinks"),
    Metric("ecc_enabled", "1 if ECC is on", dcgm_name="ECC_CURRENT"),
    Metric("ecc_corrected", "Corrected errors since the driver loaded", is_counter=True,
        dcgm_name="ECC_SBE_VOL_TOTAL"),
    Metric("ecc_uncorrected", "Uncorrected errors since the driver loaded", is_counter=True,
        dcgm_name="ECC_DBE_VOL_TOTAL"),
    Metric("ecc_corrected_lifetime", "Corrected errors in its life", is_counter=True,
        dcgm_name="ECC_SBE_AGG_TOTAL"),
    Metric("ecc_uncorrected_lifetime", "Uncorrected errors in its life", is_counter=True,
        dcgm_name="ECC_DBE_AGG_TOTAL"),
    Metric("rows_remapped_corrected", "Rows replaced for corrected errors", is_counter=True,
        dcgm_name="CORRECTABLE_REMAPPED_ROWS"),
    Metric("rows_remapped_uncorrected", "Rows replaced for uncorrected errors", is_counter=True,
        dcgm_name="UNCORRECTABLE_REMAPPED_ROWS"),
    Metric("memory_repair_pending", "1 if bad memory waits for a reset",
        dcgm_name="ROW_REMAP_PENDING"),
    Metric("row_remap_failed", "1 if a bad row could not be replaced",
        dcgm_name="ROW_REMAP_FAILURE"),
    Metric("compute_mode",
        nvml=NvmlQuery("ComputeMode", convert=_COMPUTE_MODES.get, refresh=Refresh.SLOW)),
    Metric("persistence_mode", "1 if the driver stays loaded with no client",
        nvml=NvmlQuery("PersistenceMode", convert=bool, refresh=Refresh.SLOW)),
    Metric("display_active", "1 if it drives a display",
        nvml=NvmlQuery("DisplayActive", convert=bool, refresh=Refresh.SLOW)),
    Metric("mig_enabled", "1 if MIG is on",
        nvml=NvmlQuery("MigMode", convert=lambda pair: bool(pair[0]), refresh=Refresh.SLOW)),
)  # fmt: skip
GRAPHED_GPU_METRICS = metrics.select_graphed(ALL_GPU_METRICS)
