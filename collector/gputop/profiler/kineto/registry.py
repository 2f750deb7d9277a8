"""The processes that poll, and what each poll is answered."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from gputop.base import monotonic
from gputop.errors.failure import GputopError
from gputop.linux.privileges import check_owner, read_rights
from gputop.linux.procfs import process_age_s, read_stat
from gputop.profiler.kineto import wire
from gputop.profiler.kineto.address import PollStatus, TraceRequest
from gputop.profiler.kineto.config import START_TIME_KEY, KinetoConfig, parse_config
from gputop.profiler.kineto.datagrams import Sender

StatusCallback = Callable[[PollStatus], None]
ReplyCallback = Callable[[Sender, bytes], bool]

MAX_POLLERS_PER_USER = 1024
_REPLY_TIMEOUT_S = 0.04  # Kineto waits no longer, and would read a later reply at its next poll
_DUPLICATE_POLL_S = 0.02
_MAX_IMPORT_S = 30.0
_DEFAULT_POLL_INTERVAL_S = 5
_POLLER_TIMEOUT_S = 60.0
_START_TIMEOUT_S, _WRITE_TIMEOUT_S = 3.0, 30.0


@dataclass
class Poller:
    """A process that polls. Its times are of the monotonic clock."""

    pid: int
    start_ticks: int
    uid: int
    poll: wire.Poll
    time_s: float
    interval_s: int = _DEFAULT_POLL_INTERVAL_S
    delivered_s: float | None = None  # when it took an order that it may still be at work on
    due_s: float = 0.0  # by when that should be over
    waits_s: float = 0.0  # until when it may say idle, since its order's start has not come

    def status(self, config: str | None = None) -> PollStatus:
        ours, polled_s = self.delivered_s is not None, monotonic.to_wall(self.time_s)
        return PollStatus(polled_s, self.poll.busy, ours, config)


@dataclass
class _OpenRequest:
    order: TraceRequest
    tell: StatusCallback
    polls_to_pass: int
    delivered: bool = False


class PollerRegistry:
    """Only `pollers` and `is_ordered` may be called from another thread."""

    def __init__(self, reply: ReplyCallback) -> None:
        self._reply = reply
        self._pollers: dict[int, Poller] = {}
        self._orders: dict[int, _OpenRequest] = {}

    def pollers(self) -> list[Poller]:
        return [poller for poller in self._pollers.copy().values() if _is_alive(poller)]

    def has_request(self, pid: int) -> bool:
        return pid in self._orders

    def sweep(self) -> None:
        oldest = monotonic.now() - _POLLER_TIMEOUT_S
        self._pollers = {p.pid: p for p in self.pollers() if p.time_s > oldest}

    def place(self, order: TraceRequest, uid: int, tell: StatusCallback) -> int:
        """Gives the pid by which to withdraw it. Raises GputopError."""
        stats = ((pid, read_stat(pid)) for pid in order.pids[:32])
        pid = next((p for p, stat in stats if stat and stat.start_ticks == order.start_ticks), 0)
        if not pid:
            raise GputopError("no_such_process", pid=order.pids[0] if order.pids else 0)
        check_owner(uid, pid, "capture")
        read_rights(pid, "capture")
        if pid in self._orders:
            raise GputopError("capture_running", pid=pid)
        self._orders[pid] = _OpenRequest(order, tell, int(order.after_silence))
        poller = self._pollers.get(pid)
        tell(poller.status() if poller and _is_alive(poller) else PollStatus())
        return pid

    def withdraw(self, pid: int, settled: bool) -> None:
        if not (self._orders.pop(pid).delivered and (poller := self._pollers.get(pid))):
            return
        if poller.waits_s == math.inf:
            poller.waits_s = 0.0
        if settled:
            poller.delivered_s, poller.poll = None, poller.poll._replace(busy=False)

    def handle_datagram(self, datagram: bytes, sender: Sender) -> None:
        try:
            poll = wire.decode(datagram)
        except ValueError:
            return
        if isinstance(poll, wire.GpuRegistration):
            self._reply(sender, wire.encode_registration_reply())
            return
        if not (stat := read_stat(sender.pid)):
            self._answer(sender, "")  # it is outside our container, and cannot be traced from here
            return
        poller, sent_s = self._pollers.get(sender.pid), monotonic.from_wall(sender.sent_s)
        if poller and poller.start_ticks == stat.start_ticks:
            gap_s, importing = sent_s - poller.time_s, False
            if 0 <= gap_s < _DUPLICATE_POLL_S:
                return  # it gave up on the last poll, and will read that one's reply now
            poller.poll, poller.time_s, poller.interval_s = poll, sent_s, round(gap_s)
        elif sum(p.uid == sender.uid for p in self._pollers.values()) < MAX_POLLERS_PER_USER:
            poller = Poller(sender.pid, stat.start_ticks, sender.uid, poll, sent_s)
            self._pollers[sender.pid], importing = poller, process_age_s(stat) < _MAX_IMPORT_S
        else:
            return
        if poller.delivered_s:
            poller.waits_s = 0.0 if poll.busy else poller.waits_s
            idle_s = max(poller.delivered_s, poller.waits_s) + _START_TIMEOUT_S
            over_s = poller.due_s if poll.busy else idle_s
            poller.delivered_s = None if poller.time_s > over_s else poller.delivered_s
        self._serve(poller, sender, importing)

    def _serve(self, poller: Poller, sender: Sender, importing: bool) -> None:
        standing, config = self._orders.get(poller.pid), None
        if not standing or standing.order.start_ticks != poller.start_ticks:
            self._answer(sender, "")
            return
        if standing.polls_to_pass:
            standing.polls_to_pass -= 1
        elif standing.delivered or poller.poll.busy or importing or not standing.order.config:
            self._answer(sender, "")
        elif self._answer(
            sender, text := _config_with_start_time(standing.order, poller.interval_s)
        ):
            standing.delivered, poller.delivered_s, config = True, poller.time_s, text
            poller.waits_s, poller.due_s = _start_and_deadline_s(parse_config(text))
        standing.tell(poller.status(config))

    def _answer(self, sender: Sender, config: str) -> bool:
        # The kernel stamps a datagram only by the wall clock.
        in_time = time.time() - sender.sent_s < _REPLY_TIMEOUT_S
        return in_time and self._reply(sender, wire.encode_config_reply(config))


def _is_alive(poller: Poller) -> bool:
    stat = read_stat(poller.pid)
    return bool(stat and stat.start_ticks == poller.start_ticks and stat.state not in "ZX")


def _start_and_deadline_s(config: KinetoConfig) -> tuple[float, float]:
    start_s = math.inf if config.by_iterations else monotonic.from_wall(config.start_s(time.time()))
    return start_s, start_s + config.duration_s + _WRITE_TIMEOUT_S


def _config_with_start_time(order: TraceRequest, interval_s: int) -> str:
    if order.lead_s is None:
        return order.config
    starts = [time.time() + order.lead_s, order.not_before_s]
    if order.together_s:
        starts.append(
            order.together_s + min(interval_s, _DEFAULT_POLL_INTERVAL_S) + 1 + order.lead_s
        )
    return f"{order.config.rstrip()}\n{START_TIME_KEY}={max(starts) * 1000:.0f}\n"
