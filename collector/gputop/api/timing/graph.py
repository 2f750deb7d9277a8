"""Timing by CUDA events around the replay of a graph of calls."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from gputop.api.timing import driver, frameworks
from gputop.api.timing.device_timer import Candidate, Station
from gputop.api.timing.result import Timing
from gputop.errors.failure import GputopError

# Several short calls go into one graph, to share the cost of launching it.
_GRAPH_S, _MOST_CALLS = 500e-6, 20
Replay = Callable[[], object]


def _fill(stream: int, candidate: Candidate, calls: int) -> None:
    try:
        for _ in range(calls):
            candidate.call()
        nodes = driver.captured_nodes(stream)
    except Exception as error:
        raise GputopError("not_capturable", cause=str(error).partition("\n")[0]) from error
    if not nodes:
        raise GputopError("not_capturable", cause="it launched nothing on the capturing stream")


def _captured_by_torch(stream: int, candidate: Candidate, calls: int) -> Replay:
    """Its allocator and its random numbers must know of a capture."""
    graph = frameworks.torch_on_gpu().cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        _fill(stream, candidate, calls)
    except BaseException:
        with suppress(RuntimeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            graph.capture_end()
        raise
    graph.capture_end()
    replay: Replay = graph.replay
    return replay


def _captured(stream: int, candidate: Candidate, calls: int, stack: ExitStack) -> Replay:
    driver.call("cuStreamBeginCapture_v2", stream, driver.THREAD_LOCAL)
    try:
        _fill(stream, candidate, calls)
    finally:
        if graph := driver.end_capture(stream):
            stack.callback(driver.release, "cuGraphDestroy", graph)
    instance = driver.made("cuGraphInstantiateWithFlags", graph, 0)
    stack.callback(driver.release, "cuGraphExecDestroy", instance)
    return partial(driver.call, "cuGraphLaunch", instance, stream)


_streams: dict[int, int] = {}  # kept, since frameworks hold memory for each stream that they meet


def by_graph(station: Station, candidate: Candidate) -> Timing:
    if candidate.wait:
        raise GputopError("not_capturable", cause="JAX launches on streams of its own")
    if not station.rules.stream and station.device not in _streams:
        _streams[station.device] = driver.made("cuStreamCreate", driver.NON_BLOCKING)
    stream = station.rules.stream or _streams[station.device]
    driver.synchronize()
    with frameworks.on_stream(stream), ExitStack() as stack:
        station.call_s(candidate)  # libraries set themselves up for each stream
        repeats, calls = station.warm(candidate), 1
        if not station.rules.flush_l2:
            driver.synchronize()
            calls = max(1, min(int(_GRAPH_S / station.call_s(candidate)), _MOST_CALLS))
        if frameworks.torch_on_gpu():
            replay = _captured_by_torch(stream, candidate, calls)
        else:
            replay = _captured(stream, candidate, calls, stack)
        replay()
        samples, launch_us = station.between_events(Candidate(replay, None), repeats, stream)
    each = tuple(us / calls for us in samples)
    return Timing("graph", each, launch_us / calls, device=station.device)
