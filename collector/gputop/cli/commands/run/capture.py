"""`gputop run --capture`: record a command's processes from their first kernel."""

import argparse
import asyncio
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gputop.base.units import SECOND
from gputop.cli.commands.capture.results import Results, output_path
from gputop.cli.commands.run.child import Child
from gputop.cli.commands.run.files import RunFiles
from gputop.cli.commands.run.main import not_run
from gputop.cli.output import note, report_error
from gputop.errors.explain import failure_of
from gputop.errors.failure import Failure, GputopError, failure
from gputop.formats.files import check_writable
from gputop.linux.sockets import CREDENTIALS
from gputop.model.capture import Captured, Target
from gputop.profiler.inject import preload
from gputop.service.client import Client, connect
from gputop.service.protocol import MOST_TARGETS

Outcomes = dict[int, Captured | Failure]

_PERSISTENT = "A persistent kernel would hang it: leave that out with --kernel REGEX."
_LONGEST_FOLDER = 70  # a socket's address holds 107 bytes
_NOTHING_TO_SEE = ("job_ended", "no_kernels", "no_such_process", "launcher", "delay_too_long")


@contextmanager
def _listening() -> Iterator[tuple[socket.socket, str]]:
    """Where each process says that it is starting CUDA. The kernel adds its pid."""
    place = None if len(os.fsencode(tempfile.gettempdir())) < _LONGEST_FOLDER else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="gputop-run-", dir=place) as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener,
    ):
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        listener.setblocking(False)
        listener.bind(path := f"{folder}/starts")
        yield listener, path


class _Recorder:
    def __init__(
        self, options: argparse.Namespace, client: Client, from_ns: int, files: RunFiles
    ) -> None:
        self._options, self._client, self._from_ns, self._files = options, client, from_ns, files
        self._captures: list[asyncio.Task[Outcomes]] = []
        self._latest: dict[int, asyncio.Task[Outcomes]] = {}
        self._from_s = time.monotonic() + (from_ns - time.time_ns()) / SECOND
        self._running = 0
        self._stop = asyncio.Event()
        self._saving = asyncio.Lock()

    def hear(self, listener: socket.socket) -> None:
        word, extras, _, _ = listener.recvmsg(1, socket.CMSG_SPACE(CREDENTIALS.size))
        pid = CREDENTIALS.unpack(extras[0][2])[0]
        capture = self._capture(pid, word == preload.HELD, self._latest.get(pid))
        self._latest[pid] = asyncio.create_task(capture)
        self._captures.append(asyncio.create_task(self._save(self._latest[pid])))

    async def _save(self, capture: "asyncio.Task[Outcomes]") -> Outcomes:
        """Save as the window closes, and off the loop, which other processes are waiting on."""
        for pid, outcome in (outcomes := await capture).items():
            if isinstance(outcome, Captured):
                async with self._saving:
                    await asyncio.to_thread(self._files.save, pid, outcome)
        return outcomes

    async def _capture(
        self, pid: int, held: bool, before_exec: "asyncio.Task[Outcomes] | None"
    ) -> Outcomes:
        if before_exec and held:
            await asyncio.wait([before_exec])
        elif before_exec and not before_exec.done():
            return {}  # that one is still waiting for the same moment
        while not held and not self._stop.is_set() and time.monotonic() < self._from_s:
            await asyncio.sleep(min(0.05, self._from_s - time.monotonic()))
        if not held and self._stop.is_set():
            return {pid: failure("delay_too_long", pid=pid)}
        if self._running >= MOST_TARGETS:
            cause = f"process {pid} is one more than the {MOST_TARGETS} that are recorded at once"
            return {pid: failure("bad_request", cause=cause)}
        self._running += 1
        try:
            options = self._options
            return await self._client.capture(
                [Target(pid)],
                options.duration,
                api=options.api,
                from_start=held,
                stop=self._stop,
                counting=options.counting,
            )
        finally:
            self._running -= 1

    async def outcomes(self) -> Outcomes:
        self._stop.set()  # for processes that outlive the command
        outcomes: Outcomes = {}
        for capture in self._captures:
            for pid, outcome in (await capture).items():
                # It may start CUDA again after an exec.
                if not isinstance(outcomes.get(pid), Captured):
                    outcomes[pid] = outcome
        return outcomes


async def _record(
    options: argparse.Namespace,
    child: Child,
    listener: socket.socket,
    from_ns: int,
    files: RunFiles,
) -> Outcomes:
    loop = asyncio.get_running_loop()
    async with connect(own=True) as client:
        recorder = _Recorder(options, client, from_ns, files)
        loop.add_reader(listener, recorder.hear, listener)
        await child.ended()
        loop.remove_reader(listener)
        with suppress(BlockingIOError):
            while True:  # a quick command may end before it has been heard
                recorder.hear(listener)
        listener.close()  # so that no later process waits for us
        return await recorder.outcomes()


def _report(options: argparse.Namespace, outcomes: Outcomes, files: RunFiles) -> int:
    if not outcomes:
        raise GputopError("cuda_not_started", command=options.program[0])
    results = Results()
    for pid, outcome in outcomes.items():
        if isinstance(outcome, Captured):
            from gputop.store.captures import trace_of  # loads numpy

            try:
                results.add(pid, trace_of(outcome), files.saved[pid])
            except MemoryError as error:
                results.add_failure(pid, failure_of(error))
        elif not (files.saved and outcome.code in _NOTHING_TO_SEE):  # launchers start CUDA too
            results.add_failure(pid, outcome)
    return results.show(options.json, options.ascii, on_stderr=True)


def run_and_capture(options: argparse.Namespace, environment: dict[str, str]) -> int:
    check_writable(output_path(options.output, os.getpid(), False), options.force)
    files = RunFiles(options.output, options.force)
    if options.counting:
        note(f"{options.counting.warning} {_PERSISTENT}")
    with _listening() as (listener, path):
        from_ns = time.time_ns() + round(options.delay * SECOND)
        variables = {preload.ANNOUNCE: path, preload.CAPTURE_FROM: str(from_ns)}
        try:
            child = Child(options.program, environment | variables)
        except OSError as error:
            return not_run(options, error)
        try:
            outcomes = asyncio.run(_record(options, child, listener, from_ns, files))
            status = _report(options, outcomes, files)
        except Exception as error:
            # A fault of ours must neither orphan the job nor hide its status.
            listener.close()
            child.wait()
            status = report_error(error, options.json)
    return child.end_alike() or status
