"""sysfs files saved from real cards."""

import tarfile
from pathlib import Path

import pytest

from gputop.model.gpu import Gpu
from gputop.sources.amdgpu.gpu import find_amd_gpus
from tests.fakes.amdgpu import write
from tests.support.corpus import TRACES

TARBALL = TRACES.parent / "amd-sysfs.tar.gz"
NO_KFD = "ROCm processes cannot be listed: KFD is not loaded, or does not show this GPU here."
KEYS = (
    "name pci_bus_id utilization_pct memory_busy_pct memory_used_bytes memory_total_bytes "
    "power_w power_limit_w temperature_c memory_temperature_c "
    "sm_clock_mhz sm_clock_max_mhz memory_clock_mhz fan_pct "
    "pcie_generation pcie_generation_max pcie_width pcie_width_max pcie_replays"
)
_ = None
# fmt: off
DUMPS = {
    "hd7870": (
        ("AMD 1002:6818", "00000000:01:00.0", _, _, _, _,
         _, _, 27, _, 300, _, _, 20, 3, _, 1, _, _),
        {"notes": (
            "The radeon driver reports no utilisation, memory, power or processes; amdgpu does.",
        )},
    ),
    "rx580": (
        ("AMD 1002:67df", "00000000:09:00.0", 11, 2, 536870912, 4294967296,
         41.0, 155.0, 44, _, 798, 1366, 1750, 14, 3, 3, 16, 16, 3),
        {"memory_unified": False, "notes": (NO_KFD,)},
    ),
    "vega56": (
        ("AMD 1002:687f", "00000000:0B:00.0", 0, _, 16613376, 8573157376,
         8.0, 260.0, 38, 39, 26, 1590, 167, 0, 3, 3, 16, 16, 0),
        {"memory_unified": False, "notes": (NO_KFD,)},
    ),
    "rx6900xt": (
        ("AMD 1002:73bf", "00000000:0C:00.0", 3, 0, 668274688, 17163091968,
         36.0, 289.0, 56, 54, 500, 2660, 1000, 0, 4, 4, 16, 16, 0),
        {"memory_unified": False, "uuid": "GPU-0000000000000001", "notes": (NO_KFD,)},
    ),
    # Its own current_link_speed says 32 GT/s, but that is the link behind its switch.
    "rx9070": (
        ("AMD 1002:7550", "00000000:03:00.0", 25, 0, _, _,
         49.0, 200.0, 48, 72, 900, 2070, 1124, 46, 4, _, 16, _, _),
        {"notes": ("The driver does not report this GPU's memory use.", NO_KFD)},
    ),
    "strixpoint": (
        ("AMD 1002:150e", "00000000:C1:00.0", 3, _, 514580480 + 3946811392,
         536870912 + 16441004032, 9.1, _, 38, _, 848, 2900, 836, _, _, _, _, _, _),
        {"memory_unified": True, "sm_count": 12, "notes": (
            "An APU's memory is its VRAM plus the RAM it may borrow; its power includes the CPU.",
            NO_KFD,
        )},
    ),
}
# fmt: on


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    """Each dump as a sysfs root."""
    if not TARBALL.is_file():
        pytest.skip("GPUTOP_CORPUS has no amd-sysfs.tar.gz")
    folder = tmp_path_factory.mktemp("dumps")
    with tarfile.open(TARBALL) as tarball:
        for member in tarball:
            parts = Path(member.name).parts[1:]
            if member.isfile() and len(parts) > 2 and not {"..", "ip_discovery"} & set(parts):
                kind = "kfd" if parts[1] == "kfd" else "drm"
                path = folder.joinpath(parts[0], "class", kind, *parts[1:])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(tarball.extractfile(member).read())
    return folder


@pytest.mark.parametrize("name", DUMPS)
def test_dump(dumps, name, tmp_path, opened):
    values, others = DUMPS[name]
    (card,) = find_amd_gpus(dumps / name, 3, tmp_path)
    metrics = dict(zip(KEYS.split(), values, strict=True))
    reading = card.read()
    assert reading.gpu == Gpu(3, vendor="amd", source="amdgpu", **metrics, **others)
    assert reading.processes is None
    assert "pcie_bw" not in {path.name for path in opened}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rx6900xt", (3, 36.0, 56, 54, 500, 1000)),
        ("rx9070", (25, 49.0, 48, 72, 900, 1124)),
        ("strixpoint", (3, None, None, None, 849, 836)),
    ],
)
def test_a_dumps_metrics_table_agrees_with_its_text_files(dumps, name, expected, tmp_path):
    (source,) = (dumps / name).glob("class/drm/card*/device/gpu_metrics")
    alone = {"gpu_metrics": source.read_bytes(), "vendor": "0x1002"}
    write(tmp_path / "class/drm/card0/device", alone)
    g = find_amd_gpus(tmp_path, 0, tmp_path)[0].read().gpu
    temperatures = g.temperature_c, g.memory_temperature_c
    clocks = g.sm_clock_mhz, g.memory_clock_mhz
    assert (g.utilization_pct, g.power_w, *temperatures, *clocks) == expected
