"""Gets an engine to sample as many of the fields as each GPU can."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.sources.dcgm.fields import DCGM_FIELDS, NVLINK_FIELD_IDS
from gputop.sources.dcgm.library import DcgmConnection, DcgmError, DcgmStatus, Entity, MetricGroup

_MAX_GPUS_PER_GROUP = 8  # with seven instances each, they fill one of DCGM 3's groups
_TOO_MANY_FIELDS_STATUSES = DcgmStatus.MULTI_PASS, DcgmStatus.UNSUPPORTED


class DcgmDevice(NamedTuple):
    uuid: str
    model: str
    entity: Entity
    instances: tuple[tuple[Entity, int], ...]  # each with NVML's id


def _candidate_field_sets(groups: Sequence[MetricGroup]) -> list[tuple[int, ...]]:
    """Return sets of fields to try in turn. An engine can usually multiplex passes itself."""
    supported = [f.id for f in DCGM_FIELDS if any(f.id in group.fields for group in groups)]
    chosen: dict[int, frozenset[int]] = {}
    for id_ in supported:
        for group in groups:
            if id_ in group.fields:
                chosen.setdefault(group.major_id, group.fields)
    one_pass = [id_ for id_ in supported if any(id_ in fields for fields in chosen.values())]
    candidates = [
        tuple(id_ for id_ in ids if id_ not in dropped)
        for ids in (supported, one_pass, supported[:1])
        for dropped in (frozenset(), NVLINK_FIELD_IDS)
    ]
    return [candidate for candidate in dict.fromkeys(candidates) if candidate]


class FieldWatches:
    """Our watches, one for each model: a watch fails whole if one of its GPUs lacks one field."""

    def __init__(self, connection: DcgmConnection) -> None:
        self._connection = connection
        self._active: dict[tuple[DcgmDevice, ...], tuple[int, int]] = {}
        self.errors_by_uuid: dict[str, int] = {}  # the status of each refused watch

    def sync(self, devices: Sequence[DcgmDevice]) -> None:
        """Watch just these. Those refused before are tried again."""
        models: dict[str, list[DcgmDevice]] = {}
        for device in devices:
            models.setdefault(device.model, []).append(device)
        batches = [
            tuple(alike[start : start + _MAX_GPUS_PER_GROUP])
            for alike in models.values()
            for start in range(0, len(alike), _MAX_GPUS_PER_GROUP)
        ]
        if set(batches) == set(self._active) and not self.errors_by_uuid:
            return
        dropped = set(self._active).difference(batches)
        for batch in dropped:
            self._connection.unwatch(self._active.pop(batch))
        self.errors_by_uuid = {}
        for batch in batches:
            if batch not in self._active:
                try:
                    self._active[batch] = self._watch(batch)
                except DcgmError as error:
                    self._record_error(batch, error.status)
        if dropped or len(batches) > 1:
            self._renew()

    def _watch(self, batch: Sequence[DcgmDevice]) -> tuple[int, int]:
        entities = [device.entity for device in batch]
        entities += [entity for device in batch for entity, _ in device.instances]
        for fields in _candidate_field_sets(self._connection.metric_groups(batch[0].entity)):
            try:
                return self._connection.watch(entities, fields)
            except DcgmError as error:
                if error.status not in _TOO_MANY_FIELDS_STATUSES:
                    raise
        raise DcgmError(DcgmStatus.NO_PROFILING)

    def _renew(self) -> None:
        """Make every watch again, since an unwatch may have dropped the others too.

        DCGM's closed profiling module is not told which fields an unwatch is for, and one also
        follows each refusal.
        """
        for batch, watch in list(self._active.items()):
            try:
                self._connection.renew(watch)
            except DcgmError as error:
                self._connection.unwatch(self._active.pop(batch))
                self._record_error(batch, error.status)

    def _record_error(self, batch: Sequence[DcgmDevice], status: int) -> None:
        self.errors_by_uuid |= {device.uuid: status for device in batch}

    def release(self) -> None:
        while self._active:
            self._connection.unwatch(self._active.popitem()[1])
