"""Which PCI devices are AMD GPUs, and what they are called."""

import os
import re
from functools import cache
from pathlib import Path

from msgspec import Struct

from gputop.base.text import safe_text
from gputop.linux.procfs import read_or_empty
from gputop.sources.amdgpu.sysfs import list_dir, read_line, read_link, read_pairs

AMD_VENDOR_ID = "0x1002"
AMDGPU_IDS = ("/opt/amdgpu/share/libdrm/amdgpu.ids", "/usr/share/libdrm/amdgpu.ids")
PCI_IDS = ("/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids", "/usr/share/pci.ids")
_PCI_SLOT_PATTERN = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):([01][0-9a-f])\.([0-7])")


class AmdDevice(Struct, frozen=True):
    """Where an AMD GPU is in sysfs and on the PCI bus."""

    card: Path  # class/drm/cardN
    path: Path  # the PCI device's own folder, which outlasts a change of N
    driver: str
    slot: str | None  # as in 0000:c1:00.0

    @property
    def kfd_address(self) -> int | None:
        """Domain, bus, device and function, packed as KFD packs them."""
        if not (match := _PCI_SLOT_PATTERN.fullmatch(self.slot or "")):
            return None
        domain, bus, device, function = (int(part, 16) for part in match.groups())
        return domain << 16 | bus << 8 | device << 3 | function

    @property
    def bus_id(self) -> str | None:
        return self.slot and self.slot.upper().rjust(16, "0")

    def is_present(self) -> bool:
        try:
            return os.path.isdir(self.path / "drm") or self.path.samefile(self.card / "device")
        except OSError:  # it has been removed
            return False

    def uuid(self) -> str | None:
        """Read its UUID, in the form that ROCR_VISIBLE_DEVICES takes."""
        serial = read_line(self.path / "unique_id")
        if not re.fullmatch("[0-9a-f]{1,16}", serial) or int(serial, 16) in (0, (1 << 64) - 1):
            return None
        return f"GPU-{serial:0>16}"

    def name(self) -> str:
        if product := read_line(self.path / "product_name"):
            return product[:80]
        model = _read_uevent(self.path, "PCI_ID") or read_line(self.path / "device")
        if not (match := re.fullmatch("(?:1002:|0x)([0-9a-f]{4})", model.lower())):
            return "AMD GPU"
        revision = read_line(self.path / "revision").removeprefix("0x")
        return _look_up_name(match[1], revision, AMDGPU_IDS, PCI_IDS) or f"AMD 1002:{match[1]}"


def _read_uevent(device: Path, key: str) -> str:
    return read_pairs(device / "uevent", "=").get(key, "")


@cache
def _look_up_name(
    model: str, revision: str, amdgpu_ids: tuple[str, ...], pci_ids: tuple[str, ...]
) -> str | None:
    """Name a model, first by libdrm's table: only the revision tells an RX 6800 from a 6900 XT."""
    row = rf"(?im)^{model},\s*{re.escape(revision)},[ \t]*(\S.*)".encode()
    for path in amdgpu_ids:
        if match := re.search(row, read_or_empty(path)):
            return safe_text(match[1].strip())
    for path in pci_ids:
        from_amd_on = read_or_empty(path).partition(b"\n1002 ")[2]
        models = re.split(rb"\n[0-9a-f]", from_amd_on, maxsplit=1)[0]
        if match := re.search(rf"\n\t{model} +(?:.*\[(.+)\]|(.+))".encode(), models):
            return "AMD " + safe_text(match[1] or match[2])
    return None


def read_pci_slot(device: Path) -> str | None:
    stated = _read_uevent(device, "PCI_SLOT_NAME")
    return next((slot for slot in (stated, device.name) if _PCI_SLOT_PATTERN.fullmatch(slot)), None)


def find_devices(root: Path) -> list[AmdDevice]:
    """List the cards in PCI order. An MI300's partitions are not PCI devices, and drop out."""
    drm = root / "class/drm"
    found: dict[object, AmdDevice] = {}
    for name in list_dir(drm):
        if not re.fullmatch("card[0-9]+", name):
            continue
        path = Path(os.path.realpath(drm / name / "device"))
        driver = Path(read_link(path / "driver")).name or _read_uevent(path, "DRIVER")
        is_unbound_amd = not driver and read_line(path / "vendor") == AMD_VENDOR_ID
        if driver in ("amdgpu", "radeon") or is_unbound_amd:
            slot = read_pci_slot(path)
            found.setdefault(slot or path, AmdDevice(drm / name, path, driver, slot))
    return sorted(found.values(), key=lambda device: (device.slot is None, device.kfd_address or 0))
