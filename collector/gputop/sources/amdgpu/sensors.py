"""Reads a card's metrics from sysfs. Most of these files would wake a sleeping card."""

import re
from pathlib import Path

from gputop.model.gpu import ALL_GPU_METRICS
from gputop.sources.amdgpu import gpu_metrics, sysfs
from gputop.sources.amdgpu.cached import CachedValue
from gputop.sources.amdgpu.device import AMD_VENDOR_ID
from gputop.sources.amdgpu.sysfs import parse_int, read_int, read_line
from gputop.sources.reading import GpuFields

SLOW_INTERVAL_S = 10
_MAX_WATTS, _MAX_MHZ, _MAX_DEGREES = 5000, 20000, 200
_PCIE_GENERATIONS = {25: 1, 50: 2, 80: 3, 160: 4, 320: 5, 640: 6}  # by tenths of GT/s
_PCIE_WIDTHS = {1, 2, 4, 8, 12, 16, 32}
_HWMON_FILES = {metric.key: metric.hwmon for metric in ALL_GPU_METRICS if metric.hwmon}


def _first_not_none(*values: int | None) -> int | None:
    return next((value for value in values if value is not None), None)


def _link_limit(card: int | None, slot: int | None) -> int | None:
    return min(card, slot or card) if card else None


def _read_scaled(path: Path, unit: int, maximum: int, minimum: int = 0) -> int | None:
    value = read_int(path, maximum * unit, minimum * unit)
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
    """Read the starred level. Some cards star several, which says nothing unless they are alike."""
    starred = [level for level in sysfs.read_lines(path) if level.endswith("*")]
    return starred[0] if len({level.partition(":")[2] for level in starred}) == 1 else ""


def _find_upstream_port(device: Path) -> Path:
    """Return the port on the slot. Since Vega a card has a switch of its own."""
    # The link behind that switch is always at its best.
    inner, outer = device.parent, device.parent.parent
    has_switch = read_line(inner / "vendor") == read_line(outer / "vendor") == AMD_VENDOR_ID
    return outer if has_switch else device


class SensorReader:
    """Reads each metric from its own file, or failing that from the firmware's table."""

    def __init__(self, device: Path) -> None:
        self._device = device
        self._port = _find_upstream_port(device)
        self._hwmon = device / "hwmon"
        self._temperatures: dict[str, Path] = {}
        self._metrics: gpu_metrics.FirmwareMetrics = {}
        self._is_apu = False
        self._slow = CachedValue(self._read_slow, SLOW_INTERVAL_S)

    def read(self) -> GpuFields:
        before = self._metrics
        self._metrics = gpu_metrics.parse_metrics(sysfs.read_bytes(self._device / "gpu_metrics"))
        self._is_apu |= self._metrics.get("family") in (2, 3)
        slow = self._slow.get()
        energy = self._firmware_value("energy", 1 << 57)
        return {
            **slow,
            **self._read_memory(),
            **self._read_link(),
            "utilization_pct": self._read_percent("gpu_busy_percent", "busy"),
            "memory_busy_pct": self._read_percent("mem_busy_percent", "memory_busy"),
            "power_w": self._read_power(),
            "energy_j": round(energy / 65536, 1) if energy else None,
            "temperature_c": self._read_temperature(("edge", "junction"), ("edge", "hotspot")),
            "memory_temperature_c": self._read_temperature(("mem",), ("memory_temperature",)),
            "sm_clock_mhz": self._read_clock("freq1_input", "clock", "pp_dpm_sclk"),
            "memory_clock_mhz": self._read_clock("freq2_input", "memory_clock", "pp_dpm_mclk"),
            **self._read_hwmon_metrics(),
            "throttle_reasons": gpu_metrics.throttle_reasons(before, self._metrics),
        }

    def _read_slow(self) -> GpuFields:
        self._find_hwmon()
        clocks = _parse_levels_mhz(sysfs.read_lines(self._device / "pp_dpm_sclk"))
        return {
            "power_limit_w": _read_watts(self._hwmon / "power1_cap"),
            "sm_clock_max_mhz": max(clocks, default=None),
            **self._read_link_limits(),
            **self._read_ecc(),
        }

    def _find_hwmon(self) -> None:
        """Find the hwmon folder, whose number changes when the driver is bound again."""
        parent = self._device / "hwmon"
        folders = [parent / name for name in sysfs.list_dir(parent)]
        self._hwmon = hwmon = next(filter(sysfs.list_dir, folders), parent)
        self._temperatures = {
            read_line(hwmon / f"temp{channel}_label") or default: hwmon / f"temp{channel}_input"
            for channel, default in ((3, "mem"), (2, "junction"), (1, "edge"))
        }
        # APUs from before gpu_metrics are known by their northbridge voltage.
        self._is_apu |= read_line(hwmon / "in1_label") == "vddnb"

    def _firmware_value(self, name: str, maximum: int, minimum: int = 0) -> int | None:
        value = self._metrics.get(name)
        return value if value is not None and minimum <= value <= maximum else None

    def _read_percent(self, file: str, metric: str) -> int | None:
        percent = read_int(self._device / file, 100)
        return self._firmware_value(metric, 100) if percent is None else percent

    def _read_power(self) -> float | None:
        watts = _read_watts(self._hwmon / "power1_average")
        watts = watts or _read_watts(self._hwmon / "power1_input")
        watts = watts or self._firmware_value("power", _MAX_WATTS, 1)
        return watts and float(watts)

    def _read_temperature(self, labels: tuple[str, ...], metrics: tuple[str, ...]) -> int | None:
        """Read the first of these sensors that there is. An absent one reads 0."""
        for label, metric in zip(labels, metrics, strict=True):
            path = self._temperatures.get(label)
            degrees = _read_scaled(path, 1000, _MAX_DEGREES, 1) if path else None
            if degrees := degrees or self._firmware_value(metric, _MAX_DEGREES, 1):
                return degrees
        return None

    def _read_clock(self, sensor: str, metric: str, levels: str) -> int | None:
        mhz = _read_scaled(self._hwmon / sensor, 10**6, _MAX_MHZ)
        mhz = _first_not_none(mhz, self._firmware_value(metric, _MAX_MHZ))
        if mhz is None:
            return _first_not_none(*_parse_levels_mhz([_read_current_level(self._device / levels)]))
        return mhz

    def _read_hwmon_metrics(self) -> GpuFields:
        """Read the hwmon files that the table of metrics declares."""
        values = {}
        for key, file in _HWMON_FILES.items():
            value = read_int(self._hwmon / file.name, file.maximum)
            values[key] = None if value is None else file.convert(value)
        return values

    def _read_size(self, kind: str, minimum: int) -> int | None:
        pools = ("vram", "gtt") if self._is_apu else ("vram",)
        paths = (self._device / f"mem_info_{pool}_{kind}" for pool in pools)
        sizes = [read_int(path, sysfs.MAX_MEMORY_BYTES, minimum) for path in paths]
        return None if None in sizes else sum(filter(None, sizes))

    def _read_memory(self) -> GpuFields:
        used = self._read_size("used", minimum=0)
        total = self._read_size("total", minimum=1)
        return {
            "memory_used_bytes": None if used and total and used > total else used,
            "memory_total_bytes": total,
            "memory_unified": self._is_apu or (False if total else None),
        }

    def _read_link(self) -> GpuFields:
        # An APU's link is inside the chip, and its speed is nominal.
        if self._is_apu:
            return {}
        generation = _PCIE_GENERATIONS.get(self._metrics.get("link_speed", 0))
        if not generation:
            generation = _parse_pcie_generation(read_line(self._port / "current_link_speed"))
        width = _valid_pcie_width(self._metrics.get("link_width"))
        width = width or _valid_pcie_width(read_int(self._port / "current_link_width"))
        if not generation or not width:
            level = _read_current_level(self._device / "pp_dpm_pcie")
            lanes = re.search(r" x([0-9]+)", level)
            generation = generation or _parse_pcie_generation(level)
            width = width or _valid_pcie_width(parse_int(lanes[1] if lanes else None))
        return {"pcie_generation": generation, "pcie_width": width}

    def _read_link_limits(self) -> GpuFields:
        """Read what the card and its slot can do together, as NVML reports it."""
        if self._is_apu:
            return {}
        ends = self._port, self._port.parent
        replays = read_int(self._device / "pcie_replay_count")
        generations = [_parse_pcie_generation(read_line(end / "max_link_speed")) for end in ends]
        widths = [_valid_pcie_width(read_int(end / "max_link_width")) for end in ends]
        return {
            "pcie_generation_max": _link_limit(*generations),
            "pcie_width_max": _link_limit(*widths),
            "pcie_replays": _first_not_none(self._firmware_value("replays", 1 << 63), replays),
        }

    def _read_ecc(self) -> GpuFields:
        ras = self._device / "ras"
        counts = sysfs.read_pairs(ras / "umc_err_count", ":")
        counts = counts or sysfs.read_pairs(ras / "aca_umc", ":")
        mask = re.match("feature mask: 0x([0-9a-f]{1,8})$", read_line(ras / "features"))
        return {
            "ecc_enabled": bool(int(mask[1], 16) & 1) if mask else None,  # bit 0 is the memory
            "ecc_corrected": parse_int(counts.get("ce")),
            "ecc_uncorrected": parse_int(counts.get("ue")),
        }
