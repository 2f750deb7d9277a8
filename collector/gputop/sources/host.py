"""Reads the load of the host's processors, memory, network and disks."""

import logging
import os
import re
import time
from pathlib import Path
from typing import Any

from gputop.base.suppress import log_once
from gputop.linux.procfs import parse_meminfo, read_file, read_or_empty
from gputop.sources.reading import sysfs_root

logger = logging.getLogger(__name__)

_SECTOR_BYTES = 512
_INFINIBAND_WORD_BYTES = 4
_MIN_WINDOW_S = 0.05
_RATE_NAMES = ("network_rx", "network_tx", "disk_read", "disk_write")
_NET_DEV_PATTERN = re.compile(r"^ *(\S+): *(\d+)(?: +\d+){7} +(\d+)", re.MULTILINE)
_MEMINFO_KEYS = {"ram": ("MemTotal", "MemAvailable"), "swap": ("SwapTotal", "SwapFree")}
_ByteTotals = dict[tuple[str, str], int]  # by rate and device


def _list_physical_devices(folder: Path) -> set[str]:
    """List all but bridges, bonds, RAID and loop devices, which count the same bytes again."""
    return {path.parent.name for path in folder.glob("*/device")}


class HostReader:
    """Reads the host's metrics. Rates cover the time since the read before."""

    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        root = sysfs_root()
        self._nics = _list_physical_devices(root / "class/net")
        self._disks = _list_physical_devices(root / "block")
        # RDMA bypasses the kernel's network counters.
        self._infiniband_ports = [*root.glob("class/infiniband/*/ports/*/counters")]
        self._cpu_count = os.cpu_count()
        self._before: tuple[float, _ByteTotals] | None = None
        self._ticks: list[int] = []
        self._rates: dict[str, Any] = {}

    def _read_proc(self, name: str) -> str:
        return os.fsdecode(read_or_empty(f"{self._proc}/{name}"))

    def _read_totals(self) -> _ByteTotals:
        totals: _ByteTotals = {}
        for name, *counts in _NET_DEV_PATTERN.findall(self._read_proc("net/dev")):
            # A container has only virtual interfaces.
            if name in self._nics or (not self._nics and name != "lo"):
                totals["network_rx", name], totals["network_tx", name] = map(int, counts)
        for port in self._infiniband_ports:
            for rate, file in (("network_rx", "port_rcv_data"), ("network_tx", "port_xmit_data")):
                try:
                    totals[rate, str(port)] = _INFINIBAND_WORD_BYTES * int(read_file(port / file))
                except (OSError, ValueError) as error:
                    log_once(logger, "read", port / file, error)
        for row in (line.split(None, 10) for line in self._read_proc("diskstats").splitlines()):
            if row[2] in self._disks:
                totals["disk_read", row[2]] = int(row[5]) * _SECTOR_BYTES
                totals["disk_write", row[2]] = int(row[9]) * _SECTOR_BYTES
        return totals

    def _read_cpu_pct(self) -> float | None:
        """Return the use of all CPUs since the last call."""
        # Virtual machines' time, which follows these eight, is within the first two already.
        ticks = [*map(int, self._read_proc("stat").partition("\n")[0].split()[1:9])]
        earlier, self._ticks = self._ticks, ticks
        spent = [max(0, now - then) for now, then in zip(ticks, earlier, strict=False)]
        idle = sum(spent[3:5])  # with I/O wait
        return round(100 - 100 * idle / sum(spent), 1) if any(spent) else None

    def _refresh_rates(self) -> None:
        now = time.monotonic()
        if self._before and now - self._before[0] < _MIN_WINDOW_S:
            return
        totals, cpu_pct = self._read_totals(), self._read_cpu_pct()
        if self._before:
            then, earlier = self._before
            self._rates = {"cpu_pct": cpu_pct}
            for rate in _RATE_NAMES:
                keys = [key for key in totals if key[0] == rate and key in earlier]
                moved = sum(max(0, totals[key] - earlier[key]) for key in keys)
                self._rates[f"{rate}_bytes_per_s"] = round(moved / (now - then)) if keys else None
        self._before = now, totals

    def read(self) -> dict[str, Any]:
        """Return values by their keys in Snapshot."""
        self._refresh_rates()
        sizes = parse_meminfo(read_or_empty(f"{self._proc}/meminfo"))
        values = self._rates | {"cpu_count": self._cpu_count}
        for name, (total, free) in _MEMINFO_KEYS.items():
            if total in sizes and free in sizes:
                values[f"{name}_total_bytes"] = sizes[total]
                values[f"{name}_used_bytes"] = sizes[total] - sizes[free]
        try:
            values["load_average"] = round(os.getloadavg()[0], 2)
        except OSError as error:
            log_once(logger, "read", "the load average", error)
        return values
