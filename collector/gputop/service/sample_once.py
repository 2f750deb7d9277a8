"""Takes one snapshot with no collector, which would take twice as long to start."""

import logging
import os

from gputop.model.sampling import SamplingOptions
from gputop.model.snapshot import Snapshot, error_snapshot
from gputop.service.address import default_socket_paths

logger = logging.getLogger(__name__)


def is_collector_absent() -> bool:
    """Return whether surely no collector runs. One that does has rates and past events to give."""
    return not any(map(os.path.lexists, default_socket_paths()))


def sample_once(sampling: SamplingOptions) -> Snapshot:
    """Return the first snapshot that a new collector would give."""
    from gputop.sources.local import LiveSource
    from gputop.sources.timed_call import run_without_loop

    source = LiveSource(sampling)
    try:
        return run_without_loop(source.sample())
    except Exception as error:
        logger.debug("Cannot sample", exc_info=True)
        return error_snapshot(error)
    finally:
        source.close()
