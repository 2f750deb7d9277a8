"""Tracks the processes that poll and the requests for them, and decides each poll's reply."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from gputop.base import monotonic
from gputop.errors.failure import GputopError
from gputop.linux.privileges import check_owner, read_rights
from gputop.linux.procfs import is_running, process_age_s, read_stat
from gputop.profiler.kineto.address import PollStatus, TraceRequest
from gputop.profiler.kineto.config import START_TIME_KEY, KinetoConfig, parse_config
from gputop.profiler.kineto.server import wire
from gputop.profiler.kineto.server.poll_socket import Sender

logger = logging.getLogger(__name__)

StatusCallback = Callable[[PollStatus], None]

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
    last_poll_s: float
    interval_s: int = _DEFAULT_POLL_INTERVAL_S
    delivered_s: float | None = None  # when it took a request that it may still be working on
    starts_at_s: float = 0.0  # when that starts (inf: at some step); until then it may say idle
    deadline_s: float = 0.0  # when that should be over

    def status(self, config: str | None = None) -> PollStatus:
        polled_s = monotonic.to_wall(self.last_poll_s)
        ours = self.delivered_s is not None
        return PollStatus(time_s=polled_s, busy=self.poll.busy, ours=ours, config=config)


@dataclass
class _OpenRequest:
    request: TraceRequest
    send_status: StatusCallback
    polls_to_skip: int
    delivered: bool = False


class PollerRegistry:
    """The poll server's state. Other threads may call only `pollers` and `has_request`."""

    def __init__(self, reply: Callable[[Sender, bytes], bool]) -> None:
        self._reply = reply
        self._pollers: dict[int, Poller] = {}
        self._requests: dict[int, _OpenRequest] = {}

    def pollers(self) -> list[Poller]:
        return [poller for poller in self._pollers.copy().values() if _is_alive(poller)]

    def has_request(self, pid: int) -> bool:
        return pid in self._requests

    def drop_stale(self) -> None:
        """Forget the processes that have ended or stopped polling."""
        oldest = monotonic.now() - _POLLER_TIMEOUT_S
        self._pollers = {p.pid: p for p in self.pollers() if p.last_poll_s > oldest}

    def add_request(self, request: TraceRequest, uid: int, send_status: StatusCallback) -> int:
        """Queue a user's request, and return the pid by which to remove it. Raises GputopError."""
        stats = ((pid, read_stat(pid)) for pid in request.pids[:32])
        pid = next((p for p, stat in stats if stat and stat.start_ticks == request.start_ticks), 0)
        if not pid:
            raise GputopError("no_such_process", pid=request.pids[0] if request.pids else 0)
        check_owner(uid, pid, "capture")
        read_rights(pid, "capture")  # refuses a privileged process
        if pid in self._requests:
            raise GputopError("capture_running", pid=pid)
        self._requests[pid] = _OpenRequest(request, send_status, int(request.after_silence))
        poller = self._pollers.get(pid)
        send_status(poller.status() if poller and _is_alive(poller) else PollStatus())
        return pid

    def remove_request(self, pid: int, finished: bool) -> None:
        if not (self._requests.pop(pid).delivered and (poller := self._pollers.get(pid))):
            return
        if poller.starts_at_s == math.inf:
            poller.starts_at_s = 0.0
        if finished:
            poller.delivered_s = None
            poller.poll = poller.poll._replace(busy=False)

    def handle_datagram(self, datagram: bytes, sender: Sender) -> None:
        try:
            poll = wire.decode(datagram)
        except ValueError as error:
            logger.debug("Ignored a datagram from %d: %s", sender.pid, error)
            return
        if isinstance(poll, wire.GpuRegistration):
            self._reply(sender, wire.encode_registration_reply())
            return
        if not (stat := read_stat(sender.pid)):
            self._answer(sender, "")  # it is outside our container, and cannot be traced from here
            return
        poller = self._pollers.get(sender.pid)
        sent_s = monotonic.from_wall(sender.sent_s)
        importing = False  # its first poll may come during `import torch`, and gets no request
        if poller and poller.start_ticks == stat.start_ticks:
            gap_s = sent_s - poller.last_poll_s
            if 0 <= gap_s < _DUPLICATE_POLL_S:
                return  # it gave up on the last poll, and will read that one's reply now
            poller.poll = poll
            poller.last_poll_s = sent_s
            poller.interval_s = round(gap_s)
        elif sum(p.uid == sender.uid for p in self._pollers.values()) < MAX_POLLERS_PER_USER:
            poller = Poller(sender.pid, stat.start_ticks, sender.uid, poll, sent_s)
            self._pollers[sender.pid] = poller
            importing = process_age_s(stat) < _MAX_IMPORT_S
        else:
            logger.debug("Ignored a poll from %d: its user has too many pollers", sender.pid)
            return
        if poller.delivered_s:
            if poll.busy:
                poller.starts_at_s = 0.0
            must_start_s = max(poller.delivered_s, poller.starts_at_s) + _START_TIMEOUT_S
            if poller.last_poll_s > (poller.deadline_s if poll.busy else must_start_s):
                poller.delivered_s = None
        self._serve(poller, sender, importing)

    def _serve(self, poller: Poller, sender: Sender, importing: bool) -> None:
        pending = self._requests.get(poller.pid)
        if not pending or pending.request.start_ticks != poller.start_ticks:
            self._answer(sender, "")
            return
        config = None
        if pending.polls_to_skip:
            pending.polls_to_skip -= 1
        elif pending.delivered or poller.poll.busy or importing or not pending.request.config:
            self._answer(sender, "")
        else:
            text = _config_with_start_time(pending.request, poller.interval_s)
            if self._answer(sender, text):
                config = text
                pending.delivered = True
                poller.delivered_s = poller.last_poll_s
                poller.starts_at_s, poller.deadline_s = _start_and_deadline_s(parse_config(text))
        pending.send_status(poller.status(config))

    def _answer(self, sender: Sender, config: str) -> bool:
        # The kernel stamps a datagram only by the wall clock.
        if time.time() - sender.sent_s >= _REPLY_TIMEOUT_S:
            logger.debug("Too late to answer a poll from %d", sender.pid)
            return False
        return self._reply(sender, wire.encode_config_reply(config))


def _is_alive(poller: Poller) -> bool:
    return is_running(poller.pid, poller.start_ticks)


def _start_and_deadline_s(config: KinetoConfig) -> tuple[float, float]:
    start_s = math.inf if config.by_iterations else monotonic.from_wall(config.start_s(time.time()))
    return start_s, start_s + config.duration_s + _WRITE_TIMEOUT_S


def _config_with_start_time(request: TraceRequest, interval_s: int) -> str:
    if request.lead_s is None:
        return request.config
    starts = [time.time() + request.lead_s, request.not_before_s]
    if request.together_s:
        all_polled_s = request.together_s + min(interval_s, _DEFAULT_POLL_INTERVAL_S) + 1
        starts.append(all_polled_s + request.lead_s)
    return f"{request.config.rstrip()}\n{START_TIME_KEY}={max(starts) * 1000:.0f}\n"
