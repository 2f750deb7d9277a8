"""Answers a client's questions: the history, the time, an environment, a signal."""

import asyncio
import dataclasses
import time

from gputop.errors.failure import GputopError
from gputop.linux.blocking import run_in_daemon_thread
from gputop.linux.privileges import UserRights, check_owner
from gputop.service import protocol
from gputop.service.server.sampler import Sampler
from gputop.service.server.users import ClientUser

_QUERY_TIMEOUT_S = 3.0
_WORKER_START_TIMEOUT_S = 7.0


async def _run_process_query(
    question: protocol.AskEnvironment | protocol.SendSignal, rights: UserRights | None
) -> protocol.Answer:
    from gputop.service.workers.launch import TaskControls, run_as
    from gputop.service.workers.tasks import ProcessQueryTask  # loads the code of captures

    # Reading an environment blocks while the process is stuck in the driver.
    controls, patience_s = TaskControls(), _QUERY_TIMEOUT_S + _WORKER_START_TIMEOUT_S * bool(rights)
    asking = run_in_daemon_thread(
        lambda: list(run_as(rights, ProcessQueryTask(question), controls))
    )
    try:
        await asyncio.wait([asking], timeout=patience_s)
    finally:
        controls.cancelled.set()
    answers: list[protocol.Answer] = asking.result() if asking.done() else []
    if not answers:
        raise GputopError("process_stuck", pid=question.pid)
    return answers[0]


async def answer_query(
    question: protocol.Query, sampler: Sampler, guest: ClientUser | None = None
) -> protocol.Answer:
    if isinstance(question, protocol.AskHistory):
        return protocol.Answer(question.id, tracks=sampler.history.packed())
    if isinstance(question, protocol.AskClock):
        return protocol.Answer(question.id, time_ns=time.time_ns())
    signal = question.signal if isinstance(question, protocol.SendSignal) else None
    try:
        if sampler.latest and sampler.latest.recording:
            raise GputopError("only_recorded", pid=question.pid)
        if signal is not None and signal not in protocol.SIGNALS:
            raise GputopError(
                "bad_request", cause=f"a signal is one of {', '.join(protocol.SIGNALS)}"
            )
        if guest is None:
            reply = await _run_process_query(question, None)
        else:
            rights = dataclasses.replace(guest.rights, ptrace=False)
            check_owner(rights.uid, question.pid, "signal" if signal else "read the environment of")
            with guest.guests.questions.held(rights.uid):
                reply = await _run_process_query(question, rights)
    except GputopError as error:
        return protocol.Answer(question.id, error.failure)
    if signal:
        sampler.note("signal", f"Process {question.pid} was sent SIG{signal}.", question.pid)
    return reply
