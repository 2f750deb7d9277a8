"""The notes that say why DCGM's metrics are missing, and the fix."""

from collections.abc import Callable, Collection, Iterable, Mapping

from gputop.sources.dcgm import fields
from gputop.sources.dcgm.fields import DcgmField, DcgmReading, EntityKey, MetricsByEntity, RawValues
from gputop.sources.dcgm.library import DcgmStatus

_WATCH_COST = "which keeps Nsight Compute and other counter profilers from running on this host"

NO_LIBRARY = (
    "This GPU has its SM figures only from DCGM, and libdcgm 3 or 4 cannot be loaded. "
    "Install datacenter-gpu-manager, or give a dcgm-exporter's URL to `--dcgm`."
)
NO_ENGINE = (
    "No DCGM host engine answers at {address}. Start it (`systemctl start nvidia-dcgm`), "
    "or use `--dcgm embedded` as root, or give a dcgm-exporter's URL to `--dcgm`."
)
UNKNOWN_GPU = (
    "The DCGM engine has no GPU with this UUID. Use an engine of this host that can see the GPU."
)
NOT_WATCHED = f"No DCGM client is sampling {{names}}. `--dcgm watch` starts that, {_WATCH_COST}."
FIELDS_MISSING = (
    "DCGM gives no valid {names} for this GPU, which may lack the counters or be unable to "
    "sample them with the rest. `dcgmi profile --list` shows what it can do."
)
INVALID_RATIO = (
    "DCGM gives a ratio outside 0 to 1 for {names}, which therefore counts as unknown. "
    "If this lasts, restart or upgrade the host engine or dcgm-exporter."
)
INSTANCE_FIELDS_MISSING = (
    "DCGM gives no value for {names}. If this lasts, restart the host engine or dcgm-exporter."
)
STUCK = (
    "DCGM reports no activity on a busy GPU, so its figures count as stale. "
    "If this lasts, as it can after an Xid error, restart the host engine or dcgm-exporter."
)
EXPORTER_DOWN = (
    "The dcgm-exporter at {address} cannot be read: {cause}. "
    "Check that it runs, and the URL given to `--dcgm`."
)
EXPORTER_UNKNOWN_GPU = (
    "The dcgm-exporter at {address} has no GPU with this UUID. "
    "Give `--dcgm` the exporter of this host, not of another or of a whole cluster."
)
EXPORTER_FIELDS_MISSING = (
    "The dcgm-exporter gives no valid {names} for this GPU. "
    "List each, after DCGM_FI_PROF_, in its counters file, and check that profiling is not paused."
)

_NOTES_BY_STATUS: dict[tuple[int, ...], str] = {
    (DcgmStatus.IN_USE, DcgmStatus.PROFILER_ERROR): (
        "DCGM cannot get the GPU's counters, most likely because a profiler or a second DCGM "
        "engine holds them. Wait for the profiler to end, or give `--dcgm` that engine's address "
        "or its exporter's URL."
    ),
    (DcgmStatus.PAUSED,): (
        "DCGM's profiling is paused, or has stopped after a GPU fault. "
        "When no profiler needs the counters, run `dcgmi profile --resume`."
    ),
    (DcgmStatus.NEEDS_ROOT, DcgmStatus.NO_PERMISSION): (
        "The DCGM engine may not read the GPU's counters. "
        "Run nv-hostengine as root, or gputop itself with `--dcgm embedded`."
    ),
    (DcgmStatus.NO_MODULE,): (
        "DCGM's profiling module is not loaded. It serves data-centre GPUs only, "
        "and DCGM 4 has it in the package datacenter-gpu-manager-4-proprietary."
    ),
    (DcgmStatus.UNSUPPORTED, DcgmStatus.UNSUPPORTED_GPU, DcgmStatus.NO_PROFILING): (
        "DCGM cannot profile this GPU: that takes a data-centre model, Volta or later. "
        "A capture still shows how its kernels use it."
    ),
    (DcgmStatus.NO_DATA,): "DCGM has no sample yet. If this lasts, restart the host engine.",
    (DcgmStatus.STALE,): (
        "DCGM's figures are stale: it has stopped sampling. Restart the host engine."
    ),
    (DcgmStatus.NO_CONNECTION, DcgmStatus.TIMEOUT): (
        "The DCGM host engine has stopped answering. gputop reconnects when it is back."
    ),
    (DcgmStatus.WRONG_VERSION,): (
        "libdcgm and the host engine do not understand each other or gputop. "
        "Install one release of DCGM 3 or 4 for both, and restart the engine."
    ),
    (DcgmStatus.NO_NVML,): "The DCGM engine started without the NVIDIA driver. Restart the engine.",
}


def explain_status(status: int) -> str:
    other = f"DCGM failed with status {status}. The host engine's log has the cause."
    return next((note for statuses, note in _NOTES_BY_STATUS.items() if status in statuses), other)


def join_names(named: Iterable[DcgmField]) -> str:
    return ", ".join(field.name for field in named)


def _format_fields_by_entity(found: Mapping[EntityKey, list[DcgmField]]) -> str:
    return " and ".join(
        join_names(named) + ("" if instance is None else f" of MIG instance {instance}")
        for (_, instance), named in found.items()
        if named
    )


def _make_note(
    uuid: str, metrics: MetricsByEntity, values: Mapping[EntityKey, RawValues], cause: str | None
) -> str | None:
    """Return a GPU's note: its impossible ratios, what single instances lack, and `cause`."""
    own = {key: row for key, row in values.items() if key[0] == uuid}
    invalid = {key: fields.find_invalid_ratios(key, row) for key, row in own.items()}
    absent = {key: fields.find_missing_in_instance(key, metrics, row) for key, row in own.items()}
    sentences = [
        note.format(names=names)
        for note, found in ((INVALID_RATIO, invalid), (INSTANCE_FIELDS_MISSING, absent))
        if (names := _format_fields_by_entity(found))
    ]
    return " ".join(filter(None, (*sentences, cause))) or None


def make_reading(
    uuids: Collection[str],
    values: Mapping[EntityKey, RawValues],
    stuck: set[str],
    unknown_gpu_note: str,
    find_cause: Callable[[str, list[DcgmField]], str],
) -> DcgmReading:
    """Convert these GPUs' values, and note what each lacks. `find_cause` says why it does."""
    metrics = {
        key: found
        for key, row in values.items()
        if key[0] in uuids and key[0] not in stuck and (found := fields.convert_values(key, row))
    }
    notes = {}
    for uuid in uuids:
        if (uuid, None) not in values:
            notes[uuid] = unknown_gpu_note
        elif uuid in stuck:
            notes[uuid] = STUCK
        else:
            missing = fields.find_missing_fields(uuid, metrics, values)
            cause = find_cause(uuid, missing) if missing else None
            if note := _make_note(uuid, metrics, values, cause):
                notes[uuid] = note
    return DcgmReading(metrics, notes)
