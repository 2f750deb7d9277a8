"""Figures from a DCGM engine, through libdcgm."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic, time

from gputop.base.text import safe_text
from gputop.model.dcgm import AUTO, EMBEDDED, WATCH
from gputop.sources.dcgm import fields, notes
from gputop.sources.dcgm.fields import DCGM_FIELDS, EntityKey, MetricsByEntity
from gputop.sources.dcgm.library import DcgmConnection, DcgmError, DcgmStatus, Entity, FieldSample
from gputop.sources.dcgm.watches import DcgmDevice, FieldWatches

_DEFAULT_ADDRESS = "127.0.0.1:5555"
_NAME_FIELD, _UUID_FIELD = 50, 54
_READ_FIELD_IDS = (*(field.id for field in DCGM_FIELDS), fields.ENGINE_ACTIVE)
_MAX_OWN_SAMPLE_AGE_S = 10.0
_DISCOVERY_INTERVAL_S = 30.0  # MIG instances come and go, and so do profilers
_MIN_BACKOFF_S, _MAX_BACKOFF_S = 1.0, 60.0


def _discover_devices(connection: DcgmConnection, uuids: Sequence[str]) -> list[DcgmDevice]:
    """DCGM numbers GPUs and instances in its own way."""
    names = connection.latest(connection.gpus(), (_NAME_FIELD, _UUID_FIELD), live=True)
    instances = {}
    with suppress(DcgmError):  # the whole GPUs are still worth having
        instances = connection.instances()
    return [
        DcgmDevice(
            name[_UUID_FIELD].text,
            name[_NAME_FIELD].text,
            gpu,
            tuple((entity, id_) for entity, (parent, id_) in instances.items() if parent == gpu),
        )
        for gpu, name in names.items()
        if name[_UUID_FIELD].text in uuids
    ]


def _sample_status(sample: FieldSample, oldest_s: float) -> int:
    """The cache keeps the last value of a field long after anyone sampled it."""
    stale = sample.time and abs(time() - sample.time) > oldest_s
    return DcgmStatus.STALE if stale else sample.status


class EngineReader:
    name = "dcgm"

    def __init__(self, choice: str, library: str | None = None) -> None:
        self._library = library
        self._address = {AUTO: _DEFAULT_ADDRESS, WATCH: _DEFAULT_ADDRESS, EMBEDDED: None}.get(
            choice, choice
        )
        self._passive = choice == AUTO
        self._link: tuple[DcgmConnection, FieldWatches] | None = None
        self._devices: list[DcgmDevice] = []
        self._surveyed: frozenset[str] = frozenset()
        self._survey_at = self._retry_at = 0.0
        self._wait_s = _MIN_BACKOFF_S
        self._failure = ""

    def read(self, uuids: Sequence[str]) -> tuple[MetricsByEntity, dict[str, str]]:
        if monotonic() >= self._retry_at:
            try:
                result = self._read(uuids)
            except DcgmError as error:
                self._fail(error.status)
            else:
                self._wait_s = _MIN_BACKOFF_S
                return result
        return {}, dict.fromkeys(uuids, self._failure)

    def _fail(self, status: int) -> None:
        if status == DcgmStatus.NO_LIBRARY:
            self._failure = notes.NO_LIBRARY
        elif status == DcgmStatus.NO_CONNECTION and self._address and not self._link:
            self._failure = notes.NO_ENGINE.format(address=safe_text(self._address))
        else:
            self._failure = notes.explain_status(status)
        # Watches end with the connection. To unwatch first would wait on an engine that hangs.
        self._disconnect()
        self._retry_at = monotonic() + self._wait_s
        self._wait_s = min(2 * self._wait_s, _MAX_BACKOFF_S)

    def _read(self, uuids: Sequence[str]) -> tuple[MetricsByEntity, dict[str, str]]:
        if not self._link:
            connection = DcgmConnection(self._address, self._library)
            self._link, self._survey_at = (connection, FieldWatches(connection)), 0.0
        connection, watches = self._link
        if monotonic() >= self._survey_at or self._surveyed != frozenset(uuids):
            self._devices = _discover_devices(connection, uuids)
            if not self._passive:
                watches.cover(self._devices)
            self._surveyed, self._survey_at = frozenset(uuids), monotonic() + _DISCOVERY_INTERVAL_S

        keys: dict[Entity, EntityKey] = {}
        for device in self._devices:
            keys[device.entity] = device.uuid, None
            keys |= {entity: (device.uuid, id_) for entity, id_ in device.instances}
        samples = connection.latest(list(keys), _READ_FIELD_IDS)
        statuses: dict[Entity, dict[int, int]] = {}
        values: dict[Entity, fields.RawValues] = {}
        for entity, row in samples.items():
            own = not self._passive and keys[entity][0] not in watches.refusals
            oldest_s = _MAX_OWN_SAMPLE_AGE_S if own else fields.MAX_SAMPLE_AGE_S
            statuses[entity] = {
                id_: _sample_status(sample, oldest_s) for id_, sample in row.items()
            }
            values[entity] = {id_: row[id_].number for id_ in row if not statuses[entity][id_]}

        stuck = self._stuck(connection, values)
        figures = {
            key: found
            for entity, key in keys.items()
            if key[0] not in stuck and (found := fields.convert_values(key, values[entity]))
        }
        causes: dict[str, str | None] = dict.fromkeys(uuids, notes.UNKNOWN_GPU)
        by_key = {key: values[entity] for entity, key in keys.items()}
        for uuid, _, entity, _ in self._devices:
            lacking = fields.find_missing_fields(uuid, figures, by_key)
            cause = self._note(lacking, statuses[entity], watches.refusals.get(uuid))
            causes[uuid] = notes.explain_missing(uuid, figures, by_key, cause)
        causes |= dict.fromkeys(stuck, notes.STUCK)
        return figures, {uuid: note for uuid, note in causes.items() if note}

    def _stuck(
        self, connection: DcgmConnection, values: Mapping[Entity, fields.RawValues]
    ) -> set[str]:
        idle = {d.entity: d.uuid for d in self._devices if fields.has_no_activity(values[d.entity])}
        loads = connection.latest(list(idle), (fields.UTILIZATION,), live=True)
        return {
            idle[entity]
            for entity, load in loads.items()
            if fields.is_stuck(values[entity] | {id_: s.number for id_, s in load.items()})
        }

    def _note(
        self, lacking: Sequence[fields.DcgmField], statuses: Mapping[int, int], refusal: int | None
    ) -> str | None:
        if not lacking:
            return None
        if refusal:
            return notes.explain_status(refusal)
        causes = [statuses[field.id] for field in lacking]
        if DcgmStatus.PAUSED in causes:
            return notes.explain_status(DcgmStatus.PAUSED)
        nothing = len(lacking) == len(DCGM_FIELDS) - len(fields.NVLINK_FIELD_IDS)
        if self._passive and causes[0] in (DcgmStatus.NOT_WATCHED, DcgmStatus.STALE):
            names = "this GPU's SM figures" if nothing else notes.join_names(lacking)
            return notes.NOT_WATCHED.format(names=names)
        if nothing and causes[0] not in (DcgmStatus.OK, DcgmStatus.NOT_WATCHED):
            return notes.explain_status(causes[0])
        return notes.FIELDS_MISSING.format(names=notes.join_names(lacking))

    def _disconnect(self) -> None:
        if self._link:
            self._link[0].close()
        self._link = None

    def close(self) -> None:
        if self._link:
            self._link[1].release()
        self._disconnect()
