"""The files of `gputop run --capture`, each saved as its process's window closes."""

import time
from pathlib import Path

from gputop.base.units import SECOND
from gputop.cli.commands.capture.results import (
    display_path,
    format_saved,
    output_path,
    try_save_capture,
)
from gputop.cli.output import print_failure, print_note
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure, GputopError
from gputop.formats.files import SavedFile, undo_save
from gputop.model.capture import RawCapture


class RunCaptureSaver:
    """Saves under the names that would be right if the command ended now.

    The first trace gets the chosen name, and gives it up for one with its pid if a second comes.
    """

    def __init__(self, chosen: Path | None, force: bool) -> None:
        self._chosen, self._force = chosen, force
        self._base_ns = time.time_ns() // SECOND * SECOND  # before any event, so all can share it
        self._only: tuple[int, RawCapture] | None = None
        self.saved: dict[int, SavedFile | Failure] = {}

    def _write(self, pid: int, captured: RawCapture, several: bool) -> SavedFile | Failure:
        from gputop.formats.chrome.writer import base_time_ns
        from gputop.store.captures import parse_capture  # loads numpy

        try:
            path, trace = output_path(self._chosen, pid, several), parse_capture(captured)
            base_ns = min(self._base_ns, base_time_ns(trace))
        except (GputopError, MemoryError) as error:
            return failure_from_exception(error)
        return try_save_capture(captured, trace, path, base_ns, self._force)

    def _rename(self, pid: int, captured: RawCapture) -> None:
        """Save it anew, since the user may have moved its file, or be linking to another disk."""
        before, after = self.saved[pid], self._write(pid, captured, several=True)
        if isinstance(after, SavedFile):
            self.saved[pid] = after
            restored = isinstance(before, SavedFile) and undo_save(before) and before.earlier
            if captured.info.cupti_attached:
                back = " The earlier capture has its name back." if restored else ""
                print_note(
                    f"{pid}: Renamed to {display_path(after.path)}, as there are several.{back}"
                )

    def save(self, pid: int, captured: RawCapture) -> None:
        """Blocks. Of a process that starts CUDA again after an exec, the first trace is kept."""
        if pid in self.saved:
            return
        several = bool(self.saved)
        saved = self.saved[pid] = self._write(pid, captured, several)
        if captured.info.cupti_attached:  # the report may be days away
            print_note(f"{pid}: the window closed before the process ended. -d sets its length.")
            if isinstance(saved, SavedFile):
                print_note("\n".join(f"{pid}: {line}" for line in format_saved(saved)))
            if error := saved.error if isinstance(saved, SavedFile) else saved:
                print_failure(error)
        if self._only and self._chosen:
            self._rename(*self._only)
        self._only = None if several else (pid, captured)
