"""Follows jobs from one look to the next, until each has its verdict."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from gputop.base.units import format_lower_bound
from gputop.diagnose.verdict.ended import describe_ended, find_first_to_end
from gputop.diagnose.verdict.jobs import Job, assemble_jobs
from gputop.diagnose.verdict.judge import describe_job, judge
from gputop.diagnose.verdict.judgement import Judgement
from gputop.diagnose.verdict.ranks import Rank, Status
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.model.evidence import HostEvidence
from gputop.model.verdict import JobVerdict, UnreachableHost, Verdict, WhyReport

_MIN_STALL_S = 2.0


@dataclass
class _Case:
    """A job, as the latest look left it."""

    job: Job
    judgement: Judgement
    is_open: bool


def _odd_keys(judgement: Judgement) -> set[tuple[str, int]]:
    return {rank.key for rank in judgement.odd}


def _judge_again(job: Job, earlier: _Case | None) -> _Case:
    judgement = judge(job)
    before = earlier.judgement if earlier else None
    is_running = judgement.verdict in (Verdict.HEALTHY, Verdict.SLOW)
    if earlier and before and is_running and (before.still_s or 0) >= _MIN_STALL_S:
        time = format_lower_bound(before.still_s or 0)
        headline = f"Slow: it stood still for at least {time}, and then went on. The pause:"
        return _Case(earlier.job, Judgement(Verdict.SLOW, headline, before.odd), is_open=False)
    if not judgement.needs_repeat or not before:
        return _Case(job, judgement, judgement.is_open or judgement.needs_repeat)
    if not before.needs_repeat:
        return _Case(job, judgement, is_open=True)
    if _odd_keys(before) & _odd_keys(judgement):
        return _Case(job, judgement, is_open=False)
    return _Case(job, Judgement(Verdict.HEALTHY, "Healthy."), is_open=False)


class Inquiry:
    """Takes each round of the hosts' evidence, and says whom to look at again.

    With `pids`, only their jobs count, and with `home` only that host's pids. `is_remote` says
    that hosts must be named.
    """

    def __init__(
        self, pids: Collection[int], is_remote: bool, home: str | None, has_all_hosts: bool
    ) -> None:
        self._has_all_hosts = has_all_hosts
        self._pids = pids
        self._home = home
        self._is_remote = is_remote
        self._hosts: dict[str, HostEvidence] = {}
        self._failures: dict[str, Failure] = {}
        self._cases: list[_Case] = []
        self._vanished: list[Rank] = []
        self._is_first = True

    @property
    def open_pids(self) -> dict[str, list[int]]:
        """The processes that need another look, by host."""
        pids: dict[str, list[int]] = {}
        for rank in (rank for case in self._cases if case.is_open for rank in case.job.ranks):
            pids.setdefault(rank.host, []).append(rank.seen.pid)
        return pids

    @property
    def first_hosts(self) -> set[str]:
        """One host of each open job, which is enough to ask NCCL about all of it."""
        return {case.job.ranks[0].host for case in self._cases if case.is_open}

    @property
    def has_standstill(self) -> bool:
        return any(case.judgement.still_s for case in self._cases if case.is_open)

    def _is_wanted(self, job: Job) -> bool:
        """A host that is asked alone is given the pids. Among several, each reports all jobs."""
        if not self._pids or len(self._hosts) + len(self._failures) == 1:
            return True
        there = (rank.seen for rank in job.ranks if self._home in (None, rank.host))
        return any(seen.pid in self._pids or seen.parent_pid in self._pids for seen in there)

    def add(self, answers: Mapping[str, HostEvidence | Failure], elapsed_s: float) -> None:
        """Take a round of answers, which came `elapsed_s` after those of the round before."""
        for host, answer in answers.items():
            if isinstance(answer, Failure):
                self._failures[host] = answer
                self._hosts.pop(host, None)
            else:
                self._hosts[host] = answer
        opened = {r.key: (r, case) for case in self._cases if case.is_open for r in case.job.ranks}
        self._cases = [case for case in self._cases if not case.is_open]
        followed = set()
        for job in assemble_jobs(self._hosts, list(self._failures)):
            earlier = next((opened[rank.key][1] for rank in job.ranks if rank.key in opened), None)
            if earlier or (self._is_first and self._is_wanted(job)):
                for rank in job.ranks:
                    before = opened[rank.key][0] if rank.key in opened else None
                    rank.follow(before, self._hosts[rank.host].duration_s, elapsed_s)
                job.has_all_hosts = self._has_all_hosts
                _compare_counts(job, earlier)
                self._cases.append(_judge_again(job, earlier))
                followed.add(id(earlier))
        lost = {id(case): case for _, case in opened.values() if id(case) not in followed}
        self._vanished += [case.job.ranks[0] for case in lost.values()]
        self._is_first = False

    def _describe_ends(self, has_jobs: bool) -> Iterator[JobVerdict]:
        ends = [(host, event) for host, seen in self._hosts.items() for event in seen.ended]
        ends = [(host, event) for host, event in ends if event.process]
        running = {(host, r.pid) for host, seen in self._hosts.items() for r in seen.ranks}
        latest = {(host, event.pid): (host, event) for host, event in ends}
        watched = {rank.key for rank in self._vanished}
        chosen = [
            end
            for key, end in latest.items()
            if key in watched or (key[1] in self._pids and key not in running)
        ]
        if ends and not (self._pids or has_jobs or self._vanished):
            last = max(ends, key=lambda end: end[1].time)
            chosen = [find_first_to_end(last[1], ends) or last]
        for host, event in chosen:
            yield describe_ended(host, event, self._hosts[host].time, ends, self._is_remote)
        for rank in self._vanished:
            if rank.key not in latest:
                is_down = rank.host in self._failures
                what = "its host stopped answering" if is_down else "it ended"
                yield JobVerdict(
                    verdict=Verdict.UNKNOWN if is_down else Verdict.ENDED,
                    message=f"Process {rank.seen.pid} stood still, and then {what}.",
                    command=rank.seen.command,
                    user=rank.seen.user,
                    hosts=(rank.host,),
                )

    def _describe_unknown_pids(self, jobs: list[JobVerdict]) -> Iterator[JobVerdict]:
        asked = {pid for seen in self._hosts.values() for pid in seen.unknown_pids}
        explained = {job.ended.pid for job in jobs if job.ended}
        for pid in self._pids:
            if not jobs or (pid in asked and pid not in explained and not self._vanished):
                failure = make_failure("end_not_seen", pid=pid)
                if not (jobs or self._failures):
                    raise GputopError(failure)
                yield JobVerdict(verdict=Verdict.UNKNOWN, message=failure.message)

    def report(self) -> WhyReport:
        """Return the verdicts so far. Raises GputopError if there is nothing to tell of."""
        if self._failures and not (self._hosts or self._vanished):
            raise GputopError(next(iter(self._failures.values())))
        jobs = [describe_job(case.job, case.judgement, self._is_remote) for case in self._cases]
        jobs += self._describe_ends(has_jobs=bool(jobs))
        jobs += list(self._describe_unknown_pids(jobs))
        jobs.sort(key=lambda job: list(Verdict).index(job.verdict))
        if jobs and (omitted := sum(seen.omitted for seen in self._hosts.values())):
            note = f"{omitted:,} more processes were left out. Name the pids that you mean."
            jobs[0] = replace(jobs[0], notes=(*jobs[0].notes, note))
        first = jobs[0] if jobs else _no_job(self._is_remote)
        unreachable = tuple(UnreachableHost(*pair) for pair in self._failures.items())
        return WhyReport(**msgspec.structs.asdict(first), jobs=tuple(jobs), unreachable=unreachable)


def _compare_counts(job: Job, earlier: _Case | None) -> None:
    """Count as movement any collective that NCCL launched between two looks."""
    before = earlier.job.nccl if earlier else None
    counts = {nccl.collectives if nccl else None for nccl in (job.nccl, before)}
    if job.nccl and (job.nccl.moved or (None not in counts and len(counts) > 1)):
        for rank in job.ranks:
            if rank.status in (Status.WAITING, Status.UNCLEAR):
                rank.status = Status.MOVING


def _no_job(is_remote: bool) -> JobVerdict:
    where = "on those hosts" if is_remote else "on this host"
    return JobVerdict(
        verdict=Verdict.UNKNOWN,
        message=f"No job of yours uses a GPU or runs as ranks {where}.",
        advice=(
            "To ask about any other process, name it: gputop why PID",
            "To have jobs that end explained afterwards, keep this running: gputop serve",
        ),
    )
