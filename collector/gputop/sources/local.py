"""Takes snapshots of this machine, in which no call that hangs holds up the rest."""

import socket
import time
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from gputop.base import monotonic
from gputop.base.text import safe_text
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.model.gpu import Gpu
from gputop.model.sampling import SamplingOptions
from gputop.model.snapshot import Process, Snapshot
from gputop.sources.amdgpu.device import find_devices
from gputop.sources.dcgm.fallback import DcgmFallback
from gputop.sources.health.tracker import HealthTracker
from gputop.sources.host import HostReader
from gputop.sources.nvml.driver import DriverInfo, open_driver
from gputop.sources.nvml.gpu import NvmlGpu
from gputop.sources.processes.endings import EndingTracker
from gputop.sources.processes.kineto_jobs import PollerPids
from gputop.sources.processes.table import ProcessReader
from gputop.sources.reading import GpuReader, GpuReading, sysfs_root
from gputop.sources.timed_call import TimedCall, WorkerThread
from gputop.sources.unified import find_jetson, with_host_memory

_READ_TIMEOUT_S = 0.4  # the longest that one slow GPU holds up the others
_HANG_TIMEOUT_S = 1.5
_CHECK_TIMEOUT_S = 0.3
_HOST_TIMEOUT_S = 0.3
_RETRY_TIMEOUT_S = 0.1
_FIRST_READ_TIMEOUT_S = 2.2  # opening a GPU that was asleep is slow
_DRIVER_TIMEOUT_S = 10.0
_DRIVER_RETRY_S = 5.0


class _TimedGpuReader:
    """Reads a GPU with a timeout, and tells one that is late from one that hangs."""

    def __init__(self, gpu: GpuReader, worker: WorkerThread) -> None:
        self.gpu = gpu
        self.timed_call: TimedCall[GpuReading] = TimedCall("gpu", worker)
        self._last: GpuReading | None = None
        self._read_at = 0.0

    @property
    def is_healthy(self) -> bool:
        return bool(self._last and not self._last.gpu.error and not self.timed_call.elapsed_s)

    async def read(self) -> GpuReading:
        # A late GPU is shown as it was a moment ago, but never as it was a long interval ago.
        recent = time.monotonic() - self.timed_call.elapsed_s - self._read_at < _HANG_TIMEOUT_S
        timeout_s = _READ_TIMEOUT_S if recent else _HANG_TIMEOUT_S
        if self._last is None:
            timeout_s = _FIRST_READ_TIMEOUT_S
        reading = await self.timed_call.ask(self.gpu.read, timeout_s)
        is_only_late = reading is None and self.timed_call.elapsed_s < _HANG_TIMEOUT_S
        if is_only_late and recent and self._last:
            return self._last
        if reading is None and not (self._last and self._last.gpu.error):
            # The time may have passed while this whole process was stopped.
            timeout_s = self.timed_call.elapsed_s + _RETRY_TIMEOUT_S
            reading = await self.timed_call.ask(self.gpu.read, timeout_s)
        self._last = reading or self.gpu.failed("The GPU is not answering")
        self._read_at = time.monotonic()
        return self._last

    def close(self) -> None:
        self.timed_call.close(self.gpu.close)


def _with_unaccounted_memory(reading: GpuReading) -> Gpu:
    gpu = reading.gpu
    if reading.processes is None or gpu.memory_used_bytes is None or gpu.memory_unified:
        return gpu
    held = [process.gpu_memory_bytes for process in reading.processes]
    if None in held:
        return gpu
    unaccounted = max(0, gpu.memory_used_bytes - sum(filter(None, held)))
    return replace(gpu, memory_unaccounted_bytes=unaccounted)


def _with_driver(snapshot: Snapshot, driver: DriverInfo | Failure) -> Snapshot:
    """Add the versions of NVIDIA's driver, or its failure as an error or a warning."""
    if isinstance(driver, DriverInfo):
        return replace(snapshot, driver_version=driver.version, cuda_version=driver.cuda_version)
    is_broken = driver.code not in ("no_driver", "no_gpu")
    if not snapshot.gpus and (is_broken or not snapshot.processes):  # PyTorch runs on a CPU too
        return replace(snapshot, error=driver)
    if is_broken:
        return replace(snapshot, warnings=(driver.message_and_fix,))
    return snapshot


class LiveSource:
    """Samples this machine. `poller_pids` lists the jobs that poll our own Kineto server."""

    def __init__(
        self, sampling: SamplingOptions | None = None, poller_pids: PollerPids | None = None
    ) -> None:
        sampling = sampling or SamplingOptions()
        self._hostname = safe_text(socket.gethostname())
        self._host = HostReader()
        self._health = HealthTracker(sampling.idle_after_s)
        self._endings = EndingTracker()
        self.dcgm = DcgmFallback(sampling.dcgm, sampling.dcgm_library)
        self._jetson = find_jetson(sysfs_root())
        self._driver: DriverInfo | Failure | None = None
        self._retry_at = 0.0
        self._worker = WorkerThread("sample")
        self._driver_call: TimedCall[DriverInfo] = TimedCall("driver", self._worker)
        self._nvidia: list[NvmlGpu] = []
        self._gpus: list[_TimedGpuReader] = []
        self._table = ProcessReader(poller_pids)
        # Reading a command line blocks while its process is stuck in the driver.
        self._table_call: TimedCall[tuple[Process, ...]] = TimedCall("processes", self._worker)
        self._check_call: TimedCall[bool] = TimedCall("check")
        # A network card's counters can take a round trip to its firmware.
        self._host_call: TimedCall[dict[str, Any]] = TimedCall("host", self._worker)
        self._is_first_sample = True

    @property
    def has_late_call(self) -> bool:
        """Whether some call is late, so that the next sample should come soon."""
        return any(0 < gpu.timed_call.elapsed_s < _HANG_TIMEOUT_S + 1 for gpu in self._gpus)

    async def check_health(self) -> bool:
        """Return whether the GPUs that were healthy still answer."""
        gpus = [reader.gpu for reader in self._gpus if reader.is_healthy]
        answer = await self._check_call.ask(
            lambda: all(gpu.responds() for gpu in gpus), _CHECK_TIMEOUT_S
        )
        if answer is None:  # that thread is stuck with its GPU
            stuck, self._check_call = self._check_call, TimedCall("check")
            stuck.close()
        return bool(answer)

    async def _open_driver(self) -> DriverInfo | Failure:
        if self._driver and (self._nvidia or time.monotonic() < self._retry_at):
            return self._driver
        try:
            driver = await self._driver_call.ask(open_driver, _DRIVER_TIMEOUT_S)
        except GputopError as error:
            self._retry_at = time.monotonic() + _DRIVER_RETRY_S
            return error.failure
        return driver or make_failure("driver_error", cause="is not answering")

    def _find_gpus(self, driver: DriverInfo | Failure) -> None:
        """Make the readers. NVIDIA's GPUs keep nvidia-smi's numbers, and AMD's follow."""
        if isinstance(driver, DriverInfo) and not self._nvidia:
            self._nvidia = [NvmlGpu(index) for index in range(driver.gpu_count)]
        elif not self._is_first_sample:
            return
        for gpu in self._gpus:
            gpu.close()
        readers: list[GpuReader] = [*self._nvidia] or ([self._jetson] if self._jetson else [])
        if find_devices(sysfs_root()):
            from gputop.sources.amdgpu.gpu import find_amd_gpus  # slow to import

            readers += find_amd_gpus(sysfs_root(), len(readers))
        self._gpus = [_TimedGpuReader(reader, self._worker) for reader in readers]

    async def _read_processes(self, readings: list[GpuReading]) -> tuple[Process, ...]:
        listed = [row for reading in readings for row in reading.processes or ()]
        complete = all(reading.processes is not None for reading in readings)
        gpus = [reading.gpu.index for reading in readings]
        rows = await self._table_call.ask(
            lambda: self._table.read(listed, complete, gpus),
            _FIRST_READ_TIMEOUT_S if self._is_first_sample else _READ_TIMEOUT_S,
        )
        return self._table.read_cached(listed) if rows is None else rows

    def _new_xids(self) -> Iterator[tuple[int, float, int]]:
        for index, gpu in enumerate(self._nvidia):
            while gpu.xids:
                yield index, *gpu.xids.popleft()

    async def _complete_gpus(self, readings: list[GpuReading], host: Snapshot) -> tuple[Gpu, ...]:
        gpus = list(map(_with_unaccounted_memory, readings))
        for number, gpu in enumerate(gpus):
            if gpu.memory_unified and gpu.vendor == "nvidia" and not gpu.error:
                gpus[number] = with_host_memory(gpu, host, self._jetson)
        without_gpm = {index for index, gpu in enumerate(self._nvidia) if gpu.lacks_gpm}
        return await self.dcgm.fill_in(gpus, without_gpm)

    async def sample(self) -> Snapshot:
        driver = self._driver = await self._open_driver()
        self._find_gpus(driver)
        self._host_call.start(self._host.read)
        for reader in self._gpus:
            reader.timed_call.start(reader.gpu.read)
        # From the last, which ends last, so that the loop is woken once.
        readings = [await gpu.read() for gpu in reversed(self._gpus)][::-1]
        processes = await self._read_processes(readings)
        timeout_s = _FIRST_READ_TIMEOUT_S if self._is_first_sample else _HOST_TIMEOUT_S
        host = await self._host_call.ask(self._host.read, timeout_s) or {}
        now, steady_now = round(time.time(), 3), round(monotonic.now(), 3)
        snapshot = Snapshot(time=now, monotonic_s=steady_now, host=self._hostname, **host)
        gpus = await self._complete_gpus(readings, snapshot)
        ancestors = self._table.ancestors
        snapshot = replace(snapshot, gpus=gpus, processes=processes, ancestors=ancestors)
        self._is_first_sample = False
        snapshot = self._health.annotate(snapshot, self._new_xids())
        events = (*snapshot.events, *self._endings.find_events(snapshot))
        return _with_driver(replace(snapshot, events=events), driver)

    def close(self) -> None:
        # No nvmlShutdown: it would wait for a call that hangs.
        self._check_call.close()
        self.dcgm.close()
        for gpu in self._gpus:
            gpu.close()
        self._worker.close()
