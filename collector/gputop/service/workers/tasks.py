"""What the collector does to a job, each in a form that can be sent to a worker."""

import inspect
import os
import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass

from gputop.errors.failure import GputopError, ProcessState
from gputop.linux.control import environment_of, send_signal
from gputop.linux.privileges import Rights, rights_of
from gputop.linux.process import Job
from gputop.model.capture import CaptureInfo, Recipe, Target
from gputop.profiler.agent.live import Windows
from gputop.profiler.agent.session import Events, Manner
from gputop.profiler.host.siblings import fellow_ranks
from gputop.profiler.host.stacks import states
from gputop.profiler.kineto import trace as kineto
from gputop.profiler.kineto.config import Config
from gputop.service import protocol
from gputop.service.workers.launch import Controls

# Both block, and raise GputopError. A tracer may also take a Manner, named `manner`.
Tracer = Callable[[Target, int, int | None, threading.Event], Events]
Watcher = Callable[[Target, int, threading.Event, threading.Event], Windows]
Start = protocol.Start


def as_owner(pid: int) -> Rights | None:
    """For work on paths that a job chose: root takes the job's rights, whoever has asked."""
    if os.geteuid():
        return None
    rights = rights_of(pid, "capture")
    return rights if rights.uid else None


@dataclass(frozen=True)
class ByAgent:
    request: Start
    target: Target
    tracer: Tracer
    watcher: Watcher
    attaches = True

    @property
    def late_modules(self) -> tuple[str, ...]:
        """What a worker must import for it while it is still root."""
        if isinstance(self.request, protocol.StartCapture) and self.request.counting:
            return "gputop.profiler.counters.capture", "numpy.ma"  # numpy loads that late
        return ()

    def __call__(self, controls: Controls) -> Events | Windows:
        request, target, cancelled = self.request, self.target, controls.cancelled
        if isinstance(request, protocol.StartLive):
            return self.watcher(target, request.duration_ns, cancelled, controls.stopped)
        steering = controls.unready, controls.stopped
        manner = Manner(request.api, request.from_start, *steering, request.counting, request.gated)
        more = {"manner": manner} if "manner" in inspect.signature(self.tracer).parameters else {}
        start_ns = None if request.gated else request.start_ns
        return self.tracer(target, request.duration_ns, start_ns, cancelled, **more)


@dataclass(frozen=True)
class ByKineto:
    request: protocol.StartCapture
    target: Target
    recipe: Recipe
    together_ns: int | None

    def __call__(self, controls: Controls) -> kineto.Items:
        request = self.request
        times = request.duration_ns, request.start_ns, self.together_ns
        return kineto.capture(self.target, self.recipe, *times, controls.cancelled)


@dataclass(frozen=True)
class ForDyno:
    target: Target
    config: Config
    wait_s: float

    def __call__(self, controls: Controls) -> kineto.Items:
        return kineto.relay(self.target, self.config, self.wait_s, controls.cancelled)


@dataclass(frozen=True)
class ForDynoByAgent:
    target: Target
    config: Config
    attaches = True
    late_modules = ("gputop.profiler.kineto.by_agent",)

    def __call__(self, controls: Controls) -> Generator[str | CaptureInfo, None, None]:
        from gputop.profiler.kineto import by_agent  # loads numpy

        return by_agent.relay(self.target, self.config, controls.cancelled)


@dataclass(frozen=True)
class Stacks:
    pid: int
    with_fellows: bool

    def __call__(self, _: Controls) -> Generator[ProcessState, None, None]:
        try:
            fellows = fellow_ranks(Job(self.pid)) if self.with_fellows else []
        except (OSError, GputopError):
            fellows = []
        yield from states([self.pid, *fellows])


@dataclass(frozen=True)
class Control:
    question: protocol.AskEnvironment | protocol.SendSignal

    def __call__(self, _: Controls) -> Generator[protocol.Answer, None, None]:
        question = self.question
        if isinstance(question, protocol.AskEnvironment):
            variables = environment_of(question.pid, question.start_ticks, question.reveal)
            yield protocol.Answer(question.id, variables=variables)
        else:
            send_signal(question.pid, question.start_ticks, question.signal)
            yield protocol.Answer(question.id)
