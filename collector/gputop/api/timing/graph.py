"""Times a function by CUDA events around the replay of a graph of its calls."""

import logging
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial

from gputop.api.timing import driver, frameworks
from gputop.api.timing.device_timer import BenchCandidate, DeviceTimer
from gputop.api.timing.result import Timing
from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError

logger = logging.getLogger(__name__)

# Several short calls go into one graph, to share the cost of launching it.
_TARGET_GRAPH_S = 500e-6
_MAX_CALLS_PER_GRAPH = 20
Replay = Callable[[], object]


def _capture_calls(stream: int, candidate: BenchCandidate, calls: int) -> None:
    try:
        for _ in range(calls):
            candidate.call()
        nodes = driver.captured_node_count(stream)
    except Exception as error:
        raise GputopError("not_capturable", cause=str(error).partition("\n")[0]) from error
    if not nodes:
        raise GputopError("not_capturable", cause="it launched nothing on the capturing stream")


def _capture_with_torch(stream: int, candidate: BenchCandidate, calls: int) -> Replay:
    """Capture through PyTorch, whose allocator and random numbers must know of a capture."""
    graph = frameworks.torch_if_initialized().cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        _capture_calls(stream, candidate, calls)
    except BaseException:
        with log_errors(logger, "end the capture", RuntimeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            graph.capture_end()
        raise
    graph.capture_end()
    replay: Replay = graph.replay
    return replay


def _capture_with_driver(
    stream: int, candidate: BenchCandidate, calls: int, stack: ExitStack
) -> Replay:
    driver.call("cuStreamBeginCapture_v2", stream, driver.CAPTURE_MODE_THREAD_LOCAL)
    try:
        _capture_calls(stream, candidate, calls)
    finally:
        if graph := driver.end_capture(stream):
            stack.callback(driver.release, "cuGraphDestroy", graph)
    instance = driver.create_handle("cuGraphInstantiateWithFlags", graph, 0)
    stack.callback(driver.release, "cuGraphExecDestroy", instance)
    return partial(driver.call, "cuGraphLaunch", instance, stream)


@cache
def _capture_stream(device: int) -> int:
    """Create one stream for each GPU, and keep it: frameworks hold memory for each they meet."""
    return driver.create_handle("cuStreamCreate", driver.STREAM_NON_BLOCKING)


def time_with_graph(timer: DeviceTimer, candidate: BenchCandidate) -> Timing:
    if candidate.wait:
        raise GputopError("not_capturable", cause="JAX launches on streams of its own")
    stream = timer.options.stream or _capture_stream(timer.device)
    driver.synchronize()
    with frameworks.on_stream(stream), ExitStack() as stack:
        timer.time_one_call_s(candidate)  # libraries set themselves up for each stream
        repeats = timer.warm_up(candidate)
        calls = 1
        if not timer.options.flush_l2:
            driver.synchronize()
            fitting = int(_TARGET_GRAPH_S / timer.time_one_call_s(candidate))
            calls = max(1, min(fitting, _MAX_CALLS_PER_GRAPH))
        if frameworks.torch_if_initialized():
            replay = _capture_with_torch(stream, candidate, calls)
        else:
            replay = _capture_with_driver(stream, candidate, calls, stack)
        replay()
        samples, launch_us = timer.measure_with_events(BenchCandidate(replay), repeats, stream)
    each = tuple(us / calls for us in samples)
    return Timing("graph", each, launch_us / calls, device=timer.device)
