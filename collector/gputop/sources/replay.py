"""Snapshots from a recording, which is the output of `gputop --json`."""

import gzip
import itertools
from pathlib import Path

import msgspec

from gputop.model.snapshot import Snapshot


class ReplaySource:
    """Plays one of our own gzipped recordings in a loop, a line for each sample."""

    unsettled = False

    def __init__(self, path: Path) -> None:
        recorded = msgspec.json.Decoder(Snapshot).decode_lines(gzip.decompress(path.read_bytes()))
        self._snapshots = itertools.cycle(recorded)

    async def sample(self) -> Snapshot:
        return msgspec.structs.replace(next(self._snapshots), recording=True)

    async def in_order(self) -> bool:
        return True

    def close(self) -> None:
        """Nothing is held open."""
