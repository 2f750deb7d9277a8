"""Snapshots of this machine."""

import socket
import time
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from gputop.base import monotonic
from gputop.base.text import safe_text
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.model.sampling import SamplingOptions
from gputop.model.snapshot import Gpu, Process, Snapshot
from gputop.sources.amdgpu import find_amd_gpus
from gputop.sources.dcgm.figures import DcgmFallback
from gputop.sources.health.tracker import HealthTracker
from gputop.sources.host import HostReader
from gputop.sources.nvml import DriverInfo, NvmlGpu, open_driver
from gputop.sources.processes.kineto_jobs import PollerPids
from gputop.sources.processes.table import ProcessReader
from gputop.sources.reading import GpuReader, GpuReading, sysfs_root
from gputop.sources.timed_call import TimedCall, WorkerThread
from gputop.sources.unified import find_jetson, with_host_memory

_READ_TIMEOUT_S = 0.4  # the longest that one slow GPU holds up the others
_HANG_TIMEOUT_S = 1.5
_CHECK_TIMEOUT_S = 0.3
_RETRY_TIMEOUT_S = 0.1
_FIRST_READ_TIMEOUT_S = 2.2  # opening a GPU that was asleep is slow
_DRIVER_TIMEOUT_S = 10.0
_DRIVER_RETRY_S = 5.0


class _TimedGpuReader:
    def __init__(self, gpu: GpuReader, lane: WorkerThread) -> None:
        self.gpu = gpu
        self.probe: TimedCall[GpuReading] = TimedCall("gpu", lane)
        self._last: GpuReading | None = None
        self._read_at = 0.0

    @property
    def healthy(self) -> bool:
        return bool(self._last and not self._last.gpu.error and not self.probe.waited_s)

    def start(self) -> None:
        self.probe.start(self.gpu.read)

    async def read(self) -> GpuReading:
        # A late GPU is shown as it was a moment ago, but never as it was a long interval ago.
        recent = time.monotonic() - self.probe.waited_s - self._read_at < _HANG_TIMEOUT_S
        patience_s = (
            _FIRST_READ_TIMEOUT_S
            if self._last is None
            else _READ_TIMEOUT_S
            if recent
            else _HANG_TIMEOUT_S
        )
        reading = await self.probe.ask(self.gpu.read, patience_s)
        if reading is None and self._last and recent and self.probe.waited_s < _HANG_TIMEOUT_S:
            return self._last
        if reading is None and not (self._last and self._last.gpu.error):
            # The time may have passed while this whole process was stopped.
            reading = await self.probe.ask(self.gpu.read, self.probe.waited_s + _RETRY_TIMEOUT_S)
        self._last = reading or self.gpu.failed("The GPU is not answering")
        self._read_at = time.monotonic()
        return self._last

    def close(self) -> None:
        self.probe.close(self.gpu.close)


def _with_unaccounted_memory(reading: GpuReading) -> Gpu:
    gpu = reading.gpu
    if reading.processes is None or gpu.memory_used_bytes is None or gpu.memory_unified:
        return gpu
    held = [process.gpu_memory_bytes for process in reading.processes]
    if None in held:
        return gpu
    return replace(
        gpu, memory_unaccounted_bytes=max(0, gpu.memory_used_bytes - sum(filter(None, held)))
    )


class LiveSource:
    def __init__(self, sampling: SamplingOptions | None = None, roster: PollerPids = tuple) -> None:
        sampling = sampling or SamplingOptions()
        self._name = safe_text(socket.gethostname())
        self._host, self._health = HostReader(), HealthTracker(sampling.idle_after_s)
        self.dcgm = DcgmFallback(sampling.dcgm, sampling.dcgm_library)
        self._jetson = find_jetson(sysfs_root())
        self._driver: DriverInfo | Failure | None = None
        self._retry_at = 0.0
        self._lane = WorkerThread("sample")
        self._driver_probe: TimedCall[DriverInfo] = TimedCall("driver", self._lane)
        self._nvidia: list[NvmlGpu] = []
        self._gpus: list[_TimedGpuReader] = []
        self._table = ProcessReader(roster)
        # Reading a command line blocks while its process is stuck in the driver.
        self._table_probe: TimedCall[tuple[Process, ...]] = TimedCall("processes", self._lane)
        self._check_probe: TimedCall[bool] = TimedCall("check")
        # A network card's counters can take a round trip to its firmware.
        self._host_probe: TimedCall[dict[str, Any]] = TimedCall("host", self._lane)
        self._first = True

    @property
    def has_late_call(self) -> bool:
        """Whether some call is late, so that the next sample should come soon."""
        return any(0 < gpu.probe.waited_s < _HANG_TIMEOUT_S + 1 for gpu in self._gpus)

    async def check_health(self) -> bool:
        """Whether the GPUs that were healthy still answer."""
        gpus = [watched.gpu for watched in self._gpus if watched.healthy]
        answer = await self._check_probe.ask(
            lambda: all(g.responds() for g in gpus), _CHECK_TIMEOUT_S
        )
        if answer is None:  # that thread is stuck with its GPU
            stuck, self._check_probe = self._check_probe, TimedCall("check")
            stuck.close()
        return bool(answer)

    async def _open(self) -> DriverInfo | Failure:
        if self._driver and (self._nvidia or time.monotonic() < self._retry_at):
            return self._driver
        try:
            driver = await self._driver_probe.ask(open_driver, _DRIVER_TIMEOUT_S)
        except GputopError as error:
            self._retry_at = time.monotonic() + _DRIVER_RETRY_S
            return error.failure
        return driver or make_failure("driver_error", cause="is not answering")

    def _find_gpus(self, driver: DriverInfo | Failure) -> None:
        """NVIDIA's keep nvidia-smi's numbers, and AMD's follow."""
        if isinstance(driver, DriverInfo) and not self._nvidia:
            self._nvidia = [NvmlGpu(index) for index in range(driver.gpu_count)]
        elif not self._first:
            return
        for gpu in self._gpus:
            gpu.close()
        cards: list[GpuReader] = [*self._nvidia] or ([self._jetson] if self._jetson else [])
        cards += find_amd_gpus(sysfs_root(), len(cards))
        self._gpus = [_TimedGpuReader(card, self._lane) for card in cards]

    async def _processes(self, readings: list[GpuReading]) -> tuple[Process, ...]:
        listed = [row for reading in readings for row in reading.processes or ()]
        complete = all(reading.processes is not None for reading in readings)
        gpus = [reading.gpu.index for reading in readings]
        rows = await self._table_probe.ask(
            lambda: self._table.read(listed, complete, gpus),
            _FIRST_READ_TIMEOUT_S if self._first else _READ_TIMEOUT_S,
        )
        return self._table.recall(listed) if rows is None else rows

    def _new_xids(self) -> Iterator[tuple[int, float, int]]:
        for index, gpu in enumerate(self._nvidia):
            while gpu.xids:
                yield index, *gpu.xids.popleft()

    async def _completed(self, readings: list[GpuReading], host: Snapshot) -> tuple[Gpu, ...]:
        gpus = list(map(_with_unaccounted_memory, readings))
        for number, gpu in enumerate(gpus):
            if gpu.memory_unified and gpu.vendor == "nvidia" and not gpu.error:
                gpus[number] = with_host_memory(gpu, host, self._jetson)
        lacking = {index for index, gpu in enumerate(self._nvidia) if gpu.lacks_gpm}
        return await self.dcgm.added_to(gpus, lacking)

    async def sample(self) -> Snapshot:
        driver = self._driver = await self._open()
        self._find_gpus(driver)
        self._host_probe.start(self._host.read)
        for gpu in self._gpus:
            gpu.start()
        # From the last, which ends last, so that the loop is woken once.
        readings = [await gpu.read() for gpu in reversed(self._gpus)][::-1]
        processes = await self._processes(readings)
        host = await self._host_probe.ask(
            self._host.read, _FIRST_READ_TIMEOUT_S if self._first else _CHECK_TIMEOUT_S
        )
        snapshot = Snapshot(
            time=round(time.time(), 3),
            monotonic_s=round(monotonic.now(), 3),
            host=self._name,
            **host or {},
        )
        gpus = await self._completed(readings, snapshot)
        snapshot = replace(
            snapshot, gpus=gpus, processes=processes, ancestors=self._table.ancestors
        )
        snapshot = self._health.annotate(snapshot, self._new_xids())
        self._first = False
        if isinstance(driver, DriverInfo):
            return replace(
                snapshot, driver_version=driver.version, cuda_version=driver.cuda_version
            )
        broken = driver.code not in ("no_driver", "no_gpu")
        if not readings and (broken or not processes):  # PyTorch can be traced on a CPU too
            return replace(snapshot, error=driver)
        return replace(snapshot, warnings=(f"{driver.message} {driver.fix}",) * broken)

    def close(self) -> None:
        # No nvmlShutdown: it would wait for a call that hangs.
        self._check_probe.close()
        self.dcgm.close()
        for gpu in self._gpus:
            gpu.close()
        self._lane.close()
