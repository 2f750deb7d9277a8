"""A small sysfs tree with Instinct-like cards, for GPUTOP_SYSFS or `find_amd_gpus`."""

import shutil
import struct
from pathlib import Path

GIB = 1 << 30
NAME = "AMD Instinct MI300X"


def write(folder, files):
    """Each file appears whole, since a collector may be reading."""
    for name, value in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}")
        draft.write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())
        draft.replace(path)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def metrics(ticks=1000, power_cap=0, memory_hot=0):
    """gpu_metrics 1.6 as far as the replay count: 5,000 J, 2 replays, PCIe 5 x16."""
    fields = [61, 48, 50, 412, 87, 34, 5000 << 16, 0, ticks, 0, power_cap, 0, 0, memory_hot, 0]
    fields += [16, 320, 16, 32, 0, 0, 0, 0, 0, 2]
    return struct.pack("@HBB6H2Q7I4H2I4Q", 112, 1, 6, *fields)


class AmdSysfs:
    """Card N is at bus 0x10 * (N + 1), 87 - N percent busy, with 48 of 192 GiB in use."""

    def __init__(self, root, cards=1):
        self.root = Path(root)
        self.kfd = self.root / "class/kfd/kfd"
        self.devices = []
        (self.kfd / "proc").mkdir(parents=True)
        cpu = {"gpu_id": 0, "properties": "simd_count 0\nlocation_id 0\ndomain 0"}
        write(self.kfd / "topology/nodes/0", cpu)
        for card in range(cards):
            self._add_card(card)

    def slot(self, card):
        return f"{card // 15:04x}:{0x10 * (card % 15 + 1):02x}:00.0"

    def gpu_id(self, card, partition=0):
        return 40000 + 10 * card + partition

    def set(self, card, files):
        """Overwrites files, by their paths under the card's `device`."""
        write(self.devices[card], files)

    def add_process(self, pid, card=0, memory_bytes=GIB, partition=0):
        """A ROCm process. Call it again to put the same one on another card."""
        folder, gpu_id = self.kfd / f"proc/{pid}", self.gpu_id(card, partition)
        others = (f"vram_{self.gpu_id(other)}" for other in range(len(self.devices)))
        write(folder, {name: 0 for name in others if not (folder / name).exists()})
        write(folder, {f"vram_{gpu_id}": memory_bytes, f"queues/{gpu_id}/gpuid": gpu_id})

    def remove_process(self, pid):
        shutil.rmtree(self.kfd / f"proc/{pid}")

    def remove_card(self, card):
        for node in self._nodes(card):
            (self.root / "class/drm" / node).unlink()
        shutil.rmtree(self.devices[card])

    def add_node(self, card, partition=0, compute_units=304, location_bits=None):
        domain, bus, _ = self.slot(card).split(":")
        location = int(bus, 16) << 8 | (partition if location_bits is None else location_bits)
        properties = (
            f"simd_count {4 * compute_units}\nsimd_per_cu 4\n"
            f"location_id {location}\ndomain {int(domain, 16)}"
        )
        folder = self.kfd / f"topology/nodes/{1 + 8 * card + partition}"
        write(folder, {"gpu_id": self.gpu_id(card, partition), "properties": properties})

    def _nodes(self, card):
        return f"card{8 * card + 1}", f"renderD{128 + 8 * card}"

    def _add_card(self, card):
        port = self.root / f"devices/pci{card}/port"
        device = port / "upstream/downstream" / self.slot(card)
        self.devices.append(device)
        for folder in (port, device.parent.parent, device.parent, device):
            files = {"vendor": "0x8086" if folder == port else "0x1002"}
            for kind in ("current", "max"):
                files |= {f"{kind}_link_speed": "32.0 GT/s PCIe", f"{kind}_link_width": 16}
            write(folder, files)
        files = {
            "uevent": f"DRIVER=amdgpu\nPCI_ID=1002:74A1\nPCI_SLOT_NAME={self.slot(card)}",
            "product_name": NAME,
            "unique_id": f"{0xA1B2C3D4E5F60000 + card:x}",
            "gpu_busy_percent": 87 - card,
            "mem_busy_percent": 34,
            "mem_info_vram_used": 48 * GIB,
            "mem_info_vram_total": 192 * GIB,
            "gpu_metrics": metrics(),
            "pp_dpm_sclk": "0: 500Mhz\n1: 1950Mhz *\n2: 2100Mhz",
            "power/runtime_status": "active",
            "ras/features": "feature mask: 0x3fff",
            "ras/umc_err_count": "ue: 0\nce: 0\nde: 0",
        }
        hwmon = {
            "temp2_label": "junction",
            "temp2_input": 61000,
            "temp3_label": "mem",
            "temp3_input": 48000,
            "power1_input": 412_000_000,
            "power1_cap": 750_000_000,
            "freq1_input": 1_950_000_000,
            "freq2_input": 1_300_000_000,
        }
        write(device, files)
        write(device / "hwmon/hwmon2", hwmon)
        drm = self.root / "class/drm"
        for node in self._nodes(card):
            link(device / "drm" / node / "device", "../..")
            link(drm / node, Path("../..", device.relative_to(self.root), "drm", node))
        # The driver makes these for partitions, whether or not the card is divided.
        spare = {"device/uevent": f"MODALIAS=platform:amdgpu_xcp_{card}"}
        write(drm / f"card{8 * card + 2}", spare)
        self.add_node(card)
