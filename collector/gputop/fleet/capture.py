"""Captures the processes of several hosts in one window."""

import asyncio
import dataclasses
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gputop.base.suppress import log_errors
from gputop.base.timeouts import wait_for
from gputop.base.units import MILLISECOND, SECOND
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.fleet.host import RemoteHost
from gputop.fleet.targets import HostTarget
from gputop.model.capture import (
    MAX_TARGETS,
    CaptureStage,
    CaptureTarget,
    ClockOffset,
    RawCapture,
    Recipe,
)
from gputop.model.snapshot import Process, traceable_processes
from gputop.profiler.start_barrier import max_drain_check_s
from gputop.service.client import Client

logger = logging.getLogger(__name__)

# PyTorch must be told the time in advance: up to 5 s for its poll, and 2.1 s for it to wake.
_PYTORCH_LEAD_NS = 8 * SECOND
_READY_TIMEOUT_NS = 7 * SECOND  # a rank that takes longer to attach starts late
_MIN_LEAD_NS = 100 * MILLISECOND
_CLOCK_TIMEOUT_S = 5.0
_MAX_PARALLEL_CLOCK_READS = 64  # more would queue here, and blur each other's round trips
_PREPARING_STAGES = None, CaptureStage.ATTACHING, CaptureStage.PREPARING, CaptureStage.DRAINING
_AGENT_STAGES = {*_PREPARING_STAGES, CaptureStage.READY, CaptureStage.FAILED}


@dataclass
class RankCapture:
    """The progress and outcome of one rank. With no process, it is a host that has no rank."""

    host: str
    process: Process | None
    outcome: RawCapture | Failure | None = None
    number: int | None = None  # its rank, if the ranks can be told apart
    stage: CaptureStage | None = None
    task: str | None = None


@dataclass
class _HostCapture:
    name: str
    client: Client
    ranks: dict[int, RankCapture]  # by pid
    clock: ClockOffset | None = None

    def to_host_time(self, local_ns: int) -> int:
        return local_ns + (self.clock.offset_ns if self.clock else 0)


def _no_ranks_failure(target: HostTarget) -> Failure:
    whose = f"job {target.task or target.job}" if target.job else "yours"
    flag = f"--job {target.job}" if target.job else f"--host {target.host}"
    return make_failure("no_ranks", host=target.host, whose=whose, flag=flag)


def _ready_timeout_ns(ranks: list[RankCapture], duration_ns: int) -> int:
    """Return how long to wait for these ranks to get ready.

    An agent may first watch its GPU for a while. That is not allowed for if a rank goes through
    PyTorch, whose start is fixed, or has not answered at all.
    """
    silent = any(rank.stage is None and rank.outcome is None for rank in ranks)
    if silent or {rank.stage for rank in ranks} - _AGENT_STAGES:
        return _READY_TIMEOUT_NS
    return _READY_TIMEOUT_NS + round(max_drain_check_s(duration_ns) * SECOND)


class MultiHostCapture:
    """A capture of every process of a job, or else of the user's own. `run` starts it."""

    def __init__(self, hosts: Sequence[RemoteHost]) -> None:
        self.ranks: list[RankCapture] = []
        self.clocks: dict[str, ClockOffset | None] = {}
        self._hosts: list[_HostCapture] = []
        for host in hosts:
            self._add(host)
        numbers = Counter(rank.process.rank for rank in self.ranks if rank.process)
        # Workers that a program spawns all inherit its rank, and each task of an array has rank 0.
        if all(count == 1 for number, count in numbers.items() if number is not None):
            for rank in self.ranks:
                rank.number = rank.process.rank if rank.process else None

    def _add(self, host: RemoteHost) -> None:
        target, snapshot, client = host.target, host.snapshot, host.client
        name = target.host
        self.clocks[name] = None
        chosen = []
        if snapshot and client:
            own = (p for p in snapshot.processes if target.job or p.uid == client.uid)
            chosen = traceable_processes(own)
        if not (client and chosen):
            snapshot_error = snapshot.error if snapshot else None
            error = host.failure or snapshot_error or _no_ranks_failure(target)
            self.ranks.append(RankCapture(name, None, error, task=target.task))
            return
        ranks = [RankCapture(name, process, task=target.task) for process in chosen]
        for rank in ranks[MAX_TARGETS:]:
            rank.outcome = make_failure("too_many", what="processes of a host", limit=MAX_TARGETS)
        self.ranks += ranks
        pids = (process.pid for process in chosen[:MAX_TARGETS])
        self._hosts.append(_HostCapture(name, client, dict(zip(pids, ranks, strict=False))))

    def mark_interrupted(self) -> bool:
        """Fail the ranks that an interrupted `run` left open. Return whether any trace had come."""
        for rank in self.ranks:
            rank.outcome = rank.outcome or make_failure("not_awaited", host=rank.host)
        return any(isinstance(rank.outcome, RawCapture) for rank in self.ranks)

    async def _read_clocks(self) -> None:
        slots = asyncio.Semaphore(_MAX_PARALLEL_CLOCK_READS)

        async def read(host: _HostCapture) -> None:
            async with slots:
                with log_errors(logger, "read a host's clock", GputopError, asyncio.TimeoutError):
                    host.clock = await wait_for(host.client.clock(), _CLOCK_TIMEOUT_S)
            self.clocks[host.name] = host.clock

        await asyncio.gather(*map(read, self._hosts))

    async def _choose_start_ns(self, requested_ns: int, duration_ns: int) -> int:
        """Wait until every agent is ready, and return the time at which all are to start.

        If any rank goes through PyTorch, it is the time that PyTorch has already been given.
        """
        waiting = [rank for host in self._hosts for rank in host.ranks.values()]
        began_ns = time.monotonic_ns()
        while any(rank.stage in _PREPARING_STAGES and rank.outcome is None for rank in waiting):
            if time.monotonic_ns() - began_ns >= _ready_timeout_ns(waiting, duration_ns):
                break
            await asyncio.sleep(0.005)
        if {rank.stage for rank in waiting} - _AGENT_STAGES:
            return requested_ns + _PYTORCH_LEAD_NS
        slowest_ns = max((host.clock.error_ns for host in self._hosts if host.clock), default=0)
        return time.time_ns() + _MIN_LEAD_NS + min(4 * slowest_ns, SECOND)

    async def run(
        self, duration_ns: int, recipe: Recipe, api: bool, on_stage: Callable[[RankCapture], None]
    ) -> None:
        """Capture all ranks in one window, and set the outcome of each."""
        await self._read_clocks()
        requested_ns = time.time_ns()
        start = asyncio.create_task(self._choose_start_ns(requested_ns, duration_ns))

        async def capture(host: _HostCapture) -> None:
            def on_rank_stage(pid: int, stage: CaptureStage) -> None:
                host.ranks[pid].stage = stage
                on_stage(host.ranks[pid])

            async def get_start_ns() -> int:
                return host.to_host_time(await asyncio.shield(start))

            processes = (rank.process for rank in host.ranks.values() if rank.process)
            targets = [CaptureTarget(*process.identity) for process in processes]
            pytorch_start_ns = host.to_host_time(requested_ns + _PYTORCH_LEAD_NS)
            try:
                outcomes = await host.client.capture(
                    targets,
                    duration_ns,
                    on_rank_stage,
                    pytorch_start_ns,
                    api=api,
                    recipe=recipe,
                    go=get_start_ns,
                )
            except GputopError as error:
                outcomes = dict.fromkeys(host.ranks, error.failure)
            for pid, rank in host.ranks.items():
                rank.outcome = outcome = outcomes[pid]
                if isinstance(outcome, RawCapture):
                    info = replace(outcome.info, host=rank.host, rank=rank.number, clock=host.clock)
                    rank.outcome = dataclasses.replace(outcome, info=info)

        try:
            await asyncio.gather(*map(capture, self._hosts))
        finally:
            start.cancel()
