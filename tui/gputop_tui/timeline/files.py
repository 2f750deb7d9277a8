"""Trace files, ready to be shown."""

from collections.abc import Sequence
from pathlib import Path

from gputop.errors.failure import GputopError
from gputop.formats.read import read
from gputop.formats.source import Progress, unwatched
from gputop.model.combined import runs
from gputop_tui.timeline.view import CaptureView


def views_of(
    paths: Sequence[Path], colours: dict[str, int], width: int, progress: Progress = unwatched
) -> list[CaptureView]:
    """One for each recording in them. This can take a while."""
    traces = read(paths, progress)
    progress(1)
    shown = runs([trace for trace in traces if len(trace) or trace.host])
    if not any(shown):
        raise GputopError("nothing_to_show", path=paths[0], why=list(traces[0].info.warnings))
    return [CaptureView(first, colours, width, others) for first, *others in shown]
