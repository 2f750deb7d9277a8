"""Turns one window's records into chunks as they arrive. This module loads numpy."""

from collections.abc import Iterator

import numpy as np

from gputop.base.arrays import Array
from gputop.linux.process import ProcessHandle
from gputop.model.capture import EVENTS_PER_CHUNK, Chunk
from gputop.profiler.agent import decode
from gputop.profiler.agent.late_forwards import match_late_forwards
from gputop.profiler.agent.shared_memory import AgentChannel, RequestFlag
from gputop.profiler.agent.sites import SiteDecoder


class ChunkMaker:
    """Holds back the records that only the window's end can settle, and decodes the rest."""

    def __init__(self, channel: AgentChannel, job: ProcessHandle, has_stale_records: bool) -> None:
        self._header = channel.header
        has_stacks = self._header.options & RequestFlag.STACKS
        self._sites = SiteDecoder(channel, job) if has_stacks else None
        self._decoder = decode.RecordDecoder(channel.read_name, self._sites)
        self._ranges = decode.RangeMatcher()
        self._nodes: list[Array] = []
        self._awaiting_forward: list[Array] = []
        self.edges = decode.WindowEdgeFilter(has_stale_records)
        self.saw_repeated_ids = False

    def _decode(self, *batches: Array) -> Iterator[Chunk]:
        return map(self._decoder.decode, filter(len, batches))

    def _hold_unlinked(self, records: Array) -> Array:
        if not self._sites or not (waits := self._sites.awaits_forward(records)).any():
            return records
        self._awaiting_forward.append(records[waits])
        return np.compress(~waits, records)

    def add(self, data: bytes) -> Iterator[Chunk]:
        header = self._header
        work, calls, marks, samples, nodes = decode.split_records(decode.parse_records(data))
        work = self.edges.filter_valid(work, header.window_start, header.window_end)
        self.saw_repeated_ids |= len(set(calls["correlation"].tolist())) < len(calls)
        self._nodes.append(nodes)
        work, calls = self._hold_unlinked(work), self._hold_unlinked(calls)
        return self._decode(work, np.concatenate((calls, samples, *self._ranges.match(marks))))

    def finish(self, end_ns: int) -> Iterator[Chunk]:
        held = []
        if self._sites and self._nodes:
            nodes, passes = np.concatenate(self._nodes), self._header.backward_passes
            self._sites.late_forwards = match_late_forwards(nodes, passes)
        if self._awaiting_forward:
            records = np.concatenate(self._awaiting_forward)
            held = np.array_split(records, len(records) // EVENTS_PER_CHUNK + 1)
        return self._decode(*held, *self.edges.flush(), *self._ranges.flush(end_ns))
