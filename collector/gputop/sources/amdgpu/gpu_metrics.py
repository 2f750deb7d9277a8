"""gpu_metrics: the firmware's binary table, whose layout changes with its revision."""

import struct

FirmwareMetrics = dict[str, int]
_Layout = dict[str, tuple[int, int]]

_THERMAL_COUNTERS = ("prochot_ticks", "socket_hot_ticks", "regulator_hot_ticks", "memory_hot_ticks")
# Each field is (offset, bytes). Degrees, percent, watts, MHz, lanes, tenths of GT/s, 2^-16 J.
# Before 1.4 the unit of energy depends on the chip, so it is left out.
_RADEON_LAYOUT = {
    "edge": (4, 2),
    "hotspot": (6, 2),
    "memory_temperature": (8, 2),
    "busy": (16, 2),
    "memory_busy": (18, 2),
    "power": (22, 2),
    "clock": (54, 2),
    "memory_clock": (58, 2),
    "link_width": (74, 2),
    "link_speed": (76, 2),
}


def _instinct_layout(energy: int, link: int, replays: int, ticks: int = 0) -> _Layout:
    """Make an Instinct card's layout from the offsets that differ between revisions."""
    layout = {
        "hotspot": (4, 2),
        "memory_temperature": (6, 2),
        "power": (10, 2),
        "busy": (12, 2),
        "memory_busy": (14, 2),
        "energy": (energy, 8),
        "link_width": (link, 2),
        "link_speed": (link + 2, 2),
        "replays": (replays, 8),
    }
    if ticks:
        counters = "ticks", _THERMAL_COUNTERS[0], "power_cap_ticks", *_THERMAL_COUNTERS[1:]
        layout |= {name: (ticks + 4 * index, 4) for index, name in enumerate(counters)}
    return layout


_LAYOUTS = {  # by family and revision
    (1, 1): _RADEON_LAYOUT,
    (1, 2): _RADEON_LAYOUT,
    (1, 3): _RADEON_LAYOUT,
    (1, 4): _instinct_layout(energy=24, link=48, replays=88),
    (1, 5): _instinct_layout(energy=88, link=112, replays=152),
    (1, 6): _instinct_layout(energy=16, link=60, replays=104, ticks=32),
    (1, 7): _instinct_layout(energy=24, link=68, replays=112, ticks=40),
    (1, 8): _instinct_layout(energy=24, link=68, replays=112, ticks=40),
    (3, 0): {"busy": (42, 2), "clock": (174, 2), "memory_clock": (186, 2)},
}
_ATTRIBUTE_NAMES = {
    0: "hotspot",
    1: "memory_temperature",
    3: "power",
    4: "busy",
    5: "memory_busy",
    7: "energy",
    9: "ticks",
    10: "prochot_ticks",
    11: "power_cap_ticks",
    12: "socket_hot_ticks",
    13: "regulator_hot_ticks",
    14: "memory_hot_ticks",
    16: "link_width",
    17: "link_speed",
    25: "replays",
}


def _parse_dynamic_layout(table: bytes) -> _Layout:
    """Parse revision 1.9's own layout: a count, then each attribute's tag and values, unpadded."""
    layout = {}
    offset = 8
    for _ in range(int.from_bytes(table[4:8], "little")):
        tag = int.from_bytes(table[offset : offset + 8], "little")
        kind, attribute, count = tag >> 20 & 0xF, tag >> 10 & 0x3FF, tag & 0x3FF
        if kind > 7 or not count:
            break
        size = 1 << kind // 2
        if attribute in _ATTRIBUTE_NAMES:
            layout[_ATTRIBUTE_NAMES[attribute]] = offset + 8, size
        offset += 8 + size * count
    return layout


def parse_metrics(table: bytes) -> FirmwareMetrics:
    """Return the fields that the firmware filled in, and `family`."""
    if len(table) < 4:
        return {}
    length, family, revision = struct.unpack_from("<HBB", table)
    if not 4 < length <= len(table):
        return {}
    table = table[:length]
    version = family, revision
    layout = _parse_dynamic_layout(table) if version == (1, 9) else _LAYOUTS.get(version, {})
    return {"family": family} | {
        name: int.from_bytes(field, "little")
        for name, (offset, size) in layout.items()
        if len(field := table[offset : offset + size]) == size and field != b"\xff" * size
    }


def throttle_reasons(before: FirmwareMetrics, after: FirmwareMetrics) -> tuple[str, ...] | None:
    """Find the reasons from the time throttled. Older tables' flags are set on idle cards too."""
    rose = {name: after[name] > before[name] for name in before.keys() & after.keys()}
    if not rose.get("ticks") or "power_cap_ticks" not in rose:
        return None
    reasons = {
        "power cap": rose["power_cap_ticks"],
        "thermal slowdown": any(rose.get(name) for name in _THERMAL_COUNTERS),
    }
    return tuple(reason for reason, held in reasons.items() if held)
