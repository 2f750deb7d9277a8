from gputop.history.events import MAX_LOG_EVENTS, EventLog
from gputop.model.snapshot import Event


def test_routine_events_do_not_push_out_an_error():
    log = EventLog()
    log.add([Event(0, "xid", "error", "")])
    log.add(Event(n, "capture", "info", "") for n in range(3 * MAX_LOG_EVENTS))
    assert (len(log.after()), log.after()[0].kind) == (MAX_LOG_EVENTS, "xid")
    assert [event.time for event in log.after(log.count - 2)] == [2998, 2999]
