"""Where work comes from, and the table in which a trace holds each frame and each site once."""

from collections.abc import Iterator
from typing import Annotated

import msgspec

NO_STACK = 0  # the id of the site about which nothing is known

_Count = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]
Shapes = tuple[tuple[_Count, ...], ...]


class Frame(msgspec.Struct, frozen=True, omit_defaults=True):
    """One frame of a call stack. Field names are the JSON keys."""

    function: str
    file: str
    line: _Count | None
    module: str | None = None  # the class of the torch.nn.Module that this frame calls
    text: str | None = None  # of the source line, masked


Stack = tuple[Frame, ...]  # innermost first


class Operator(msgspec.Struct, frozen=True, omit_defaults=True):
    """The innermost operator around a launch. All but its name need recorded shapes."""

    name: str
    shapes: Shapes | None = None  # of the inputs that are tensors
    dtype: str | None = None
    flops: Annotated[float, msgspec.Meta(ge=0, le=1e30)] | None = None  # of the whole call
    is_later_launch: bool = False  # the same call has launched before, so count it only once


class Site(msgspec.Struct, frozen=True):
    """Where an event comes from. Backward work has the frames of its forward pass outermost."""

    frames: Stack = ()
    operator: Operator | None = None
    is_backward: bool = False


class PackedSite(msgspec.Struct, frozen=True, omit_defaults=True):
    """A site whose frames are indexes into a table's."""

    frames: tuple[_Count, ...] = ()
    operator: Operator | None = None
    is_backward: bool = False


class StackTable(msgspec.Struct, frozen=True):
    """Frames and sites. A trace's `stack` column has ids, and the site with id n is number n-1."""

    frames: tuple[Frame, ...] = ()
    sites: tuple[PackedSite, ...] = ()

    @property
    def frames_needed(self) -> int:
        """How many frames there must be for every index in `sites` to name one."""
        return max((max(site.frames) + 1 for site in self.sites if site.frames), default=0)

    def __getitem__(self, site_id: int) -> Site:
        if site_id == NO_STACK:
            return Site()
        site = self.sites[site_id - 1]
        frames = tuple(map(self.frames.__getitem__, site.frames))
        return Site(frames, site.operator, site.is_backward)

    def __iter__(self) -> Iterator[Site]:
        """Yield every site in order of id, the unknown one first."""
        return (self[site_id] for site_id in range(len(self.sites) + 1))


class StackTableBuilder:
    """Interns sites: equal sites get one id, and equal frames one entry."""

    def __init__(self) -> None:
        self._frames: dict[Frame, int] = {}
        self._sites: dict[PackedSite, int] = {PackedSite(): NO_STACK}
        self._frames_taken, self._sites_taken = 0, 1

    def add(self, site: Site) -> int:
        """Return the site's id, which is the value for a trace's `stack` column."""
        indexes = tuple(self._frames.setdefault(frame, len(self._frames)) for frame in site.frames)
        packed = PackedSite(indexes, site.operator, site.is_backward)
        return self._sites.setdefault(packed, len(self._sites))

    def build(self) -> StackTable:
        return StackTable(tuple(self._frames), tuple(self._sites)[1:])

    def take_new(self) -> StackTable | None:
        """Return what was added since the last call, for a chunk that continues the table."""
        if len(self._sites) == self._sites_taken:
            return None
        frames = tuple(self._frames)[self._frames_taken :]
        sites = tuple(self._sites)[self._sites_taken :]
        self._frames_taken, self._sites_taken = len(self._frames), len(self._sites)
        return StackTable(frames, sites)
