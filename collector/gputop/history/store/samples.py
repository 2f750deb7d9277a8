"""Makes the samples that are stored from a collector's snapshots."""

from msgspec.structs import replace

from gputop.history.store.records import Sample
from gputop.model.snapshot import Process, Snapshot

MIN_GAP_S = 10.0  # or three intervals, if that is more: a longer pause was not recorded
_OWNER_FIELDS = (
    *("user", "uid", "command", "start_ticks", "slurm_job", "container", "pod"),
    *("rank", "world_size", "rank_group"),
)


def _inherit_owner(row: Process, earlier: Process, seconds: float) -> Process:
    owner = {key: getattr(earlier, key) for key in _OWNER_FIELDS}
    return replace(row, **owner, run_time_s=earlier.run_time_s and earlier.run_time_s + seconds)


class SampleMaker:
    """Give it every snapshot, in order."""

    def __init__(self, interval_s: float, boot: str) -> None:
        self._max_step_s = max(MIN_GAP_S, 3 * interval_s)
        self._boot = boot
        self._last: Snapshot | None = None

    def _keep_owners(self, rows: tuple[Process, ...], seconds: float) -> tuple[Process, ...]:
        """The driver lists a process for a moment after its end. That time is still its owner's."""
        if not self._last or all(row.start_ticks is not None for row in rows):
            return rows
        known = {row.pid: row for row in self._last.processes if row.start_ticks is not None}
        return tuple(
            _inherit_owner(row, known[row.pid], seconds)
            if row.start_ticks is None and row.pid in known
            else row
            for row in rows
        )

    def make_sample(self, snapshot: Snapshot) -> Sample:
        seconds = snapshot.steady_time - self._last.steady_time if self._last else 0
        if not 0 <= seconds <= self._max_step_s:
            seconds, self._last = 0, None
        self._last = replace(
            snapshot, events=(), processes=self._keep_owners(snapshot.processes, seconds)
        )
        return Sample(round(seconds, 3), self._boot, self._last)
