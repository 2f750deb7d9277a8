"""A GPU monitor that traces running jobs down to the kernel. docs/python.md describes its API."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "Counting",
    "GputopError",
    "Profile",
    "Recipe",
    "Recording",
    "Snapshot",
    "Timing",
    "bench",
    "bench_many",
    "capture",
    "load",
    "snapshot",
    "trace",
    "watch",
]
_TIMING_MODULES = {
    "bench": "bench",
    "bench_many": "bench",
    "Timing": "result",
    "trace": "trace",
    "Recording": "trace",
}

if TYPE_CHECKING:
    from gputop.api.functions import Profile, capture, load, snapshot, watch
    from gputop.api.timing.bench import bench, bench_many
    from gputop.api.timing.result import Timing
    from gputop.api.timing.trace import Recording, trace
    from gputop.errors.failure import GputopError
    from gputop.model.capture import Recipe
    from gputop.model.counters import Counting
    from gputop.model.snapshot import Snapshot
else:

    def __getattr__(name: str) -> Any:
        """Load a name of the API on first use, since every command imports this package."""
        if name not in __all__:
            raise AttributeError(f"module 'gputop' has no attribute {name!r}")
        module = f"timing.{_TIMING_MODULES[name]}" if name in _TIMING_MODULES else "functions"
        return getattr(importlib.import_module(f"gputop.api.{module}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
