"""The processes that use a card, from KFD and DRM."""

import shutil

import pytest

from tests.fakes.amdgpu import GIB
from tests.support.amdgpu_cards import HWMON, cards, hold, rows

MIB = 1 << 20


def test_rocm_processes_are_listed_only_on_the_cards_they_use(tree):
    tree.add_process(10, 0, 3 * GIB)
    tree.add_process(11, 0, GIB)
    tree.add_process(11, 1, 2 * GIB)
    tree.add_process(12, 1, 0)
    tree.add_process(13, 1, "junk")
    first, second = cards(tree)
    assert rows(first) == [(10, "compute", 3 * GIB, None), (11, "compute", GIB, None)]
    assert [row[::2] for row in rows(second)] == [(11, 2 * GIB), (12, 0), (13, None)]
    assert {process.gpu for process in second.read().processes} == {1}
    tree.remove_process(10)
    assert rows(first) == [(11, "compute", GIB, None)]


@pytest.mark.parametrize("bits", [1, 1 << 28])
def test_partitions_are_one_gpu(tree, bits):
    tree.add_node(0, 0, 152)
    tree.add_node(0, 1, 152, location_bits=bits)
    tree.add_process(10, 0, GIB)
    tree.add_process(10, 0, 2 * GIB, partition=1)
    card = cards(tree)[0]
    assert card.read().gpu.sm_count == 304
    assert card.read().gpu.notes == ("The figures cover all 2 partitions of this GPU.",)
    assert rows(card) == [(10, "compute", 3 * GIB, None)]


def test_graphics_clients(tree, clock):
    def draw(gfx_ms, compute_ms):
        engines = {"engine_gfx": f"{gfx_ms}000000 ns", "engine_compute": f"{compute_ms}000000 ns"}
        for pid, fd in ((20, 3), (20, 4), (21, 3)):  # duplicated, and inherited by a child
            hold(tree, pid, fd, 1, memory_vram="2048 KiB", **engines)
        hold(tree, 20, 5, 2, resident_vram="3 MiB", engine_gfx=f"{gfx_ms}000000 ns")

    draw(100, 100)
    hold(tree, 22, 3, 3, memory_vram="0 KiB")
    for pid in (1, 23):  # systemd keeps the card that a compositor was given
        hold(tree, pid, 3, 4, "card9", card=1, memory_vram="1024 KiB")
    first, second = cards(tree)
    assert rows(first) == [(20, "graphics", 5 * MIB, None)]
    assert rows(second) == [(23, "graphics", MIB, None)]
    for spent, share in [((500, 600), 40), ((500, 600), 0), ((9000, 600), 100), ((1, 1), None)]:
        draw(*spent)
        clock.now += 2
        assert rows(first) == [(20, "graphics", 5 * MIB, share)]


def test_one_scan_serves_all_cards_for_five_seconds(tree, clock):
    first, second = cards(tree)
    assert rows(first) == []
    hold(tree, 20, 3, 1, "renderD136", card=1, memory_vram="1024 KiB")
    clock.now += 4
    assert rows(second) == []
    clock.now += 1
    assert rows(second) == [(20, "graphics", MIB, None)]
    shutil.rmtree(tree.root.parent / "proc/20")
    assert rows(second) == []


def test_a_rocm_process_is_not_counted_again_by_its_render_node(tree, clock):
    for pid in (30, 31, 9032):
        tree.add_process(pid, 0, GIB)
    hold(tree, 30, 3, 1, kfd=True, memory_vram="1100 MiB")
    hold(tree, 31, 3, 2, kfd=True, memory_vram="1200 MiB", engine_gfx="5 ns")
    hold(tree, 32, 3, 3, kfd=True, memory_vram="1300 MiB")  # 9032, as a container numbers it
    card = cards(tree)[0]
    card.read()
    clock.now += 1
    both = (31, "compute+graphics", 1200 * MIB, None)
    assert rows(card) == [(30, "compute", GIB, None), both, (9032, "compute", GIB, None)]
    shutil.rmtree(tree.kfd)
    clock.now += 5
    assert rows(card) == [
        (30, "compute", 1100 * MIB, None),
        both,
        (32, "compute", 1300 * MIB, None),
    ]


def test_an_older_apu_counts_borrowed_ram(tree):
    pools = {"mem_info_gtt_used": GIB, "mem_info_gtt_total": 8 * GIB}
    tree.set(0, {HWMON + "in1_label": "vddnb", **pools})
    hold(tree, 20, 3, 1, memory_vram="1024 KiB", memory_gtt="2048 KiB")
    card = cards(tree)[0]
    g = card.read().gpu
    assert (g.memory_unified, g.pcie_width, g.pcie_width_max) == (True, None, None)
    assert (g.memory_used_bytes, g.memory_total_bytes) == (49 * GIB, 200 * GIB)
    assert rows(card) == [(20, "graphics", 3 * MIB, None)]
