"""Runs one process's capture or live kernels: chooses the route, and explains a failure."""

import asyncio
import logging
import time
from collections.abc import Generator
from contextlib import closing

from msgspec.structs import replace

from gputop.base.suppress import log_errors
from gputop.base.units import SECOND, format_ns
from gputop.diagnose import hang
from gputop.errors.explain import check_spare_memory
from gputop.errors.failure import Failure, GputopError
from gputop.linux.privileges import UserRights
from gputop.model.capture import CaptureStage, CaptureTarget
from gputop.model.diagnosis import GpuActivity
from gputop.profiler.inject.permission import read_yama_scope
from gputop.profiler.kineto.route import defaults_to_kineto
from gputop.profiler.start_barrier import StartBarrier
from gputop.service import protocol
from gputop.service.server.captures import ManagedRun
from gputop.service.server.devices import annotate_devices
from gputop.service.server.sampler import Sampler
from gputop.service.workers import tasks
from gputop.service.workers.launch import TaskControls, run_as

logger = logging.getLogger(__name__)

_STAGES_THAT_NEED_MEMORY = CaptureStage.ATTACHING, CaptureStage.RECORDING
_OWNERS_ATTACH_HINT = "Or ask the operator to run the shared collector with --owners-attach."


async def measure_activity(sampler: Sampler, pid: int) -> GpuActivity:
    """Sample what a process keeps its GPUs doing. Metrics lag, so a busy one gets a second look."""
    snapshot = await sampler.fresh_snapshot()
    for interval_s in (0.1, 0.4):
        with sampler.sampling_every(interval_s):
            snapshot = await sampler.next_snapshot(snapshot, interval_s)
        if (activity := hang.classify_activity(snapshot, pid)) is GpuActivity.NOT_BUSY:
            break
    return activity


class CaptureRun(ManagedRun):
    """Captures one target of a request, which a user with `rights` made at `requested_ns`."""

    def __init__(
        self,
        request: protocol.StartRequest,
        target: CaptureTarget,
        *,
        barrier: StartBarrier | None,
        requested_ns: int,
        rights: UserRights | None,
        sampler: Sampler,
        backend: tasks.CaptureBackend | None,
    ) -> None:
        super().__init__(request.id, target.pid, TaskControls(barrier))
        self._request = request
        self._target = target
        self._requested_ns = requested_ns
        self._rights = rights
        self._sampler = sampler
        self._backend = backend
        self._start_timer: asyncio.TimerHandle | None = None

    def schedule_start(self, start_ns: int) -> None:
        """Open the barrier at a Unix time. Processes that are ready then wait for no other."""
        if self.controls.barrier and not self._start_timer:
            delay_s = (start_ns - time.time_ns()) / SECOND
            self._start_timer = self._loop.call_later(delay_s, self.controls.barrier.open)

    def leave_barrier(self) -> None:
        """Keep the other targets from waiting for this one."""
        if self.controls.barrier:
            self.controls.barrier.arrive(self.pid)

    def _choose_task(self) -> tuple[tasks.CaptureTask, UserRights | None]:
        """Return the task that serves the request, and the rights with which it runs."""
        request, target = self._request, self._target
        identity = request.id, target.pid, target.start_ticks
        backend = self._backend or tasks.CaptureBackend()
        if isinstance(request, protocol.StartLive):
            return tasks.LiveTask(*identity, request.duration_ns, backend), self._rights
        # Another backend's pids are not this host's.
        recipe = None if self._backend or request.counting else request.recipe
        if not (recipe and recipe.uses_kineto(defaults_to_kineto(target))):
            return tasks.AgentCaptureTask(*identity, request, backend), self._rights
        self.leave_barrier()
        rights = tasks.owner_rights(self.pid)
        if self._rights and not (rights and rights.uid == self._rights.uid):
            raise GputopError("not_yours", pid=self.pid, action="capture")
        together_ns = self._requested_ns if len(request.targets) > 1 else None
        return tasks.KinetoCaptureTask(*identity, request, recipe, together_ns), rights

    def events(self) -> Generator[protocol.CaptureEvent, None, None]:
        try:
            try:
                yield from self._run_task()
            finally:
                self.leave_barrier()  # before the explanation, which takes seconds
        except GputopError as error:
            raise GputopError(self._explain(error.failure)) from None

    def _run_task(self) -> Generator[protocol.CaptureEvent, None, None]:
        task, rights = self._choose_task()
        with closing(run_as(rights, task, self.controls)) as events:
            for event in events:
                stage = event.stage if isinstance(event, protocol.StageChanged) else None
                if isinstance(event, protocol.CaptureChunk) or stage in _STAGES_THAT_NEED_MEMORY:
                    check_spare_memory()
                if isinstance(event, protocol.CaptureDone):
                    event = replace(event, info=annotate_devices(event.info, self._sampler.latest))
                yield event
                if stage == CaptureStage.DRAINING:
                    self._check_attach_can_end()

    def _measure_activity(self) -> GpuActivity:
        return self.call_on_loop(measure_activity(self._sampler, self.pid))

    def _check_attach_can_end(self) -> None:
        """Raise GputopError if a slow attach waits on a hung GPU. No records are read meanwhile."""
        if (activity := self._measure_activity()) is GpuActivity.SPINNING:
            diagnosis = hang.diagnose(self.pid, activity, attaching=True)
            if not diagnosis.attach_starved:
                raise GputopError(hang.stuck_failure(diagnosis))

    def _explain(self, failure: Failure) -> Failure:
        """Return the failure with its true cause, and with the threads of a stuck job."""
        if failure.code == "not_permitted" and self._rights and read_yama_scope() in (1, 2):
            return replace(failure, fix=f"{failure.fix}\n{_OWNERS_ATTACH_HINT}")
        if failure.code in ("no_kernels", "agent_silent"):
            attaching = failure.code == "agent_silent"
            diagnosis = hang.diagnose(self.pid, self._measure_activity(), attaching=attaching)
            failure = hang.explain_failure(failure, diagnosis)
        if failure.code in ("gpu_stuck", "kernels_unfinished"):
            siblings = len(self._request.targets) == 1
            task = tasks.StuckJobTask(self.request_id, self.pid, siblings)
            controls = TaskControls(cancelled=self.controls.cancelled)
            with log_errors(logger, f"read the stacks of process {self.pid}", GputopError):
                for answer in run_as(self._rights, task, controls):
                    failure = replace(failure, processes=answer.processes)
        return failure

    def log(self, final: protocol.FinalEvent | None) -> None:
        if not isinstance(final, protocol.CaptureDone):
            return
        info = final.info
        if isinstance(self._request, protocol.StartLive):
            message = f"Process {info.pid} was watched live."
            self._sampler.publish_event("capture", message, info.pid)
        else:
            length = format_ns(info.end_ns - info.start_ns)
            message = f"Process {info.pid} was captured for {length}."
            self._sampler.publish_event("capture", message, info.pid, info.start_ns / SECOND)
