"""Answers PyTorch's polls for `gputop serve`, whenever no other program holds Kineto's address."""

import asyncio
import errno
import logging

from gputop.base.text import safe_text
from gputop.errors.failure import Failure, make_failure
from gputop.profiler.kineto.address import KinetoAddress
from gputop.profiler.kineto.server.poll_server import PollServer
from gputop.profiler.kineto.server.registry import Poller

logger = logging.getLogger(__name__)

_RETRY_INTERVAL_S = 2.0


class PollServerSupervisor:
    """Keeps a PollServer running, and tells the operator when it cannot."""

    def __init__(self, address: KinetoAddress) -> None:
        self._address = address
        self._server: PollServer | None = None
        self.failure: Failure | None = None  # why there is no server

    def pollers(self) -> list[Poller]:
        return self._server.registry.pollers() if self._server else []

    def has_request(self, pid: int) -> bool:
        return bool(self._server and self._server.registry.has_request(pid))

    def _try_start(self) -> None:
        previous = self.failure
        self._server = self.failure = None
        try:
            self._server = PollServer(self._address)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                holder = "Another program, dynolog or a gputop,"
                self.failure = make_failure("kineto_name_taken", holder=holder, place=self._address)
            else:
                cause = error.strerror or error
                self.failure = make_failure("kineto_no_socket", place=self._address, cause=cause)
            if self.failure != previous:
                logger.info("%s %s", self.failure.message, self.failure.fix)
        if previous and self._server:
            logger.info("answering PyTorch at %s now", safe_text(str(self._address)))

    async def run(self) -> None:
        """Start the server, and start it again whenever it is not running, until cancelled."""
        try:
            while True:
                if not (self._server and self._server.is_running):
                    self._try_start()
                await asyncio.sleep(_RETRY_INTERVAL_S)
        finally:
            if self._server:
                self._server.close()
