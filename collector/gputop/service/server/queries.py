"""Answers a client's queries: the past, the time, an environment, a signal, a diagnosis."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import GputopError
from gputop.history.events import EventLog
from gputop.history.series import History
from gputop.linux.blocking import run_in_daemon_thread
from gputop.linux.privileges import UserRights, check_owner
from gputop.model.evidence import HostEvidence
from gputop.model.snapshot import Snapshot
from gputop.service import protocol
from gputop.service.server.past import StoredPast
from gputop.service.server.sampler import Sampler
from gputop.service.server.users import ClientUser

if TYPE_CHECKING:
    from gputop.service.workers.launch import QueryTask

GatherEvidence = Callable[[protocol.GetDiagnosis, Snapshot], Awaitable[HostEvidence]]

_QUERY_TIMEOUT_S = 3.0
_WORKER_START_TIMEOUT_S = 7.0


async def _run_task(task: "QueryTask", rights: UserRights | None) -> protocol.Answer:
    """Run a task on a thread, since reading a process that is stuck in the driver blocks."""
    from gputop.service.workers.launch import TaskControls, run_as

    controls = TaskControls()
    timeout_s = _QUERY_TIMEOUT_S + task.extra_time_s + (_WORKER_START_TIMEOUT_S if rights else 0)
    future = run_in_daemon_thread(lambda: list(run_as(rights, task, controls)))
    try:
        await asyncio.wait([future], timeout=timeout_s)
    finally:
        controls.cancelled.set()
    if not (future.done() and future.result()):
        raise GputopError("process_stuck", pid=task.pid)
    return future.result()[0]


async def _run_as_asker(
    query: protocol.GetEnvironment | protocol.SendSignal, user: ClientUser | None, action: str
) -> protocol.Answer:
    from gputop.service.workers.tasks import ProcessControlTask  # loads the code of captures

    task = ProcessControlTask(query.id, query.pid, query)
    if user is None:
        return await _run_task(task, None)
    check_owner(user.rights.uid, query.pid, action)
    with user.policy.queries.hold(user.rights.uid):
        return await _run_task(task, dataclasses.replace(user.rights, ptrace=False))


async def _gather_as_asker(
    query: protocol.GetDiagnosis, snapshot: Snapshot, user: ClientUser | None
) -> HostEvidence:
    from gputop.service.workers.diagnose_task import DiagnoseTask

    # With no right to ptrace but the user's own, the kernel decides whose stacks they see.
    rights = dataclasses.replace(user.rights, ptrace=False) if user else None
    task = DiagnoseTask(query.id, next(iter(query.pids), 0), query, snapshot)
    return (await _run_task(task, rights)).evidence or HostEvidence()


class QueryHandler:
    """Answers queries. Those about a process run with the rights of the user who asks."""

    def __init__(
        self,
        sampler: Sampler,
        history: History,
        event_log: EventLog,
        past: StoredPast,
        gather: GatherEvidence | None = None,
    ) -> None:
        self._sampler = sampler
        self._history = history
        self._event_log = event_log
        self._past = past
        self._gather = gather
        self._filling: asyncio.Task[None] | None = None

    async def answer(self, query: protocol.Query, user: ClientUser | None) -> protocol.Answer:
        """Return the answer, which holds any failure."""
        try:
            match query:
                case protocol.GetHistory():
                    self._filling = self._filling or asyncio.create_task(self._fill_history())
                    await asyncio.shield(self._filling)
                    return protocol.Answer(query.id, tracks=self._history.pack())
                case protocol.GetPast():
                    return await self._past.answer(query, user)
                case protocol.GetClock():
                    return protocol.Answer(query.id, time_ns=time.time_ns())
                case protocol.GetDiagnosis():
                    return await self._diagnose(query, user)
                case _ if self._sampler.latest and self._sampler.latest.recording:
                    raise GputopError("only_recorded", pid=query.pid)
                case protocol.SendSignal():
                    return await self._send_signal(query, user)
                case _:
                    return await _run_as_asker(query, user, "read the environment of")
        except Exception as error:  # the client must hear of it, not wait for ever
            return protocol.Answer(query.id, failure_from_exception(error))

    async def _fill_history(self) -> None:
        self._history.prepend(await self._past.read_tracks())

    async def _send_signal(
        self, query: protocol.SendSignal, user: ClientUser | None
    ) -> protocol.Answer:
        if query.signal not in protocol.SIGNALS:
            cause = f"a signal is one of {', '.join(protocol.SIGNALS)}"
            raise GputopError("bad_request", cause=cause)
        answer = await _run_as_asker(query, user, "signal")
        message = f"Process {query.pid} was sent SIG{query.signal}."
        self._sampler.publish_event("signal", message, query.pid)
        return answer

    async def _diagnose(
        self, query: protocol.GetDiagnosis, user: ClientUser | None
    ) -> protocol.Answer:
        from gputop.service.server.diagnosis import diagnose

        gather = self._gather or partial(_gather_as_asker, user=user)
        with user.policy.diagnoses.hold(user.rights.uid) if user else nullcontext():
            evidence = await diagnose(
                query, user, self._sampler, self._event_log, self._past, gather
            )
        return protocol.Answer(query.id, evidence=evidence)
