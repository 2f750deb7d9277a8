"""Answers a client's questions: the history, an environment, a signal."""

import dataclasses

from gputop.model.failure import GputopError
from gputop.model.rights import Rights, check_owner
from gputop.service import protocol
from gputop.service.sampler import Sampler
from gputop.service.tasks import Control
from gputop.service.worker import Controls, run_as
from gputop.sources.probe import Probe

_PATIENCE_S = 3.0
_WORKER_START_S = 7.0


async def _control(task: Control, rights: Rights | None) -> protocol.Answer:
    # Reading an environment blocks while the process is stuck in the driver.
    probe: Probe[list[protocol.Answer]] = Probe("control")
    controls, patience_s = Controls(), _PATIENCE_S + _WORKER_START_S * bool(rights)
    try:
        answers = await probe.ask(lambda: list(run_as(rights, task, controls)), patience_s)
    finally:
        controls.cancelled.set()
        probe.close()
    if not answers:
        raise GputopError("process_stuck", pid=task.question.pid)
    return answers[0]


async def answer(
    question: protocol.Question, sampler: Sampler, rights: Rights | None = None
) -> protocol.Answer:
    """`rights` are those of a guest who asks."""
    if isinstance(question, protocol.AskHistory):
        return protocol.Answer(question.id, tracks=sampler.history.packed())
    signal = question.signal if isinstance(question, protocol.SendSignal) else None
    try:
        if sampler.latest and sampler.latest.recording:
            raise GputopError("only_recorded", pid=question.pid)
        if signal is not None and signal not in protocol.SIGNALS:
            raise GputopError(
                "bad_request", cause=f"a signal is one of {', '.join(protocol.SIGNALS)}"
            )
        if rights:
            check_owner(rights.uid, question.pid, "signal" if signal else "read the environment of")
            rights = dataclasses.replace(rights, ptrace=False)
        reply = await _control(Control(question), rights)
    except GputopError as error:
        return protocol.Answer(question.id, error.failure)
    if signal:
        sampler.note("signal", f"Process {question.pid} was sent SIG{signal}.", question.pid)
    return reply
