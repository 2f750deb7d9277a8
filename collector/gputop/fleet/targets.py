"""Resolves the hosts or the Slurm job that the user named to targets, each with its routes."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from gputop.errors.failure import Failure, GputopError
from gputop.fleet.routes import HostRoute, SrunRoute, SshRoute
from gputop.fleet.slurm import NodeKey, query_gpu_options, query_jobs
from gputop.model.snapshot import Snapshot, SnapshotFilter

logger = logging.getLogger(__name__)


def _keep_job(snapshot: Snapshot, job: str) -> Snapshot:
    """Keep a job's processes and events, and all GPUs but those that only other jobs use."""
    own = tuple(p for p in snapshot.processes if p.slurm_job == job)
    foreign = {p.gpu for p in snapshot.processes if p.slurm_job} - {p.gpu for p in own} - {None}
    pids = {None, *(process.pid for process in own)}
    return replace(
        snapshot,
        gpus=tuple(gpu for gpu in snapshot.gpus if gpu.index not in foreign),
        processes=own,
        events=tuple(e for e in snapshot.events if e.pid in pids and e.gpu not in foreign),
    )


@dataclass(frozen=True)
class HostTarget:
    """A host, or one array task's part of it: Slurm may show each task only its own GPUs."""

    host: str
    routes: tuple[HostRoute, ...]  # in the order in which to try them
    job: str | None = None
    task: str | None = None  # as in 81234_7, if the job is an array or has components

    @property
    def label(self) -> str:
        return f"{self.host} {self.task}" if self.task else self.host

    def filter_snapshot(self, snapshot: Snapshot, selection: SnapshotFilter) -> Snapshot:
        """Return the selected part of a snapshot, under the host name that the user gave."""
        if self.job:
            snapshot = _keep_job(snapshot, self.job)
        return replace(selection.apply(snapshot), host=self.host)


@dataclass(frozen=True)
class HostSelection:
    """The hosts, or the Slurm job, that the user named, and how to reach them."""

    hosts: tuple[str, ...] = ()
    job: str | None = None
    reach: str | None = None  # "srun" or "ssh"; otherwise each in turn
    remote: str | None = None  # the gputop to run there
    ignores_sigterm: bool = False  # as in SrunRoute
    # A cache of Slurm's answers.
    _gpu_options: dict[NodeKey, tuple[str, ...]] = field(
        default_factory=dict, init=False, compare=False
    )

    async def resolve_targets(self) -> list[HostTarget]:
        """Return the targets. For a job this asks Slurm, and raises GputopError if none runs."""
        if not self.job:
            return [HostTarget(host, (SshRoute(host),)) for host in self.hosts]
        jobs = await query_jobs(self.job)
        running = {(job.id, node) for job in jobs for node in job.nodes}
        options = await self._find_gpu_options(self.job, running)
        if not running:
            state = Counter(job.state for job in jobs).most_common(1)[0][0]
            raise GputopError("job_not_running", job=self.job, state=state)
        return [
            HostTarget(
                node,
                self._make_routes(node, job.id, options[job.id, node]),
                job=job.id,
                task=None if job.name == self.job else job.name,
            )
            for job in jobs
            for node in job.nodes
        ]

    async def _find_gpu_options(
        self, job: str, running: set[NodeKey]
    ) -> Mapping[NodeKey, tuple[str, ...] | Failure]:
        """Return srun's options for each job id and node. Slurm is asked only about new ones."""
        known = self._gpu_options
        for ended in known.keys() - running:
            del known[ended]
        if new := running - known.keys():
            try:
                found = {} if self.reach == "ssh" else await query_gpu_options(job)
            except GputopError as error:  # ssh may still serve
                logger.debug("Cannot learn the GPUs of job %s: %s", job, error)
                return {key: known.get(key, error.failure) for key in running}
            known.update({key: found.get(key, ()) for key in new})
        return known

    def _make_routes(
        self, node: str, job: str, gpu_options: tuple[str, ...] | Failure
    ) -> tuple[HostRoute, ...]:
        srun, ssh = SrunRoute(node, job, self.ignores_sigterm, gpu_options), SshRoute(node)
        routes = {"srun": srun, "ssh": ssh}
        return (routes[self.reach],) if self.reach in routes else (srun, ssh)
