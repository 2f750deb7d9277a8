"""One snapshot, for a command that then ends. A collector would take twice as long to start."""

import os

from gputop.model.sampling import Sampling
from gputop.model.snapshot import Snapshot, broken_snapshot
from gputop.service.address import usual_sockets


def is_alone() -> bool:
    """Whether there is surely no running collector, which would have rates and a log to give."""
    return not any(map(os.path.lexists, usual_sockets()))


def lone_snapshot(sampling: Sampling) -> Snapshot:
    """The first that a new collector would give."""
    from gputop.sources.local import LiveSource
    from gputop.sources.timed_call import without_loop

    source = LiveSource(sampling)
    try:
        return without_loop(source.sample())
    except Exception as error:
        return broken_snapshot(error)
    finally:
        source.close()
