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
from gputop.errors.failure import Failure, GputopError, failure
from gputop.linux import pytorch
from gputop.linux.blocking import on_daemon_thread, start_daemon_thread
from gputop.linux.privileges import check_owner
from gputop.linux.process import Job
from gputop.model.capture import EXIT_RISK, MAY_STAY, CaptureInfo, Target
from gputop.profiler.kineto.config import (
    LOG_FILE,
    START_TIME,
    USUAL_WARM_UP_S,
    WARM_UP,
    Config,
    file_of,
    parse,
)
from gputop.profiler.kineto.registry import Poller
from gputop.profiler.kineto.route import needs_agent
from gputop.service.dyno.wire import Trace
from gputop.service.server.kineto_polls import KinetoPost
from gputop.service.server.sampler import Sampler
from gputop.service.server.users import Guests
from gputop.service.workers.launch import Controls, Task, run_as
from gputop.service.workers.tasks import ForDyno, ForDynoByAgent, as_owner

_WAIT_S, _STEPS_WAIT_S = 60.0, 3600.0  # a request may be rounded up to the thousandth step
_BUSY = ("kineto_own_profiler", "kineto_stalled", "capture_running")
_PATIENCE_S, _LEAVE_S = 15.0, 1.0
_SPINNING = (
    "A memory snapshot leaves a thread of the job spinning until the job ends. gputop does not "
    "follow it, and a CPU-only job writes none."
)
_BY_AGENT = (
    "Before PyTorch 2.14 a job's own trace can crash it, so gputop's agent records such a job: its "
    f"kernels and copies, and no operators. {MAY_STAY}"
)


class _Role(NamedTuple):
    runs_model: bool
    needs_agent: bool = False


def _find_role(pid: int) -> _Role:
    """Blocks while the process is stuck in the driver."""
    if pytorch.side_role(pid):
        return _Role(runs_model=False)
    try:
        return _Role(runs_model=True, needs_agent=needs_agent(Job(pid)))
    except (OSError, GputopError):  # its trace then fails with the reason
        return _Role(runs_model=True)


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
        "activityProfilersBusy": sum(each.code in _BUSY for each in problems.values()),
        "eventProfilersTriggered": [],
        "eventProfilersBusy": 0,
        "gputop": {"problems": listed, "warning": warning},
    }


async def _patiently(futures: "Collection[asyncio.Future[Any]]") -> None:
    if futures:
        await asyncio.wait(futures, timeout=_PATIENCE_S)


def _matches(request: Trace, poller: Poller, uid: int) -> bool:
    """Another user's process matches only by its own pid, and then only to be refused."""
    if uid not in (0, poller.uid) and poller.pid not in request.pids:
        return False
    named = set(request.pids) & {poller.pid, *poller.poll.pids}
    return poller.poll.job_id == request.job_id and (request.pids in ([], [0]) or bool(named))


def _for_job(config: Config, poller: Poller) -> Config:
    """A start that is too near for the usual warm-up gets a shorter one."""
    more = {"REQUEST_TRACE_ID": str(secrets.randbits(63))}
    if (start_s := config.number(START_TIME) / 1000) and not config.by_iterations:
        room_s = start_s - time.time() - 2
        if room_s < 0:
            raise GputopError("kineto_start_past", pid=poller.pid)
        more[WARM_UP] = str(max(0, min(USUAL_WARM_UP_S, int(room_s - poller.interval_s))))
    return Config(more | config.values)


class Gputrace:
    def __init__(
        self, post: KinetoPost, sampler: Sampler, guests: Guests, log: Callable[[str], None]
    ) -> None:
        self._post, self._sampler, self._log = post, sampler, log
        self._captures, self._owners_attach = guests.captures, guests.ptrace
        self._loop = asyncio.get_running_loop()
        self._running: dict[int, Controls] = {}
        self._roles: dict[int, asyncio.Future[_Role]] = {}

    async def answer(self, request: Trace, uid: int) -> dict[str, object]:
        try:
            config = parse(request.config)
        except ValueError as error:
            return trace_reply([], {None: failure("bad_request", cause=error)})
        problems: dict[int | None, Failure] = {}
        started: dict[int, asyncio.Future[Failure | None]] = {}
        by_agent: dict[int, bool] = {}
        pollers = {p.pid: p for p in self._post.pollers() if _matches(request, p, uid)}
        roles = {pid: self._role_of(pid) for pid, p in pollers.items() if uid in (0, p.uid)}
        await _patiently(roles.values())
        for pid, poller in sorted(pollers.items()):
            try:
                for user in (uid, os.geteuid()):
                    check_owner(user, pid, "capture")
                if pid not in roles or not roles[pid].done():
                    raise GputopError("process_stuck", pid=pid)
                if (role := roles[pid].result()).runs_model:
                    self._admit(request, config, poller, len(started))
                    by_agent[pid] = role.needs_agent and not config.kineto_flags
                    started[pid] = self._start(poller, _for_job(config, poller), uid, by_agent[pid])
            except GputopError as error:
                problems[pid] = error.failure
        await _patiently(started.values())
        for pid, start in started.items():
            if not start.done():
                self._running[pid].cancelled.set()
            if refusal := start.result() if start.done() else failure("process_stuck", pid=pid):
                problems[pid] = refusal
        pids = [pollers[pid].poll.pids[0] for pid in started if pid not in problems]
        if not (pids or problems):
            problems[None] = self._post.trouble or self._unmatched(request, uid)
        risk = _SPINNING if config.memory_snapshot else EXIT_RISK
        warnings = (_BY_AGENT if by_agent[pid] else risk for pid in started if pid not in problems)
        return trace_reply(pids, problems, " ".join(dict.fromkeys(warnings)) or None)

    def _role_of(self, pid: int) -> "asyncio.Future[_Role]":
        self._roles = {pid: role for pid, role in self._roles.items() if not role.done()}
        if pid not in self._roles:
            self._roles[pid] = on_daemon_thread(lambda: _find_role(pid))
        return self._roles[pid]

    def _unmatched(self, request: Trace, uid: int) -> Failure:
        own = [p for p in self._post.pollers() if uid in (0, p.uid)]
        choices = ", ".join(f"--job-id {p.poll.job_id} --pids {p.pid}" for p in own[:4])
        return failure("dyno_no_match", job=request.job_id, choices=choices or "none")

    def _admit(self, request: Trace, config: Config, poller: Poller, count: int) -> None:
        """`count` are to be traced already."""
        pid, path = poller.pid, config.values.get(LOG_FILE, "")
        if pid in self._running or self._post.is_ordered(pid):
            raise GputopError("capture_running", pid=pid)
        if poller.poll.busy:
            code = "kineto_own_profiler" if poller.ordered_s is None else "kineto_stalled"
            raise GputopError(code, pid=pid)
        if count >= request.process_limit:
            raise GputopError("dyno_over_limit", pid=pid, limit=request.process_limit)
        if count and path and file_of(path, pid) == path:
            raise GputopError("dyno_same_file", pid=pid, path=path)

    def _start(
        self, poller: Poller, config: Config, uid: int, by_agent: bool
    ) -> "asyncio.Future[Failure | None]":
        """Resolves once the request stands, or with the reason why it cannot."""
        pid, started = poller.pid, self._loop.create_future()
        wait_s = _STEPS_WAIT_S if config.by_iterations else _WAIT_S
        target, rights = Target(pid, poller.start_ticks), as_owner(pid)
        task: Task = ForDynoByAgent(target, config) if by_agent else ForDyno(target, config, wait_s)
        if rights and by_agent:
            rights = replace(rights, ptrace=uid == 0 or self._owners_attach)
        self._captures.take(uid)
        controls = self._running[pid] = Controls(pid)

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
                outcome = failure("internal_error", cause=repr(error))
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
        deadline = time.monotonic() + _LEAVE_S
        while self._running and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
