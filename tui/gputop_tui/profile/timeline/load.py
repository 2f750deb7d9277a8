"""Opens trace files for the timeline."""

from collections.abc import Sequence
from pathlib import Path

from gputop.errors.failure import GputopError
from gputop.formats.read import read
from gputop.formats.source import ProgressCallback, ignore_progress
from gputop.model.combined import group_by_run
from gputop_tui.profile.timeline.view import TraceView


def load_views(
    paths: Sequence[Path],
    colours: dict[str, int],
    width: int,
    progress: ProgressCallback = ignore_progress,
) -> list[TraceView]:
    """Read and analyse the files, into a view for each run in them. This can take a while."""
    traces = read(paths, progress)
    progress(1)
    runs = group_by_run([trace for trace in traces if len(trace) or trace.host])
    if not any(runs):
        raise GputopError("nothing_to_show", path=paths[0], why=list(traces[0].info.warnings))
    return [TraceView(run, colours, width) for run in runs]
