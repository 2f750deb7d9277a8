"""One process's part in a capture or in live kernels, as messages for the client."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import closing, suppress
from typing import Any

from msgspec.structs import replace

from gputop.base.units import SECOND, format_ns
from gputop.diagnose.hang import GpuActivity, classify_activity
from gputop.errors.explain import check_spare_memory, failure_from_exception
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.linux.privileges import UserRights
from gputop.model.capture import (
    LASTING_COST_NOTE,
    CaptureInfo,
    CaptureStage,
    CaptureTarget,
    Chunk,
    RawCapture,
)
from gputop.profiler.agent.live import capture_live
from gputop.profiler.agent.session import capture
from gputop.profiler.host.stacks import attach_is_starved
from gputop.profiler.inject.permission import read_yama_scope
from gputop.profiler.kineto.route import defaults_to_kineto
from gputop.service import protocol
from gputop.service.server.devices import annotate_devices
from gputop.service.server.sampler import Sampler
from gputop.service.workers.launch import TaskControls, run_as
from gputop.service.workers.tasks import (
    AgentCaptureTask,
    KinetoCaptureTask,
    StackDumpTask,
    owner_rights,
)
from gputop.service.workers.tasks import CaptureFunction as CaptureFunction
from gputop.service.workers.tasks import LiveFunction as LiveFunction
from gputop.service.workers.tasks import Start as Start

_ATTACH_PENDING_NOTE = (
    " CUPTI attaches once that work ends, and until then new CUDA calls in the job wait."
)
_OWNERS_ATTACH_HINT = "Or ask the operator to run the shared collector with --owners-attach."


class CaptureRun:
    """`on_loop` runs a coroutine on the collector's loop, and waits for it.

    `rights` are those of a guest who asked, at the Unix time `asked_ns`.
    """

    def __init__(
        self,
        request: Start,
        target: CaptureTarget,
        unready: set[int],
        sampler: Sampler,
        on_loop: Callable[[Coroutine[Any, Any, GpuActivity]], GpuActivity],
        rights: UserRights | None = None,
        asked_ns: int | None = None,
    ) -> None:
        self._request, self._target, self._unready = request, target, unready
        self._sampler, self._on_loop = sampler, on_loop
        self._rights, self._asked_ns = rights, asked_ns
        self.key = request.id, target.pid
        self.cancelled, self.stopped = threading.Event(), threading.Event()
        self._opening: asyncio.TimerHandle | None = None

    def open_gate(self, start_ns: int) -> None:
        """On the collector's loop. Those that are ready then wait for no other."""
        if not self._opening:
            delay_s = (start_ns - time.time_ns()) / SECOND
            self._opening = asyncio.get_running_loop().call_later(delay_s, self._unready.clear)

    def _kineto_task(self) -> KinetoCaptureTask | None:
        """None if the agent is to serve."""
        request, target = self._request, self._target
        if not isinstance(request, protocol.StartCapture) or request.counting or not request.recipe:
            return None
        if not request.recipe.uses_kineto(defaults_to_kineto(target)):
            return None
        together_ns = self._asked_ns if len(request.targets) > 1 else None
        return KinetoCaptureTask(request, target, request.recipe, together_ns)

    def _items(self, tracer: CaptureFunction, watcher: LiveFunction) -> Generator[Any, None, None]:
        pid, several = self._target.pid, len(self._request.targets) > 1
        several |= isinstance(self._request, protocol.StartCapture) and self._request.gated
        controls = TaskControls(
            pid, self._unready if several else None, self.cancelled, self.stopped
        )
        # A recording's pids are not this host's.
        if tracer is capture and (task := self._kineto_task()):
            self._unready.discard(pid)
            rights = owner_rights(pid)
            if self._rights and not (rights and rights.uid == self._rights.uid):
                raise GputopError("not_yours", pid=pid, deed="capture")
            return run_as(rights, task, controls)
        return run_as(
            self._rights, AgentCaptureTask(self._request, self._target, tracer, watcher), controls
        )

    def news(
        self, tracer: CaptureFunction | None, watcher: LiveFunction | None
    ) -> Generator[protocol.CaptureEvent, None, None]:
        """Blocks. The last is Done or Failed, unless it was cancelled."""
        try:
            try:
                with closing(self._items(tracer or capture, watcher or capture_live)) as items:
                    yield from self._messages(items)
            finally:
                self._unready.discard(self._target.pid)
        except GputopError as error:
            yield protocol.Failed(*self.key, self._explained(error.failure))
        except ConnectionError:
            raise
        except Exception as error:
            yield protocol.Failed(*self.key, failure_from_exception(error))

    def _messages(self, items: Iterator[Any]) -> Iterator[protocol.CaptureEvent]:
        rates = None
        for item in items:
            if isinstance(item, Chunk) or item in (CaptureStage.ATTACHING, CaptureStage.RECORDING):
                check_spare_memory()
            if isinstance(item, CaptureInfo):
                yield protocol.Done(*self.key, annotate_devices(item, self._sampler.latest))
            elif isinstance(item, Chunk):
                yield protocol.Events(*self.key, item)
            elif isinstance(item, bytes):
                yield protocol.Part(*self.key, item)
            elif isinstance(item, RawCapture):
                from gputop.analysis.kernel_rates import KernelRateTracker  # loads numpy
                from gputop.model.trace import Trace

                rates = rates or KernelRateTracker()
                yield protocol.Top(*self.key, rates.add(Trace.from_chunks(item.info, item.chunks)))
            else:
                yield protocol.Stage(*self.key, item)
                if (
                    item == CaptureStage.DRAINING
                    and self._load() is GpuActivity.SPINNING
                    and not self._crowded()
                ):
                    raise GputopError(self._stuck(_ATTACH_PENDING_NOTE, LASTING_COST_NOTE))

    def log(self, info: CaptureInfo) -> None:
        """On the collector's loop, once it is done."""
        if isinstance(self._request, protocol.StartLive):
            self._sampler.note("capture", f"Process {info.pid} was watched live.", info.pid)
        else:
            message = (
                f"Process {info.pid} was captured for {format_ns(info.end_ns - info.start_ns)}."
            )
            self._sampler.note("capture", message, info.pid, info.start_ns / SECOND)

    def _load(self) -> GpuActivity:
        return self._on_loop(measure_activity(self._sampler, self._target.pid))

    def _crowded(self) -> bool:
        return attach_is_starved(self._target.pid)

    def _stuck(self, waiting: str, cost: str | None) -> Failure:
        return replace(
            make_failure("gpu_stuck", pid=self._target.pid, waiting=waiting), lasting_cost=cost
        )

    def _explained(self, error: Failure) -> Failure:
        """Seen from inside, a job that waits on a hung GPU looks like an idle one."""
        if error.code == "not_permitted" and self._rights and read_yama_scope() in (1, 2):
            error = replace(error, fix=f"{error.fix}\n{_OWNERS_ATTACH_HINT}")
        elif error.code == "no_kernels" and self._load() is GpuActivity.SPINNING:
            error = self._stuck("", error.lasting_cost)
        elif error.code == "agent_silent" and self._crowded():
            error = replace(
                make_failure("driver_crowded", pid=self._target.pid), lasting_cost=LASTING_COST_NOTE
            )
        elif error.code == "agent_silent" and self._load() is not GpuActivity.IDLE:
            error = self._stuck(_ATTACH_PENDING_NOTE, LASTING_COST_NOTE)
        if error.code not in ("gpu_stuck", "kernels_unfinished"):
            return error
        task = StackDumpTask(self._target.pid, with_fellows=len(self._request.targets) == 1)
        with suppress(GputopError):
            controls = TaskControls(cancelled=self.cancelled)
            return replace(error, processes=tuple(run_as(self._rights, task, controls)))
        return error


async def measure_activity(sampler: Sampler, pid: int) -> GpuActivity:
    """The driver's figures lag, so a busy GPU gets a second look."""
    asker, snapshot, load = object(), await sampler.fresh_snapshot(), GpuActivity.IDLE
    try:
        for interval_s in (0.1, 0.4):
            sampler.request_interval(asker, interval_s)
            snapshot = await sampler.next(snapshot, interval_s)
            if (load := classify_activity(snapshot, pid)) is GpuActivity.IDLE:
                break
    finally:
        sampler.request_interval(asker, None)
    return load
