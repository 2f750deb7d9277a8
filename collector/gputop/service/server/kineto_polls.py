"""Keeps a station for `gputop serve`, whenever Kineto's name is free."""

import asyncio
import errno
from collections.abc import Callable

from gputop.base.text import safe_text
from gputop.errors.failure import Failure, make_failure
from gputop.profiler.kineto.address import KinetoAddress
from gputop.profiler.kineto.poll_server import PollServer
from gputop.profiler.kineto.registry import Poller

_RETRY_INTERVAL_S = 2.0


class PollServerSupervisor:
    def __init__(self, place: KinetoAddress, log: Callable[[str], None]) -> None:
        self._place, self._log = place, log
        self._station: PollServer | None = None
        self.trouble: Failure | None = None  # why there is no station

    def pollers(self) -> list[Poller]:
        return self._station.registry.pollers() if self._station else []

    def has_request(self, pid: int) -> bool:
        return bool(self._station and self._station.registry.has_request(pid))

    def _try(self) -> None:
        before = self.trouble
        try:
            self._station, self.trouble = PollServer(self._place), None
        except OSError as error:
            self._station = None
            if error.errno == errno.EADDRINUSE:
                holder = "Another program, dynolog or a gputop,"
                self.trouble = make_failure("kineto_name_taken", holder=holder, place=self._place)
            else:
                cause = error.strerror or error
                self.trouble = make_failure("kineto_no_socket", place=self._place, cause=cause)
            if self.trouble != before:
                self._log(f"{self.trouble.message} {self.trouble.fix}")
        else:
            if before:
                self._log(f"answering PyTorch at {safe_text(str(self._place))} now")

    async def run(self) -> None:
        try:
            while True:
                if not (self._station and self._station.running):
                    self._try()
                await asyncio.sleep(_RETRY_INTERVAL_S)
        finally:
            if self._station:
                self._station.close()
