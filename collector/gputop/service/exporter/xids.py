"""Counts Xid errors, which a snapshot tells of only once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from gputop.model.gpu import Gpu, Severity
from gputop.model.snapshot import Event
from gputop.service.exporter.series import Labels, MetricFamily, Series
from gputop.sources.nvml.gpu import NO_XIDS_NOTE

_COUNT = MetricFamily("gputop_gpu_xid_errors_total", "Xid errors since gputop started", "counter")
_TIMESTAMP = MetricFamily("gputop_gpu_xid_timestamp_seconds", "When each Xid error last came")


def can_report_xids(gpu: Gpu) -> bool:
    return gpu.source == "nvml" and NO_XIDS_NOTE not in gpu.notes and not gpu.error


class XidCounter:
    """Counts each GPU's Xid errors by severity, and keeps the latest of each number."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[int | None, str]] = Counter()
        self._latest: defaultdict[int | None, dict[int, Event]] = defaultdict(dict)

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.xid is not None:
                self._counts[event.gpu, event.severity] += 1
                self._latest[event.gpu][event.xid] = event

    def last(self, gpu: Gpu) -> Event | None:
        events = self._latest[gpu.index].values()
        return max(events, key=lambda event: event.steady_time, default=None)

    def series(self, gpu: Gpu, labels: Labels) -> Iterator[Series]:
        """Yield the counts, and the time of each number's last error.

        increase() misses a series that begins at 1, so the counts begin at 0. It also misses an
        error from before the first scrape, which the times do not.
        """
        latest = self._latest[gpu.index]
        if not latest and not can_report_xids(gpu):
            return
        for severity in Severity:
            yield _COUNT, {**labels, "severity": severity}, self._counts[gpu.index, severity]
        for number, event in latest.items():
            yield _TIMESTAMP, {**labels, "xid": number, "severity": event.severity}, event.time
