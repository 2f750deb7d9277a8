"""A fleet's hosts as rows, with its outliers found."""

from collections import defaultdict

from gputop.diagnose.outliers import SmoothedGpuMetrics, find_outliers
from gputop.fleet.fleet import Fleet
from gputop.fleet.host import RemoteHost
from gputop.present.monitor.host_rows import HostRow


class FleetTable:
    def __init__(self) -> None:
        self._recent: dict[str, SmoothedGpuMetrics] = defaultdict(SmoothedGpuMetrics)
        self._odd: dict[str, dict[int, str]] = {}

    def hear(self, host: RemoteHost) -> None:
        self._recent[host.place.label].add(None if host.failure else host.snapshot)

    def update_outliers(self, fleet: Fleet) -> None:
        for gone in self._recent.keys() - (place.label for place in fleet.hosts):
            del self._recent[gone]
        self._odd = find_outliers(self._recent)

    def rows(self, fleet: Fleet) -> list[HostRow]:
        """With the outliers of the last comparison."""
        return [
            HostRow(place.label, host.snapshot, host.failure, self._odd.get(place.label, {}))
            for place, host in fleet.hosts.items()
        ]
