"""One line of `gputop doctor`. Field names are the JSON keys."""

import msgspec

from gputop.base.enums import StrEnum
from gputop.errors.failure import Failure


class CheckStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    UNKNOWN = "unknown"


class Check(msgspec.Struct, frozen=True):
    name: str
    status: CheckStatus
    message: str
    error: Failure | None = None  # what a command would fail with

    @classmethod
    def from_failure(
        cls, name: str, error: Failure, status: CheckStatus = CheckStatus.FAILED
    ) -> "Check":
        return cls(name, status, error.message, error)
