"""Processes that hold a DRM device open, and what their fdinfo says of them."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gputop.sources.amdgpu import sysfs
from gputop.sources.amdgpu.cached import CachedValue
from gputop.sources.amdgpu.device import read_pci_slot

_BYTES_PER_UNIT = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_MIN_WINDOW_S = 0.1


class DrmHandle(NamedTuple):
    """A process's descriptor of a DRM node."""

    pid: int
    fdinfo: Path
    slot: str | None  # None if the node's name does not give the card
    uses_kfd: bool


@dataclass
class DrmUsage:
    """What one process uses of one card."""

    uses_kfd: bool
    uses_graphics: bool = False
    memory_bytes: int | None = None
    busy_pct: int | None = None


def find_drm_handles(root: Path, proc: Path) -> list[DrmHandle]:
    """List them, likeliest owners first, without reading fdinfo, which a hung card can block."""
    ranked: list[tuple[int, DrmHandle]] = []
    slots: dict[str, str | None] = {}
    for pid in sysfs.list_pids(proc) or ():
        fds = sysfs.list_dir(proc / f"{pid}/fd")
        targets = {fd: sysfs.read_link(f"{proc}/{pid}/fd/{fd}") for fd in fds}
        uses_kfd = "/dev/kfd" in targets.values()
        for fd, target in targets.items():
            if (node := target.removeprefix("/dev/dri/")) == target:
                continue
            if node not in slots:
                slots[node] = read_pci_slot(root / "class/drm" / node / "device")
            # A render node is inherited from its user; a card node is handed to it by logind.
            rank = -pid if node.startswith("card") else pid
            handle = DrmHandle(pid, proc / f"{pid}/fdinfo/{fd}", slots[node], uses_kfd)
            ranked.append((rank, handle))
    return [handle for _, handle in sorted(ranked, key=lambda pair: pair[0])]


def _parse_memory_bytes(fields: dict[str, str], pools: tuple[str, ...]) -> int | None:
    total = 0
    for pool in pools:
        stated = fields.get(f"drm-resident-{pool}") or fields.get(f"drm-memory-{pool}", "")
        amount, _, unit = stated.partition(" ")
        if (count := sysfs.parse_int(amount)) is None or unit not in _BYTES_PER_UNIT:
            return None
        total += count * _BYTES_PER_UNIT[unit]
    return total if total <= sysfs.MAX_MEMORY_BYTES else None


class DrmProcessReader:
    """Reads the memory and the engine time of one card's processes."""

    def __init__(self, slot: str | None, handles: CachedValue[list[DrmHandle]]) -> None:
        self._slot = slot
        self._handles = handles
        self._scanned: list[DrmHandle] | None = None
        self._watched: list[DrmHandle] = []
        self._engine_ns: dict[tuple[str, str], int] = {}
        self._read_at = float("-inf")

    def read(self, unified: bool, include_kfd: bool) -> dict[int, DrmUsage]:
        """Return usage by pid. `include_kfd` keeps ROCm's processes, which draw nothing."""
        if (scanned := self._handles.get()) is not self._scanned:
            self._scanned = scanned
            self._watched = [handle for handle in scanned if handle.slot in (None, self._slot)]
        handles, self._watched = self._watched, []
        before, self._engine_ns = self._engine_ns, {}
        earlier, self._read_at = self._read_at, time.monotonic()
        window_s = self._read_at - earlier
        usages: dict[int, DrmUsage] = {}
        busy_ns: dict[tuple[int, str], int] = {}
        seen: set[str] = set()
        for handle in handles:
            fields = sysfs.read_pairs(handle.fdinfo, ":")
            client = fields.get("drm-client-id")
            if not client or client in seen or fields.get("drm-pdev", "") != self._slot:
                continue
            seen.add(client)
            uses_graphics = any(key.startswith("drm-engine-") for key in fields)
            if handle.uses_kfd and not uses_graphics and not include_kfd:
                continue
            self._watched.append(handle)
            memory = _parse_memory_bytes(fields, ("vram", "gtt") if unified else ("vram",))
            if not uses_graphics and not memory:
                continue
            usage = usages.setdefault(handle.pid, DrmUsage(handle.uses_kfd))
            usage.uses_graphics |= uses_graphics
            if memory is not None:
                usage.memory_bytes = (usage.memory_bytes or 0) + memory
            for engine in ("gfx", "compute"):
                text = fields.get(f"drm-engine-{engine}", "")
                if (spent := sysfs.parse_int(text.removesuffix(" ns"))) is None:
                    continue
                self._engine_ns[client, engine] = spent
                if spent >= (last := before.get((client, engine), spent + 1)):
                    key = handle.pid, engine
                    busy_ns[key] = busy_ns.get(key, 0) + spent - last
        if window_s >= _MIN_WINDOW_S:
            # The two engines run side by side, so their sum could count a moment twice.
            for (pid, _), spent in busy_ns.items():
                share = min(round(spent / window_s / 1e7), 100)
                usages[pid].busy_pct = max(usages[pid].busy_pct or 0, share)
        return usages
