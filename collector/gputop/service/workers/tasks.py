"""What the collector does to a job, each in a form that can be sent to a worker."""

import inspect
import os
import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass

from gputop.errors.failure import GputopError, ProcessState
from gputop.linux.control import read_process_environment, send_signal
from gputop.linux.privileges import UserRights, read_rights
from gputop.linux.process import ProcessHandle
from gputop.model.capture import CaptureInfo, CaptureTarget, Recipe
from gputop.profiler.agent.live import LiveEvents
from gputop.profiler.agent.session import CaptureItems, CaptureOptions
from gputop.profiler.host.siblings import sibling_ranks
from gputop.profiler.host.stacks import read_process_states
from gputop.profiler.kineto import trace as kineto
from gputop.profiler.kineto.config import KinetoConfig
from gputop.service import protocol
from gputop.service.workers.launch import TaskControls

# Both block, and raise GputopError. A tracer may also take a Manner, named `manner`.
CaptureFunction = Callable[[CaptureTarget, int, int | None, threading.Event], CaptureItems]
LiveFunction = Callable[[CaptureTarget, int, threading.Event, threading.Event], LiveEvents]
Start = protocol.StartRequest


def owner_rights(pid: int) -> UserRights | None:
    """For work on paths that a job chose: root takes the job's rights, whoever has asked."""
    if os.geteuid():
        return None
    rights = read_rights(pid, "capture")
    return rights if rights.uid else None


@dataclass(frozen=True)
class AgentCaptureTask:
    request: Start
    target: CaptureTarget
    tracer: CaptureFunction
    watcher: LiveFunction
    attaches = True

    @property
    def late_modules(self) -> tuple[str, ...]:
        """What a worker must import for it while it is still root."""
        if isinstance(self.request, protocol.StartCapture) and self.request.counting:
            return "gputop.profiler.counters.capture", "numpy.ma"  # numpy loads that late
        return ()

    def __call__(self, controls: TaskControls) -> CaptureItems | LiveEvents:
        request, target, cancelled = self.request, self.target, controls.cancelled
        if isinstance(request, protocol.StartLive):
            return self.watcher(target, request.duration_ns, cancelled, controls.stopped)
        steering = controls.unready, controls.stopped
        manner = CaptureOptions(
            request.api, request.from_start, *steering, request.counting, request.gated
        )
        more = {"manner": manner} if "manner" in inspect.signature(self.tracer).parameters else {}
        start_ns = None if request.gated else request.start_ns
        return self.tracer(target, request.duration_ns, start_ns, cancelled, **more)


@dataclass(frozen=True)
class KinetoCaptureTask:
    request: protocol.StartCapture
    target: CaptureTarget
    recipe: Recipe
    together_ns: int | None

    def __call__(self, controls: TaskControls) -> kineto.KinetoItems:
        request = self.request
        times = request.duration_ns, request.start_ns, self.together_ns
        return kineto.capture(self.target, self.recipe, *times, controls.cancelled)


@dataclass(frozen=True)
class DynoKinetoTask:
    target: CaptureTarget
    config: KinetoConfig
    wait_s: float

    def __call__(self, controls: TaskControls) -> kineto.KinetoItems:
        return kineto.serve_dyno_request(self.target, self.config, self.wait_s, controls.cancelled)


@dataclass(frozen=True)
class DynoAgentTask:
    target: CaptureTarget
    config: KinetoConfig
    attaches = True
    late_modules = ("gputop.profiler.kineto.by_agent",)

    def __call__(self, controls: TaskControls) -> Generator[str | CaptureInfo, None, None]:
        from gputop.profiler.kineto import by_agent  # loads numpy

        return by_agent.serve_dyno_request(self.target, self.config, controls.cancelled)


@dataclass(frozen=True)
class StackDumpTask:
    pid: int
    with_fellows: bool

    def __call__(self, _: TaskControls) -> Generator[ProcessState, None, None]:
        try:
            fellows = sibling_ranks(ProcessHandle(self.pid)) if self.with_fellows else []
        except (OSError, GputopError):
            fellows = []
        yield from read_process_states([self.pid, *fellows])


@dataclass(frozen=True)
class ProcessQueryTask:
    question: protocol.AskEnvironment | protocol.SendSignal

    def __call__(self, _: TaskControls) -> Generator[protocol.Answer, None, None]:
        question = self.question
        if isinstance(question, protocol.AskEnvironment):
            variables = read_process_environment(
                question.pid, question.start_ticks, question.reveal
            )
            yield protocol.Answer(question.id, variables=variables)
        else:
            send_signal(question.pid, question.start_ticks, question.signal)
            yield protocol.Answer(question.id)
