"""Figures from a DCGM engine, through libdcgm."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic, time

from gputop.base.text import safe_text
from gputop.model.dcgm import AUTO, EMBEDDED, WATCH
from gputop.sources.dcgm import fields, notes
from gputop.sources.dcgm.fields import FIELDS, Figures, Key
from gputop.sources.dcgm.library import Connection, DcgmError, Entity, Sample, Status
from gputop.sources.dcgm.watches import Device, Watches

_LOCAL = "127.0.0.1:5555"
_NAME, _UUID = 50, 54
_READ = (*(field.id for field in FIELDS), fields.ENGINE_ACTIVE)
_OLDEST_OWN_S = 10.0
_SURVEY_S = 30.0  # MIG instances come and go, and so do profilers
_FIRST_WAIT_S, _LONGEST_WAIT_S = 1.0, 60.0


def _survey(connection: Connection, uuids: Sequence[str]) -> list[Device]:
    """DCGM numbers GPUs and instances in its own way."""
    names = connection.latest(connection.gpus(), (_NAME, _UUID), live=True)
    instances = {}
    with suppress(DcgmError):  # the whole GPUs are still worth having
        instances = connection.instances()
    return [
        Device(
            name[_UUID].text,
            name[_NAME].text,
            gpu,
            tuple((entity, id_) for entity, (parent, id_) in instances.items() if parent == gpu),
        )
        for gpu, name in names.items()
        if name[_UUID].text in uuids
    ]


def _status(sample: Sample, oldest_s: float) -> int:
    """The cache keeps the last value of a field long after anyone sampled it."""
    stale = sample.time and abs(time() - sample.time) > oldest_s
    return Status.STALE if stale else sample.status


class Engine:
    name = "dcgm"

    def __init__(self, choice: str, library: str | None = None) -> None:
        self._library = library
        self._address = {AUTO: _LOCAL, WATCH: _LOCAL, EMBEDDED: None}.get(choice, choice)
        self._passive = choice == AUTO
        self._link: tuple[Connection, Watches] | None = None
        self._devices: list[Device] = []
        self._surveyed: frozenset[str] = frozenset()
        self._survey_at = self._retry_at = 0.0
        self._wait_s = _FIRST_WAIT_S
        self._failure = ""

    def read(self, uuids: Sequence[str]) -> tuple[Figures, dict[str, str]]:
        if monotonic() >= self._retry_at:
            try:
                result = self._read(uuids)
            except DcgmError as error:
                self._fail(error.status)
            else:
                self._wait_s = _FIRST_WAIT_S
                return result
        return {}, dict.fromkeys(uuids, self._failure)

    def _fail(self, status: int) -> None:
        if status == Status.NO_LIBRARY:
            self._failure = notes.NO_LIBRARY
        elif status == Status.NO_CONNECTION and self._address and not self._link:
            self._failure = notes.NO_ENGINE.format(address=safe_text(self._address))
        else:
            self._failure = notes.of_status(status)
        # Watches end with the connection. To unwatch first would wait on an engine that hangs.
        self._disconnect()
        self._retry_at = monotonic() + self._wait_s
        self._wait_s = min(2 * self._wait_s, _LONGEST_WAIT_S)

    def _read(self, uuids: Sequence[str]) -> tuple[Figures, dict[str, str]]:
        if not self._link:
            connection = Connection(self._address, self._library)
            self._link, self._survey_at = (connection, Watches(connection)), 0.0
        connection, watches = self._link
        if monotonic() >= self._survey_at or self._surveyed != frozenset(uuids):
            self._devices = _survey(connection, uuids)
            if not self._passive:
                watches.cover(self._devices)
            self._surveyed, self._survey_at = frozenset(uuids), monotonic() + _SURVEY_S

        keys: dict[Entity, Key] = {}
        for device in self._devices:
            keys[device.entity] = device.uuid, None
            keys |= {entity: (device.uuid, id_) for entity, id_ in device.instances}
        samples = connection.latest(list(keys), _READ)
        statuses: dict[Entity, dict[int, int]] = {}
        values: dict[Entity, fields.Values] = {}
        for entity, row in samples.items():
            own = not self._passive and keys[entity][0] not in watches.refusals
            oldest_s = _OLDEST_OWN_S if own else fields.OLDEST_S
            statuses[entity] = {id_: _status(sample, oldest_s) for id_, sample in row.items()}
            values[entity] = {id_: row[id_].number for id_ in row if not statuses[entity][id_]}

        stuck = self._stuck(connection, values)
        figures = {
            key: found
            for entity, key in keys.items()
            if key[0] not in stuck and (found := fields.figures_of(key, values[entity]))
        }
        causes: dict[str, str | None] = dict.fromkeys(uuids, notes.UNKNOWN_GPU)
        by_key = {key: values[entity] for entity, key in keys.items()}
        for uuid, _, entity, _ in self._devices:
            lacking = fields.lacking(uuid, figures, by_key)
            cause = self._note(lacking, statuses[entity], watches.refusals.get(uuid))
            causes[uuid] = notes.explain_gaps(uuid, figures, by_key, cause)
        causes |= dict.fromkeys(stuck, notes.STUCK)
        return figures, {uuid: note for uuid, note in causes.items() if note}

    def _stuck(self, connection: Connection, values: Mapping[Entity, fields.Values]) -> set[str]:
        idle = {d.entity: d.uuid for d in self._devices if fields.shows_no_work(values[d.entity])}
        loads = connection.latest(list(idle), (fields.UTILIZATION,), live=True)
        return {
            idle[entity]
            for entity, load in loads.items()
            if fields.is_stuck(values[entity] | {id_: s.number for id_, s in load.items()})
        }

    def _note(
        self, lacking: Sequence[fields.Field], statuses: Mapping[int, int], refusal: int | None
    ) -> str | None:
        if not lacking:
            return None
        if refusal:
            return notes.of_status(refusal)
        causes = [statuses[field.id] for field in lacking]
        if Status.PAUSED in causes:
            return notes.of_status(Status.PAUSED)
        nothing = len(lacking) == len(FIELDS) - len(fields.NVLINK)
        if self._passive and causes[0] in (Status.NOT_WATCHED, Status.STALE):
            names = "this GPU's SM figures" if nothing else notes.names(lacking)
            return notes.NOT_WATCHED.format(names=names)
        if nothing and causes[0] not in (Status.OK, Status.NOT_WATCHED):
            return notes.of_status(causes[0])
        return notes.PARTIAL.format(names=notes.names(lacking))

    def _disconnect(self) -> None:
        if self._link:
            self._link[0].close()
        self._link = None

    def close(self) -> None:
        if self._link:
            self._link[1].release()
        self._disconnect()
