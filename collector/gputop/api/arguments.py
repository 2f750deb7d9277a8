"""What the functions of the API share in taking their arguments."""

import os

StrPath = str | os.PathLike[str]


def check_range(name: str, seconds: float, low: float, high: float) -> None:
    if not low <= seconds <= high:
        raise ValueError(f"{name} is {seconds!r}, and must be from {low:g} to {high:g} seconds")
