"""Puts a question about the past to a file, to this host's collector or to other hosts."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec.structs import replace

from gputop.cli.options.fleet import FleetOptions
from gputop.cli.output.console import print_failure
from gputop.errors.failure import Failure, GputopError
from gputop.history.store.location import STATE_DIR_ENV, history_path
from gputop.model.past import Account, Moment, PeriodQuestion, Question, Usage
from gputop.service.sample_once import is_collector_absent

if TYPE_CHECKING:
    from gputop.service.client import Client

Answer = TypeVar("Answer", Account, Usage, Moment)


def _read_file(path: Path, question: Question, kind: type[Answer], is_own: bool) -> Answer:
    """Our own collector stores only safe text, but anybody may have written another file."""
    from gputop.formats.untrusted import decode_untrusted
    from gputop.history.answers.ask import answer

    found, _ = answer(path, question)
    if is_own and isinstance(found, kind):
        return found
    try:
        return decode_untrusted(msgspec.json.encode(found), kind)
    except ValueError as error:
        raise GputopError("history_damaged", path=path, cause=error) from None


async def _ask_client(client: "Client | Failure", question: Question, kind: type[Answer]) -> Answer:
    if isinstance(client, Failure):
        raise GputopError(client)
    return (await client.ask_past(question, kind))[0]


async def _ask_collector(
    socket: Path | None, demo: bool, question: Question, kind: type[Answer]
) -> Answer:
    from gputop.model.sampling import SamplingOptions
    from gputop.service.client import connect

    sampling = SamplingOptions(dcgm="off", history=False)
    async with connect(socket, demo=demo, sampling=sampling, warn=print_failure) as client:
        return await _ask_client(client, question, kind)


async def _ask_fleet(
    options: FleetOptions, question: Question, kind: type[Answer]
) -> tuple[list[Answer], list[Failure]]:
    import asyncio

    from gputop.fleet.fleet import Fleet
    from gputop.fleet.host import RemoteHost, WatchOptions

    async def ask(host: RemoteHost) -> Answer | Failure:
        own = question
        if isinstance(question, PeriodQuestion):
            own = replace(question, slurm_job=host.target.job)
        try:
            return await _ask_client(host.client_or_failure, own, kind)
        except GputopError as error:
            where = f"On {host.target.host}: " if host.client else ""
            return replace(error.failure, message=where + error.failure.message)

    async with Fleet(options.select_hosts(), WatchOptions()) as fleet:
        results = await asyncio.gather(*map(ask, await fleet.wait_for_hosts()))
    failures = [each for each in results if isinstance(each, Failure)]
    return [each for each in results if not isinstance(each, Failure)], failures


def _find_own_file() -> Path | None:
    """Return the user's own history, unless a collector is to be asked. Root's is private."""
    is_named = STATE_DIR_ENV in os.environ and os.access(history_path(), os.R_OK)
    return history_path() if is_named or is_collector_absent() else None


def ask_hosts(
    question: Question,
    kind: type[Answer],
    socket: Path | None,
    fleet: FleetOptions | None,
    demo: bool,
    file: Path | None = None,
) -> tuple[list[Answer], list[Failure]]:
    """Return each host's answer, and the failures, which are printed. Raises if none answers."""
    if file and not file.is_file():
        raise GputopError("no_such_history", path=file)
    if path := file or (None if socket or fleet or demo else _find_own_file()):
        return [_read_file(path, question, kind, is_own=not file)], []
    import asyncio

    if not fleet:
        return [asyncio.run(_ask_collector(socket, demo, question, kind))], []
    answers, failures = asyncio.run(_ask_fleet(fleet, question, kind))
    for failure in failures if answers else failures[:-1]:
        print_failure(failure)
    if not answers:
        raise GputopError(failures[-1])
    return answers, failures
