"""A GPU monitor that traces running jobs down to the kernel. docs/python.md describes its API."""

import importlib
from types import ModuleType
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
_IN_TIMING = {"bench": "bench", "bench_many": "bench", "Timing": "result"}
_IN_TIMING |= {"trace": "trace", "Recording": "trace"}

if TYPE_CHECKING:
    from gputop.api import Profile, capture, load, snapshot, watch
    from gputop.model.capture import Recipe
    from gputop.model.counters import Counting
    from gputop.model.failure import GputopError
    from gputop.model.snapshot import Snapshot
    from gputop.timing.bench import bench, bench_many
    from gputop.timing.result import Timing
    from gputop.timing.trace import Recording, trace
else:

    def __getattr__(name: str) -> Any:
        """Every command imports this package, so the API loads only when it is used."""
        if name not in __all__:
            raise AttributeError(f"module 'gputop' has no attribute {name!r}")
        module = f"timing.{_IN_TIMING[name]}" if name in _IN_TIMING else "api"
        return getattr(importlib.import_module(f"gputop.{module}"), name)


class _CallablePackage(ModuleType):
    """`gputop.capture` names both a function of the API and a package."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return importlib.import_module("gputop.api").capture(*arguments, **options)


importlib.import_module("gputop.capture").__class__ = _CallablePackage
