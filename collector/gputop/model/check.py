"""One line of `gputop doctor`. Field names are the JSON keys."""

import msgspec

from gputop.errors.failure import Failure

OK, WARNING, FAILED, UNKNOWN = "ok", "warning", "failed", "unknown"


class Check(msgspec.Struct, frozen=True):
    name: str
    status: str
    message: str
    error: Failure | None = None  # what a command would fail with

    @classmethod
    def of(cls, name: str, error: Failure, status: str = FAILED) -> "Check":
        return cls(name, status, error.message, error)
