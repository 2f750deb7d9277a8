"""Fills in DCGM's figures for the GPUs that lack GPM."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gputop.base.units import format_rough_time
from gputop.model.dcgm import AUTO, DCGM_OFF_NOTE, OFF, is_url
from gputop.model.snapshot import Gpu, MigInstance
from gputop.sources.timed_call import TimedCall

if TYPE_CHECKING:
    from gputop.sources.dcgm import DcgmReader, DcgmReading

_READ_TIMEOUT_S = 0.2
_FIRST_READ_TIMEOUT_S = 1.5
_MAX_READING_AGE_S = 5.0
_PAUSED_NOTE = "DCGM is paused for a profiler, for {left} more. `dyno dcgm-resume` ends that."
_NO_ANSWER_NOTE = "DCGM is not answering, so there are no SM figures. If that lasts, restart it."


def _merge_reading(gpu: Gpu, reading: "DcgmReading") -> Gpu:
    def filled(instance: MigInstance) -> MigInstance:
        figures = reading.figures.get((gpu.uuid or "", instance.gpu_instance), {})
        known = {key: figures[key] for key in instance.__struct_fields__ if key in figures}
        return replace(instance, **known) if instance.gpu_instance is not None else instance

    figures = reading.figures.get((gpu.uuid or "", None), {})
    if not gpu.nvlinks_total:
        figures = {key: value for key, value in figures.items() if "nvlink" not in key}
    instances = tuple(map(filled, gpu.mig_instances))
    if instances != gpu.mig_instances:
        gpu = gpu.with_metrics(reading.source, {"mig_instances": instances})
    return gpu.with_metrics(reading.source, figures).with_note(reading.notes.get(gpu.uuid or ""))


class DcgmFallback:
    """DCGM's code is loaded, and its thread started, only if some GPU needs them."""

    def __init__(self, choice: str, library: str | None = None) -> None:
        self._choice, self._library = choice, library
        self._paused_until = 0.0
        self._running: tuple[DcgmReader, TimedCall[DcgmReading]] | None = None
        self._last: DcgmReading | None = None
        self._read_at = 0.0

    async def _read(self, uuids: list[str]) -> "DcgmReading | None":
        patience_s = _READ_TIMEOUT_S
        if self._running is None:
            from gputop.sources.dcgm import DcgmReader

            dcgm = DcgmReader(self._choice, self._library)
            self._running, patience_s = (dcgm, TimedCall("dcgm")), _FIRST_READ_TIMEOUT_S
        dcgm, probe = self._running
        if reading := await probe.ask(lambda: dcgm.read(uuids), patience_s):
            self._last, self._read_at = reading, time.monotonic()
        return self._last if time.monotonic() - self._read_at < _MAX_READING_AGE_S else None

    def pause(self, seconds: float) -> bool:
        """Leave the counters to a profiler; 0 resumes. False if no engine samples for us."""
        if not self._running or self._choice == AUTO or is_url(self._choice):
            return False
        self._paused_until = time.monotonic() + seconds
        return True

    async def _reading_or_note(self, uuids: list[str]) -> "tuple[DcgmReading | None, str]":
        if self._choice == OFF:
            return None, DCGM_OFF_NOTE
        if (left_s := self._paused_until - time.monotonic()) > 0:
            await self._read([])  # which lets go of every watch
            self._last = None
            return None, _PAUSED_NOTE.format(left=format_rough_time(left_s))
        return await self._read(uuids), _NO_ANSWER_NOTE

    async def added_to(self, gpus: Sequence[Gpu], lacking: set[int]) -> tuple[Gpu, ...]:
        wanting = {g.index: g.uuid for g in gpus if g.index in lacking and g.uuid}
        if not wanting:
            return tuple(gpus)
        reading, note = await self._reading_or_note([*wanting.values()])

        def filled(gpu: Gpu) -> Gpu:
            if gpu.error or gpu.index not in wanting:
                return gpu
            return _merge_reading(gpu, reading) if reading else gpu.with_note(note)

        return tuple(map(filled, gpus))

    def close(self) -> None:
        if self._running:
            dcgm, probe = self._running
            probe.close(dcgm.close)
