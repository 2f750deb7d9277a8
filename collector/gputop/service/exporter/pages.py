"""Follows the sampler, and makes each page of metrics at most once a sample."""

import gzip
import os
from collections.abc import Iterator
from time import monotonic

from msgspec.structs import replace

from gputop.base.text import safe_text
from gputop.linux.privileges import UserRights
from gputop.model.snapshot import Snapshot
from gputop.service.exporter.dcgm_names import dcgm_series
from gputop.service.exporter.gputop_names import gputop_series
from gputop.service.exporter.series import MetricFamily, Series, format_metrics
from gputop.service.exporter.xids import XidCounter
from gputop.service.server.sampler import Sampler
from gputop.service.server.users import ClientUser, UserQuotas

NAMING_SCHEMES = {
    "all": (gputop_series, dcgm_series),
    "gputop": (gputop_series,),
    "dcgm": (dcgm_series,),
}
MAX_SAMPLE_DELAY_S = 4.0  # a sample takes up to 3 s while a GPU hangs

_SAMPLE_FRESH = MetricFamily(
    "gputop_sample_fresh", "1 if sampling is on time; if not, there are no figures"
)
_SAMPLE_TIMESTAMP = MetricFamily(
    "gputop_sample_timestamp_seconds", "When the last sample was taken"
)


class MetricsCache:
    def __init__(self, sampler: Sampler, interval_s: float, guests: UserQuotas) -> None:
        self._sampler, self._oldest_s = sampler, interval_s + MAX_SAMPLE_DELAY_S
        self._stranger = ClientUser(UserRights(-1, -1, ()), guests)  # anybody may scrape
        # A pod's own host name is not its node's; dcgm-exporter reads this variable too.
        self._node = safe_text(os.environ.get("NODE_NAME", ""))
        self._xids, self._events_seen = XidCounter(), 0
        self._snapshot: Snapshot | None = None
        self._sampled_at = 0.0
        self._made: dict[tuple[str, bool, bool], bytes] = {}

    def _take(self, snapshot: Snapshot) -> None:
        log = self._sampler.log
        self._xids.add(log.after(self._events_seen))
        self._snapshot, self._sampled_at, self._events_seen = snapshot, monotonic(), log.count
        self._made.clear()

    async def follow(self) -> None:
        """At every sample, since the log forgets Xid errors that no scrape has yet seen."""
        snapshot = await self._sampler.fresh_snapshot()
        while True:
            self._take(snapshot)
            snapshot = await self._sampler.next(snapshot, 0)

    def _series(self, names: str, fresh: bool) -> Iterator[Series]:
        yield _SAMPLE_FRESH, {}, fresh
        if snapshot := self._snapshot:
            yield _SAMPLE_TIMESTAMP, {}, snapshot.time
            snapshot = replace(self._stranger.view_of(snapshot), host=self._node or snapshot.host)
            for series_of in NAMING_SCHEMES[names] if fresh else ():
                yield from series_of(snapshot, self._xids)

    def render(self, names: str = "all", packed: bool = False) -> bytes:
        fresh = bool(self._snapshot) and monotonic() - self._sampled_at <= self._oldest_s
        if (key := (names, fresh, packed)) not in self._made:
            self._made[key] = (
                gzip.compress(self.render(names), 1)
                if packed
                else format_metrics(self._series(*key[:2]))
            )
        return self._made[key]
