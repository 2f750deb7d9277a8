"""Declares the jobs, and what should be found in each."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.findings import jobs

Steps = Iterator[None]
Job = Callable[[bool], Steps]  # its argument says whether it is cured


@dataclass(frozen=True)
class Case:
    job: Job
    kind: str | None  # None if it is healthy
    cause: str | None
    cores: float | None  # the CPU limit of its cgroup, which the cure lifts

    @property
    def name(self) -> str:
        return self.job.__name__

    @property
    def is_held_out(self) -> bool:
        return self.job.__module__.endswith("held_out")

    def faulty_lines(self) -> set[str]:
        """Return the text of the job's lines that are marked."""
        lines = map(str.strip, inspect.getsource(self.job).splitlines())
        return {line for line in lines if line.endswith("# fault")}


def case(
    kind: str | None, cause: str | None = None, cores: float | None = None
) -> Callable[[Job], Case]:
    return lambda job: Case(job, kind, cause, cores)


def discover_cases() -> dict[str, Case]:
    """Return every case by name. Jobs import their libraries only as they run, so this is quick."""
    modules = pkgutil.iter_modules(jobs.__path__, f"{jobs.__name__}.")
    values = (v for module in modules for v in vars(importlib.import_module(module.name)).values())
    return {value.name: value for value in values if isinstance(value, Case)}
