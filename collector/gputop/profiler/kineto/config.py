"""Builds and parses the KEY=VALUE text that tells Kineto what to trace."""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from gputop.base.units import MILLISECOND
from gputop.model.capture import Recipe

MAX_CONFIG_BYTES = 8192
LOG_FILE_KEY, START_TIME_KEY = "ACTIVITIES_LOG_FILE", "PROFILE_START_TIME"
WARM_UP_KEY, ITERATIONS_KEY = "ACTIVITIES_WARMUP_PERIOD_SECS", "ACTIVITIES_ITERATIONS"
_DURATION_MS_KEY, _START_ITERATION_KEY = "ACTIVITIES_DURATION_MSECS", "PROFILE_START_ITERATION"
_ROUND_UP_KEY, _DURATION_S_KEY = "PROFILE_START_ITERATION_ROUNDUP", "ACTIVITIES_DURATION_SECS"
_TIME_KEYS = START_TIME_KEY, WARM_UP_KEY, _DURATION_MS_KEY, _DURATION_S_KEY
_NUMERIC_KEYS = *_TIME_KEYS, ITERATIONS_KEY, _START_ITERATION_KEY, _ROUND_UP_KEY
_KEY_BY_RECIPE_FIELD = {
    "shapes": "PROFILE_REPORT_INPUT_SHAPES",
    "stacks": "PROFILE_WITH_STACK",
    "flops": "PROFILE_WITH_FLOPS",
    "modules": "PROFILE_WITH_MODULES",
}
_MEMORY_KEYS = "PROFILE_MEMORY", "PROFILE_PROFILE_MEMORY"
DEFAULT_WARM_UP_S = 5
_START_MARGIN_S = 2


@dataclass(frozen=True)
class KinetoConfig:
    """The settings of one trace, by Kineto's own keys."""

    values: dict[str, str]

    def to_text(self) -> str:
        return "".join(f"{key}={value}\n" for key, value in self.values.items())

    def get_int(self, key: str, default: int = 0) -> int:
        return int(self.values.get(key, default))

    @property
    def by_iterations(self) -> bool:
        return _START_ITERATION_KEY in self.values or self.get_int(_ROUND_UP_KEY) > 0

    def _is_on(self, key: str) -> bool:
        return self.values.get(key, "").lower() in ("y", "yes", "t", "true", "1")

    @property
    def needs_kineto(self) -> bool:
        """Whether it asks for what the agent cannot record: PyTorch's allocations."""
        return any(map(self._is_on, _MEMORY_KEYS))

    def to_recipe(self) -> Recipe:
        """Return what the agent records in its place."""
        details = {name: self._is_on(key) for name, key in _KEY_BY_RECIPE_FIELD.items()}
        iterations = self.get_int(ITERATIONS_KEY, 1) if self.by_iterations else None
        return replace(Recipe(iterations=iterations), **details)

    @property
    def memory_snapshot(self) -> bool:
        """Whether it asks for a memory snapshot and no trace. That leaves a thread spinning."""
        return self._is_on("PROFILE_MEMORY")

    @property
    def duration_s(self) -> float:
        return self.get_int(_DURATION_S_KEY) or self.get_int(_DURATION_MS_KEY, 500) / 1000

    def start_s(self, delivered_s: float) -> float:
        """Return the Unix time at which a trace by duration begins."""
        default_s = delivered_s + self.get_int(WARM_UP_KEY, DEFAULT_WARM_UP_S) + _START_MARGIN_S
        return self.get_int(START_TIME_KEY) / 1000 or default_s


def parse_config(text: str) -> KinetoConfig:
    """Parse a config. Raises ValueError for one that Kineto would silently drop."""
    if len(text.encode()) > MAX_CONFIG_BYTES:
        raise ValueError(f"the config is over {MAX_CONFIG_BYTES} bytes")
    values = {}
    for line in text.split("\n"):
        if line.strip().startswith(LOG_FILE_KEY) and re.search("[#\0]|=.*=", line):
            raise ValueError("Kineto cannot take a file name with = or # in it")
        if line := line.partition("#")[0].strip():
            if line.count("=") != 1:
                raise ValueError(f"the line {line[:80]!r} is not KEY=VALUE")
            key, value = map(str.strip, line.split("="))
            if key in _NUMERIC_KEYS and not re.fullmatch("[0-9]{1,15}", value):
                raise ValueError(f"{key} is not a whole number from 0 up")
            values[key] = value
    return KinetoConfig(values)


def config_from_recipe(recipe: Recipe, duration_ns: int, path: str) -> KinetoConfig:
    """Build the config for a recipe. The server adds the start time as the job takes it."""
    values = {LOG_FILE_KEY: path, WARM_UP_KEY: "0"}
    if recipe.iterations:
        values |= {_START_ITERATION_KEY: "0", ITERATIONS_KEY: str(recipe.iterations)}
        values["ACTIVITIES_WARMUP_ITERATIONS"] = "1"
        if recipe.round_up:
            values[_ROUND_UP_KEY] = str(recipe.round_up)
    else:
        values[_DURATION_MS_KEY] = str(duration_ns // MILLISECOND)
    values |= {key: "true" for name, key in _KEY_BY_RECIPE_FIELD.items() if getattr(recipe, name)}
    return KinetoConfig(values)


def path_with_pid(path: str, pid: int) -> str:
    """Return the path that Kineto writes: the pid goes before the first suffix, wherever it is."""
    suffix = ".pt.trace.json" if ".pt.trace.json" in path else ".json"
    return path.replace(suffix, f"_{pid}{suffix}", 1)


def default_trace_path(pid: int) -> str:
    """Return where a trace goes if its path is missing or, from PyTorch 2.14, is not allowed."""
    return f"/tmp/libkineto_activities_{pid}.json"
