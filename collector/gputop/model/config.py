"""The settings of a config file. Field names are its keys."""

import msgspec

from gputop.model.metrics import DEFAULT_GRAPHS

PANES = ("gpus", "host", "processes", "events", "timeline")
THEMES = ("auto", "dark", "light", "light-16", "mono")


class ColumnsConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The columns of each table. If none are named, they are chosen to suit the machine."""

    gpu: tuple[str, ...] = ()
    process: tuple[str, ...] = ()


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    interval: float = 1.0
    idle_after: float = 600.0
    dcgm: str = "auto"
    readonly: bool = False
    ascii: bool = False
    theme: str = "auto"
    panes: tuple[str, ...] = PANES
    graphs: tuple[str, ...] = DEFAULT_GRAPHS
    sort: str = "gpu"
    tree: bool = False
    columns: ColumnsConfig = ColumnsConfig()
    keys: dict[str, str] = {}
