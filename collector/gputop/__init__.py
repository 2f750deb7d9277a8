"""A GPU monitor that traces running jobs down to the kernel. docs/python.md describes its API."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_MODULE_BY_NAME = {
    "Counting": "gputop.model.counters",
    "GputopError": "gputop.errors.failure",
    "Profile": "gputop.api.profiles",
    "Recipe": "gputop.model.capture",
    "Recording": "gputop.api.timing.recording",
    "Snapshot": "gputop.model.snapshot",
    "Timing": "gputop.api.timing.result",
    "bench": "gputop.api.timing.bench",
    "bench_many": "gputop.api.timing.bench",
    "capture": "gputop.api.profiles",
    "load": "gputop.api.profiles",
    "snapshot": "gputop.api.snapshots",
    "trace": "gputop.api.timing.recording",
    "watch": "gputop.api.snapshots",
}

if TYPE_CHECKING:  # type checkers and editors cannot read the table
    from gputop.api.profiles import Profile as Profile
    from gputop.api.profiles import capture as capture
    from gputop.api.profiles import load as load
    from gputop.api.snapshots import snapshot as snapshot
    from gputop.api.snapshots import watch as watch
    from gputop.api.timing.bench import bench as bench
    from gputop.api.timing.bench import bench_many as bench_many
    from gputop.api.timing.recording import Recording as Recording
    from gputop.api.timing.recording import trace as trace
    from gputop.api.timing.result import Timing as Timing
    from gputop.errors.failure import GputopError as GputopError
    from gputop.model.capture import Recipe as Recipe
    from gputop.model.counters import Counting as Counting
    from gputop.model.snapshot import Snapshot as Snapshot
else:
    __all__ = list(_MODULE_BY_NAME)

    def __getattr__(name: str) -> Any:
        """Load a name of the API on first use, since every command imports this package."""
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'gputop' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_BY_NAME[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
