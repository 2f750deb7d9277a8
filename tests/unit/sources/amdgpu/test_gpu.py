"""Finding cards and reading their metrics, also asleep, gone or damaged."""

import errno

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gputop.model.gpu import Gpu
from gputop.sources.amdgpu import sysfs
from gputop.sources.amdgpu.gpu import find_amd_gpus
from tests.fakes.amdgpu import GIB, NAME, AmdSysfs, link, metrics, write
from tests.support.amdgpu_cards import HWMON, cards, gpu, hold, known, remove


def test_an_instinct_card(tree):
    assert known(gpu(tree)) == {
        "index": 0,
        "uuid": "GPU-a1b2c3d4e5f60000",
        "name": NAME,
        "vendor": "amd",
        "source": "amdgpu",
        "pci_bus_id": "00000000:10:00.0",
        "utilization_pct": 87,
        "memory_busy_pct": 34,
        "memory_used_bytes": 48 * GIB,
        "memory_total_bytes": 192 * GIB,
        "memory_unified": False,
        "power_w": 412.0,
        "power_limit_w": 750.0,
        "energy_j": 5000.0,
        "temperature_c": 61,
        "memory_temperature_c": 48,
        "sm_clock_mhz": 1950,
        "sm_clock_max_mhz": 2100,
        "memory_clock_mhz": 1300,
        "sm_count": 304,
        "pcie_generation": 5,
        "pcie_generation_max": 5,
        "pcie_width": 16,
        "pcie_width_max": 16,
        "pcie_replays": 2,
        "ecc_enabled": True,
        "ecc_corrected": 0,
        "ecc_uncorrected": 0,
    }


def test_cards_are_found_once_each_in_pci_order(tmp_path):
    assert find_amd_gpus(tmp_path / "none", 0, tmp_path) == []
    tree = AmdSysfs(tmp_path / "sys", cards=3)  # card17 is listed before card9
    drm = tree.root / "class/drm"
    write(drm / "card0/device", {"uevent": "DRIVER=nvidia", "vendor": "0x10de"})
    link(drm / "card1-DP-1/device", tree.devices[0])
    link(drm / "card40/device", tree.devices[1])
    link(drm / "card41", "card41")
    found = [card.read().gpu for card in find_amd_gpus(tree.root, 2, tmp_path)]
    assert [(g.index, g.pci_bus_id[9:11], g.utilization_pct) for g in found] == [
        (2, "10", 87),
        (3, "20", 86),
        (4, "30", 85),
    ]


@pytest.mark.parametrize(
    ("product", "model", "revision", "name"),
    [
        ("X\x1b[2J", "73BF", "0xc0", "X\\x1b[2J"),
        ("", "73BF", "0xc1", "AMD Radeon Second"),
        ("", "73BF", "0xff", "AMD Radeon Family"),
        ("", "7400", "0x00", "AMD Plain"),
        ("", "1234", "(", "AMD 1002:1234"),
        ("", "junk", "", "AMD GPU"),
    ],
)
def test_names(tree, tmp_path, product, model, revision, name):
    tables = {
        "amdgpu.ids": "1.0.0\n73BF,\tC0,\tAMD Radeon First\n73BF,\tC1,\tAMD Radeon Second",
        "pci.ids": "#\n1002  ATI\n\t73bf  Chip [Radeon Family]\n\t\t1002 0e3a  Board\n# remark\n"
        "\t7400  Plain\n1003  Other\n\t1234  Not ours",
    }
    write(tmp_path, tables)
    uevent = f"DRIVER=amdgpu\nPCI_ID=1002:{model}"
    tree.set(0, {"product_name": product, "uevent": uevent, "revision": revision})
    assert gpu(tree).name == name


def test_the_link_is_the_one_outside_the_cards_switch(tree):
    remove(tree, "gpu_metrics")
    outer = tree.devices[0].parent.parent
    write(outer, {"current_link_speed": "8.0 GT/s PCIe", "current_link_width": 4})
    write(outer.parent, {"max_link_speed": "16.0 GT/s PCIe", "max_link_width": 8})
    g = gpu(tree)
    assert (g.pcie_generation, g.pcie_width) == (3, 4)
    assert (g.pcie_generation_max, g.pcie_width_max) == (4, 8)


def test_throttling_is_time_spent_since_the_last_sample(tree):
    card, reasons = cards(tree)[0], []
    for counters in [(1, 50, 0), (2, 50, 0), (3, 60, 0), (4, 60, 1), (4, 60, 1), (1, 0, 0)]:
        tree.set(0, {"gpu_metrics": metrics(*counters)})
        reasons.append(card.read().gpu.throttle_reasons)
    assert reasons == [None, (), ("power cap",), ("thermal slowdown",), None, None]


def test_slow_files_are_read_every_ten_seconds(tree, clock):
    card = cards(tree)[0]
    card.read()
    tree.set(0, {"ras/umc_err_count": "ue: 1\nce: 7", "gpu_busy_percent": 5})
    clock.now += 9
    g = card.read().gpu
    assert (g.utilization_pct, g.ecc_corrected) == (5, 0)
    clock.now += 1
    g = card.read().gpu
    assert (g.ecc_corrected, g.ecc_uncorrected) == (7, 1)


@pytest.mark.parametrize(
    ("file", "value", "key"),
    [
        ("gpu_busy_percent", 101, "utilization_pct"),
        ("mem_busy_percent", "", "memory_busy_pct"),
        ("mem_info_vram_used", 193 * GIB, "memory_used_bytes"),
        ("unique_id", "f" * 16, "uuid"),
        ("ras/umc_err_count", f"ue: 0\nce: {2**64 - 1}", "ecc_corrected"),
        (HWMON + "power1_input", 2**32 - 1, "power_w"),
        (HWMON + "power1_cap", 0, "power_limit_w"),
        (HWMON + "temp2_input", 511000, "temperature_c"),
        (HWMON + "temp3_input", -273150, "memory_temperature_c"),
        (HWMON + "freq2_input", "1_0", "memory_clock_mhz"),
    ],
)
def test_a_bad_value_nulls_only_its_field(tree, file, value, key):
    remove(tree, "gpu_metrics")
    before = known(gpu(tree))
    tree.set(0, {file: value})
    after = known(gpu(tree))
    del before[key]
    after.pop("notes", None)
    assert after == before


@pytest.mark.parametrize("code", [errno.EPERM, errno.EINVAL, errno.EBUSY])
def test_a_driver_that_refuses_every_read(tree, monkeypatch, code):
    def refuse(*arguments, **keywords):
        raise OSError(code, "refused")

    card = cards(tree)[0]
    monkeypatch.setattr(sysfs, "open", refuse, raising=False)
    g = card.read().gpu
    assert known(g).keys() == {"index", "uuid", "name", "vendor", "source", "pci_bus_id", "notes"}
    assert "GPU reset" in g.notes[0]


def test_a_sleeping_card_is_not_woken(tree, opened):
    tree.set(0, {"power/runtime_status": "suspended"})
    card = cards(tree)[0]
    reading = card.read()
    assert (reading.gpu.name, reading.gpu.error, reading.gpu.power_w) == (NAME, None, None)
    assert "asleep" in reading.gpu.notes[0]
    assert reading.processes == ()
    harmless = {"uevent", "unique_id", "product_name", "runtime_status"}
    assert {path.name for path in opened if tree.devices[0] in path.parents} == harmless
    tree.set(0, {"power/runtime_status": "active"})
    assert card.read().gpu.power_w == 412


def test_an_idle_card_is_left_alone_for_long_enough_to_sleep(tree, clock):
    tree.set(0, {"gpu_busy_percent": 0, "power/control": "auto", "power/runtime_suspended_time": 9})
    card = cards(tree)[0]

    def after(seconds, watts):
        clock.now += seconds
        tree.set(0, {HWMON + "power1_input": watts * 10**6})
        return card.read().gpu

    assert after(0, 10).power_w == 10
    dozing = after(9, 11)
    assert dozing.power_w == 10
    assert "every 10 s" in dozing.notes[0]
    assert after(1, 12).power_w == 12
    tree.add_process(7)
    assert after(1, 13).power_w == 13
    tree.remove_process(7)
    tree.set(0, {"drm/card1/card1-DP-1/enabled": "enabled"})
    assert after(10, 14).display_active
    assert after(1, 15).power_w == 15


def test_a_card_that_vanishes(tree):
    first, second = cards(tree)
    assert first.responds()
    tree.remove_card(0)
    assert not first.responds()
    reading = first.read()
    assert (reading.gpu.name, reading.gpu.power_w, reading.processes) == (NAME, None, None)
    assert reading.gpu.error.startswith("The GPU is gone")
    assert reading.gpu.error.endswith("a GPU reset or a reboot.")
    assert second.read().gpu.utilization_pct == 86


JUNK = st.one_of(
    st.none(),
    st.binary(max_size=40),
    st.sampled_from([b"", b"-1", b"65535", b"9" * 5000, b"nan", "²".encode(), b"\x1b[2J\xff"]),
    st.integers(-(2**65), 2**65).map(lambda value: b"%d\n" % value),
)


def test_damaged_files_give_only_plausible_metrics(tree, tmp_path, clock):
    tree.add_process(10)
    hold(tree, 20, 3, 1, memory_vram="1024 KiB", engine_gfx="5 ns")
    folders = tree.devices[0].parent.parent, tree.kfd, tmp_path / "proc/20/fdinfo"
    paths = sorted(path for folder in folders for path in folder.rglob("*") if path.is_file())
    whole = {path: path.read_bytes() for path in paths}
    damage = st.tuples(st.sampled_from(paths), st.just(0) | st.integers(0, 100), JUNK)

    @settings(max_examples=50, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(st.lists(damage, min_size=4, max_size=16))
    def check(damages):
        for path, kept, junk in damages:
            path.unlink(missing_ok=True)
            if junk is not None:
                path.write_bytes(whole[path][:kept] + junk + whole[path][kept + len(junk) :])
        readings = []
        for card in cards(tree) * 2:
            clock.now += 1
            readings.append(card.read())
        for path, _, _ in damages:
            path.write_bytes(whole[path])
        assert 86 in {reading.gpu.utilization_pct for reading in readings}
        for reading in readings:
            g = reading.gpu
            assert msgspec.msgpack.decode(msgspec.msgpack.encode(g), type=Gpu) == g
            assert g.error is None and g.name.isprintable()
            assert all(0 <= value <= 100 for key, value in known(g).items() if key[-4:] == "_pct")
            assert g.temperature_c is None or 0 < g.temperature_c <= 200
            assert g.power_w is None or 0 < g.power_w <= 5000
            assert all(0 <= (p.gpu_memory_bytes or 0) <= 2**51 for p in reading.processes or ())

    check()
