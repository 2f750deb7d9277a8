"""Snapshots of this machine."""

import socket
import time
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from gputop.base import monotonic
from gputop.base.text import safe_text
from gputop.errors.failure import Failure, GputopError, failure
from gputop.model.sampling import Sampling
from gputop.model.snapshot import Gpu, Process, Snapshot
from gputop.sources.amdgpu import find_cards
from gputop.sources.dcgm.figures import DcgmFigures
from gputop.sources.health.tracker import Health
from gputop.sources.host import Host
from gputop.sources.nvml import Driver, NvmlGpu, open_driver
from gputop.sources.processes.kineto_jobs import Roster
from gputop.sources.processes.table import ProcessTable
from gputop.sources.reading import Card, Reading, sysfs
from gputop.sources.timed_call import Lane, Probe
from gputop.sources.unified import find_jetson, with_host_memory

_PATIENCE_S = 0.4  # the longest that one slow GPU holds up the others
_HUNG_S = 1.5
_CHECK_S = 0.3
_LAST_CHANCE_S = 0.1
_FIRST_HUNG_S = 2.2  # opening a GPU that was asleep is slow
_DRIVER_PATIENCE_S = 10.0
_DRIVER_RETRY_S = 5.0


class _WatchedGpu:
    def __init__(self, gpu: Card, lane: Lane) -> None:
        self.gpu = gpu
        self.probe: Probe[Reading] = Probe("gpu", lane)
        self._last: Reading | None = None
        self._read_at = 0.0

    @property
    def healthy(self) -> bool:
        return bool(self._last and not self._last.gpu.error and not self.probe.waited_s)

    def start(self) -> None:
        self.probe.start(self.gpu.read)

    async def read(self) -> Reading:
        # A late GPU is shown as it was a moment ago, but never as it was a long interval ago.
        recent = time.monotonic() - self.probe.waited_s - self._read_at < _HUNG_S
        patience_s = _FIRST_HUNG_S if self._last is None else _PATIENCE_S if recent else _HUNG_S
        reading = await self.probe.ask(self.gpu.read, patience_s)
        if reading is None and self._last and recent and self.probe.waited_s < _HUNG_S:
            return self._last
        if reading is None and not (self._last and self._last.gpu.error):
            # The time may have passed while this whole process was stopped.
            reading = await self.probe.ask(self.gpu.read, self.probe.waited_s + _LAST_CHANCE_S)
        self._last = reading or self.gpu.failed("The GPU is not answering")
        self._read_at = time.monotonic()
        return self._last

    def close(self) -> None:
        self.probe.close(self.gpu.close)


def _with_unaccounted_memory(reading: Reading) -> Gpu:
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
    def __init__(self, sampling: Sampling | None = None, roster: Roster = tuple) -> None:
        sampling = sampling or Sampling()
        self._name = safe_text(socket.gethostname())
        self._host, self._health = Host(), Health(sampling.idle_after_s)
        self.dcgm = DcgmFigures(sampling.dcgm, sampling.dcgm_library)
        self._jetson = find_jetson(sysfs())
        self._driver: Driver | Failure | None = None
        self._retry_at = 0.0
        self._lane = Lane("sample")
        self._driver_probe: Probe[Driver] = Probe("driver", self._lane)
        self._nvidia: list[NvmlGpu] = []
        self._gpus: list[_WatchedGpu] = []
        self._table = ProcessTable(roster)
        # Reading a command line blocks while its process is stuck in the driver.
        self._table_probe: Probe[tuple[Process, ...]] = Probe("processes", self._lane)
        self._check_probe: Probe[bool] = Probe("check")
        # A network card's counters can take a round trip to its firmware.
        self._host_probe: Probe[dict[str, Any]] = Probe("host", self._lane)
        self._first = True

    @property
    def unsettled(self) -> bool:
        """Whether some call is late, so that the next sample should come soon."""
        return any(0 < gpu.probe.waited_s < _HUNG_S + 1 for gpu in self._gpus)

    async def in_order(self) -> bool:
        """Whether the GPUs that were healthy still answer."""
        gpus = [watched.gpu for watched in self._gpus if watched.healthy]
        answer = await self._check_probe.ask(lambda: all(g.responds() for g in gpus), _CHECK_S)
        if answer is None:  # that thread is stuck with its GPU
            stuck, self._check_probe = self._check_probe, Probe("check")
            stuck.close()
        return bool(answer)

    async def _open(self) -> Driver | Failure:
        if self._driver and (self._nvidia or time.monotonic() < self._retry_at):
            return self._driver
        try:
            driver = await self._driver_probe.ask(open_driver, _DRIVER_PATIENCE_S)
        except GputopError as error:
            self._retry_at = time.monotonic() + _DRIVER_RETRY_S
            return error.failure
        return driver or failure("driver_error", cause="is not answering")

    def _find_gpus(self, driver: Driver | Failure) -> None:
        """NVIDIA's keep nvidia-smi's numbers, and AMD's follow."""
        if isinstance(driver, Driver) and not self._nvidia:
            self._nvidia = [NvmlGpu(index) for index in range(driver.gpu_count)]
        elif not self._first:
            return
        for gpu in self._gpus:
            gpu.close()
        cards: list[Card] = [*self._nvidia] or ([self._jetson] if self._jetson else [])
        cards += find_cards(sysfs(), len(cards))
        self._gpus = [_WatchedGpu(card, self._lane) for card in cards]

    async def _processes(self, readings: list[Reading]) -> tuple[Process, ...]:
        listed = [row for reading in readings for row in reading.processes or ()]
        complete = all(reading.processes is not None for reading in readings)
        gpus = [reading.gpu.index for reading in readings]
        rows = await self._table_probe.ask(
            lambda: self._table.read(listed, complete, gpus),
            _FIRST_HUNG_S if self._first else _PATIENCE_S,
        )
        return self._table.recall(listed) if rows is None else rows

    def _new_xids(self) -> Iterator[tuple[int, float, int]]:
        for index, gpu in enumerate(self._nvidia):
            while gpu.xids:
                yield index, *gpu.xids.popleft()

    async def _completed(self, readings: list[Reading], host: Snapshot) -> tuple[Gpu, ...]:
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
            self._host.read, _FIRST_HUNG_S if self._first else _CHECK_S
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
        snapshot = self._health.judge(snapshot, self._new_xids())
        self._first = False
        if isinstance(driver, Driver):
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
