"""Reads metrics from a DCGM host engine, through libdcgm."""

import logging
from collections.abc import Mapping, Sequence
from time import monotonic, time

from gputop.base.suppress import log_once
from gputop.base.text import safe_text
from gputop.sources.dcgm import fields, notes
from gputop.sources.dcgm.fields import DCGM_FIELDS, DcgmReading, EntityKey
from gputop.sources.dcgm.library import DcgmConnection, DcgmError, DcgmStatus, Entity, FieldSample
from gputop.sources.dcgm.option import AUTO, EMBEDDED, WATCH
from gputop.sources.dcgm.watches import DcgmDevice, FieldWatches

logger = logging.getLogger(__name__)

_DEFAULT_ADDRESS = "127.0.0.1:5555"
_NAME_FIELD, _UUID_FIELD = 50, 54
_READ_FIELD_IDS = (*(field.id for field in DCGM_FIELDS), fields.ENGINE_ACTIVE)
_MAX_OWN_SAMPLE_AGE_S = 10.0
_DISCOVERY_INTERVAL_S = 30.0  # MIG instances come and go, and so do profilers
_MIN_BACKOFF_S, _MAX_BACKOFF_S = 1.0, 60.0


def _discover_devices(connection: DcgmConnection, uuids: Sequence[str]) -> list[DcgmDevice]:
    """Find these GPUs and their instances, which DCGM numbers in its own way."""
    names = connection.read_latest(connection.gpus(), (_NAME_FIELD, _UUID_FIELD), live=True)
    try:
        instances = connection.instances()
    except DcgmError as error:  # whole GPUs are still of use
        log_once(logger, "list", "MIG instances", f"status {error.status}")
        instances = {}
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


def _sample_status(sample: FieldSample, max_age_s: float) -> int:
    """Return its status, or STALE: the cache keeps a value long after anyone sampled it."""
    stale = sample.time and abs(time() - sample.time) > max_age_s
    return DcgmStatus.STALE if stale else sample.status


class EngineReader:
    """Connects at its first read, and after a failure again, ever less often."""

    name = "dcgm"

    def __init__(self, option: str, library: str | None = None) -> None:
        self._library = library
        addresses = {AUTO: _DEFAULT_ADDRESS, WATCH: _DEFAULT_ADDRESS, EMBEDDED: None}
        self._address = addresses.get(option, option)
        self._is_read_only = option == AUTO  # it reads only what other clients watch
        self._session: tuple[DcgmConnection, FieldWatches] | None = None
        self._devices: list[DcgmDevice] = []
        self._discovered_uuids: frozenset[str] = frozenset()
        self._discover_at = self._retry_at = 0.0
        self._backoff_s = _MIN_BACKOFF_S
        self._failure_note = ""

    def read(self, uuids: Sequence[str]) -> DcgmReading:
        """Read these GPUs. Given none, release every watch."""
        if not uuids:
            self.close()
        elif monotonic() >= self._retry_at:
            try:
                reading = self._read(uuids)
            except DcgmError as error:
                self._handle_error(error.status)
            else:
                self._backoff_s = _MIN_BACKOFF_S
                return reading
        return DcgmReading({}, dict.fromkeys(uuids, self._failure_note))

    def _handle_error(self, status: int) -> None:
        if status == DcgmStatus.NO_LIBRARY:
            self._failure_note = notes.NO_LIBRARY
        elif status == DcgmStatus.NO_CONNECTION and self._address and not self._session:
            self._failure_note = notes.NO_ENGINE.format(address=safe_text(self._address))
        else:
            self._failure_note = notes.explain_status(status)
        # Watches end with the connection. To unwatch first would wait on an engine that hangs.
        self._disconnect()
        self._retry_at = monotonic() + self._backoff_s
        self._backoff_s = min(2 * self._backoff_s, _MAX_BACKOFF_S)

    def _connect(self, uuids: Sequence[str]) -> tuple[DcgmConnection, FieldWatches]:
        """Connect if need be, and bring the devices and their watches up to date."""
        if not self._session:
            connection = DcgmConnection(self._address, self._library)
            self._session = connection, FieldWatches(connection)
            self._discover_at = 0.0
        connection, watches = self._session
        if monotonic() >= self._discover_at or self._discovered_uuids != frozenset(uuids):
            self._devices = _discover_devices(connection, uuids)
            if not self._is_read_only:
                watches.sync(self._devices)
            self._discovered_uuids = frozenset(uuids)
            self._discover_at = monotonic() + _DISCOVERY_INTERVAL_S
        return self._session

    def _read(self, uuids: Sequence[str]) -> DcgmReading:
        connection, watches = self._connect(uuids)
        keys: dict[Entity, EntityKey] = {}
        for device in self._devices:
            keys[device.entity] = device.uuid, None
            keys |= {entity: (device.uuid, id_) for entity, id_ in device.instances}
        samples = connection.read_latest(list(keys), _READ_FIELD_IDS)
        statuses: dict[EntityKey, dict[int, int]] = {}
        values: dict[EntityKey, fields.RawValues] = {}
        for entity, row in samples.items():
            key = keys[entity]
            own = not self._is_read_only and key[0] not in watches.errors_by_uuid
            max_age_s = _MAX_OWN_SAMPLE_AGE_S if own else fields.MAX_SAMPLE_AGE_S
            statuses[key] = {id_: _sample_status(row[id_], max_age_s) for id_ in row}
            values[key] = {id_: row[id_].number for id_ in row if not statuses[key][id_]}

        def find_cause(uuid: str, missing: list[fields.DcgmField]) -> str:
            if refusal := watches.errors_by_uuid.get(uuid):
                return notes.explain_status(refusal)
            return self._explain_missing(missing, statuses[uuid, None])

        stuck = self._find_stuck(connection, values)
        return notes.make_reading(uuids, values, stuck, notes.UNKNOWN_GPU, find_cause)

    def _find_stuck(
        self, connection: DcgmConnection, values: Mapping[EntityKey, fields.RawValues]
    ) -> set[str]:
        """Return the UUIDs of the GPUs that show no activity though they are busy."""
        idle = [d for d in self._devices if fields.has_no_activity(values[d.uuid, None])]
        loads = connection.read_latest([d.entity for d in idle], (fields.UTILIZATION,), live=True)
        return {d.uuid for d in idle if fields.is_busy(loads[d.entity][fields.UTILIZATION].number)}

    def _explain_missing(self, missing: list[fields.DcgmField], statuses: Mapping[int, int]) -> str:
        causes = [statuses[field.id] for field in missing]
        if DcgmStatus.PAUSED in causes:
            return notes.explain_status(DcgmStatus.PAUSED)
        has_none = len(missing) == len(DCGM_FIELDS) - len(fields.NVLINK_FIELD_IDS)
        if self._is_read_only and causes[0] in (DcgmStatus.NOT_WATCHED, DcgmStatus.STALE):
            names = "this GPU's SM figures" if has_none else notes.join_names(missing)
            return notes.NOT_WATCHED.format(names=names)
        if has_none and causes[0] not in (DcgmStatus.OK, DcgmStatus.NOT_WATCHED):
            return notes.explain_status(causes[0])
        return notes.FIELDS_MISSING.format(names=notes.join_names(missing))

    def _disconnect(self) -> None:
        if self._session:
            self._session[0].close()
        self._session = None

    def close(self) -> None:
        if self._session:
            self._session[1].release()
        self._disconnect()
