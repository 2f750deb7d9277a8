"""Timing by CUDA events around the replay of a graph of calls."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from gputop.api.timing import driver, frameworks
from gputop.api.timing.device_timer import BenchCandidate, DeviceTimer
from gputop.api.timing.result import Timing
from gputop.errors.failure import GputopError

# Several short calls go into one graph, to share the cost of launching it.
_TARGET_GRAPH_S, _MAX_CALLS_PER_GRAPH = 500e-6, 20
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
    """Its allocator and its random numbers must know of a capture."""
    graph = frameworks.torch_if_initialized().cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        _capture_calls(stream, candidate, calls)
    except BaseException:
        with suppress(RuntimeError), warnings.catch_warnings():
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


_capture_streams: dict[
    int, int
] = {}  # kept, since frameworks hold memory for each stream that they meet


def time_with_graph(station: DeviceTimer, candidate: BenchCandidate) -> Timing:
    if candidate.wait:
        raise GputopError("not_capturable", cause="JAX launches on streams of its own")
    if not station.rules.stream and station.device not in _capture_streams:
        _capture_streams[station.device] = driver.create_handle(
            "cuStreamCreate", driver.STREAM_NON_BLOCKING
        )
    stream = station.rules.stream or _capture_streams[station.device]
    driver.synchronize()
    with frameworks.on_stream(stream), ExitStack() as stack:
        station.call_s(candidate)  # libraries set themselves up for each stream
        repeats, calls = station.warm(candidate), 1
        if not station.rules.flush_l2:
            driver.synchronize()
            calls = max(
                1, min(int(_TARGET_GRAPH_S / station.call_s(candidate)), _MAX_CALLS_PER_GRAPH)
            )
        if frameworks.torch_if_initialized():
            replay = _capture_with_torch(stream, candidate, calls)
        else:
            replay = _capture_with_driver(stream, candidate, calls, stack)
        replay()
        samples, launch_us = station.between_events(BenchCandidate(replay, None), repeats, stream)
    each = tuple(us / calls for us in samples)
    return Timing("graph", each, launch_us / calls, device=station.device)
