"""`dyno gputrace`: matches jobs as dynolog does, and names only those that will write a file."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from gputop.base.units import SECOND
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.linux import pytorch
from gputop.linux.blocking import run_in_daemon_thread, start_daemon_thread
from gputop.linux.privileges import check_owner
from gputop.linux.process import ProcessHandle
from gputop.model.capture import (
    KINETO_EXIT_RISK,
    MAY_STAY_ATTACHED_NOTE,
    CaptureInfo,
    CaptureTarget,
)
from gputop.profiler.kineto.config import (
    DEFAULT_WARM_UP_S,
    LOG_FILE_KEY,
    START_TIME_KEY,
    WARM_UP_KEY,
    KinetoConfig,
    parse_config,
    path_with_pid,
)
from gputop.profiler.kineto.registry import Poller
from gputop.profiler.kineto.route import needs_agent
from gputop.service.dyno.wire import GputraceRequest
from gputop.service.server.kineto_polls import PollServerSupervisor
from gputop.service.server.sampler import Sampler
from gputop.service.server.users import UserQuotas
from gputop.service.workers.launch import TaskControls, WorkerTask, run_as
from gputop.service.workers.tasks import DynoAgentTask, DynoKinetoTask, owner_rights

_TRACE_TIMEOUT_S, _ITERATION_TRACE_TIMEOUT_S = (
    60.0,
    3600.0,
)  # a request may be rounded up to the thousandth step
_BUSY_CODES = ("kineto_own_profiler", "kineto_stalled", "capture_running")
_START_TIMEOUT_S, _CLOSE_TIMEOUT_S = 15.0, 1.0
_MEMORY_SNAPSHOT_WARNING = (
    "A memory snapshot leaves a thread of the job spinning until the job ends. gputop does not "
    "follow it, and a CPU-only job writes none."
)
_AGENT_FALLBACK_WARNING = (
    "Before PyTorch 2.14 a job's own trace can crash it, so gputop's agent records such a job: its "
    f"kernels and copies, and no operators. {MAY_STAY_ATTACHED_NOTE}"
)


class _ProcessRole(NamedTuple):
    runs_model: bool
    needs_agent: bool = False


def _find_role(pid: int) -> _ProcessRole:
    """Blocks while the process is stuck in the driver."""
    if pytorch.helper_role(pid):
        return _ProcessRole(runs_model=False)
    try:
        return _ProcessRole(runs_model=True, needs_agent=needs_agent(ProcessHandle(pid)))
    except (OSError, GputopError):  # its trace then fails with the reason
        return _ProcessRole(runs_model=True)


def trace_reply(
    pids: list[int], problems: dict[int | None, Failure], warning: str | None = None
) -> dict[str, object]:
    """`dyno` panics on a reply that has no `processesMatched`."""
    listed = [
        {"pid": pid, "code": each.code, "message": each.message, "fix": each.fix}
        for pid, each in problems.items()
    ]
    return {
        "processesMatched": pids,
        "activityProfilersTriggered": pids,
        "activityProfilersBusy": sum(each.code in _BUSY_CODES for each in problems.values()),
        "eventProfilersTriggered": [],
        "eventProfilersBusy": 0,
        "gputop": {"problems": listed, "warning": warning},
    }


async def _wait_with_timeout(futures: "Collection[asyncio.Future[Any]]") -> None:
    if futures:
        await asyncio.wait(futures, timeout=_START_TIMEOUT_S)


def _matches_request(request: GputraceRequest, poller: Poller, uid: int) -> bool:
    """Another user's process matches only by its own pid, and then only to be refused."""
    if uid not in (0, poller.uid) and poller.pid not in request.pids:
        return False
    named = set(request.pids) & {poller.pid, *poller.poll.pids}
    return poller.poll.job_id == request.job_id and (request.pids in ([], [0]) or bool(named))


def _config_for_job(config: KinetoConfig, poller: Poller) -> KinetoConfig:
    """A start that is too near for the usual warm-up gets a shorter one."""
    more = {"REQUEST_TRACE_ID": str(secrets.randbits(63))}
    if (start_s := config.number(START_TIME_KEY) / 1000) and not config.by_iterations:
        room_s = start_s - time.time() - 2
        if room_s < 0:
            raise GputopError("kineto_start_past", pid=poller.pid)
        more[WARM_UP_KEY] = str(max(0, min(DEFAULT_WARM_UP_S, int(room_s - poller.interval_s))))
    return KinetoConfig(more | config.values)


class GputraceHandler:
    def __init__(
        self,
        post: PollServerSupervisor,
        sampler: Sampler,
        guests: UserQuotas,
        log: Callable[[str], None],
    ) -> None:
        self._post, self._sampler, self._log = post, sampler, log
        self._captures, self._owners_attach = guests.captures, guests.ptrace
        self._loop = asyncio.get_running_loop()
        self._running: dict[int, TaskControls] = {}
        self._roles: dict[int, asyncio.Future[_ProcessRole]] = {}

    async def answer(self, request: GputraceRequest, uid: int) -> dict[str, object]:
        try:
            config = parse_config(request.config)
        except ValueError as error:
            return trace_reply([], {None: make_failure("bad_request", cause=error)})
        problems: dict[int | None, Failure] = {}
        started: dict[int, asyncio.Future[Failure | None]] = {}
        by_agent: dict[int, bool] = {}
        pollers = {p.pid: p for p in self._post.pollers() if _matches_request(request, p, uid)}
        roles = {pid: self._role_of(pid) for pid, p in pollers.items() if uid in (0, p.uid)}
        await _wait_with_timeout(roles.values())
        for pid, poller in sorted(pollers.items()):
            try:
                for user in (uid, os.geteuid()):
                    check_owner(user, pid, "capture")
                if pid not in roles or not roles[pid].done():
                    raise GputopError("process_stuck", pid=pid)
                if (role := roles[pid].result()).runs_model:
                    self._admit(request, config, poller, len(started))
                    by_agent[pid] = role.needs_agent and not config.kineto_flags
                    started[pid] = self._start(
                        poller, _config_for_job(config, poller), uid, by_agent[pid]
                    )
            except GputopError as error:
                problems[pid] = error.failure
        await _wait_with_timeout(started.values())
        for pid, start in started.items():
            if not start.done():
                self._running[pid].cancelled.set()
            if (
                refusal := start.result()
                if start.done()
                else make_failure("process_stuck", pid=pid)
            ):
                problems[pid] = refusal
        pids = [pollers[pid].poll.pids[0] for pid in started if pid not in problems]
        if not (pids or problems):
            problems[None] = self._post.trouble or self._unmatched(request, uid)
        risk = _MEMORY_SNAPSHOT_WARNING if config.memory_snapshot else KINETO_EXIT_RISK
        warnings = (
            _AGENT_FALLBACK_WARNING if by_agent[pid] else risk
            for pid in started
            if pid not in problems
        )
        return trace_reply(pids, problems, " ".join(dict.fromkeys(warnings)) or None)

    def _role_of(self, pid: int) -> "asyncio.Future[_ProcessRole]":
        self._roles = {pid: role for pid, role in self._roles.items() if not role.done()}
        if pid not in self._roles:
            self._roles[pid] = run_in_daemon_thread(lambda: _find_role(pid))
        return self._roles[pid]

    def _unmatched(self, request: GputraceRequest, uid: int) -> Failure:
        own = [p for p in self._post.pollers() if uid in (0, p.uid)]
        choices = ", ".join(f"--job-id {p.poll.job_id} --pids {p.pid}" for p in own[:4])
        return make_failure("dyno_no_match", job=request.job_id, choices=choices or "none")

    def _admit(
        self, request: GputraceRequest, config: KinetoConfig, poller: Poller, count: int
    ) -> None:
        """`count` are to be traced already."""
        pid, path = poller.pid, config.values.get(LOG_FILE_KEY, "")
        if pid in self._running or self._post.has_request(pid):
            raise GputopError("capture_running", pid=pid)
        if poller.poll.busy:
            code = "kineto_own_profiler" if poller.delivered_s is None else "kineto_stalled"
            raise GputopError(code, pid=pid)
        if count >= request.process_limit:
            raise GputopError("dyno_over_limit", pid=pid, limit=request.process_limit)
        if count and path and path_with_pid(path, pid) == path:
            raise GputopError("dyno_same_file", pid=pid, path=path)

    def _start(
        self, poller: Poller, config: KinetoConfig, uid: int, by_agent: bool
    ) -> "asyncio.Future[Failure | None]":
        """Resolves once the request stands, or with the reason why it cannot."""
        pid, started = poller.pid, self._loop.create_future()
        wait_s = _ITERATION_TRACE_TIMEOUT_S if config.by_iterations else _TRACE_TIMEOUT_S
        target, rights = CaptureTarget(pid, poller.start_ticks), owner_rights(pid)
        task: WorkerTask = (
            DynoAgentTask(target, config) if by_agent else DynoKinetoTask(target, config, wait_s)
        )
        if rights and by_agent:
            rights = replace(rights, ptrace=uid == 0 or self._owners_attach)
        self._captures.take(uid)
        controls = self._running[pid] = TaskControls(pid)

        def tell(callback: Callable[..., None], *arguments: object) -> None:
            with suppress(RuntimeError):  # the collector is shutting down
                self._loop.call_soon_threadsafe(callback, *arguments)

        def settle(outcome: Failure | None) -> None:
            if not started.done():
                started.set_result(outcome)

        def finish(outcome: Failure | CaptureInfo | None) -> None:
            del self._running[pid]
            self._captures.give_back(uid)
            if started.done():
                self._record(pid, outcome)
            settle(outcome if isinstance(outcome, Failure) else None)

        def work() -> None:
            outcome: Failure | CaptureInfo | None = None
            try:
                with closing(run_as(rights, task, controls)) as items:
                    for item in items:
                        outcome = item if isinstance(item, CaptureInfo) else None
                        tell(settle, None)
            except GputopError as error:
                outcome = error.failure
            except Exception as error:
                outcome = make_failure("internal_error", cause=repr(error))
            tell(finish, outcome)

        try:
            start_daemon_thread(work, "dyno")
        except GputopError as error:
            finish(error.failure)
        return started

    def _record(self, pid: int, outcome: Failure | CaptureInfo | None) -> None:
        """Every user sees the events, so they get the code, and only the log has paths."""
        if isinstance(outcome, Failure):
            self._log(f"dyno: {outcome.code}: {outcome.message} {' '.join(outcome.fix.split())}")
            self._sampler.note("capture", f"dyno's trace of {pid} failed: {outcome.code}.", pid)
        elif outcome:
            self._log(f"dyno: process {pid} has written its trace")
            at = outcome.start_ns / SECOND
            self._sampler.note("capture", f"Process {pid} was traced for dyno.", pid, at)
        else:
            self._log(f"dyno: the request to process {pid} is followed no further")

    async def close(self) -> None:
        for controls in self._running.values():
            controls.cancelled.set()
        deadline = time.monotonic() + _CLOSE_TIMEOUT_S
        while self._running and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
