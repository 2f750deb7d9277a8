"""Answers a collector's clients from the stored history, with only what each user may see."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from gputop.base import monotonic
from gputop.errors.failure import GputopError
from gputop.history.series import PackedTrack
from gputop.linux.blocking import run_in_daemon_thread
from gputop.model.past import Account, Moment, Usage
from gputop.model.snapshot import Event, Process, Snapshot
from gputop.service import protocol
from gputop.service.server.users import ClientUser

# SQLite loads only if there is a history, and somebody asks.
if TYPE_CHECKING:
    from gputop.history.answers.processes import Standstill
    from gputop.history.store.reader import HistoryReader

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ANSWER_TIMEOUT_S = 30.0
_EXTRA_TIMEOUT_S = 1.5  # for what a live answer can do without


class StoredPast:
    """Reads the history at `path`, each time on a thread of its own."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    async def answer(self, query: protocol.GetPast, user: ClientUser | None) -> protocol.Answer:
        """Raises GputopError."""
        from gputop.history.answers.ask import answer

        if self._path is None:
            raise GputopError("no_history", others="")
        ask = partial(answer, self._path, query.question)
        if user:
            ask = partial(ask, partial(user.policy.redact, uid=user.rights.uid))
        with user.policy.questions.hold(user.rights.uid) if user else nullcontext():
            done, _ = await asyncio.wait([run_in_daemon_thread(ask)], timeout=_ANSWER_TIMEOUT_S)
        if not done:
            raise GputopError("history_unreadable", path=self._path, cause="its disk is too slow")
        found, tracks = done.pop().result()
        return protocol.Answer(
            query.id,
            tracks=tracks,
            account=found if isinstance(found, Account) else None,
            usage=found if isinstance(found, Usage) else None,
            moment=found if isinstance(found, Moment) else None,
        )

    async def _read_if_quick(self, read: "Callable[[HistoryReader], T]") -> T | None:
        def work() -> T | None:
            try:
                if not (self._path and self._path.exists()):
                    return None
                from gputop.history.store.reader import read_history

                with read_history(self._path) as reader:
                    return read(reader)
            except Exception:  # the live answer must not fail with it
                logger.debug("Cannot read the history", exc_info=True)
                return None

        if self._path is None:
            return None
        done, _ = await asyncio.wait([run_in_daemon_thread(work)], timeout=_EXTRA_TIMEOUT_S)
        return done.pop().result() if done else None

    async def read_tracks(self) -> list[PackedTrack]:
        """Return the series that end with the latest stored sample, by our steady clock."""

        def read(reader: "HistoryReader") -> list[PackedTrack]:
            from gputop.history.answers.moment import read_latest_tracks

            return read_latest_tracks(reader, time.time(), monotonic.from_wall(0))

        return await self._read_if_quick(read) or []

    async def find_ends(self, pids: Collection[int], recent_since: float) -> list[Event]:
        def read(reader: "HistoryReader") -> list[Event]:
            from gputop.history.answers.processes import find_ends

            return find_ends(reader, pids, recent_since)

        return await self._read_if_quick(read) or []

    async def find_standstills(
        self, now: Snapshot, processes: Sequence[Process]
    ) -> "dict[int, Standstill]":
        def read(reader: "HistoryReader") -> "dict[int, Standstill]":
            from gputop.history.answers.processes import find_standstills

            return find_standstills(reader, now.time, processes)

        return (await self._read_if_quick(read) if processes else None) or {}

    def close(self) -> None:
        """Nothing is held open between questions."""
