"""Puts the processes of all hosts together into jobs, and finds which ranks are missing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from gputop.base.hostlist import natural_sort_key
from gputop.diagnose.verdict.ranks import Rank, Status, find_status
from gputop.linux.ranks import MAX_WORLD_SIZE
from gputop.model.evidence import LOCAL_JOB_PREFIX, HostEvidence, NcclEvidence, NcclPeer
from gputop.model.verdict import Culprit


class GoneRank(NamedTuple):
    """A rank that is not running on the host where its siblings say that it belongs."""

    culprit: Culprit
    exit_status: int | None = None
    cause: str = ""


@dataclass
class Job:
    """The processes of one job, in the order of their ranks."""

    ranks: list[Rank]
    gone: list[GoneRank] = field(default_factory=list)
    unseen: list[int] = field(default_factory=list)  # ranks of which nothing is known
    unreachable: list[str] = field(default_factory=list)  # hosts that may hold those
    vacant: list[str] = field(default_factory=list)  # hosts that were asked, and run nothing
    has_all_hosts: bool = False  # as Slurm lists them
    nccl: NcclEvidence | None = None
    nccl_host: str | None = None  # where it was asked

    @property
    def hosts(self) -> list[str]:
        return sorted({rank.host for rank in self.ranks}, key=natural_sort_key)

    def select(self, status: Status) -> list[Rank]:
        return [rank for rank in self.ranks if rank.status is status]

    def find_peer(self, peer: NcclPeer) -> Rank | None:
        """Return the process that RAS means, if it was seen."""
        for rank in self.ranks:
            if peer.is_local and rank.key == (self.nccl_host, peer.pid):
                return rank
            if not peer.is_local and peer.rank is not None and peer.rank == rank.seen.rank:
                return rank
        return None


def _split(ranks: Iterable[Rank], key: Callable[[Rank], Hashable]) -> list[list[Rank]]:
    parts: dict[Hashable, list[Rank]] = defaultdict(list)
    for rank in ranks:
        parts[key(rank)].append(rank)
    return list(parts.values())


def _has_twins(ranks: list[Rank], key: Callable[[Rank], Hashable] = lambda _: None) -> bool:
    numbered = Counter((r.seen.rank, key(r)) for r in ranks if r.seen.rank is not None)
    return max(numbered.values(), default=0) > 1


def _launcher(rank: Rank) -> Hashable:
    return rank.host, rank.seen.parent_pid


def _separate(ranks: list[Rank]) -> Iterator[list[Rank]]:
    """Deal with a rank number that comes twice: two jobs have the same port and size, perhaps."""
    if _has_twins(ranks, _launcher):  # a task of Slurm's has spawned ranks, which inherit its own
        for rank in ranks:
            rank.seen = replace(rank.seen, rank=None, world_size=None, local_ranks=None)
    if not _has_twins(ranks):
        yield ranks
        return
    for part in _split(ranks, lambda rank: rank.seen.master):
        yield from _split(part, _launcher) if _has_twins(part) else [part]


def _find_gone(ranks: list[Rank], whole: Job, evidence: HostEvidence) -> Iterator[GoneRank]:
    """Yield the ranks that the host of these should have, and has not."""
    host = ranks[0].host
    spans = {rank.seen.local_ranks for rank in ranks}
    counted = (span for span in spans if span and span[1] <= MAX_WORLD_SIZE)
    expected = {number for first, count in counted for number in range(first, first + count)}
    job = ranks[0].seen.job
    ends = {
        process.rank: process
        for process in (event.process for event in evidence.ended)
        if process and job == f"{process.uid} {process.rank_group}"
    }
    expected.update(number for number in ends if number is not None)
    numbers = sorted(expected.difference(rank.seen.rank for rank in whole.ranks))
    zombies = [dead for dead in evidence.dead if dead.job == job]
    for number in numbers:
        if len(numbers) == len(zombies) == 1:
            cause = ends[number].describe_cause() if number in ends else ""
            yield GoneRank(Culprit(host, zombies[0].pid, number), zombies[0].exit_status, cause)
        elif end := ends.get(number):
            yield GoneRank(Culprit(host, end.pid, number), end.exit_status, end.describe_cause())
        else:
            yield GoneRank(Culprit(host, None, number))


def _complete(ranks: list[Rank], hosts: Mapping[str, HostEvidence], down: list[str]) -> Job:
    ranks.sort(key=lambda r: (r.seen.rank or 0, natural_sort_key(r.host), r.seen.pid))
    job = Job(ranks)
    for here in _split(ranks, lambda rank: rank.host):
        evidence = hosts[here[0].host]
        if not evidence.omitted:
            job.gone += _find_gone(here, job, evidence)
        for nccl in evidence.nccl:
            if nccl.job == here[0].seen.job and (not job.nccl or job.nccl.collectives is None):
                job.nccl, job.nccl_host = nccl, here[0].host
    known = {rank.seen.rank for rank in ranks} | {gone.culprit.rank for gone in job.gone}
    size = min(ranks[0].seen.world_size or 0, MAX_WORLD_SIZE)
    job.unseen = [number for number in range(size) if number not in known]
    if job.unseen:
        job.unreachable = down
        job.vacant = [host for host, evidence in hosts.items() if not evidence.ranks]
    return job


def assemble_jobs(hosts: Mapping[str, HostEvidence], unreachable: list[str]) -> list[Job]:
    """Return the jobs, given each host's evidence by the name that the user knows it by."""

    def name(rank: Rank) -> Hashable:
        return rank.seen.job, rank.seen.job.startswith(LOCAL_JOB_PREFIX) and rank.host

    ranks = (Rank(host, seen, find_status(seen)) for host in hosts for seen in hosts[host].ranks)
    parts = (part for group in _split(ranks, name) for part in _separate(group))
    return [_complete(part, hosts, unreachable) for part in parts]
