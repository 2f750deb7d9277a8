"""Listens to the sampler, and renders each page of metrics at most once a sample."""

import gzip
import os
from collections.abc import Iterator
from time import monotonic

from msgspec.structs import replace

from gputop.base.text import safe_text
from gputop.model.snapshot import Snapshot
from gputop.service.exporter.dcgm_names import dcgm_series
from gputop.service.exporter.gputop_names import gputop_series
from gputop.service.exporter.series import MetricFamily, Series, format_metrics
from gputop.service.exporter.xids import XidCounter
from gputop.service.server.sampler import Sampler
from gputop.service.server.users import UserPolicy

NAMING_SCHEMES = {
    "all": (gputop_series, dcgm_series),
    "gputop": (gputop_series,),
    "dcgm": (dcgm_series,),
}
MAX_SAMPLE_DELAY_S = 4.0  # a sample takes up to 3 s while a GPU hangs

_FRESH = MetricFamily(
    "gputop_sample_fresh", "1 if sampling is on time; if not, there are no figures"
)
_TIMESTAMP = MetricFamily("gputop_sample_timestamp_seconds", "When the last sample was taken")


class MetricsCache:
    """The latest sample as pages of metrics. Anybody may scrape, so `policy` redacts it."""

    def __init__(self, sampler: Sampler, interval_s: float, policy: UserPolicy) -> None:
        self._sampler = sampler
        self._max_age_s = interval_s + MAX_SAMPLE_DELAY_S
        self._policy = policy
        # A pod's own host name is not its node's; dcgm-exporter reads this variable too.
        self._node = safe_text(os.environ.get("NODE_NAME", ""))
        self._xids = XidCounter()
        self._snapshot: Snapshot | None = None
        self._sampled_at = 0.0
        self._pages: dict[tuple[str, bool, bool], bytes] = {}

    def _update(self, snapshot: Snapshot) -> None:
        self._xids.add(snapshot.events)
        self._snapshot = snapshot
        self._sampled_at = monotonic()
        self._pages.clear()

    def subscribe(self) -> None:
        """Listen to the sampler, from its latest snapshot on."""
        if self._sampler.latest:
            self._update(self._sampler.latest)
        self._sampler.snapshots.add_listener(self._update)

    def unsubscribe(self) -> None:
        self._sampler.snapshots.remove_listener(self._update)

    def _series(self, names: str, fresh: bool) -> Iterator[Series]:
        yield _FRESH, {}, fresh
        if snapshot := self._snapshot:
            yield _TIMESTAMP, {}, snapshot.time
        if snapshot and fresh:
            snapshot = replace(self._policy.redact(snapshot), host=self._node or snapshot.host)
            for series_of in NAMING_SCHEMES[names]:
                yield from series_of(snapshot, self._xids)

    def render(self, names: str = "all", gzipped: bool = False) -> bytes:
        """Return the page for one of the NAMING_SCHEMES. It has no metrics if the sample is old."""
        fresh = bool(self._snapshot) and monotonic() - self._sampled_at <= self._max_age_s
        if (key := (names, fresh, gzipped)) not in self._pages:
            if gzipped:
                self._pages[key] = gzip.compress(self.render(names), 1)
            else:
                self._pages[key] = format_metrics(self._series(names, fresh))
        return self._pages[key]
