"""The state of a flame graph: its tree, the chosen bar, the zoom, and where each bar lies."""

from itertools import accumulate, pairwise
from typing import NamedTuple

from gputop.analysis.source.flame import FlameKind, FlameNode


class FlameBar(NamedTuple):
    """A node and its columns, of which a node that is too narrow has none."""

    node: FlameNode
    start: int
    end: int


def _matches(node: FlameNode, query: str) -> bool:
    return query in f"{node.label}\n{(node.frame and node.frame.text) or ''}".casefold()


class FlameGraph:
    def __init__(self, root: FlameNode) -> None:
        self.root = root
        self._parents: dict[FlameNode, FlameNode] = {}
        self._nodes = [root]
        for node in self._nodes:
            self._parents |= dict.fromkeys(node.children, node)
            self._nodes += node.children
        self._zooms = [root]  # each bar that was zoomed in on; the last has the whole width
        self._last_child: dict[FlameNode, FlameNode] = {}  # to come back down the same way
        self.matches: list[FlameNode] = []
        self.chosen = root
        while self.chosen.children and self.chosen.children[0].kind == FlameKind.USER:
            self.chosen = self.chosen.children[0]

    @property
    def zoomed(self) -> FlameNode:
        return self._zooms[-1]

    def path_to(self, node: FlameNode) -> list[FlameNode]:
        """Return the bars from the root down to this one."""
        path = [node]
        while path[-1] in self._parents:
            path.append(self._parents[path[-1]])
        return path[::-1]

    @property
    def depth(self) -> int:
        return len(self.path_to(self.chosen)) - 1

    def choose(self, node: FlameNode) -> None:
        """Choose a bar, and zoom out as far as is needed to see it."""
        self.chosen = node
        path = self.path_to(node)
        self._zooms = [zoom for zoom in self._zooms if zoom in path]
        self._last_child.update(pairwise(path))

    def move_down(self, rows: int) -> None:
        """Move to a child, or with a negative count to a parent, as far as there are any."""
        node = self.path_to(self.chosen)[max(0, self.depth + min(rows, 0))]
        while rows > 0 and node.children:
            node, rows = self._last_child.get(node, node.children[0]), rows - 1
        self.choose(node)

    def move_across(self, step: int) -> None:
        """Move along the row, through the bars that are too narrow to draw as well."""
        row = [bar.node for bar in self.lay_out(0)[self.depth]]
        self.choose(row[max(0, min(row.index(self.chosen) + step, len(row) - 1))])

    def zoom_in(self) -> None:
        if self.chosen is not self.zoomed:
            self._zooms.append(self.chosen)

    def zoom_out(self) -> bool:
        """Undo the last zoom, and return whether there was one."""
        return len(self._zooms) > 1 and bool(self._zooms.pop())

    def search(self, query: str) -> None:
        """Find the bars whose label or source matches, and choose the widest unless one is."""
        found = (node for node in self._nodes if query and _matches(node, query.casefold()))
        self.matches = sorted(found, key=lambda node: -node.gpu_ns)
        if self.matches and self.chosen not in self.matches:
            self.choose(self.matches[0])

    def step_match(self, direction: int) -> None:
        at = self.matches.index(self.chosen) + direction if self.chosen in self.matches else 0
        self.choose(self.matches[at % len(self.matches)])

    def _counterpart(self, old_path: list[FlameNode]) -> FlameNode:
        """Return the bar here that is nearest to the last of another tree's path."""
        # A site and a name lead to one leaf in either tree, however its frames are folded.
        leaves = {
            (origin.site_id, origin.name_id): node
            for node in self._nodes
            if not node.children
            for origin in node.origins
        }
        for old in reversed(old_path):
            found = (leaves.get((origin.site_id, origin.name_id)) for origin in old.origins)
            for node in reversed(self.path_to(next(filter(None, found), self.root))):
                if (node.kind, node.label) == (old.kind, old.label):
                    return node
        return self.root

    def take_place_of(self, other: "FlameGraph") -> None:
        """Keep the choice and the zoom of a graph of the same trace, as far as they exist here."""
        zooms = (self._counterpart(other.path_to(zoom)) for zoom in other._zooms)
        self._zooms = list(dict.fromkeys(zooms))
        self.choose(self._counterpart(other.path_to(other.chosen)))

    def lay_out(self, columns: int) -> list[list[FlameBar]]:
        """Return the rows from the root down. The zoomed bar and those above it fill theirs."""
        rows = [[FlameBar(node, 0, columns)] for node in self.path_to(self.zoomed)]
        scale = columns / max(1, self.zoomed.gpu_ns)
        level = [(self.zoomed, 0)]
        while level := [
            pair
            for node, start_ns in level
            for pair in zip(
                node.children,
                accumulate((child.gpu_ns for child in node.children), initial=start_ns),
                strict=False,
            )
        ]:
            rows.append(
                [FlameBar(n, round(ns * scale), round((ns + n.gpu_ns) * scale)) for n, ns in level]
            )
        return rows
