"""Fills in DCGM's metrics for the GPUs that lack GPM."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gputop.base.units import format_rough_time
from gputop.model.gpu import Gpu, MigInstance
from gputop.sources.dcgm.option import AUTO, OFF, is_url
from gputop.sources.timed_call import TimedCall

if TYPE_CHECKING:
    from gputop.sources.dcgm.engine import EngineReader
    from gputop.sources.dcgm.fields import DcgmReading
    from gputop.sources.dcgm.scraper import ExporterScraper

_READ_TIMEOUT_S = 0.2
_FIRST_READ_TIMEOUT_S = 1.5
_MAX_READING_AGE_S = 5.0
_OFF_NOTE = (
    "SM, tensor and DRAM figures need GPM (Hopper and later) or DCGM, which is turned off. "
    "`--dcgm auto` turns it on."
)
_PAUSED_NOTE = "DCGM is paused for a profiler, for {left} more. `dyno dcgm-resume` ends that."
_NO_ANSWER_NOTE = "DCGM is not answering, so there are no SM figures. If that lasts, restart it."


def open_reader(option: str, library: str | None = None) -> "EngineReader | ExporterScraper":
    """Return the reader for any `--dcgm` but "off". Its calls block, and belong to one thread."""
    from gputop.sources.dcgm.engine import EngineReader
    from gputop.sources.dcgm.scraper import ExporterScraper

    return ExporterScraper(option) if is_url(option) else EngineReader(option, library)


def _merge_reading(gpu: Gpu, reading: "DcgmReading", source: str) -> Gpu:
    def fill_instance(instance: MigInstance) -> MigInstance:
        values = reading.metrics.get((gpu.uuid or "", instance.gpu_instance), {})
        known = {key: values[key] for key in instance.__struct_fields__ if key in values}
        return replace(instance, **known) if instance.gpu_instance is not None else instance

    values = reading.metrics.get((gpu.uuid or "", None), {})
    if not gpu.nvlinks_total:
        values = {key: value for key, value in values.items() if "nvlink" not in key}
    instances = tuple(map(fill_instance, gpu.mig_instances))
    if instances != gpu.mig_instances:
        gpu = gpu.with_metrics(source, {"mig_instances": instances})
    return gpu.with_metrics(source, values).with_note(reading.notes.get(gpu.uuid or ""))


class DcgmFallback:
    """Reads DCGM with a timeout. Its code is loaded, and its thread started, only when needed."""

    def __init__(self, option: str, library: str | None = None) -> None:
        self._option = option
        self._library = library
        self._paused_until = 0.0
        self._running: tuple[EngineReader | ExporterScraper, TimedCall[DcgmReading]] | None = None
        self._last: DcgmReading | None = None
        self._read_at = 0.0

    async def _read(self, uuids: list[str]) -> "DcgmReading | None":
        timeout_s = _READ_TIMEOUT_S if self._running else _FIRST_READ_TIMEOUT_S
        if self._running is None:
            self._running = open_reader(self._option, self._library), TimedCall("dcgm")
        reader, call = self._running
        if reading := await call.ask(lambda: reader.read(uuids), timeout_s):
            self._last = reading
            self._read_at = time.monotonic()
        return self._last if time.monotonic() - self._read_at < _MAX_READING_AGE_S else None

    def pause(self, seconds: float) -> bool:
        """Leave the counters to a profiler; 0 resumes. Return False if no engine samples for us."""
        if not self._running or self._option == AUTO or is_url(self._option):
            return False
        self._paused_until = time.monotonic() + seconds
        return True

    async def fill_in(self, gpus: Sequence[Gpu], without_gpm: set[int]) -> tuple[Gpu, ...]:
        """Give the GPUs with these indexes DCGM's metrics, or a note on why there are none."""
        uuids = {gpu.index: gpu.uuid for gpu in gpus if gpu.index in without_gpm and gpu.uuid}
        if not uuids:
            return tuple(gpus)
        reading = None
        if self._option == OFF:
            note = _OFF_NOTE
        elif (left_s := self._paused_until - time.monotonic()) > 0:
            await self._read([])  # which releases every watch
            self._last = None
            note = _PAUSED_NOTE.format(left=format_rough_time(left_s))
        else:
            reading = await self._read([*uuids.values()])
            note = _NO_ANSWER_NOTE

        def fill(gpu: Gpu) -> Gpu:
            if gpu.error or gpu.index not in uuids:
                return gpu
            if reading and self._running:
                return _merge_reading(gpu, reading, self._running[0].name)
            return gpu.with_note(note)

        return tuple(map(fill, gpus))

    def close(self) -> None:
        if self._running:
            reader, call = self._running
            call.close(reader.close)
