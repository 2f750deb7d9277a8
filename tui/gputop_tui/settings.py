"""What the command line and the config ask of the app."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gputop.model.capture import Recipe
from gputop.model.config import Config
from gputop.model.sampling import SamplingOptions
from gputop.model.snapshot import SnapshotFilter

if TYPE_CHECKING:
    from gputop.fleet.targets import HostSelection


@dataclass(frozen=True)
class Settings:
    socket: Path | None = None
    interval_s: float = 1.0
    demo: bool = False
    selection: SnapshotFilter = field(default_factory=SnapshotFilter)
    ascii_only: bool = False
    readonly: bool = False
    api: bool = False  # whether captures record calls to the driver
    files: tuple[Path, ...] = ()  # traces to show in place of the monitor
    config: Config = field(default_factory=Config)
    sampling: SamplingOptions = field(default_factory=SamplingOptions)
    own_collector: bool = False  # whether to sample in this process even if a collector runs
    replay: Path | None = None
    at: float | None = None  # the past moment to open at
    speed: float = 1.0  # of a replay
    recipe: Recipe = field(default_factory=Recipe)
    fleet: "HostSelection | None" = None  # hosts in place of this one; of a replay, which to play
