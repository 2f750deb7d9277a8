"""One snapshot, for a command that then ends. A collector would take twice as long to start."""

import os

from gputop.model.sampling import SamplingOptions
from gputop.model.snapshot import Snapshot, error_snapshot
from gputop.service.address import default_socket_paths


def is_collector_absent() -> bool:
    """Whether there is surely no running collector, which would have rates and a log to give."""
    return not any(map(os.path.lexists, default_socket_paths()))


def sample_once(sampling: SamplingOptions) -> Snapshot:
    """The first that a new collector would give."""
    from gputop.sources.local import LiveSource
    from gputop.sources.timed_call import run_without_loop

    source = LiveSource(sampling)
    try:
        return run_without_loop(source.sample())
    except Exception as error:
        return error_snapshot(error)
    finally:
        source.close()
