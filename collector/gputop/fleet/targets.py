"""Which hosts the user has asked for, and the ways to each."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from gputop.errors.failure import Failure, GputopError
from gputop.fleet.routes import SRUN, SSH, Route
from gputop.fleet.slurm import query_gpu_options, query_jobs
from gputop.model.snapshot import Snapshot, SnapshotFilter


@dataclass(frozen=True)
class HostTarget:
    """A host, or one task's part of it: Slurm may show each task only its own GPUs."""

    host: str
    routes: tuple[Route, ...]
    job: str | None = None
    task: str | None = None  # its name, if the job has several

    @property
    def label(self) -> str:
        return self.host + f" {self.task}" * bool(self.task)

    def part_of(self, snapshot: Snapshot, selection: SnapshotFilter) -> Snapshot:
        """Under the name that the user gave. A job's idle GPUs are part of it, so all count
        but those that only others use."""
        if self.job:
            own = tuple(p for p in snapshot.processes if p.slurm_job == self.job)
            foreign = {p.gpu for p in snapshot.processes if p.slurm_job} - {p.gpu for p in own}
            pids = {None, *(process.pid for process in own)}
            snapshot = replace(
                snapshot,
                gpus=tuple(gpu for gpu in snapshot.gpus if gpu.index not in foreign),
                processes=own,
                events=tuple(
                    e
                    for e in snapshot.events
                    if e.pid in pids and (e.gpu is None or e.gpu not in foreign)
                ),
            )
        if self.job or selection != SnapshotFilter():
            snapshot = selection.of(snapshot)
        return replace(snapshot, host=self.host)


@dataclass(frozen=True)
class HostSelection:
    hosts: tuple[str, ...] = ()
    job: str | None = None
    reach: str | None = None  # SRUN or SSH; otherwise each in turn
    remote: str | None = None  # the gputop to run there
    outlasts: bool = False  # as in Route
    _gpu_options: dict[tuple[str, str], tuple[str, ...]] = field(
        default_factory=dict, init=False, compare=False
    )

    async def places(self) -> list[HostTarget]:
        """Raises GputopError, also for a job of which nothing runs yet."""
        if not self.job:
            return [HostTarget(host, (Route(host),)) for host in self.hosts]
        tasks = await query_jobs(self.job)
        running = {(task.id, node) for task in tasks for node in task.nodes}
        options = await self._find_gpu_options(self.job, running)
        places = [
            HostTarget(node, self._routes(node, task.id, options[task.id, node]), task.id, name)
            for task in tasks
            for name in [None if task.name == self.job else task.name]
            for node in task.nodes
        ]
        if not places:
            state = Counter(task.state for task in tasks).most_common(1)[0][0]
            raise GputopError("job_not_running", job=self.job, state=state)
        return places

    async def _find_gpu_options(
        self, job: str, running: set[tuple[str, str]]
    ) -> Mapping[tuple[str, str], tuple[str, ...] | Failure]:
        """Returns them for each job id and node. Slurm is asked only when some are new."""
        known = self._gpu_options
        for ended in known.keys() - running:
            del known[ended]
        if new := running - known.keys():
            try:
                found = {} if self.reach == SSH else await query_gpu_options(job)
            except GputopError as error:  # which need not keep ssh from serving
                return {key: known.get(key, error.failure) for key in running}
            known.update({key: found.get(key, ()) for key in new})
        return known

    def _routes(
        self, node: str, job: str, gpu_options: tuple[str, ...] | Failure
    ) -> tuple[Route, ...]:
        routes = {SRUN: Route(node, job, self.outlasts, gpu_options), SSH: Route(node)}
        return (routes[self.reach],) if self.reach in routes else tuple(routes.values())
