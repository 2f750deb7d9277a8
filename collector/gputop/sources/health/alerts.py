"""Finds the alerts that need only one reading of a GPU."""

from collections.abc import Iterator

from gputop.base.units import format_bytes, format_count, format_pct
from gputop.model.gpu import Alert, Gpu, Severity
from gputop.sources.reading import BUSY_PCT

# Every kind that the event log can hold, as docs/metrics.md lists them.
EVENT_KINDS = (
    "failed",
    "xid",
    "ecc_uncorrected",
    "ecc_corrected",
    "row_remap_failed",
    "memory_repair_pending",
    "throttled",
    "power_cap",
    "pcie_degraded",
    "nvlink_down",
    "stale_figures",
    "idle_sms",
    "unaccounted_memory",
    "hung",
    "memory_growing",
    "idle_process",
    "process_ended",
    "slowdown",
    "slowdown_ended",
    "capture",
    "capture_skipped",
    "history",
    "signal",
)

_HIGH_UTILIZATION_PCT = 80
_IDLE_SMS_PCT = 30
_MIN_UNACCOUNTED_BYTES = 1 << 30  # an older driver counts its own reserve as used
_OVERHEAT_ADVICE = "it is too hot. Check the fans, the airflow and the inlet temperature"
# The most serious first.
_THROTTLE_ADVICE = {
    "power brake": "the power supply asked for less draw. Check the supplies and their cables",
    "hardware thermal slowdown": _OVERHEAT_ADVICE,
    "thermal slowdown": _OVERHEAT_ADVICE,
    "hardware slowdown": "it is too hot or draws too much. Check its cooling and power",
}


def _memory_alerts(gpu: Gpu) -> Iterator[Alert]:
    if gpu.ecc_uncorrected:
        errors = format_count(gpu.ecc_uncorrected, "uncorrectable memory error")
        message = f"{errors} since the driver was loaded. Results may be wrong: reset the GPU."
        yield Alert("ecc_uncorrected", Severity.ERROR, "ECC errors", message)
    if gpu.row_remap_failed:
        message = "A bad row of memory could not be remapped. The GPU needs to be replaced."
        yield Alert("row_remap_failed", Severity.ERROR, "row remap failed", message)
    if gpu.memory_repair_pending:
        message = "Bad memory waits to be remapped or retired. Reset the GPU when it is free."
        yield Alert("memory_repair_pending", Severity.WARNING, "needs a reset", message)
    if (held := gpu.memory_unaccounted_bytes or 0) >= _MIN_UNACCOUNTED_BYTES:
        message = (
            f"{format_bytes(held)} of memory is held by no listed process. Its owner is in another "
            "container, or has died and left children: as root on the host, fuser -v lists who "
            f"has {'/dev/kfd' if gpu.vendor == 'amd' else '/dev/nvidia*'} open."
        )
        summary = f"{format_bytes(held)} unaccounted"
        yield Alert("unaccounted_memory", Severity.INFO, summary, message)


def _throttle_alerts(gpu: Gpu) -> Iterator[Alert]:
    reasons = gpu.throttle_reasons or ()
    if reason := next((reason for reason in _THROTTLE_ADVICE if reason in reasons), None):
        message = f"Its clocks are cut ({reason}): {_THROTTLE_ADVICE[reason]}."
        summary = reason.replace("hardware thermal", "thermal")
        yield Alert("throttled", Severity.WARNING, summary, message)
    if "power cap" in reasons:
        message = "Its power limit holds its clocks down, as is usual under full load."
        yield Alert("power_cap", Severity.INFO, "power cap", message)


def _pcie_alerts(gpu: Gpu) -> Iterator[Alert]:
    now, best = (gpu.pcie_generation, gpu.pcie_width), (gpu.pcie_generation_max, gpu.pcie_width_max)
    below = any(a and b and a < b for a, b in zip(now, best, strict=True))
    # An idle GPU slows its link to save power, and so does one in a low performance state.
    working = (gpu.utilization_pct or 0) >= BUSY_PCT and (gpu.performance_state or 0) <= 2
    if below and working:
        state, maximum = (f"gen {gen or '?'} x{width or '?'}" for gen, width in (now, best))
        message = (
            f"Its PCIe link runs at {state} under load, though it can do {maximum}. Unless the "
            "slot is that narrow, reseat the card and its riser."
        )
        yield Alert("pcie_degraded", Severity.WARNING, f"PCIe {state}", message)


def _activity_alerts(gpu: Gpu) -> Iterator[Alert]:
    busy = (gpu.utilization_pct or 0) >= _HIGH_UTILIZATION_PCT
    if busy and gpu.sm_active_pct is not None and gpu.sm_active_pct < _IDLE_SMS_PCT:
        message = (
            f"Utilisation is {format_pct(gpu.utilization_pct)}, but its SMs are active only "
            f"{format_pct(gpu.sm_active_pct)} of the time: small kernels, copies, or waiting on "
            "other GPUs. A capture shows which."
        )
        yield Alert("idle_sms", Severity.INFO, "mostly idle SMs", message)


def find_alerts(gpu: Gpu) -> list[Alert]:
    rules = _activity_alerts, _memory_alerts, _pcie_alerts, _throttle_alerts
    return [alert for rule in rules for alert in rule(gpu)]
