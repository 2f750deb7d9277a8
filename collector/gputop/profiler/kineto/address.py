"""The poll server's addresses, and the messages between it and its clients."""

import os
from dataclasses import dataclass
from typing import Annotated

import msgspec

from gputop.errors.failure import Failure
from gputop.linux.pytorch import CLIENT_SOCKET_PREFIX, SOCKET_DIR_ENV

REQUEST_FINISHED = b"settled\n"  # a client's last line, if the job is done with its request
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


@dataclass(frozen=True)
class KinetoAddress:
    """Where a job polls: in a folder, or with none at an abstract socket name."""

    folder: str = ""  # spelt as the job spells it: it aborts on a reply from any other spelling

    @classmethod
    def from_environment(cls) -> "KinetoAddress":
        return cls(os.environ.get(SOCKET_DIR_ENV, ""))

    @property
    def poll_socket(self) -> str:
        return f"{self.folder}/dynolog" if self.folder else "\0dynolog\0"

    @property
    def request_socket(self) -> str:
        return f"{self.folder}/gputop" if self.folder else "\0gputop-kineto"

    def is_client(self, address: object) -> bool:
        """Return whether a datagram's source address is that of a Kineto which polls here."""
        if not self.folder:
            prefix = f"\0{CLIENT_SOCKET_PREFIX}".encode()
            return isinstance(address, bytes) and address.startswith(prefix)
        folder, _, name = address.rpartition("/") if isinstance(address, str) else ("", "", "")
        return folder == self.folder and name.startswith(CLIENT_SOCKET_PREFIX)

    def __str__(self) -> str:
        return self.poll_socket if self.folder else "@dynolog"


class TraceRequest(msgspec.Struct, frozen=True):
    """A client's request, sent as one line of JSON. It is withdrawn when the connection closes."""

    pids: list[int]  # the process's in each namespace
    start_ticks: int
    config: str  # an empty one only asks for the process's status
    # With `lead_s`, the server adds a start time: the latest that these three allow.
    lead_s: Seconds | None = None  # how long after the delivery
    not_before_s: Seconds = 0.0  # a Unix time
    together_s: Seconds | None = None  # when sibling ranks were asked; each needs time to poll
    after_silence: bool = False  # first leave a poll unanswered, to use up a reply that lies unread


class PollStatus(msgspec.Struct, frozen=True):
    """A line of JSON that the server sends to a client at once, and again after each poll."""

    time_s: float | None = None  # None if the process has never polled
    busy: bool = False
    ours: bool = False  # if it is busy, that is with an abandoned request
    config: str | None = None  # if this poll took the request: the text that was sent
    refusal: Failure | None = None
