"""Profiling figures from DCGM, for GPUs that lack GPM."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gputop.model.dcgm import OFF, is_url, validate_dcgm_option
from gputop.sources.dcgm import notes
from gputop.sources.dcgm.engine import EngineReader
from gputop.sources.dcgm.exporter import ExporterScraper
from gputop.sources.dcgm.fields import MetricsByEntity


@dataclass(frozen=True)
class DcgmReading:
    source: str
    figures: MetricsByEntity = field(default_factory=dict)
    note: str | None = None  # of the GPU that has the fewest figures
    notes: dict[str, str] = field(default_factory=dict)  # by UUID, since unlike GPUs fare unalike


class DcgmReader:
    """Both calls block, and belong to one thread."""

    def __init__(self, choice: str, library: str | None = None) -> None:
        self._off = validate_dcgm_option(choice) == OFF
        self._source = ExporterScraper(choice) if is_url(choice) else EngineReader(choice, library)

    def read(self, uuids: Sequence[str]) -> DcgmReading:
        name = self._source.name
        if not uuids:
            self.close()
            return DcgmReading(name)
        if self._off:
            return DcgmReading(name, {}, notes.OFF, dict.fromkeys(uuids, notes.OFF))
        figures, by_uuid = self._source.read(uuids)
        poorest = min(by_uuid, key=lambda uuid: len(figures.get((uuid, None), ())), default="")
        return DcgmReading(name, figures, by_uuid.get(poorest), by_uuid)

    def close(self) -> None:
        self._source.close()
