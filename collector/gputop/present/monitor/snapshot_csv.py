"""Snapshots as CSV: a row for each GPU, with the JSON keys as columns."""

import csv
from typing import TextIO

import msgspec

from gputop.model.gpu import Gpu
from gputop.model.snapshot import Snapshot

_NON_HOST_KEYS = ("schema", "time", "host", "gpus", "processes", "ancestors", "events", "error")
_HOST_KEYS = tuple(key for key in Snapshot.__struct_fields__ if key not in _NON_HOST_KEYS)
HEADER = ("time", "host", *Gpu.__struct_fields__, *_HOST_KEYS)


def format_cell(value: object) -> str:
    if isinstance(value, str):
        # A spreadsheet would take these for the start of a formula.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return "" if value is None else msgspec.json.encode(value).decode()


class CsvWriter:
    """Writes the header before the first snapshot, and flushes after each."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._writer = csv.writer(file, lineterminator="\n")
        self._has_header = False

    def write(self, snapshot: Snapshot) -> None:
        if not self._has_header:
            self._writer.writerow(HEADER)
            self._has_header = True
        host = [getattr(snapshot, key) for key in _HOST_KEYS]
        for gpu in snapshot.gpus:
            values = snapshot.time, snapshot.host, *msgspec.structs.astuple(gpu), *host
            self._writer.writerow(map(format_cell, values))
        self._file.flush()
