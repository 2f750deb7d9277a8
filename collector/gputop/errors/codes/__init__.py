"""The text of every failure, by subject. docs/errors.md lists the codes.

A row is `code: (message, fix)`, and a `{field}` in it is a keyword argument of `GputopError`.
"""

from gputop.errors.codes import (
    capture,
    collector,
    counters,
    files,
    fleet,
    general,
    history,
    kineto,
    timing,
)

FAILURES: dict[str, tuple[str, str]] = {
    **capture.CAPTURE_FAILURES,
    **collector.COLLECTOR_FAILURES,
    **counters.COUNTER_FAILURES,
    **files.FILE_FAILURES,
    **fleet.FLEET_FAILURES,
    **general.GENERAL_FAILURES,
    **history.HISTORY_FAILURES,
    **kineto.KINETO_FAILURES,
    **timing.TIMING_FAILURES,
}
