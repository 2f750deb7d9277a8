"""`gputop run --capture`: records a command's processes from their first kernel."""

import asyncio
import importlib
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from gputop.base.units import SECOND
from gputop.cli.commands.run import Options
from gputop.cli.commands.run.child import ChildProcess
from gputop.cli.commands.run.launch import report_exec_failure
from gputop.cli.commands.run.saver import RunCaptureSaver
from gputop.cli.output.capture_results import CaptureResults
from gputop.cli.output.console import print_note, report_exception
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.linux.sockets import UCRED_STRUCT
from gputop.model.capture import MAX_TARGETS, CaptureTarget, RawCapture
from gputop.present.capture_text import hold_warning
from gputop.profiler.inject import preload
from gputop.service.client import Client, connect
from gputop.store.paths import check_writable, output_path

OutcomesByPid = dict[int, RawCapture | Failure]

_PERSISTENT_KERNEL_RISK = "A persistent kernel would hang it: leave that out with --kernel REGEX."
_MAX_TEMP_DIR_BYTES = 70  # a socket's address holds 107 bytes
# Launchers start CUDA too, so these are not reported if any process gave a trace.
_IGNORABLE_CODES = ("job_ended", "no_kernels", "no_such_process", "launcher", "delay_too_long")


@contextmanager
def _listen_for_cuda_starts() -> Iterator[tuple[socket.socket, str]]:
    """Bind the socket where each process announces that it starts CUDA. The kernel adds its pid."""
    parent = None if len(os.fsencode(tempfile.gettempdir())) < _MAX_TEMP_DIR_BYTES else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="gputop-run-", dir=parent) as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener,
    ):
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        listener.setblocking(False)
        listener.bind(path := f"{folder}/starts")
        yield listener, path


class _Recorder:
    """Captures each process that announces itself, once the delay is over, and saves its trace."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.saver = RunCaptureSaver(options.output, options.force)
        self.start_ns = time.time_ns() + round(options.delay_s * SECOND)  # for the agent
        self._start_at = time.monotonic() + options.delay_s
        self._captures: list[asyncio.Task[OutcomesByPid]] = []
        self._latest: dict[int, asyncio.Task[OutcomesByPid]] = {}
        self._running = 0
        self._stop = asyncio.Event()
        self._saving = asyncio.Lock()

    def _handle_announcement(self, listener: socket.socket, client: Client) -> None:
        message, ancillary, _, _ = listener.recvmsg(1, socket.CMSG_SPACE(UCRED_STRUCT.size))
        pid = UCRED_STRUCT.unpack(ancillary[0][2])[0]
        is_paused = message == preload.WAITING_IN_CUINIT
        capture = self._capture(client, pid, is_paused, self._latest.get(pid))
        self._latest[pid] = asyncio.create_task(capture)
        self._captures.append(asyncio.create_task(self._save(self._latest[pid])))

    async def _save(self, capture: "asyncio.Task[OutcomesByPid]") -> OutcomesByPid:
        """Save as the window closes, and off the loop, which other processes are waiting on."""
        for pid, outcome in (outcomes := await capture).items():
            if isinstance(outcome, RawCapture):
                async with self._saving:
                    await asyncio.to_thread(self.saver.save, pid, outcome)
        return outcomes

    async def _capture(
        self,
        client: Client,
        pid: int,
        is_paused: bool,
        previous: "asyncio.Task[OutcomesByPid] | None",
    ) -> OutcomesByPid:
        """Capture a process, which may be paused in cuInit. `previous` is from before an exec."""
        if previous and is_paused:
            await asyncio.wait([previous])
        elif previous and not previous.done():
            return {}  # that one is still waiting for the same moment
        while not is_paused and not self._stop.is_set() and time.monotonic() < self._start_at:
            await asyncio.sleep(min(0.05, self._start_at - time.monotonic()))
        if not is_paused and self._stop.is_set():
            return {pid: make_failure("delay_too_long", pid=pid)}
        if self._running >= MAX_TARGETS:
            cause = f"process {pid} is one more than the {MAX_TARGETS} that are recorded at once"
            return {pid: make_failure("bad_request", cause=cause)}
        self._running += 1
        try:
            return await client.capture(
                [CaptureTarget(pid)],
                self._options.duration_ns,
                api=self._options.api,
                recipe=self._options.recipe,
                from_start=is_paused,
                stop=self._stop,
                counting=self._options.counting,
            )
        finally:
            self._running -= 1

    async def _finish(self) -> OutcomesByPid:
        """End every capture, and return the outcomes once they are saved."""
        self._stop.set()  # for processes that outlive the command
        outcomes: OutcomesByPid = {}
        for capture in self._captures:
            for pid, outcome in (await capture).items():
                # It may start CUDA again after an exec.
                if not isinstance(outcomes.get(pid), RawCapture):
                    outcomes[pid] = outcome
        return outcomes

    async def record(self, child: ChildProcess, listener: socket.socket) -> OutcomesByPid:
        """Record until the command ends."""
        loop = asyncio.get_running_loop()
        async with connect(own=True) as client:
            loop.add_reader(listener, self._handle_announcement, listener, client)
            await child.wait_async()
            loop.remove_reader(listener)
            with suppress(BlockingIOError):
                while True:  # a quick command may end before its announcement is read
                    self._handle_announcement(listener, client)
            listener.close()  # so that no later process waits for us
            return await self._finish()


def _report_outcomes(options: Options, outcomes: OutcomesByPid, saver: RunCaptureSaver) -> int:
    if not outcomes:
        raise GputopError("cuda_not_started", command=options.program[0])
    results = CaptureResults()
    for pid, outcome in outcomes.items():
        if isinstance(outcome, RawCapture):
            from gputop.store.captures import parse_all  # loads numpy

            trace = parse_all({pid: outcome})[pid]
            if isinstance(trace, Failure):
                results.add_entry({"pid": pid}, trace)
            else:
                results.add(pid, replace(saver.results[pid], trace=trace))
        elif not (saver.results and outcome.code in _IGNORABLE_CODES):
            results.add_entry({"pid": pid}, outcome)
    return results.show(options, text_to_stderr=True)


def _preload_capture(options: Options) -> None:
    """Load what a request needs while the command starts, rather than while it waits in cuInit."""
    importlib.import_module("gputop.service.server.capture_run")
    if options.counting:
        importlib.import_module("gputop.profiler.counters.capture")


def run_and_capture(options: Options, environment: dict[str, str]) -> int:
    """Run the command as a child, and record it. Return its exit status, or else ours."""
    check_writable(output_path(options.output, os.getpid(), False), options.force)
    if options.counting:
        print_note(f"{hold_warning(options.counting)} {_PERSISTENT_KERNEL_RISK}")
    with _listen_for_cuda_starts() as (listener, path):
        recorder = _Recorder(options)
        start = str(recorder.start_ns)
        variables = {preload.ANNOUNCE_SOCKET_ENV: path, preload.CAPTURE_FROM_ENV: start}
        try:
            child = ChildProcess(options.program, environment | variables)
        except OSError as error:
            return report_exec_failure(options, error)
        try:
            _preload_capture(options)
            outcomes = asyncio.run(recorder.record(child, listener))
            status = _report_outcomes(options, outcomes, recorder.saver)
        except Exception as error:
            # A fault of ours must neither orphan the job nor hide its status.
            listener.close()
            child.wait()
            status = report_exception(error, options.json)
    return child.propagate_exit() or status
