"""Series, and their text for Prometheus."""

import re
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

Labels = Mapping[str, object]

MAX_LABEL_CHARS = 128
_UNSAFE_CHARS = re.compile(r"[^\w.@/+-]")


class MetricFamily(NamedTuple):
    name: str
    help: str
    type: str = "gauge"


Series = tuple[MetricFamily, Labels, float | None]


def sanitize_label(name: str) -> str:
    """A name that a user chose. One that must be altered gets a checksum, to stay distinct."""
    if len(name) <= MAX_LABEL_CHARS and not _UNSAFE_CHARS.search(name):
        return name
    checksum = zlib.crc32(name.encode(errors="replace"))
    return f"{_UNSAFE_CHARS.sub('_', name[: MAX_LABEL_CHARS - 9])}~{checksum:08x}"


class _SeriesCollector(Collector):
    def __init__(self, series: Iterable[Series]) -> None:
        self._values: dict[MetricFamily, dict[tuple[tuple[str, str], ...], float]] = {}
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


def format_metrics(series: Iterable[Series]) -> bytes:
    """Unknown values and labels are left out, and a series that is repeated appears once."""
    registry = CollectorRegistry()
    registry.register(_SeriesCollector(series))
    return generate_latest(registry)
