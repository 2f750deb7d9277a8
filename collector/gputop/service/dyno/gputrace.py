"""`dyno gputrace`: matches jobs as dynolog does, and names only those that will write a file."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from typing import Any

from gputop.capture.kineto.config import (
    LOG_FILE,
    START_TIME,
    USUAL_WARM_UP_S,
    WARM_UP,
    Config,
    file_of,
    parse,
)
from gputop.capture.kineto.registry import Poller
from gputop.model import pytorch
from gputop.model.capture import EXIT_RISK, PROFILER_RISK, STOP_RISK, CaptureInfo, Target
from gputop.model.daemon import on_daemon_thread, start_daemon_thread
from gputop.model.failure import Failure, GputopError, failure
from gputop.model.rights import check_owner
from gputop.model.units import SECOND
from gputop.service.dyno.wire import Trace
from gputop.service.guests import Quota
from gputop.service.kineto_post import KinetoPost
from gputop.service.sampler import Sampler
from gputop.service.tasks import ForDyno, as_owner
from gputop.service.worker import Controls, run_as

_WAIT_S, _STEPS_WAIT_S = 60.0, 3600.0  # a request may be rounded up to the thousandth step
_BUSY = ("kineto_own_profiler", "kineto_stalled", "capture_running")
_PATIENCE_S, _LEAVE_S = 15.0, 1.0
_SPINNING = (
    "A memory snapshot leaves a thread of the job spinning until the job ends. gputop does not "
    "follow it, and a CPU-only job writes none."
)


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
        self, post: KinetoPost, sampler: Sampler, captures: Quota, log: Callable[[str], None]
    ) -> None:
        self._post, self._sampler, self._captures, self._log = post, sampler, captures, log
        self._loop = asyncio.get_running_loop()
        self._running: dict[int, Controls] = {}
        self._roles: dict[int, asyncio.Future[str | None]] = {}

    async def answer(self, request: Trace, uid: int) -> dict[str, object]:
        try:
            config = parse(request.config)
        except ValueError as error:
            return trace_reply([], {None: failure("bad_request", cause=error)})
        problems: dict[int | None, Failure] = {}
        started: dict[int, asyncio.Future[Failure | None]] = {}
        pollers = {p.pid: p for p in self._post.pollers() if _matches(request, p, uid)}
        roles = {pid: self._role_of(pid) for pid, p in pollers.items() if uid in (0, p.uid)}
        await _patiently(roles.values())
        for pid, poller in sorted(pollers.items()):
            try:
                for user in (uid, os.geteuid()):
                    check_owner(user, pid, "capture")
                if pid not in roles or not roles[pid].done():
                    raise GputopError("process_stuck", pid=pid)
                if roles[pid].result() is None:
                    self._admit(request, config, poller, len(started))
                    started[pid] = self._start(poller, _for_job(config, poller), uid)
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
        warning = (
            _SPINNING if config.memory_snapshot else f"{STOP_RISK} {EXIT_RISK} {PROFILER_RISK}"
        )
        return trace_reply(pids, problems, warning if pids else None)

    def _role_of(self, pid: int) -> "asyncio.Future[str | None]":
        """Reading a command line blocks while its process is stuck in the driver."""
        self._roles = {pid: role for pid, role in self._roles.items() if not role.done()}
        if pid not in self._roles:
            self._roles[pid] = on_daemon_thread(lambda: pytorch.side_role(pid))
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

    def _start(self, poller: Poller, config: Config, uid: int) -> "asyncio.Future[Failure | None]":
        """Resolves once the request stands, or with the reason why it cannot."""
        pid, started = poller.pid, self._loop.create_future()
        wait_s = _STEPS_WAIT_S if config.by_iterations else _WAIT_S
        task = ForDyno(Target(pid, poller.start_ticks), config, wait_s)
        rights = as_owner(pid)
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
