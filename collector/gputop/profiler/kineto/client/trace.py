"""Has PyTorch trace one process: for gputop, which takes the file, or `dyno`, which leaves it."""

import logging
import os
import threading
import time
from collections.abc import Generator

from msgspec.structs import replace

from gputop.base.units import SECOND
from gputop.errors.failure import GputopError
from gputop.formats.source import RECORD_LESS_FIX
from gputop.linux import pytorch
from gputop.linux.process import ProcessHandle
from gputop.model.capture import (
    MAX_KINETO_TRACE_BYTES,
    CaptureInfo,
    CaptureRoute,
    CaptureStage,
    CaptureTarget,
    Recipe,
)
from gputop.profiler.inject.permission import open_process
from gputop.profiler.kineto import route
from gputop.profiler.kineto.address import TraceRequest
from gputop.profiler.kineto.client.connection import not_polling_error
from gputop.profiler.kineto.client.output import TraceOutput, open_named_output, open_temp_output
from gputop.profiler.kineto.client.tracking import RequestTracker, Stages
from gputop.profiler.kineto.config import LOG_FILE_KEY, KinetoConfig, config_from_recipe

logger = logging.getLogger(__name__)

KinetoItems = Generator[CaptureStage | bytes | CaptureInfo, None, None]

_PART_BYTES = 1 << 20
_IMPORT_POLL_S = 0.1
# Kineto's thread first wakes a second after the request, and refuses a start that is past by then.
_START_DELAY_S, _RETRY_START_DELAY_S = 1.1, 2.5
_RETRYABLE_CODES = ("kineto_missed_start", "kineto_ignored")


def _request_with_retry(
    tracker: RequestTracker, output: TraceOutput, request: TraceRequest
) -> Stages:
    """Follow a request, and repeat it once with a later start if the trace was missed or empty.

    A busy host can miss the early start, and so does a job that reads each reply one poll late. In
    a job's first trace, attaching CUPTI can use up the whole window.
    """
    retry = replace(request, lead_s=_RETRY_START_DELAY_S, after_silence=True)
    try:
        if not (yield from tracker.follow(request)):
            return False
        if output.has_events() or not request.lead_s:
            return True
        output.remove()
    except GputopError as error:
        if error.failure.code not in _RETRYABLE_CODES:
            raise
        logger.debug("Repeating a trace request after %s", error.failure.code)
    return (yield from tracker.follow(retry))


def _wait_for_torch_import(
    job: ProcessHandle, timeout_s: float, cancelled: threading.Event
) -> Generator[CaptureStage, None, None]:
    """Wait for a job that is still starting, since its PyTorch's version shows only once loaded."""

    def is_starting() -> bool:
        job.check()
        polls = pytorch.find_client_socket(job.pid, pytorch.list_client_sockets(job.pid))
        return not (polls or pytorch.is_loaded(job.pid) or pytorch.helper_role(job.pid))

    deadline = time.monotonic() + timeout_s
    will_poll = pytorch.USE_DAEMON_ENV in job.environment()
    if not will_poll or job.has_cuda_context() or not is_starting():
        return
    yield CaptureStage.POLLING
    while not cancelled.wait(_IMPORT_POLL_S) and is_starting():
        if time.monotonic() > deadline:
            fix = "Try again, or with a longer --wait."
            raise not_polling_error(job, "it has not imported PyTorch", fix)


def _build_info(pid: int, tracker: RequestTracker) -> CaptureInfo:
    start, end = (round(time_s * SECOND) for time_s in (tracker.start_s, tracker.end_s))
    return CaptureInfo(pid=pid, start_ns=start, end_ns=end, via=CaptureRoute.KINETO)


def capture(
    target: CaptureTarget,
    recipe: Recipe,
    duration_ns: int,
    start_ns: int | None,
    together_ns: int | None,
    cancelled: threading.Event,
) -> KinetoItems:
    """Yield stages, the file in parts, and the CaptureInfo last. Blocks, and raises GputopError.

    Captures that share `together_ns`, the time of their request, begin at the same moment.
    A PyTorch that the trace could crash is asked only if the recipe insists on this route.
    """
    with open_process(target.pid, target.start_ticks) as job:
        if recipe.via != CaptureRoute.KINETO:
            yield from _wait_for_torch_import(job, recipe.wait_s, cancelled)
            route.check_runs_model(job)
        address = route.find_poll_address(job)
        command, ranks = job.command(), job.rank_info()
        if cancelled.is_set():
            return
        warnings: tuple[str, ...] = ()
        if recipe.via == CaptureRoute.KINETO:
            warnings = route.trace_risks(job)
        else:
            route.check_traces_safely(job)
        with open_temp_output(job) as output:
            text = config_from_recipe(recipe, duration_ns, output.path).to_text()
            # By iterations the start time counts only in a job that has never stepped, which would
            # fall back on a duration. A time that is past makes it refuse instead.
            request = TraceRequest(job.namespace_pids(), job.start_ticks, text, lead_s=0.0)
            if not recipe.iterations:
                request = replace(
                    request,
                    lead_s=_START_DELAY_S,
                    not_before_s=(start_ns or 0) / SECOND,
                    together_s=together_ns / SECOND if together_ns else None,
                )
            tracker = RequestTracker(job, address, output, recipe.wait_s, cancelled)
            if not (yield from _request_with_retry(tracker, output, request)):
                return
            if not output.has_events():
                raise GputopError("kineto_empty", pid=job.pid)
            with output.open() as file:
                if os.fstat(file.fileno()).st_size > MAX_KINETO_TRACE_BYTES:
                    limit = f"it is over {MAX_KINETO_TRACE_BYTES >> 30} GiB"
                    raise GputopError(
                        "trace_too_large", path="The trace", limit=limit, fix=RECORD_LESS_FIX
                    )
                while part := file.read(_PART_BYTES):
                    yield part
        yield replace(
            _build_info(job.pid, tracker),
            command=command,
            warnings=warnings,
            env_rank=ranks.rank,
            world_size=ranks.world_size,
        )


def serve_dyno_request(
    target: CaptureTarget, config: KinetoConfig, wait_s: float, cancelled: threading.Event
) -> KinetoItems:
    """Trace as `capture` does, but leave the file. The first stage means the request is valid."""
    with open_process(target.pid, target.start_ticks) as job:
        route.check_traces_safely(job, "--profile-memory" if config.needs_kineto else None)
        with open_named_output(job, config.values.get(LOG_FILE_KEY, "")) as output:
            tracker = RequestTracker(job, route.find_poll_address(job), output, wait_s, cancelled)
            request = TraceRequest(job.namespace_pids(), job.start_ticks, config.to_text())
            if not (yield from tracker.follow(request)) or config.memory_snapshot:
                return
            output.move_to_actual_path()
            if not output.has_events():
                raise GputopError("kineto_empty", pid=job.pid)
        yield _build_info(job.pid, tracker)
