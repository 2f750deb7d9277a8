"""What is said about a capture, apart from its events."""

import msgspec

from gputop.model.units import MILLISECOND, SECOND

DEFAULT_WINDOW_NS = 500 * MILLISECOND
SHORTEST_WINDOW_NS = MILLISECOND
LONGEST_WINDOW_NS = 60 * SECOND
MOST_EVENTS = 2_000_000
CHUNK_EVENTS = 16384

ATTACHING, PREPARING, RECORDING, FLUSHING = "attaching", "preparing", "recording", "flushing"

# Rounded from docs/performance.md.
LASTING_COST = (
    "CUPTI stays loaded until the job ends. That slows training by about 1%, graph decoding by "
    "about 5%, and a job of microsecond kernels by about 40%."
)


class Target(msgspec.Struct, frozen=True):
    pid: int
    start_ticks: int | None = None  # if given, a later process with this pid is refused


class Device(msgspec.Struct, frozen=True):
    """A GPU of the job. `id` is the job's own number for it, `gpu` the monitor's."""

    id: int
    uuid: str | None = None
    name: str | None = None
    gpu: int | None = None


class CaptureInfo(msgspec.Struct, frozen=True, kw_only=True):
    pid: int
    command: str | None = None
    host: str | None = None
    start_ns: int  # the window in which launches were recorded, in Unix time
    end_ns: int
    devices: tuple[Device, ...] = ()
    cupti_version: int | None = None
    dropped: int = 0
    unfinished: int = 0
    warnings: tuple[str, ...] = ()


class Chunk(msgspec.Struct, frozen=True):
    """Some events, as little-endian columns. `names` continues the earlier chunks' list."""

    names: list[str]
    columns: dict[str, bytes]
