"""The collector's work on a process, as tasks that run in a worker or in the collector itself."""

import importlib
import logging
import os
import pkgutil
from abc import abstractmethod
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from threading import Event
from typing import NamedTuple, TypeGuard

from gputop import profiler
from gputop.base.suppress import log_errors
from gputop.diagnose import hang
from gputop.linux import procfs
from gputop.linux.privileges import UserRights, read_rights
from gputop.linux.process import ProcessHandle, read_process_environment, send_signal
from gputop.model.capture import CaptureInfo, CaptureStage, CaptureTarget, Chunk, RawCapture, Recipe
from gputop.model.kernel_rates import LiveKernels
from gputop.profiler.agent.live import LiveEvents, capture_live
from gputop.profiler.agent.session import CaptureItems, CaptureOptions, capture
from gputop.profiler.inject import attach
from gputop.profiler.kineto.client import trace as kineto
from gputop.profiler.kineto.config import KinetoConfig
from gputop.service import protocol
from gputop.service.workers.launch import QueryTask, Task, TaskControls

logger = logging.getLogger(__name__)

_CaptureFunction = Callable[[CaptureTarget, int, int | None, Event, CaptureOptions], CaptureItems]
_LiveFunction = Callable[[CaptureTarget, int, Event, Event], LiveEvents]
_ProfilerItems = Generator[CaptureStage | Chunk | bytes | LiveKernels | CaptureInfo, None, None]


class CaptureBackend(NamedTuple):
    """The two functions that record a process: the agent's, or stand-ins for them."""

    capture: _CaptureFunction = capture
    live: _LiveFunction = capture_live


def owner_rights(pid: int) -> UserRights | None:
    """Return the job's own rights if we are root, which must not open paths that a job chose."""
    if os.geteuid():
        return None
    rights = read_rights(pid, "capture")
    return rights if rights.uid else None


def _has_steps(chunks: list[Chunk]) -> bool:
    """Return whether the report would find enough steps in these events."""
    from gputop.analysis.core.index import TraceIndex  # loads numpy
    from gputop.analysis.steps.detect import find_steps
    from gputop.analysis.steps.repeats import MIN_STEPS
    from gputop.model.trace import Trace

    index = TraceIndex(Trace.from_chunks(CaptureInfo(pid=0, start_ns=0, end_ns=0), chunks))
    steps = find_steps(index, index.main_device) if index.events_by_device else None
    return steps is not None and steps.count >= MIN_STEPS


def _preload_agent() -> None:
    """Load the agent's library and the whole profiler, which imports much only after the attach."""
    attach.read_library(attach.AGENT_PATH)
    for module in pkgutil.walk_packages(profiler.__path__, f"{profiler.__name__}."):
        if not module.name.endswith(attach.AGENT_PATH.stem):  # a .so, but no Python module
            importlib.import_module(module.name)
    _has_steps([])
    import numpy.ma  # noqa: F401 (numpy itself loads it on first use)

    with log_errors(logger, "load NVML's binding", ImportError):
        import pynvml  # noqa: F401


@dataclass(frozen=True)
class CaptureTask(Task[protocol.CaptureEvent]):
    """Records a process, and sends what the profiler yields as capture events."""

    start_ticks: int | None

    @abstractmethod
    def record(self, target: CaptureTarget, controls: TaskControls) -> _ProfilerItems: ...

    def run(self, controls: TaskControls) -> Generator[protocol.CaptureEvent, None, None]:
        with closing(self.record(CaptureTarget(self.pid, self.start_ticks), controls)) as items:
            for item in items:
                match item:
                    case Chunk():
                        yield protocol.CaptureChunk(self.request_id, self.pid, item)
                    case bytes():
                        yield protocol.TraceFilePart(self.request_id, self.pid, item)
                    case LiveKernels():
                        yield protocol.LiveKernelsUpdate(self.request_id, self.pid, item)
                    case CaptureInfo():
                        yield protocol.CaptureDone(self.request_id, self.pid, item)
                    case _:
                        yield protocol.StageChanged(self.request_id, self.pid, item)

    @cached_property
    def _process_id(self) -> int:
        """The pid that results carry: `pid` may be the id of one of the process's threads."""
        return int(procfs.read_status(self.pid).get("Tgid", self.pid))

    def may_send(self, message: protocol.Message) -> TypeGuard[protocol.CaptureEvent]:
        process_id = self._process_id  # read at the first message, since the process may end
        if not isinstance(message, protocol.ProgressEvent | protocol.CaptureDone):
            return False  # a worker's failure comes as Refused, for the collector to explain
        if isinstance(message, protocol.CaptureDone) and message.info.pid != process_id:
            return False
        if isinstance(message, protocol.LiveKernelsUpdate) and message.live.pid != process_id:
            return False
        return (message.id, message.pid) == (self.request_id, self.pid)


@dataclass(frozen=True)
class AgentCaptureTask(CaptureTask):
    """Records one window through the agent."""

    request: protocol.StartCapture
    backend: CaptureBackend

    def preload(self) -> None:
        _preload_agent()

    def record(self, target: CaptureTarget, controls: TaskControls) -> _ProfilerItems:
        request = self.request
        options = CaptureOptions(
            calls=request.api,
            recipe=request.recipe or Recipe(),
            has_steps=_has_steps,
            counting=request.counting,
            from_start=request.from_start,
            barrier=controls.barrier,
            gated=request.gated,
            stopped=controls.stopped,
        )
        start_ns = None if request.gated else request.start_ns
        return self.backend.capture(
            target, request.duration_ns, start_ns, controls.cancelled, options
        )


@dataclass(frozen=True)
class LiveTask(CaptureTask):
    """Records a window every second through the agent, and sends its top kernels."""

    window_ns: int
    backend: CaptureBackend

    def preload(self) -> None:
        _preload_agent()
        self._make_tracker()

    @staticmethod
    def _make_tracker() -> Callable[[RawCapture], LiveKernels]:
        from gputop.analysis.kernel_rates import KernelRateTracker  # loads numpy
        from gputop.model.trace import Trace

        tracker = KernelRateTracker()
        return lambda window: tracker.add(Trace.from_chunks(window.info, window.chunks))

    def record(self, target: CaptureTarget, controls: TaskControls) -> _ProfilerItems:
        track = None
        items = self.backend.live(target, self.window_ns, controls.cancelled, controls.stopped)
        with closing(items):
            for item in items:
                if isinstance(item, RawCapture):
                    track = track or self._make_tracker()
                    yield track(item)
                else:
                    yield item


@dataclass(frozen=True)
class KinetoCaptureTask(CaptureTask):
    """Has PyTorch trace itself, and sends its file. Those with one `together_ns` start at once."""

    request: protocol.StartCapture
    recipe: Recipe
    together_ns: int | None

    def record(self, target: CaptureTarget, controls: TaskControls) -> _ProfilerItems:
        times = self.request.duration_ns, self.request.start_ns, self.together_ns
        return kineto.capture(target, self.recipe, *times, controls.cancelled)


@dataclass(frozen=True)
class DynoKinetoTask(CaptureTask):
    """Has PyTorch write the file that `dyno` asked for."""

    config: KinetoConfig
    wait_s: float

    def record(self, target: CaptureTarget, controls: TaskControls) -> _ProfilerItems:
        return kineto.serve_dyno_request(target, self.config, self.wait_s, controls.cancelled)


@dataclass(frozen=True)
class DynoAgentTask(CaptureTask):
    """Writes the file that `dyno` asked for from the agent's records."""

    config: KinetoConfig

    def preload(self) -> None:
        _preload_agent()

    def record(self, target: CaptureTarget, controls: TaskControls) -> _ProfilerItems:
        from gputop.profiler.kineto.client import by_agent  # loads numpy

        return by_agent.serve_dyno_request(target, self.config, controls.cancelled)


@dataclass(frozen=True)
class ProcessControlTask(QueryTask):
    """Reads a process's environment, or sends it a signal."""

    query: protocol.GetEnvironment | protocol.SendSignal

    def run(self, controls: TaskControls) -> Generator[protocol.Answer, None, None]:
        query = self.query
        if isinstance(query, protocol.GetEnvironment):
            variables = read_process_environment(query.pid, query.start_ticks, query.reveal)
            yield protocol.Answer(query.id, variables=variables)
        else:
            send_signal(query.pid, query.start_ticks, query.signal)
            yield protocol.Answer(query.id)


@dataclass(frozen=True)
class StuckJobTask(QueryTask):
    """Reads the threads and stacks of a process that a capture found stuck."""

    siblings: bool

    def run(self, controls: TaskControls) -> Generator[protocol.Answer, None, None]:
        ProcessHandle(self.pid, allow_stopped=True)  # raises if it has gone
        diagnosis = hang.diagnose(self.pid, None, stacks=True, siblings=self.siblings)
        yield protocol.Answer(self.request_id, processes=diagnosis.processes)
