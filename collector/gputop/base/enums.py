"""An enum whose members are strings, which Python itself has only from 3.11."""

from enum import Enum


class StrEnum(str, Enum):
    """A member compares, prints and encodes as its value."""

    def __str__(self) -> str:
        return str(self.value)
