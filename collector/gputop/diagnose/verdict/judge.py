"""Chooses the rules that apply to a job, and puts their judgement into words."""

from collections.abc import Iterator

from gputop.base.units import format_count, format_rough_time
from gputop.diagnose.verdict import wording
from gputop.diagnose.verdict.groups import make_groups, split_by_place
from gputop.diagnose.verdict.jobs import Job
from gputop.diagnose.verdict.judgement import Judgement
from gputop.diagnose.verdict.lag import judge_progress
from gputop.diagnose.verdict.ranks import Rank, Status
from gputop.diagnose.verdict.standstill import judge_halted, judge_standstill
from gputop.model.gpu import GpuState
from gputop.model.verdict import JobVerdict, Verdict

_MAX_DESCRIBED_GROUPS = 2
_MIN_NEWS_S = 20
_MAX_NOTES = 4
_EXPLAINED_ALERTS = "hung", "throttled"


def judge(job: Job) -> Judgement:
    if halted := job.select(Status.HALTED):
        return judge_halted(halted)
    if job.select(Status.MOVING) or (job.nccl and job.nccl.moved):
        return judge_progress(job)
    return judge_standstill(job)


def _describe_part(
    ranks: list[Rank], job: Job, are_others: bool, with_hosts: bool
) -> Iterator[str]:
    """Yield a sentence for each of the most telling groups among these ranks."""
    groups = split_by_place(ranks)
    if len(groups) > _MAX_DESCRIBED_GROUPS and all(r.status is Status.WAITING for r in ranks):
        subject = f"The other {len(ranks):,}" if are_others else f"{len(ranks):,} ranks"
        yield f"{subject} wait at {len(groups):,} different places."
        return
    shown = groups[:_MAX_DESCRIBED_GROUPS]
    for group in shown:
        subject = wording.name_ranks(group, with_hosts)
        if len(group) == len(job.ranks) > 1 and not (job.gone or job.unseen):
            subject = f"all {len(group):,} ranks" if len(group) > 2 else "both ranks"
        elif are_others and len(groups) == 1 and len(group) > 1:
            subject = f"the other {len(group):,}"
        yield wording.describe_ranks(group, subject)
    if rest := len(ranks) - sum(map(len, shown)):
        yield f"{format_count(rest, 'more is', 'more are')} elsewhere."


def _write_message(job: Job, judgement: Judgement, with_hosts: bool) -> str:
    odd = {rank.key for rank in judgement.odd}
    others = [rank for rank in job.ranks if rank.key not in odd]
    sentences = [judgement.headline]
    if job.gone:
        sentences.append(wording.describe_gone(job.gone, with_hosts))
    sentences += _describe_part(judgement.odd, job, False, with_hosts)
    if not (odd and all(rank.status is Status.MOVING for rank in others)):
        sentences += _describe_part(others, job, bool(odd or job.gone), with_hosts)
    if job.unseen:
        plural = "s" if len(job.unseen) > 1 else ""
        numbers = wording.format_numbers(job.unseen)
        sentences.append(f"Rank{plural} {numbers} {'were' if plural else 'was'} not seen.")
    return " ".join([*sentences, *judgement.reasons])


def _describe_last_work(job: Job, judgement: Judgement) -> Iterator[str]:
    """Say when the history last shows any of the job's GPUs at work, if that is news."""
    gpus = [rank.seen.gpu for rank in job.ranks if rank.seen.gpu]
    if judgement.still_s is None or not gpus or not all(gpu.since_work_s for gpu in gpus):
        return
    last = min(gpus, key=lambda gpu: gpu.since_work_s or 0)
    if (since_s := last.since_work_s or 0) >= max(_MIN_NEWS_S, 1.5 * judgement.still_s):
        text = f"The history last shows work on its GPUs {format_rough_time(since_s)} ago."
        unseen = f" No collector ran for {format_rough_time(last.unrecorded_s)} of that."
        yield text + (unseen if last.unrecorded_s >= _MIN_NEWS_S else "")


def _list_notes(job: Job, odd_first: list[Rank], with_hosts: bool) -> Iterator[str]:
    if note := next(filter(None, (rank.seen.note for rank in odd_first)), None):
        yield note
    if job.nccl and job.nccl.note:
        yield job.nccl.note
    for rank in odd_first:
        for alert in rank.seen.gpu.alerts if rank.seen.gpu else ():
            if rank.seen.gpu and alert.kind not in _EXPLAINED_ALERTS:
                where = f" of {rank.host}" if with_hosts else ""
                yield f"GPU {rank.seen.gpu.index}{where}: {alert.message}"


def _suggest_capture(job: Job, judgement: Judgement, host_flag: bool) -> Iterator[str]:
    rank = (judgement.odd or job.ranks)[0]
    is_running = judgement.verdict in (Verdict.SLOW, Verdict.HEALTHY)
    if is_running and any(r.gpu_state in (GpuState.WORKING, GpuState.BUSY) for r in job.ranks):
        there = f" --host {rank.host.partition(' ')[0]}" if host_flag else ""
        yield f"For the lines that cost most: gputop capture{there} {rank.seen.pid}"


def describe_job(job: Job, judgement: Judgement, is_remote: bool) -> JobVerdict:
    """Return the verdict in full. `is_remote` says that hosts must be named."""
    odd = {rank.key for rank in judgement.odd}
    odd_first = sorted(job.ranks, key=lambda rank: rank.key not in odd)
    is_everyone = len(odd) == len(job.ranks) > 1 and judgement.verdict is Verdict.SLOW
    culprits = [] if is_everyone else [rank.to_culprit() for rank in judgement.odd]
    missing = [gone.culprit.rank for gone in job.gone if gone.culprit.rank is not None]
    return JobVerdict(
        verdict=judgement.verdict,
        message=" ".join(
            (_write_message(job, judgement, is_remote), *_describe_last_work(job, judgement))
        ),
        culprits=(*judgement.absent, *culprits),
        groups=make_groups(job.ranks, odd, is_remote),
        still_s=judgement.still_s and round(judgement.still_s, 1),
        notes=tuple(dict.fromkeys(_list_notes(job, odd_first, is_remote)))[:_MAX_NOTES],
        advice=(*judgement.advice, *_suggest_capture(job, judgement, is_remote)),
        command=job.ranks[0].seen.command,
        user=job.ranks[0].seen.user,
        hosts=tuple(job.hosts),
        missing_ranks=tuple(sorted([*missing, *job.unseen])),
    )
