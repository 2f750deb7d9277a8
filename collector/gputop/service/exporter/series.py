"""Series, and their text for Prometheus."""

import re
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

Labels = Mapping[str, object]

LONGEST_NAME = 128
_UNUSUAL = re.compile(r"[^\w.@/+-]")


class Family(NamedTuple):
    name: str
    help: str
    type: str = "gauge"


Series = tuple[Family, Labels, float | None]


def name_label(name: str) -> str:
    """A name that a user chose. One that must be altered gets a checksum, to stay distinct."""
    if len(name) <= LONGEST_NAME and not _UNUSUAL.search(name):
        return name
    checksum = zlib.crc32(name.encode(errors="replace"))
    return f"{_UNUSUAL.sub('_', name[: LONGEST_NAME - 9])}~{checksum:08x}"


class _Page(Collector):
    def __init__(self, series: Iterable[Series]) -> None:
        self._values: dict[Family, dict[tuple[tuple[str, str], ...], float]] = {}
        for family, labels, value in series:
            if value is not None:
                known = tuple((key, str(text)) for key, text in labels.items() if text is not None)
                self._values.setdefault(family, {})[known] = value

    def collect(self) -> Iterable[Metric]:
        for family, values in self._values.items():
            metric = Metric(family.name.removesuffix("_total"), family.help, family.type)
            for labels, value in values.items():
                metric.add_sample(family.name, dict(labels), round(value, 6))
            yield metric


def text_of(series: Iterable[Series]) -> bytes:
    """Unknown values and labels are left out, and a series that is repeated appears once."""
    registry = CollectorRegistry()
    registry.register(_Page(series))
    return generate_latest(registry)
