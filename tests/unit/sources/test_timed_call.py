import asyncio
import logging
import threading

import pytest

from gputop.sources.timed_call import TimedCall, WorkerThread, run_without_loop


@pytest.fixture(params=[asyncio.run, run_without_loop], ids=["on a loop", "without one"])
def run(request):
    return request.param


@pytest.fixture
def timed_calls():
    worker = WorkerThread("test")
    yield [TimedCall("test", worker) for _ in range(3)]
    worker.close()


def test_quick_calls_share_one_thread(run, timed_calls, monkeypatch):
    monkeypatch.setattr("gputop.sources.timed_call._QUEUE_TIMEOUT_S", 30)
    threads = {run(each.ask(threading.get_ident, 30)) for each in timed_calls}
    assert len(threads) == 1
    assert threading.get_ident() not in threads


def test_a_call_that_hangs_holds_up_no_other_and_is_not_made_again(run, timed_calls):
    released, calls = threading.Event(), []

    def hang():
        calls.append(1)
        return released.wait()

    first, second, third = timed_calls
    first.start(hang)
    second.start(hang)
    for answer in (1, 2):
        assert run(third.ask(lambda answer=answer: answer, 30)) == answer
        assert run(first.ask(hang, 0.01)) is None
    released.set()
    assert [run(each.ask(hang, 30)) for each in (first, second)] == [True, True]
    assert len(calls) == 2


def test_an_error_reaches_the_one_who_asked(run, timed_calls):
    with pytest.raises(ZeroDivisionError):
        run(timed_calls[0].ask(lambda: 1 / 0, 30))
    assert run(timed_calls[0].ask(lambda: 5, 30)) == 5


def test_the_last_call_waits_for_one_that_is_under_way(run, timed_calls):
    released, closed = threading.Event(), threading.Event()
    assert run(timed_calls[0].ask(released.wait, 0.01)) is None
    timed_calls[0].close(closed.set)
    assert run(timed_calls[1].ask(lambda: 1, 30)) == 1  # which sets the last call going
    assert not closed.wait(0.05)
    released.set()
    assert closed.wait(30)


def test_what_needs_a_loop_is_refused():
    with pytest.raises(RuntimeError, match="needs an event loop"):
        run_without_loop(asyncio.sleep(0))


def test_a_call_that_keeps_failing_is_logged_once(run, timed_calls, caplog, monkeypatch):
    def fail():
        raise OSError("no driver")

    caplog.set_level(logging.DEBUG, "gputop.sources.timed_call")
    for _ in range(3):
        with pytest.raises(OSError, match="no driver"):
            run(timed_calls[0].ask(fail, 30))
    assert caplog.messages.count("Cannot finish a timed call: OSError: no driver") == 1
