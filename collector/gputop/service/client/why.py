"""Asks the collectors of one or more hosts why a job stands still, until that is clear."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence

from gputop.diagnose.verdict.inquiry import Inquiry
from gputop.diagnose.verdict.standstill import OUTSIDE_WAIT_S
from gputop.errors.failure import Failure, GputopError
from gputop.model.evidence import HostEvidence
from gputop.model.verdict import WhyReport
from gputop.service.client import Client

_MAX_WATCH_S = OUTSIDE_WAIT_S + 3


async def _look(
    client: Client | Failure, pids: Sequence[int], slurm_job: str | None, nccl: bool
) -> HostEvidence | Failure:
    if isinstance(client, Failure):
        return client
    try:
        return await client.diagnose(pids, slurm_job, nccl)
    except GputopError as error:
        return error.failure


async def ask_why(
    hosts: Mapping[str, Client | Failure],
    pids: Sequence[int] = (),
    slurm_jobs: Mapping[str, str | None] | None = None,
    on_wait: Callable[[], None] = lambda: None,
    home: str | None = None,
) -> WhyReport:
    """Return the verdicts on the jobs of these pids, or on all the user's. Raises GputopError.

    `hosts` are by name, which for this host is "". `slurm_jobs` has the only job that counts on
    each. `on_wait` is called if a job stands still and must be watched for longer.
    `home` is the host of the pids, if that is known.
    """
    jobs = slurm_jobs or {}
    inquiry = Inquiry(pids, "" not in hosts, home, has_all_hosts=any(jobs.values()))
    wanted = dict.fromkeys(hosts, pids if len(hosts) == 1 else ())
    reachable = [name for name, host in hosts.items() if not isinstance(host, Failure)]
    with_nccl = set(reachable[:1])
    began = last = None
    while wanted:
        looks = (_look(hosts[h], wanted[h], jobs.get(h), h in with_nccl) for h in wanted)
        answers = dict(zip(wanted, await asyncio.gather(*looks), strict=True))
        if isinstance(local := answers.get(""), HostEvidence):
            hosts = {**hosts, local.host: hosts[""]}
            answers = {local.host: local}
        now = time.monotonic()
        began = began or now
        inquiry.add(answers, now - (last or now))
        last = now
        wanted = dict(inquiry.open_pids) if now - began < _MAX_WATCH_S else {}
        with_nccl = inquiry.first_hosts
        if wanted and inquiry.has_standstill:
            on_wait()
    return inquiry.report()
