"""KFD, the compute half of the driver: a card's compute units and its ROCm processes."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gputop.sources.amdgpu import sysfs
from gputop.sources.amdgpu.cached import CachedValue


class KfdNode(NamedTuple):
    """A GPU as ROCm sees it: a whole card, or one partition."""

    gpu_id: int
    compute_units: int | None


class KfdReader:
    """Reads KFD's folder in sysfs, for all cards."""

    def __init__(self, root: Path, addresses: Iterable[int | None]) -> None:
        self._folder = root / "class/kfd/kfd"
        self._addresses = set(addresses)
        self._nodes = CachedValue(self._read_nodes, interval_s=10)
        self._queues = CachedValue(self._read_queues, interval_s=5)

    def nodes(self, address: int | None) -> list[KfdNode]:
        return self._nodes.get().get(address, [])

    def memory_by_pid(self, nodes: list[KfdNode]) -> dict[int, int | None] | None:
        """Return the VRAM of each process on these nodes, or None if KFD does not list them."""
        listed = sysfs.list_pids(self._folder / "proc") if nodes else None
        if listed is None:
            return None
        found: dict[int, int | None] = {}
        for pid in listed:
            files = [self._folder / f"proc/{pid}/vram_{node.gpu_id}" for node in nodes]
            sizes = [sysfs.read_int(f, sysfs.MAX_MEMORY_BYTES) for f in files if os.path.exists(f)]
            used = None if None in sizes or not sizes else sum(filter(None, sizes))
            # A process has a file for every GPU that it could use, with 0 for the others.
            if (sizes and used != 0) or any((pid, n.gpu_id) in self._queues.get() for n in nodes):
                found[pid] = used
        return found

    def _read_queues(self) -> set[tuple[int, int | None]]:
        proc = self._folder / "proc"
        return {
            (pid, sysfs.read_int(proc / f"{pid}/queues/{queue}/gpuid"))
            for pid in sysfs.list_pids(proc) or ()
            for queue in sysfs.list_dir(proc / f"{pid}/queues")
        }

    def _read_nodes(self) -> dict[int | None, list[KfdNode]]:
        found: dict[int | None, list[KfdNode]] = {}
        folder = self._folder / "topology/nodes"
        for name in sysfs.list_dir(folder):
            properties = sysfs.read_pairs(folder / name / "properties", " ")
            location, domain, simds, simds_per_unit = (
                sysfs.parse_int(properties.get(key), 1 << 32)
                for key in ("location_id", "domain", "simd_count", "simd_per_cu")
            )
            if location is None or not (gpu_id := sysfs.read_int(folder / name / "gpu_id")):
                continue
            # A partition's number is in the function bits, or with some drivers in the top four.
            address = (domain or 0) << 16 | location & 0xFFFF
            if address not in self._addresses:
                address &= ~7
            units = simds // simds_per_unit if simds and simds_per_unit else 0
            node = KfdNode(gpu_id, units if 0 < units < 4096 else None)
            found.setdefault(address, []).append(node)
        return found
