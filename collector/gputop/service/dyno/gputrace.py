"""`dyno gputrace`: matches jobs as dynolog does, and names only those that will write a file."""

import asyncio
import logging
import os
import secrets
import time
from collections.abc import Collection, Generator
from dataclasses import replace
from typing import Any, NamedTuple

from gputop.base.suppress import log_errors
from gputop.base.units import SECOND
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.errors.warnings import KINETO_EXIT_RISK, MAY_STAY_ATTACHED_NOTE
from gputop.linux import pytorch
from gputop.linux.blocking import run_in_daemon_thread
from gputop.linux.privileges import UserRights, check_owner
from gputop.linux.process import ProcessHandle
from gputop.profiler.kineto import config as kineto
from gputop.profiler.kineto.route import needs_agent
from gputop.profiler.kineto.server.registry import Poller
from gputop.service import protocol
from gputop.service.dyno.wire import GputraceRequest
from gputop.service.server.captures import ManagedRun
from gputop.service.server.collector import Collector
from gputop.service.server.kineto_polls import PollServerSupervisor
from gputop.service.server.sampler import Sampler
from gputop.service.server.users import UserPolicy
from gputop.service.workers import tasks
from gputop.service.workers.launch import TaskControls, run_as

logger = logging.getLogger(__name__)

DynoReply = dict[str, object]

_START_TIMEOUT_S = 15.0
_TRACE_TIMEOUT_S = 60.0
_ITERATION_TRACE_TIMEOUT_S = 3600.0  # a request may be rounded up to the thousandth step
_BUSY_CODES = ("kineto_own_profiler", "kineto_stalled", "capture_running")
_MEMORY_SNAPSHOT_WARNING = (
    "A memory snapshot leaves a thread of the job spinning until the job ends. gputop does not "
    "follow it, and a CPU-only job writes none."
)
_AGENT_FALLBACK_WARNING = (
    "Before PyTorch 2.14 a job's own trace can crash it, so gputop's agent records such a job: its "
    f"kernels and copies with their lines, but no times of operators. {MAY_STAY_ATTACHED_NOTE}"
)


class _ProcessRole(NamedTuple):
    runs_model: bool
    needs_agent: bool = False


def _find_role(pid: int) -> _ProcessRole:
    """Find how a process can be traced. Blocks while it is stuck in the driver."""
    if pytorch.helper_role(pid):
        return _ProcessRole(runs_model=False)
    with log_errors(logger, f"inspect process {pid}", OSError, GputopError):
        return _ProcessRole(runs_model=True, needs_agent=needs_agent(ProcessHandle(pid)))
    return _ProcessRole(runs_model=True)  # its trace then fails with the reason


def trace_reply(
    pids: list[int], problems: dict[int | None, Failure], warning: str | None = None
) -> DynoReply:
    """Return the reply to `gputrace`. `dyno` panics on one that has no `processesMatched`."""
    listed = [
        {"pid": pid, "code": failure.code, "message": failure.message, "fix": failure.fix}
        for pid, failure in problems.items()
    ]
    return {
        "processesMatched": pids,
        "activityProfilersTriggered": pids,
        "activityProfilersBusy": sum(failure.code in _BUSY_CODES for failure in problems.values()),
        "eventProfilersTriggered": [],
        "eventProfilersBusy": 0,
        "gputop": {"problems": listed, "warning": warning},
    }


async def _wait_with_timeout(futures: "Collection[asyncio.Future[Any]]") -> None:
    if futures:
        await asyncio.wait(futures, timeout=_START_TIMEOUT_S)


def _matches_request(request: GputraceRequest, poller: Poller, uid: int) -> bool:
    """Match as dynolog does. Another user's process matches only by its pid, to be refused."""
    if uid not in (0, poller.uid) and poller.pid not in request.pids:
        return False
    named = set(request.pids) & {poller.pid, *poller.poll.pids}
    return poller.poll.job_id == request.job_id and (request.pids in ([], [0]) or bool(named))


def _config_for_job(config: kineto.KinetoConfig, poller: Poller) -> kineto.KinetoConfig:
    """Add a trace id, and a shorter warm-up if the start is too near for the default one."""
    defaults = {"REQUEST_TRACE_ID": str(secrets.randbits(63))}
    if (start_s := config.get_int(kineto.START_TIME_KEY) / 1000) and not config.by_iterations:
        room_s = start_s - time.time() - 2
        if room_s < 0:
            raise GputopError("kineto_start_past", pid=poller.pid)
        warm_up_s = min(kineto.DEFAULT_WARM_UP_S, int(room_s - poller.interval_s))
        defaults[kineto.WARM_UP_KEY] = str(max(0, warm_up_s))
    return kineto.KinetoConfig(defaults | config.values)


class _DynoRun(ManagedRun):
    """One process's trace. `dyno` is told only whether it began; the rest goes to the log."""

    def __init__(
        self, task: tasks.CaptureTask, rights: UserRights | None, warning: str, sampler: Sampler
    ) -> None:
        super().__init__(task.request_id, task.pid, TaskControls())
        self._task = task
        self._rights = rights
        self._sampler = sampler
        self.warning = warning
        # Resolves once the request stands, or with the reason why it cannot.
        self.started: asyncio.Future[Failure | None] = self._loop.create_future()

    def events(self) -> Generator[protocol.CaptureEvent, None, None]:
        return run_as(self._rights, self._task, self.controls)

    async def deliver(self, event: protocol.CaptureEvent) -> None:
        if not self.started.done():
            self.started.set_result(None)

    def log(self, final: protocol.FinalEvent | None) -> None:
        """Publish how it ended. Every user sees events, so only the operator's log has paths."""
        pid = self.pid
        failure = final.error if isinstance(final, protocol.CaptureFailed) else None
        if not self.started.done():  # then `dyno` itself is told
            self.started.set_result(failure)
        elif failure:
            fix = " ".join(failure.fix.split())
            logger.info("dyno: %s: %s %s", failure.code, failure.message, fix)
            message = f"dyno's trace of {pid} failed: {failure.code}."
            self._sampler.publish_event("capture", message, pid)
        elif isinstance(final, protocol.CaptureDone):
            logger.info("dyno: process %d has written its trace", pid)
            message = f"Process {pid} was traced for dyno."
            self._sampler.publish_event("capture", message, pid, final.info.start_ns / SECOND)
        else:
            logger.info("dyno: the request to process %d is followed no further", pid)


class GputraceService:
    """Answers `gputrace` requests, through the collector's capture manager."""

    def __init__(
        self, collector: Collector, supervisor: PollServerSupervisor, policy: UserPolicy
    ) -> None:
        self._collector = collector
        self._supervisor = supervisor
        self._policy = policy
        self._roles: dict[int, asyncio.Future[_ProcessRole]] = {}

    async def answer(self, request: GputraceRequest, uid: int) -> DynoReply:
        """Start the traces that a user asks for, and reply once each has begun or failed."""
        try:
            config = kineto.parse_config(request.config)
        except ValueError as error:
            return trace_reply([], {None: make_failure("bad_request", cause=error)})
        pollers = {
            poller.pid: poller
            for poller in self._supervisor.pollers()
            if _matches_request(request, poller, uid)
        }
        roles = {pid: self._role_of(pid) for pid in pollers if uid in (0, pollers[pid].uid)}
        await _wait_with_timeout(roles.values())
        problems: dict[int | None, Failure] = {}
        runs: list[_DynoRun] = []
        for pid, poller in sorted(pollers.items()):
            try:
                for user in (uid, os.geteuid()):
                    check_owner(user, pid, "capture")
                if pid not in roles or not roles[pid].done():
                    raise GputopError("process_stuck", pid=pid)
                if (role := roles[pid].result()).runs_model:
                    self._check_traceable(request, config, poller, len(runs))
                    runs.append(self._start(poller, _config_for_job(config, poller), role, uid))
            except GputopError as error:
                problems[pid] = error.failure
        await _wait_with_timeout([run.started for run in runs])
        for run in runs:
            if not run.started.done():
                run.controls.cancelled.set()
                problems[run.pid] = make_failure("process_stuck", pid=run.pid)
            elif refusal := run.started.result():
                problems[run.pid] = refusal
        runs = [run for run in runs if run.pid not in problems]
        if not (runs or problems):
            problems[None] = self._supervisor.failure or self._no_match_failure(request, uid)
        warning = " ".join(dict.fromkeys(run.warning for run in runs)) or None
        return trace_reply([pollers[run.pid].poll.pids[0] for run in runs], problems, warning)

    def _role_of(self, pid: int) -> "asyncio.Future[_ProcessRole]":
        """Start finding a process's role, unless a thread is still stuck in doing so."""
        self._roles = {pid: role for pid, role in self._roles.items() if not role.done()}
        if pid not in self._roles:
            self._roles[pid] = run_in_daemon_thread(lambda: _find_role(pid))
        return self._roles[pid]

    def _no_match_failure(self, request: GputraceRequest, uid: int) -> Failure:
        own = [poller for poller in self._supervisor.pollers() if uid in (0, poller.uid)]
        choices = ", ".join(f"--job-id {each.poll.job_id} --pids {each.pid}" for each in own[:4])
        return make_failure("dyno_no_match", job=request.job_id, choices=choices or "none")

    def _check_traceable(
        self, request: GputraceRequest, config: kineto.KinetoConfig, poller: Poller, started: int
    ) -> None:
        """Raise GputopError unless the process can be traced beside the `started` others."""
        pid = poller.pid
        path = config.values.get(kineto.LOG_FILE_KEY, "")
        if self._collector.captures.is_running(pid) or self._supervisor.has_request(pid):
            raise GputopError("capture_running", pid=pid)
        if poller.poll.busy and poller.delivered_s is None:
            raise GputopError("kineto_own_profiler", pid=pid)
        if poller.poll.busy:
            raise GputopError("kineto_stalled", pid=pid)
        if started >= request.process_limit:
            raise GputopError("dyno_over_limit", pid=pid, limit=request.process_limit)
        if started and path and kineto.path_with_pid(path, pid) == path:
            raise GputopError("dyno_same_file", pid=pid, path=path)

    def _start(
        self, poller: Poller, config: kineto.KinetoConfig, role: _ProcessRole, uid: int
    ) -> _DynoRun:
        rights = tasks.owner_rights(poller.pid)
        task: tasks.CaptureTask
        if role.needs_agent and not config.needs_kineto:
            task = tasks.DynoAgentTask(0, poller.pid, poller.start_ticks, config)
            warning = _AGENT_FALLBACK_WARNING
            if rights:
                rights = replace(rights, ptrace=uid == 0 or self._policy.owners_attach)
        else:
            wait_s = _ITERATION_TRACE_TIMEOUT_S if config.by_iterations else _TRACE_TIMEOUT_S
            task = tasks.DynoKinetoTask(0, poller.pid, poller.start_ticks, config, wait_s)
            warning = _MEMORY_SNAPSHOT_WARNING if config.memory_snapshot else KINETO_EXIT_RISK
        run = _DynoRun(task, rights, warning, self._collector.sampler)
        self._collector.captures.launch(run, run.deliver, uid)
        return run
