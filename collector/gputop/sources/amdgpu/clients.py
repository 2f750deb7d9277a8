"""Processes that hold a DRM device open, and what their fdinfo says of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gputop.sources.amdgpu.device import read_pci_slot
from gputop.sources.amdgpu.files import (
    MAX_MEMORY_BYTES,
    list_dir,
    list_pids,
    parse_int,
    read_link,
    read_pairs,
)
from gputop.sources.amdgpu.periodic import CachedValue, now

_BYTES_PER_UNIT = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_MIN_WINDOW_S = 0.1


class DrmHandle(NamedTuple):
    pid: int
    fdinfo: Path
    slot: str | None  # None if the node's name does not give the card
    uses_kfd: bool


@dataclass
class DrmUsage:
    """One process on one card."""

    uses_kfd: bool
    draws: bool = False
    memory_bytes: int | None = None
    busy_pct: int | None = None


def find_drm_handles(root: Path, proc: Path) -> list[DrmHandle]:
    """Likeliest owners first. Reads no fdinfo, which one hung card could block for all."""
    ranked: list[tuple[int, DrmHandle]] = []
    slots: dict[str, str | None] = {}
    for pid in list_pids(proc) or ():
        targets = {fd: read_link(f"{proc}/{pid}/fd/{fd}") for fd in list_dir(proc / f"{pid}/fd")}
        uses_kfd = "/dev/kfd" in targets.values()
        for fd, target in targets.items():
            if (node := target.removeprefix("/dev/dri/")) == target:
                continue
            if node not in slots:
                slots[node] = read_pci_slot(root / "class/drm" / node / "device")
            # A render node is inherited from its user; a card node is handed to it by logind.
            rank = -pid if node.startswith("card") else pid
            ranked.append(
                (rank, DrmHandle(pid, proc / f"{pid}/fdinfo/{fd}", slots[node], uses_kfd))
            )
    return [handle for _, handle in sorted(ranked, key=lambda pair: pair[0])]


def _parse_memory_bytes(fields: dict[str, str], pools: tuple[str, ...]) -> int | None:
    total = 0
    for pool in pools:
        stated = fields.get(f"drm-resident-{pool}") or fields.get(f"drm-memory-{pool}", "")
        amount, _, unit = stated.partition(" ")
        if (count := parse_int(amount)) is None or unit not in _BYTES_PER_UNIT:
            return None
        total += count * _BYTES_PER_UNIT[unit]
    return total if total <= MAX_MEMORY_BYTES else None


class DrmProcessReader:
    """One card's."""

    def __init__(self, slot: str | None, handles: CachedValue[list[DrmHandle]]) -> None:
        self._slot, self._handles = slot, handles
        self._scanned: list[DrmHandle] | None = None
        self._watched: list[DrmHandle] = []
        self._engine_ns: dict[tuple[str, str], int] = {}
        self._read_at = float("-inf")

    def read(self, unified: bool, with_kfd: bool) -> dict[int, DrmUsage]:
        """`with_kfd` keeps ROCm's processes, which hold a render node but draw nothing."""
        if (scanned := self._handles.get()) is not self._scanned:
            self._scanned = scanned
            self._watched = [handle for handle in scanned if handle.slot in (None, self._slot)]
        handles, self._watched = self._watched, []
        before, self._engine_ns = self._engine_ns, {}
        earlier, self._read_at = self._read_at, now()
        window_s = self._read_at - earlier
        usages: dict[int, DrmUsage] = {}
        busy_ns: dict[tuple[int, str], int] = {}
        seen: set[str] = set()
        for handle in handles:
            fields = read_pairs(handle.fdinfo, ":")
            client = fields.get("drm-client-id")
            if not client or client in seen or fields.get("drm-pdev", "") != self._slot:
                continue
            seen.add(client)
            draws = any(key.startswith("drm-engine-") for key in fields)
            if handle.uses_kfd and not draws and not with_kfd:
                continue
            self._watched.append(handle)
            memory = _parse_memory_bytes(fields, ("vram", "gtt") if unified else ("vram",))
            if not draws and not memory:
                continue
            usage = usages.setdefault(handle.pid, DrmUsage(handle.uses_kfd))
            usage.draws |= draws
            if memory is not None:
                usage.memory_bytes = (usage.memory_bytes or 0) + memory
            for engine in ("gfx", "compute"):
                spent = parse_int(fields.get(f"drm-engine-{engine}", "").removesuffix(" ns"))
                if spent is None:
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
