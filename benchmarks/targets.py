"""A measured figure beside its target."""

from typing import NamedTuple


class Result(NamedTuple):
    measure: str
    figure: float
    most: float | None = None  # None where the figure is only for comparison

    @property
    def missed(self) -> bool:
        return self.most is not None and self.figure > self.most

    def __str__(self) -> str:
        target = "" if self.most is None else f"at most {self.most:g}"
        return f"| {self.measure} | {self.figure:.5g} | {target}{', MISSED' * self.missed} |"
