"""Reads a SQLite file, by whichever profiler's tables it has."""

from gputop.errors.failure import GputopError
from gputop.formats import nsight, unsupported
from gputop.formats.builder import TraceBuilder
from gputop.formats.rocm import rocpd
from gputop.formats.source import InputFile
from gputop.formats.sqlite import EXPORT_AGAIN_FIX, Database, open_database

__all__ = ["SCHEMAS", "Database", "read", "recognises"]

# Each has `holds` and `read`, which take a Database. The first whose tables a file holds reads it.
SCHEMAS = {"Nsight Systems": nsight, "rocpd": rocpd}


def recognises(source: InputFile) -> bool:
    return source.head.startswith(b"SQLite format 3\0")


def read(source: InputFile) -> TraceBuilder:
    with open_database(source) as database:
        if refusal := unsupported.unsupported_database_error(source, database.tables):
            raise refusal
        reader = next((each for each in SCHEMAS.values() if each.matches_schema(database)), None)
        builder: TraceBuilder | None = reader.read(database) if reader else None
    if database.fault and not (builder and builder.processes):
        raise GputopError(
            "trace_unreadable", path=source.path, cause=database.fault, fix=EXPORT_AGAIN_FIX
        )
    if builder is None:
        cause = f"it is a SQLite database, but has the tables of neither {' nor '.join(SCHEMAS)}"
        raise GputopError("not_a_trace", path=source.path, cause=cause)
    if database.fault:
        source.damage[f"Part of the database could not be read: {database.fault}."] += 1
    return builder
