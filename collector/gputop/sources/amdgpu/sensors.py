"""A card's figures, by their keys in `Gpu`. Most of these files would wake a sleeping card."""

import re
from pathlib import Path
from typing import Any, TypeVar

from gputop.sources.amdgpu.device import AMD_VENDOR_ID
from gputop.sources.amdgpu.files import (
    MAX_MEMORY_BYTES,
    list_dir,
    parse_int,
    read_bytes,
    read_int,
    read_line,
    read_lines,
    read_pairs,
)
from gputop.sources.amdgpu.metrics import FirmwareMetrics, parse_metrics, throttle_reasons
from gputop.sources.amdgpu.periodic import CachedValue

T = TypeVar("T")
GpuFields = dict[str, Any]

SLOW_INTERVAL_S = 10
_MAX_WATTS, _MAX_MHZ, _MAX_DEGREES = 5000, 20000, 200
_PCIE_GENERATIONS = {25: 1, 50: 2, 80: 3, 160: 4, 320: 5, 640: 6}  # by tenths of GT/s
_PCIE_WIDTHS = {1, 2, 4, 8, 12, 16, 32}


def _first_not_none(*values: T | None) -> T | None:
    return next((value for value in values if value is not None), None)


def _min_known(*values: int | None) -> int | None:
    return min(filter(None, values)) if values[0] else None


def _read_scaled(path: Path, unit: int, most: int, least: int = 0) -> int | None:
    value = read_int(path, most * unit, least * unit)
    return None if value is None else round(value / unit)


def _read_watts(path: Path) -> float | None:
    # The second die of an MI250 says 0, since the first reports for both.
    microwatts = read_int(path, _MAX_WATTS * 10**6, 50_000)
    return microwatts and round(microwatts / 1e6, 1)


def _parse_pcie_generation(speed: str) -> int | None:
    match = re.search(r"\b([0-9]{1,2})(?:\.([0-9]))? ?GT/s", speed)
    return _PCIE_GENERATIONS.get(int(match[1] + (match[2] or "0"))) if match else None


def _valid_pcie_width(lanes: int | None) -> int | None:
    return lanes if lanes in _PCIE_WIDTHS else None


def _parse_levels_mhz(levels: list[str]) -> list[int]:
    found = (re.match(r"\w+: *([0-9]+) ?mhz", level.lower()) for level in levels)
    return [mhz for match in found if match and (mhz := parse_int(match[1], _MAX_MHZ))]


def _read_current_level(path: Path) -> str:
    """Some cards star several levels, which says nothing unless they are alike."""
    starred = [level for level in read_lines(path) if level.endswith("*")]
    return starred[0] if len({level.partition(":")[2] for level in starred}) == 1 else ""


def _find_upstream_port(device: Path) -> Path:
    """Since Vega a card has a switch of its own, and the link behind it is always at its best."""
    inner, outer = device.parent, device.parent.parent
    return (
        outer
        if read_line(inner / "vendor") == read_line(outer / "vendor") == AMD_VENDOR_ID
        else device
    )


class SensorReader:
    def __init__(self, device: Path) -> None:
        self._device = device
        self._port = _find_upstream_port(device)
        self._hwmon = device / "hwmon"
        self._temperatures: dict[str, Path] = {}
        self._metrics: FirmwareMetrics = {}
        self._integrated = False
        self._slow = CachedValue(self._read_slow, SLOW_INTERVAL_S)

    def read(self) -> GpuFields:
        device = self._device
        before, self._metrics = self._metrics, parse_metrics(read_bytes(device / "gpu_metrics"))
        self._integrated |= self._metrics.get("family") in (2, 3)
        slow = self._slow.get()
        energy = self._metric("energy", 1 << 57)
        return {
            **slow,
            **self._memory(),
            **self._link(),
            "utilization_pct": self._percent("gpu_busy_percent", "busy"),
            "memory_busy_pct": self._percent("mem_busy_percent", "memory_busy"),
            "power_w": self._power(),
            "energy_j": round(energy / 65536, 1) if energy else None,
            "temperature_c": self._temperature(("edge", "junction"), ("edge", "hotspot")),
            "memory_temperature_c": self._temperature(("mem",), ("memory_temperature",)),
            "sm_clock_mhz": self._clock("freq1_input", "clock", "pp_dpm_sclk"),
            "memory_clock_mhz": self._clock("freq2_input", "memory_clock", "pp_dpm_mclk"),
            "fan_pct": self._fan(),
            "throttle_reasons": throttle_reasons(before, self._metrics),
        }

    def _read_slow(self) -> GpuFields:
        self._find_hwmon()
        clocks = _parse_levels_mhz(read_lines(self._device / "pp_dpm_sclk"))
        return {
            "power_limit_w": _read_watts(self._hwmon / "power1_cap"),
            "sm_clock_max_mhz": max(clocks, default=None),
            **self._link_limits(),
            **self._ecc(),
        }

    def _find_hwmon(self) -> None:
        """Its number changes when the driver is bound again."""
        folders = [self._device / "hwmon" / name for name in list_dir(self._device / "hwmon")]
        self._hwmon = hwmon = next((f for f in folders if list_dir(f)), self._device / "hwmon")
        self._temperatures = {
            read_line(hwmon / f"temp{channel}_label") or usual: hwmon / f"temp{channel}_input"
            for channel, usual in ((3, "mem"), (2, "junction"), (1, "edge"))
        }
        # APUs from before gpu_metrics are known by their northbridge voltage.
        self._integrated |= read_line(hwmon / "in1_label") == "vddnb"

    def _metric(self, name: str, most: int, least: int = 0) -> int | None:
        value = self._metrics.get(name)
        return value if value is not None and least <= value <= most else None

    def _percent(self, file: str, metric: str) -> int | None:
        return _first_not_none(read_int(self._device / file, 100), self._metric(metric, 100))

    def _power(self) -> float | None:
        watts = _read_watts(self._hwmon / "power1_average") or _read_watts(
            self._hwmon / "power1_input"
        )
        watts = watts or self._metric("power", _MAX_WATTS, 1)
        return watts and float(watts)

    def _temperature(self, labels: tuple[str, ...], metrics: tuple[str, ...]) -> int | None:
        """An absent sensor reads 0."""
        for label, metric in zip(labels, metrics, strict=True):
            path = self._temperatures.get(label)
            degrees = _read_scaled(path, 1000, _MAX_DEGREES, 1) if path else None
            if degrees := degrees or self._metric(metric, _MAX_DEGREES, 1):
                return degrees
        return None

    def _clock(self, sensor: str, metric: str, levels: str) -> int | None:
        mhz = _read_scaled(self._hwmon / sensor, 10**6, _MAX_MHZ)
        mhz = _first_not_none(mhz, self._metric(metric, _MAX_MHZ))
        if mhz is None:
            return _first_not_none(*_parse_levels_mhz([_read_current_level(self._device / levels)]))
        return mhz

    def _fan(self) -> int | None:
        duty = read_int(self._hwmon / "pwm1", 255)
        return None if duty is None else round(duty * 100 / 255)

    def _memory(self) -> GpuFields:
        def size(kind: str, least: int) -> int | None:
            pools = ("vram", "gtt") if self._integrated else ("vram",)
            sizes = [
                read_int(self._device / f"mem_info_{p}_{kind}", MAX_MEMORY_BYTES, least)
                for p in pools
            ]
            return None if None in sizes else sum(filter(None, sizes))

        used, total = size("used", 0), size("total", 1)
        return {
            "memory_used_bytes": None if used and total and used > total else used,
            "memory_total_bytes": total,
            "memory_unified": self._integrated or (False if total else None),
        }

    def _link(self) -> GpuFields:
        # An APU's link is inside the chip, and its speed is nominal.
        if self._integrated:
            return {}
        generation = _PCIE_GENERATIONS.get(self._metrics.get("link_speed", 0))
        generation = generation or _parse_pcie_generation(
            read_line(self._port / "current_link_speed")
        )
        width = _valid_pcie_width(self._metrics.get("link_width"))
        width = width or _valid_pcie_width(read_int(self._port / "current_link_width"))
        if not generation or not width:
            level = _read_current_level(self._device / "pp_dpm_pcie")
            lanes = re.search(r" x([0-9]+)", level)
            generation = generation or _parse_pcie_generation(level)
            width = width or _valid_pcie_width(parse_int(lanes[1] if lanes else None))
        return {"pcie_generation": generation, "pcie_width": width}

    def _link_limits(self) -> GpuFields:
        """What the card and its slot can do together, as NVML reports it."""
        if self._integrated:
            return {}
        ends = self._port, self._port.parent
        replays = read_int(self._device / "pcie_replay_count")
        return {
            "pcie_generation_max": _min_known(
                *(_parse_pcie_generation(read_line(e / "max_link_speed")) for e in ends)
            ),
            "pcie_width_max": _min_known(
                *(_valid_pcie_width(read_int(e / "max_link_width")) for e in ends)
            ),
            "pcie_replays": _first_not_none(self._metric("replays", 1 << 63), replays),
        }

    def _ecc(self) -> GpuFields:
        ras = self._device / "ras"
        counts = read_pairs(ras / "umc_err_count", ":") or read_pairs(ras / "aca_umc", ":")
        mask = re.match("feature mask: 0x([0-9a-f]{1,8})$", read_line(ras / "features"))
        return {
            "ecc_enabled": bool(int(mask[1], 16) & 1) if mask else None,  # bit 0 is the memory
            "ecc_corrected": parse_int(counts.get("ce")),
            "ecc_uncorrected": parse_int(counts.get("ue")),
        }
