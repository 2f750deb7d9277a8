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
from gputop.cli.commands.capture.results import CaptureResults, output_path
from gputop.cli.commands.run.child import ChildProcess
from gputop.cli.commands.run.files import RunCaptureSaver
from gputop.cli.commands.run.main import report_exec_failure
from gputop.cli.output import print_note, report_exception
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.formats.files import check_writable
from gputop.linux.sockets import UCRED_STRUCT
from gputop.model.capture import CaptureTarget, RawCapture
from gputop.profiler.inject import preload
from gputop.service.client import Client, connect
from gputop.service.protocol import MAX_TARGETS

OutcomesByPid = dict[int, RawCapture | Failure]

_PERSISTENT_KERNEL_WARNING = (
    "A persistent kernel would hang it: leave that out with --kernel REGEX."
)
_MAX_TEMP_DIR_BYTES = 70  # a socket's address holds 107 bytes
_IGNORABLE_CODES = ("job_ended", "no_kernels", "no_such_process", "launcher", "delay_too_long")


@contextmanager
def _listen_for_cuda_starts() -> Iterator[tuple[socket.socket, str]]:
    """Where each process says that it is starting CUDA. The kernel adds its pid."""
    place = None if len(os.fsencode(tempfile.gettempdir())) < _MAX_TEMP_DIR_BYTES else "/tmp"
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
        self, options: argparse.Namespace, client: Client, from_ns: int, files: RunCaptureSaver
    ) -> None:
        self._options, self._client, self._from_ns, self._files = options, client, from_ns, files
        self._captures: list[asyncio.Task[OutcomesByPid]] = []
        self._latest: dict[int, asyncio.Task[OutcomesByPid]] = {}
        self._from_s = time.monotonic() + (from_ns - time.time_ns()) / SECOND
        self._running = 0
        self._stop = asyncio.Event()
        self._saving = asyncio.Lock()

    def hear(self, listener: socket.socket) -> None:
        word, extras, _, _ = listener.recvmsg(1, socket.CMSG_SPACE(UCRED_STRUCT.size))
        pid = UCRED_STRUCT.unpack(extras[0][2])[0]
        capture = self._capture(pid, word == preload.WAITING_IN_CUINIT, self._latest.get(pid))
        self._latest[pid] = asyncio.create_task(capture)
        self._captures.append(asyncio.create_task(self._save(self._latest[pid])))

    async def _save(self, capture: "asyncio.Task[OutcomesByPid]") -> OutcomesByPid:
        """Save as the window closes, and off the loop, which other processes are waiting on."""
        for pid, outcome in (outcomes := await capture).items():
            if isinstance(outcome, RawCapture):
                async with self._saving:
                    await asyncio.to_thread(self._files.save, pid, outcome)
        return outcomes

    async def _capture(
        self, pid: int, held: bool, before_exec: "asyncio.Task[OutcomesByPid] | None"
    ) -> OutcomesByPid:
        if before_exec and held:
            await asyncio.wait([before_exec])
        elif before_exec and not before_exec.done():
            return {}  # that one is still waiting for the same moment
        while not held and not self._stop.is_set() and time.monotonic() < self._from_s:
            await asyncio.sleep(min(0.05, self._from_s - time.monotonic()))
        if not held and self._stop.is_set():
            return {pid: make_failure("delay_too_long", pid=pid)}
        if self._running >= MAX_TARGETS:
            cause = f"process {pid} is one more than the {MAX_TARGETS} that are recorded at once"
            return {pid: make_failure("bad_request", cause=cause)}
        self._running += 1
        try:
            options = self._options
            return await self._client.capture(
                [CaptureTarget(pid)],
                options.duration,
                api=options.api,
                from_start=held,
                stop=self._stop,
                counting=options.counting,
            )
        finally:
            self._running -= 1

    async def outcomes(self) -> OutcomesByPid:
        self._stop.set()  # for processes that outlive the command
        outcomes: OutcomesByPid = {}
        for capture in self._captures:
            for pid, outcome in (await capture).items():
                # It may start CUDA again after an exec.
                if not isinstance(outcomes.get(pid), RawCapture):
                    outcomes[pid] = outcome
        return outcomes


async def _record(
    options: argparse.Namespace,
    child: ChildProcess,
    listener: socket.socket,
    from_ns: int,
    files: RunCaptureSaver,
) -> OutcomesByPid:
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


def _report_outcomes(
    options: argparse.Namespace, outcomes: OutcomesByPid, files: RunCaptureSaver
) -> int:
    if not outcomes:
        raise GputopError("cuda_not_started", command=options.program[0])
    results = CaptureResults()
    for pid, outcome in outcomes.items():
        if isinstance(outcome, RawCapture):
            from gputop.store.captures import parse_capture  # loads numpy

            try:
                results.add(pid, parse_capture(outcome), files.saved[pid])
            except MemoryError as error:
                results.add_failure(pid, failure_from_exception(error))
        elif not (files.saved and outcome.code in _IGNORABLE_CODES):  # launchers start CUDA too
            results.add_failure(pid, outcome)
    return results.show(options.json, options.ascii, on_stderr=True)


def run_and_capture(options: argparse.Namespace, environment: dict[str, str]) -> int:
    check_writable(output_path(options.output, os.getpid(), False), options.force)
    files = RunCaptureSaver(options.output, options.force)
    if options.counting:
        print_note(f"{options.counting.warning} {_PERSISTENT_KERNEL_WARNING}")
    with _listen_for_cuda_starts() as (listener, path):
        from_ns = time.time_ns() + round(options.delay * SECOND)
        variables = {preload.ANNOUNCE_SOCKET_ENV: path, preload.CAPTURE_FROM_ENV: str(from_ns)}
        try:
            child = ChildProcess(options.program, environment | variables)
        except OSError as error:
            return report_exec_failure(options, error)
        try:
            outcomes = asyncio.run(_record(options, child, listener, from_ns, files))
            status = _report_outcomes(options, outcomes, files)
        except Exception as error:
            # A fault of ours must neither orphan the job nor hide its status.
            listener.close()
            child.wait()
            status = report_exception(error, options.json)
    return child.end_alike() or status
