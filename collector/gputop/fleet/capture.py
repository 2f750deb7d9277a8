"""Captures the processes of several hosts in one window."""

import asyncio
import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from gputop.base.units import MILLISECOND, SECOND
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.fleet.host import RemoteHost
from gputop.model.capture import (
    CaptureStage,
    CaptureTarget,
    ClockOffset,
    RawCapture,
    Recipe,
)
from gputop.model.snapshot import Process, traceable_processes
from gputop.service.client import Client
from gputop.service.protocol import MAX_TARGETS

# PyTorch must be told the time in advance: up to 5 s for its poll, and 2.1 s for it to wake.
_PYTORCH_LEAD_NS = 8 * SECOND
_READY_TIMEOUT_NS = 7 * SECOND  # a rank that takes longer to attach starts late
_MIN_LEAD_NS = 100 * MILLISECOND
_CLOCK_TIMEOUT_S = 5.0
_MAX_PARALLEL_CLOCK_READS = (
    64  # more would queue in this process, and blur each other's round trips
)
_PREPARING_STAGES = None, CaptureStage.ATTACHING, CaptureStage.PREPARING, CaptureStage.DRAINING


@dataclass
class RankCapture:
    """With no process, it is a host that has none to capture."""

    host: str
    process: Process | None
    outcome: RawCapture | Failure | None = None
    number: int | None = None
    stage: CaptureStage | None = None
    task: str | None = None


@dataclass
class _HostCapture:
    client: Client
    ranks: dict[int, RankCapture]
    clock: ClockOffset | None = None

    def its_time(self, our_ns: int) -> int:
        return our_ns + (self.clock.offset_ns if self.clock else 0)


def _no_ranks_failure(host: RemoteHost) -> Failure:
    place = host.place
    whose = f"job {place.task or place.job}" if place.job else "yours"
    flag = f"--job {place.job}" if place.job else f"--host {place.host}"
    return make_failure("no_ranks", host=place.host, whose=whose, flag=flag)


class MultiHostCapture:
    """Every process of a job, or else the user's own. None is touched until `run`."""

    def __init__(self, hosts: Sequence[RemoteHost]) -> None:
        self.ranks: list[RankCapture] = []
        self.clocks: dict[str, ClockOffset | None] = {}
        self._parts: list[_HostCapture] = []
        for host in hosts:
            self._add(host)
        numbers = Counter(rank.process.rank for rank in self.ranks if rank.process)
        # Workers that a program spawns all inherit its rank, and each task of an array has rank 0.
        if all(count == 1 for number, count in numbers.items() if number is not None):
            for rank in self.ranks:
                rank.number = rank.process.rank if rank.process else None

    def _add(self, host: RemoteHost) -> None:
        name, snapshot, client = host.place.host, host.snapshot, host.client
        self.clocks[name] = None
        chosen = []
        if snapshot and client:
            chosen = traceable_processes(
                p for p in snapshot.processes if host.place.job or p.uid == client.uid
            )
        if not (client and chosen):
            error = host.failure or (snapshot and snapshot.error) or _no_ranks_failure(host)
            self.ranks.append(RankCapture(name, None, error, task=host.place.task))
            return
        ranks = [RankCapture(name, process, task=host.place.task) for process in chosen]
        for rank in ranks[MAX_TARGETS:]:
            rank.outcome = make_failure("too_many", what="processes of a host", limit=MAX_TARGETS)
        self.ranks += ranks
        pids = (process.pid for process in chosen[:MAX_TARGETS])
        self._parts.append(_HostCapture(client, dict(zip(pids, ranks, strict=False))))

    def mark_interrupted(self) -> bool:
        """After an interrupted `run`. Gives whether any trace had come."""
        for rank in self.ranks:
            rank.outcome = rank.outcome or make_failure("not_awaited", host=rank.host)
        return any(isinstance(rank.outcome, RawCapture) for rank in self.ranks)

    async def _read_clocks(self) -> None:
        turns = asyncio.Semaphore(_MAX_PARALLEL_CLOCK_READS)

        async def read(part: _HostCapture) -> None:
            async with turns:
                with suppress(GputopError, asyncio.TimeoutError):
                    part.clock = await asyncio.wait_for(part.client.clock(), _CLOCK_TIMEOUT_S)
            self.clocks[next(iter(part.ranks.values())).host] = part.clock

        await asyncio.gather(*map(read, self._parts))

    async def _start_time(self, asked_ns: int) -> int:
        """As soon as every agent is ready, unless some rank has had to be given a time."""
        waiting = [rank for part in self._parts for rank in part.ranks.values()]
        deadline_ns = time.monotonic_ns() + _READY_TIMEOUT_NS
        while time.monotonic_ns() < deadline_ns and any(
            rank.stage in _PREPARING_STAGES and rank.outcome is None for rank in waiting
        ):
            await asyncio.sleep(0.005)
        stages = {rank.stage for rank in waiting}
        if stages - {CaptureStage.READY, CaptureStage.FAILED, *_PREPARING_STAGES}:
            return asked_ns + _PYTORCH_LEAD_NS
        slowest_ns = max((part.clock.error_ns for part in self._parts if part.clock), default=0)
        return time.time_ns() + _MIN_LEAD_NS + min(4 * slowest_ns, SECOND)

    async def run(
        self, duration_ns: int, recipe: Recipe, api: bool, on_stage: Callable[[RankCapture], None]
    ) -> None:
        """Gives every rank its outcome."""
        await self._read_clocks()
        asked_ns = time.time_ns()
        start = asyncio.create_task(self._start_time(asked_ns))

        async def capture(part: _HostCapture) -> None:
            def note(pid: int, stage: CaptureStage) -> None:
                part.ranks[pid].stage = stage
                on_stage(part.ranks[pid])

            async def go() -> int:
                return part.its_time(await asyncio.shield(start))

            targets = [
                CaptureTarget(*rank.process.identity)
                for rank in part.ranks.values()
                if rank.process
            ]
            fixed_ns = part.its_time(asked_ns + _PYTORCH_LEAD_NS)
            try:
                outcomes = await part.client.capture(
                    targets, duration_ns, note, fixed_ns, api=api, recipe=recipe, go=go
                )
            except GputopError as error:
                outcomes = dict.fromkeys(part.ranks, error.failure)
            for pid, rank in part.ranks.items():
                rank.outcome = outcome = outcomes[pid]
                if isinstance(outcome, RawCapture):
                    info = replace(outcome.info, host=rank.host, rank=rank.number, clock=part.clock)
                    rank.outcome = dataclasses.replace(outcome, info=info)

        try:
            await asyncio.gather(*map(capture, self._parts))
        finally:
            start.cancel()
