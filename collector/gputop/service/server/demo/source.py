"""The demo's source of snapshots."""

import gzip
import itertools
from pathlib import Path

import msgspec

from gputop.model.snapshot import Snapshot


class DemoSource:
    """Plays one of our own gzipped recordings in a loop, a line for each sample."""

    has_late_call = False

    def __init__(self, path: Path) -> None:
        recorded = msgspec.json.Decoder(Snapshot).decode_lines(gzip.decompress(path.read_bytes()))
        lap_s = recorded[-1].steady_time - recorded[0].steady_time + 1
        # Time runs on from one lap to the next, or the graphs would start again.
        self._snapshots = (
            msgspec.structs.replace(
                snapshot,
                time=round(snapshot.time + lap * lap_s, 3),
                monotonic_s=round(snapshot.steady_time + lap * lap_s, 3),
                recording=True,
            )
            for lap in itertools.count()
            for snapshot in recorded
        )

    async def sample(self) -> Snapshot:
        return next(self._snapshots)

    async def check_health(self) -> bool:
        return True

    def close(self) -> None:
        """Nothing is held open."""
