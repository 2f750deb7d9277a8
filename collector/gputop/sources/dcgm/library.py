"""The calls into libdcgm. These layouts are the same from 3.0 to 4.6."""

import ctypes
import enum
import logging
import os
from collections.abc import Sequence
from ctypes import byref, c_char, c_double, c_int, c_int64, c_size_t, c_uint, c_ushort
from typing import NamedTuple, TypeVar

from gputop.base.suppress import log_errors, log_once
from gputop.base.text import safe_text

logger = logging.getLogger(__name__)

SONAMES = "libdcgm.so.4", "libdcgm.so.3"
ENTITY_GPU, ENTITY_GPU_INSTANCE = 1, 4
MAX_ENTITIES = 64  # in a group or a request, in DCGM 3

Entity = tuple[int, int]  # its kind, and DCGM's own id

_CONNECT_TIMEOUT_MS = 500  # a refused connection is tried again for all this time
_UPDATE_INTERVAL_US = 1_000_000
# In DCGM 3, the shortest history that any watcher asks for applies to all of them.
_MAX_KEEP_AGE_S = 3600.0
_OPERATION_MODE_AUTO = _EMPTY_GROUP = _FLAG_LIVE_DATA = 1


class DcgmStatus(enum.IntEnum):
    """The values of dcgmReturn_t that gputop tells apart."""

    OK = 0
    UNSUPPORTED = -6
    TIMEOUT = -11
    WRONG_VERSION = -12
    NO_DATA = -14
    STALE = -15
    NOT_WATCHED = -16
    NO_PERMISSION = -17
    NO_CONNECTION = -21
    UNSUPPORTED_GPU = -22
    NO_LIBRARY = -25
    NEEDS_ROOT = -29
    NO_MODULE = -33
    IN_USE = -34
    NO_PROFILING = -36
    PROFILER_ERROR = -37
    MULTI_PASS = -38
    PAUSED = -54
    NO_NVML = -56


# By distance from the type's blank. The plain blank is what a paused engine stores.
_SENTINEL_STATUSES = {0: DcgmStatus.PAUSED, 2: DcgmStatus.UNSUPPORTED, 3: DcgmStatus.NO_PERMISSION}


class DcgmError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class FieldSample(NamedTuple):
    """The latest value of one field of one entity."""

    status: int  # not OK for a sentinel either
    time: float
    number: float = 0
    text: str = ""


class MetricGroup(NamedTuple):
    """Fields that can be sampled together."""

    major_id: int  # groups that share it cannot be sampled in one pass
    fields: frozenset[int]


class _ConnectParams(ctypes.Structure):
    _fields_ = tuple((name, c_uint) for name in ("version", "persist", "timeout_ms", "is_socket"))


class _ValueUnion(ctypes.Union):
    _fields_ = (("integer", c_int64), ("real", c_double), ("text", c_char * 4096))


class _FieldValue(ctypes.Structure):
    _fields_ = (
        ("version", c_uint),
        ("entity", c_uint * 2),
        ("field", c_ushort),
        ("type", c_ushort),
        ("status", c_int),
        ("time_us", c_int64),
        ("value", _ValueUnion),
    )


class _MigHierarchyEntry(ctypes.Structure):
    _fields_ = (
        ("entity", c_uint * 2),
        ("parent", c_uint * 2),
        ("uuid", c_char * 128),
        ("nvml_gpu", c_uint),
        ("nvml_instance", c_uint),
        ("rest", c_uint * 3),
    )


class _MigHierarchy(ctypes.Structure):
    _fields_ = (("version", c_uint), ("count", c_uint), ("entries", _MigHierarchyEntry * 448))


class _MetricGroupInfo(ctypes.Structure):
    _fields_ = (("major", c_ushort), ("minor", c_ushort), ("count", c_uint), ("ids", c_ushort * 64))


class _MetricGroupList(ctypes.Structure):
    _fields_ = (
        *((name, c_uint) for name in ("version", "unused", "gpu", "count")),
        ("entries", _MetricGroupInfo * 10),
    )


_Struct = TypeVar("_Struct", bound=ctypes.Structure)


def _new_versioned(kind: type[_Struct], revision: int, **members: int) -> _Struct:
    return kind(version=ctypes.sizeof(kind) | revision << 24, **members)


def _decode_sample(cell: _FieldValue) -> FieldSample:
    time = cell.time_us / 1e6
    if cell.status:
        return FieldSample(cell.status, time)
    if cell.type == ord("s") and not cell.value.text.startswith(b"<<<"):
        return FieldSample(DcgmStatus.OK, time, text=safe_text(cell.value.text))
    if cell.type == ord("d"):
        number, blank = cell.value.real, 1 << 47
    elif cell.type == ord("i"):
        number, blank = cell.value.integer, 0x7FFFFFFFFFFFFFF0
    else:
        return FieldSample(DcgmStatus.NO_DATA, time)
    if number >= blank:
        return FieldSample(_SENTINEL_STATUSES.get(number - blank, DcgmStatus.NO_DATA), time)
    return FieldSample(DcgmStatus.OK, time, number)


def _load_library(path: str | None) -> ctypes.CDLL:
    for soname in filter(None, (path, *SONAMES)):
        try:
            return ctypes.CDLL(soname)
        except OSError as error:
            log_once(logger, "load", "libdcgm", error)
    raise DcgmError(DcgmStatus.NO_LIBRARY)


def _unique_name() -> bytes:
    """Make a name unlike any other client's, whose pid may equal ours in another container."""
    return f"gputop-{os.getpid()}-{os.urandom(4).hex()}".encode()


class DcgmConnection:
    """A connection to the host engine at an address, or with none to one inside this process."""

    def __init__(self, address: str | None, library: str | None = None) -> None:
        self._library = _load_library(library)
        self._handle = c_size_t()
        self._embedded = address is None
        self._call("dcgmInit")
        try:
            if address is None:
                self._call("dcgmStartEmbedded", _OPERATION_MODE_AUTO, byref(self._handle))
            else:
                # Without `persist`, the engine drops our watches even if we are killed.
                options = _new_versioned(_ConnectParams, 2, persist=0)
                options.timeout_ms = _CONNECT_TIMEOUT_MS
                options.is_socket = address.startswith("/")
                encoded = os.fsencode(address)
                self._call("dcgmConnect_v2", encoded, byref(options), byref(self._handle))
        except DcgmError:
            self._call("dcgmShutdown")
            raise

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, name, None)
        if status := function(*arguments) if function else DcgmStatus.WRONG_VERSION:
            raise DcgmError(status)

    def _request(self, name: str, *arguments: object) -> None:
        self._call(name, self._handle, *arguments)

    def _release(self, name: str, *ids: int) -> None:
        with log_errors(logger, f"call {name}", DcgmError):
            self._request(name, *map(c_size_t, ids))

    def gpus(self) -> list[Entity]:
        ids, count = (c_uint * 32)(), c_int()
        self._request("dcgmGetAllSupportedDevices", ids, byref(count))
        return [(ENTITY_GPU, id_) for id_ in ids[: count.value]]

    def instances(self) -> dict[Entity, tuple[Entity, int]]:
        """Return each GPU instance's GPU, and NVML's id for the instance."""
        hierarchy = _new_versioned(_MigHierarchy, 2)
        self._request("dcgmGetGpuInstanceHierarchy", byref(hierarchy))
        return {
            (ENTITY_GPU_INSTANCE, row.entity[1]): ((ENTITY_GPU, row.parent[1]), row.nvml_instance)
            for row in hierarchy.entries[: hierarchy.count]
            if row.entity[0] == ENTITY_GPU_INSTANCE
        }

    def metric_groups(self, gpu: Entity) -> tuple[MetricGroup, ...]:
        groups = _new_versioned(_MetricGroupList, 3, gpu=gpu[1])
        self._request("dcgmProfGetSupportedMetricGroups", byref(groups))
        entries = groups.entries[: groups.count]
        return tuple(MetricGroup(e.major, frozenset(e.ids[: e.count])) for e in entries)

    def read_latest(
        self, entities: Sequence[Entity], fields: Sequence[int], live: bool = False
    ) -> dict[Entity, dict[int, FieldSample]]:
        """Read from the cache that all clients' watches fill, or if `live` from the driver."""
        samples: dict[Entity, dict[int, FieldSample]] = {}
        ids = (c_ushort * len(fields))(*fields)
        for start in range(0, len(entities), MAX_ENTITIES):
            batch = entities[start : start + MAX_ENTITIES]
            pairs = (c_uint * (2 * len(batch)))(*(word for entity in batch for word in entity))
            cells = (_FieldValue * (len(batch) * len(ids)))()
            flags = _FLAG_LIVE_DATA if live else 0
            self._request(
                "dcgmEntitiesGetLatestValues", pairs, len(batch), ids, len(ids), flags, cells
            )
            for cell in cells:
                entity = cell.entity[0], cell.entity[1]
                samples.setdefault(entity, {})[cell.field] = _decode_sample(cell)
        absent = dict.fromkeys(fields, FieldSample(DcgmStatus.NO_DATA, 0))
        return {entity: absent | samples.get(entity, {}) for entity in entities}

    def watch(self, entities: Sequence[Entity], fields: Sequence[int]) -> tuple[int, int]:
        """Start a watch, and return the ids of its group and its field group."""
        group, field_group = c_size_t(), c_size_t()
        self._request("dcgmGroupCreate", _EMPTY_GROUP, _unique_name(), byref(group))
        try:
            for entity in entities:
                self._request("dcgmGroupAddEntity", group, *entity)
            ids = (c_ushort * len(fields))(*fields)
            self._request("dcgmFieldGroupCreate", len(ids), ids, _unique_name(), byref(field_group))
            self.renew((group.value, field_group.value))
        except DcgmError:
            self._destroy(group.value, field_group.value)
            raise
        return group.value, field_group.value

    def renew(self, watch: tuple[int, int]) -> None:
        timing = c_int64(_UPDATE_INTERVAL_US), c_double(_MAX_KEEP_AGE_S)
        self._request("dcgmWatchFields", *map(c_size_t, watch), *timing, 0)

    def unwatch(self, watch: tuple[int, int]) -> None:
        self._release("dcgmUnwatchFields", *watch)
        self._destroy(*watch)

    def _destroy(self, group: int, field_group: int) -> None:
        """Destroy a watch's groups: an engine has room for only 64 of each kind."""
        if field_group:
            self._release("dcgmFieldGroupDestroy", field_group)
        self._release("dcgmGroupDestroy", group)

    def close(self) -> None:
        self._release("dcgmStopEmbedded" if self._embedded else "dcgmDisconnect")
        with log_errors(logger, "shut DCGM down", DcgmError):
            self._call("dcgmShutdown")
