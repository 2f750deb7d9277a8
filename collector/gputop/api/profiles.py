"""`gputop.capture` and `gputop.load`, which each return a `Profile`."""

import operator
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gputop.api.arguments import StrPath, check_range
from gputop.api.connection import connect_sync
from gputop.base.units import SECOND
from gputop.errors.failure import Failure, GputopError
from gputop.model.capture import (
    DEFAULT_WINDOW_NS,
    MAX_WINDOW_NS,
    MIN_WINDOW_NS,
    CaptureTarget,
    Recipe,
)
from gputop.model.counters import Counting
from gputop.model.report import Report
from gputop.store.paths import check_writable

if TYPE_CHECKING:
    from gputop.model.trace import Trace


@dataclass(frozen=True)
class Profile:
    report: Report = field(repr=False)
    trace: "Trace" = field(repr=False)
    file: Path | None = None
    earlier_file: Path | None = None  # where the capture that had that name is now


def capture(
    pid: int,
    duration_s: float | None = None,
    *,
    output: StrPath | None = None,
    force: bool = False,
    api: bool = False,
    socket: StrPath | None = None,
    recipe: Recipe | None = None,
    counting: Counting | None = None,
) -> Profile:
    """Trace a running job, without asking first. It is saved only if `output` names a file.

    With no duration, it records about three steps.
    """
    pid = operator.index(pid)
    file = None if output is None else Path(output)
    recipe = recipe or Recipe()
    if duration_s is None:
        duration_s, recipe = DEFAULT_WINDOW_NS / SECOND, replace(recipe, whole_steps=True)
    check_range("duration_s", duration_s, MIN_WINDOW_NS / SECOND, MAX_WINDOW_NS / SECOND)
    recipe.check()
    if counting:
        counting.check()
        if recipe.needs_kineto:
            raise ValueError("counters need the agent, and that recipe needs the Kineto route")
        if recipe.iterations:
            raise ValueError("counters do not go with iterations")
    if not 0 < pid < 1 << 31:
        raise GputopError("no_such_process", pid=pid)
    if pid == os.getpid():
        raise GputopError("own_process", pid=pid)
    if file:
        check_writable(file, force)
    targets = [CaptureTarget(pid)]
    window_ns = round(duration_s * SECOND)
    with connect_sync(socket) as (client, run_sync):
        request = client.capture(targets, window_ns, api=api, recipe=recipe, counting=counting)
        outcome = run_sync(request)[pid]
    if isinstance(outcome, Failure):
        raise GputopError(outcome)

    # These load numpy, which would delay the attach.
    from gputop.analysis.report import analyse
    from gputop.store.captures import parse_capture, save_all

    trace = parse_capture(outcome)
    if not file:
        return Profile(analyse(trace), trace)
    saved = save_all({pid: outcome}, {pid: file}, traces={pid: trace}, force=force)[pid]
    if saved.error:
        raise GputopError(saved.error)
    return Profile(analyse(trace), trace, file, saved.file.earlier if saved.file else None)


def load(path: StrPath) -> Profile:
    """Read any trace that `gputop report` reads, or a folder of ranks."""
    from gputop.analysis.report import analyse
    from gputop.formats.read import read
    from gputop.model.combined import combined

    trace = combined(read([Path(path)]))
    return Profile(analyse(trace), trace, Path(path))
