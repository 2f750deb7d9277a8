"""The types that carry a failure. Its text comes from the tables in `gputop.errors.codes`."""

import msgspec

from gputop.base.text import safe_text
from gputop.errors.codes import FAILURES


class ThreadGroup(msgspec.Struct, frozen=True):
    """Threads that have the same name and the same state."""

    name: str
    state: str
    waits_in: str | None
    count: int

    def line(self) -> str:
        where = f" in {self.waits_in}" if self.waits_in else ""
        return f"{self.count:>3} {self.name:<15}  {self.state}{where}"


class ProcessState(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a process is doing, as shown under a failure."""

    pid: int
    command: str
    threads: tuple[ThreadGroup, ...] = ()
    python_stack: tuple[str, ...] = ()
    note: str | None = None  # why there is no stack


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    """What went wrong, and how to fix it. Field names are the JSON keys."""

    code: str
    message: str
    fix: str
    processes: tuple[ProcessState, ...] = ()  # a launcher's children, or the ranks of a stuck job
    lasting_cost: str | None = None  # as in CaptureInfo

    @property
    def message_and_fix(self) -> str:
        return f"{self.message} {self.fix}"

    def details(self) -> list[str]:
        """Return the lines that follow the message and the fix."""
        lines = []
        for process in self.processes:
            lines.append(f"{process.pid}  {process.command[:200]}")
            lines += [f"  {threads.line()}" for threads in process.threads]
            lines += [f"    {line}" for line in (*process.python_stack, process.note) if line]
        return lines + ([self.lasting_cost] if self.lasting_cost else [])


def make_failure(code: str, **facts: object) -> Failure:
    """Fill in the text of a code with its facts. A list becomes one line for each item."""
    fields = {"there": ""}  # the --host flag of a suggested command, which is usually absent
    for name, fact in facts.items():
        lines = fact if isinstance(fact, list) else [str(fact)]
        fields[name] = "\n".join(map(safe_text, lines))
    message, fix = FAILURES[code]
    return Failure(code, message.format(**fields), fix.format(**fields))


class GputopError(Exception):
    """An exception that carries a Failure. It takes either that, or a code and its facts."""

    def __init__(self, reason: str | Failure, /, **facts: object) -> None:
        self.failure = make_failure(reason, **facts) if isinstance(reason, str) else reason
        super().__init__(self.failure.message)
