"""Turns a fleet's hosts into the rows of a table."""

from collections import defaultdict

from gputop.diagnose.outliers import SmoothedGpuMetrics, find_outliers
from gputop.fleet.fleet import Fleet
from gputop.fleet.host import RemoteHost
from gputop.present.monitor.host_rows import HostRow


class FleetTable:
    """Follows each host's samples, to mark the GPUs that are outliers in their job."""

    def __init__(self) -> None:
        self._metrics: dict[str, SmoothedGpuMetrics] = defaultdict(SmoothedGpuMetrics)
        self._outliers: dict[str, dict[int, str]] = {}

    def add_sample(self, host: RemoteHost) -> None:
        self._metrics[host.target.label].add(None if host.failure else host.snapshot)

    def update_outliers(self, fleet: Fleet) -> None:
        for gone in self._metrics.keys() - (target.label for target in fleet.hosts):
            del self._metrics[gone]
        self._outliers = find_outliers(self._metrics)

    def rows(self, fleet: Fleet) -> list[HostRow]:
        """Return a row for each host, with the outliers that were last found."""
        return [
            HostRow(target.label, host.snapshot, host.failure, self._outliers.get(target.label, {}))
            for target, host in fleet.hosts.items()
        ]
