"""The binary gpu_metrics file."""

import struct

import pytest

from gputop.sources.amdgpu.gpu_metrics import parse_metrics


@pytest.mark.parametrize(
    ("revision", "middle", "values"),
    [
        (4, "4H2Q2I", [0] * 4 + [77, 0, 0, 0]),
        (5, "36H2Q2I", [0] * 36 + [77, 0, 0, 0]),
        (6, "2Q7I", [77, 0, 9, 1, 2, 3, 4, 5, 0]),
        (7, "3Q7I", [0, 77, 0, 9, 1, 2, 3, 4, 5, 0]),
        (8, "3Q7I", [0, 77, 0, 9, 1, 2, 3, 4, 5, 0]),
    ],
)
def test_instinct_tables(revision, middle, values):
    layout = struct.Struct(f"@HBB6H{middle}4H2I4Q")
    head, tail = (60, 0xFFFF, 0, 400, 90, 30), (8, 160, 0, 0, 0, 0, 0, 0, 0, 6)
    table = layout.pack(layout.size, 1, revision, *head, *values, *tail)
    expected = {"family": 1, "hotspot": 60, "power": 400, "busy": 90, "memory_busy": 30}
    expected |= {"energy": 77, "link_width": 8, "link_speed": 160, "replays": 6}
    if revision >= 6:
        expected |= {"ticks": 9, "prochot_ticks": 1, "power_cap_ticks": 2}
        expected |= {"socket_hot_ticks": 3, "regulator_hot_ticks": 4, "memory_hot_ticks": 5}
    assert parse_metrics(table) == expected
    assert parse_metrics(table[:-1]) == {}
    assert parse_metrics(table[:3] + b"\x63" + table[4:]) == {"family": 1}


def test_the_table_that_describes_itself():
    body = struct.pack("<QH", 2 << 24 | 2 << 20 | 0 << 10 | 1, 60)
    body += struct.pack("<Q3I", 4 << 20 | 40 << 10 | 3, 1, 2, 3)
    body += struct.pack("<QQ", 6 << 20 | 7 << 10 | 1, 77)
    table = struct.pack("<HBBi", 8 + len(body), 1, 9, 1 << 30) + body
    assert parse_metrics(table) == {"family": 1, "hotspot": 60, "energy": 77}
