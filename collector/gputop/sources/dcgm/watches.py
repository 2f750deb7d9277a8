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
    """Sets of fields to try in turn. An engine can usually take turns among passes itself."""
    supported = [f.id for f in DCGM_FIELDS if any(f.id in group.fields for group in groups)]
    chosen: dict[int, frozenset[int]] = {}
    for id_ in supported:
        for group in groups:
            if id_ in group.fields:
                chosen.setdefault(group.unit, group.fields)
    one_pass = [id_ for id_ in supported if any(id_ in fields for fields in chosen.values())]
    offers = [
        tuple(id_ for id_ in ids if id_ not in dropped)
        for ids in (supported, one_pass, supported[:1])
        for dropped in (frozenset(), NVLINK_FIELD_IDS)
    ]
    return [offer for offer in dict.fromkeys(offers) if offer]


class FieldWatches:
    """One for each model of GPU: a watch fails whole if one of its GPUs lacks one field."""

    def __init__(self, connection: DcgmConnection) -> None:
        self._connection = connection
        self._held: dict[tuple[DcgmDevice, ...], tuple[int, int]] = {}
        self.refusals: dict[str, int] = {}  # a status by UUID

    def cover(self, devices: Sequence[DcgmDevice]) -> None:
        """Watch just these. Those refused before are tried again."""
        models: dict[str, list[DcgmDevice]] = {}
        for device in devices:
            models.setdefault(device.model, []).append(device)
        batches = [
            tuple(alike[start : start + _MAX_GPUS_PER_GROUP])
            for alike in models.values()
            for start in range(0, len(alike), _MAX_GPUS_PER_GROUP)
        ]
        if set(batches) == set(self._held) and not self.refusals:
            return
        dropped = set(self._held).difference(batches)
        for batch in dropped:
            self._connection.unwatch(self._held.pop(batch))
        self.refusals = {}
        for batch in batches:
            if batch not in self._held:
                try:
                    self._held[batch] = self._watch(batch)
                except DcgmError as error:
                    self._refuse(batch, error.status)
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
        """The closed profiling module is told of an unwatch, which also follows each refusal,
        without the fields. So it may have dropped our other watches too."""
        for batch, watch in list(self._held.items()):
            try:
                self._connection.renew(watch)
            except DcgmError as error:
                self._connection.unwatch(self._held.pop(batch))
                self._refuse(batch, error.status)

    def _refuse(self, batch: Sequence[DcgmDevice], status: int) -> None:
        self.refusals |= {device.uuid: status for device in batch}

    def release(self) -> None:
        while self._held:
            self._connection.unwatch(self._held.popitem()[1])
