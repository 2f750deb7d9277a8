"""What the collector accepts from a worker, which is its user's."""

import logging
import os
import pickle

import pytest

from gputop.errors.failure import GputopError, make_failure
from gputop.model.capture import CaptureInfo, CaptureStage
from gputop.service import protocol
from gputop.service.workers import launch, main, tasks

REQUEST_ID, PID = 3, os.getpid()
CAPTURE = tasks.LiveTask(REQUEST_ID, PID, None, 1, tasks.CaptureBackend())
DIAGNOSE = tasks.StuckJobTask(REQUEST_ID, PID, siblings=False)


def done(pid):
    return protocol.CaptureDone(REQUEST_ID, PID, CaptureInfo(pid=pid, start_ns=0, end_ns=1))


def replies(task, *messages):
    """Return what the collector makes of a worker that sends these messages, or these bytes."""
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.writelines(m if isinstance(m, bytes) else protocol.encode_frame(m) for m in messages)
    with open(reading, "rb", buffering=0) as pipe, open(os.devnull, "wb") as commands:
        pipes = launch._WorkerPipes(commands, pipe, launch.TaskControls())
        return list(launch._read_replies(pipes, task, None))


def test_its_own_messages_pass_and_its_log_goes_only_to_ours(caplog):
    caplog.set_level(logging.DEBUG, "gputop")
    own = [protocol.StageChanged(REQUEST_ID, PID, CaptureStage.RECORDING), done(PID)]
    assert replies(CAPTURE, launch.WorkerLogLine("a\x1b[2J"), *own) == own
    assert f"The worker for process {PID}: a\\x1b[2J" in caplog.messages


def test_its_failure_is_raised():
    with pytest.raises(GputopError, match="There is no process 7"):
        replies(CAPTURE, protocol.Refused(make_failure("no_such_process", pid=7)))


def test_it_says_that_memory_ran_out(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(main, "_send", (sent := []).append)
    monkeypatch.setattr(tasks.LiveTask, "record", exhausted)
    main._run_task(CAPTURE, launch.TaskControls())
    assert [message.error.code for message in sent] == ["out_of_memory"]


def test_a_bad_log_call_does_not_end_its_task():
    main._CollectorLogHandler().handle(logging.makeLogRecord({"msg": "%d", "args": (None,)}))


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (CAPTURE, protocol.StageChanged(REQUEST_ID + 1, PID, CaptureStage.RECORDING)),
        (CAPTURE, protocol.TraceFilePart(REQUEST_ID, PID + 1, b"")),
        (CAPTURE, done(PID + 1)),
        (CAPTURE, protocol.CaptureFailed(REQUEST_ID, PID, make_failure("out_of_memory"))),
        (CAPTURE, protocol.Answer(REQUEST_ID)),
        (CAPTURE, protocol.make_hello()),
        (CAPTURE, launch.ArrivedAtBarrier()),
        (CAPTURE, protocol.LENGTH_HEADER.pack(len(body := pickle.dumps(done(PID)))) + body),
        (DIAGNOSE, protocol.Answer(REQUEST_ID + 1)),
        (DIAGNOSE, done(PID)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_cannot_speak_for_another_process_or_request(task, message):
    with pytest.raises(ValueError, match=r"not its task's|missing required field"):
        replies(task, message)
