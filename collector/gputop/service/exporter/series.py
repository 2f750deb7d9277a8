"""Series, and their text for Prometheus."""

import re
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from gputop.model.gpu import ALL_GPU_METRICS, MigInstance

Labels = Mapping[str, object]

# These are of a GPU instance, whereas the SM count is of each compute instance in it.
MIG_METRICS = tuple(
    m for m in ALL_GPU_METRICS if m.key in MigInstance.__struct_fields__ and m.key != "sm_count"
)
MAX_LABEL_CHARS = 128
_UNSAFE_CHARS = re.compile(r"[^\w.@/+-]")


class MetricFamily(NamedTuple):
    """What all the series of one name have in common."""

    name: str
    help: str
    type: str = "gauge"


Series = tuple[MetricFamily, Labels, float | None]


def sanitize_label(name: str) -> str:
    """Make a name that a user chose safe. If it is altered, a checksum keeps it distinct."""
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
    """Render a page. Unknown values and labels are left out, and so are repeated series."""
    registry = CollectorRegistry()
    registry.register(_SeriesCollector(series))
    return generate_latest(registry)
