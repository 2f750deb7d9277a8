"""Snapshots of this machine."""

import asyncio
import socket
import time

import psutil
from msgspec.structs import replace

from gputop.model.failure import Failure, GputopError, failure
from gputop.model.snapshot import Process, Snapshot
from gputop.model.text import safe_text
from gputop.sources.nvml import Driver, NvmlGpu, Reading, open_driver
from gputop.sources.probe import Probe
from gputop.sources.procfs import ProcessTable

_PATIENCE_S = 0.4  # the longest that one slow GPU holds up the others
_HUNG_S = 1.5
_CHECK_S = 0.3
_FIRST_HUNG_S = 2.2  # opening a GPU that was asleep is slow
_DRIVER_PATIENCE_S = 10.0
_DRIVER_RETRY_S = 5.0


class _WatchedGpu:
    def __init__(self, index: int) -> None:
        self.gpu = NvmlGpu(index)
        self.probe: Probe[Reading] = Probe(f"gpu-{index}")
        self._last: Reading | None = None
        self._read_at = 0.0

    @property
    def healthy(self) -> bool:
        return bool(self._last and not self._last.gpu.error and not self.probe.waited_s)

    async def read(self) -> Reading:
        # A late GPU is shown as it was a moment ago, but never as it was a long interval ago.
        recent = time.monotonic() - self.probe.waited_s - self._read_at < _HUNG_S
        patience_s = _FIRST_HUNG_S if self._last is None else _PATIENCE_S if recent else _HUNG_S
        reading = await self.probe.ask(self.gpu.read, patience_s)
        if reading is None and self._last and recent and self.probe.waited_s < _HUNG_S:
            return self._last
        self._last = reading or self.gpu.failed("The GPU is not answering")
        self._read_at = time.monotonic()
        return self._last


class LiveSource:
    def __init__(self) -> None:
        self._host = safe_text(socket.gethostname())
        self._driver: Driver | Failure | None = None
        self._retry_at = 0.0
        self._driver_probe: Probe[Driver] = Probe("driver")
        self._gpus: list[_WatchedGpu] = []
        self._table = ProcessTable()
        # Reading a command line blocks while its process is stuck in the driver.
        self._table_probe: Probe[tuple[Process, ...]] = Probe("processes")
        self._check_probe: Probe[bool] = Probe("check")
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
            self._check_probe.close()
            self._check_probe = Probe("check")
        return bool(answer)

    async def _open(self) -> Driver | Failure:
        if self._driver and (self._gpus or time.monotonic() < self._retry_at):
            return self._driver
        try:
            driver = await self._driver_probe.ask(open_driver, _DRIVER_PATIENCE_S)
        except GputopError as error:
            self._retry_at = time.monotonic() + _DRIVER_RETRY_S
            return error.failure
        if driver is None:
            return failure("driver_error", cause="is not answering")
        self._gpus = [_WatchedGpu(index) for index in range(driver.gpu_count)]
        return driver

    async def _processes(self, readings: list[Reading]) -> tuple[Process, ...]:
        listed = [row for reading in readings for row in reading.processes or ()]
        complete = all(reading.processes is not None for reading in readings)
        gpus = [reading.gpu.index for reading in readings]
        rows = await self._table_probe.ask(
            lambda: self._table.read(listed, complete, gpus),
            _FIRST_HUNG_S if self._first else _PATIENCE_S,
        )
        return self._table.recall(listed) if rows is None else rows

    async def sample(self) -> Snapshot:
        driver = self._driver = await self._open()
        readings = await asyncio.gather(*(gpu.read() for gpu in self._gpus))
        processes = await self._processes(readings) if readings else ()
        memory, cpu_pct = psutil.virtual_memory(), psutil.cpu_percent()
        snapshot = Snapshot(
            time=round(time.time(), 3),
            host=self._host,
            cpu_pct=None if self._first else cpu_pct,
            ram_used_bytes=memory.total - memory.available,
            ram_total_bytes=memory.total,
            gpus=tuple(reading.gpu for reading in readings),
            processes=processes,
        )
        self._first = False
        if isinstance(driver, Failure):
            return replace(snapshot, error=driver)
        return replace(snapshot, driver_version=driver.version, cuda_version=driver.cuda_version)

    def close(self) -> None:
        # No nvmlShutdown: it would wait for a call that hangs.
        self._driver_probe.close()
        self._table_probe.close()
        self._check_probe.close()
        for gpu in self._gpus:
            gpu.probe.close()
