"""Which processes are listed, and in what order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gputop.model.snapshot import Process
from gputop.present.monitor.columns import ALL_PROCESS_COLUMNS, Column, command_with_marks

PROCESS_COLUMNS_BY_NAME = {column.name: column for column in ALL_PROCESS_COLUMNS}
_MAX_TREE_DEPTH = 12


def matches_filter(process: Process, words: Sequence[str]) -> bool:
    """Every word must be found. As in `user:ml`, one may be limited to a column."""
    owners = process.user, process.slurm_job, process.pod, process.container, process.type
    anywhere = f"{process.pid} {' '.join(filter(None, owners))} {command_with_marks(process)}"

    def found(word: str) -> bool:
        name, colon, wanted = word.partition(":")
        if not (colon and name in PROCESS_COLUMNS_BY_NAME):
            return word in anywhere.casefold()
        text = PROCESS_COLUMNS_BY_NAME[name].text(process).casefold()
        if name in ("pid", "gpu") and wanted:
            return wanted in (text, text.partition(":")[0])
        return wanted in text or (name == "type" and wanted in (process.type or ""))

    return all(map(found, words))


def is_descending_by_default(column: Column[Process]) -> bool:
    """Amounts go from the largest down."""
    return bool(column.value) and column.name not in ("pid", "gpu")


def sort_processes(
    processes: Iterable[Process], column: Column[Process], falling: bool
) -> list[Process]:
    """Unknown figures come last either way."""
    if not (value := column.value):
        return sorted(processes, key=lambda p: column.text(p).casefold(), reverse=falling)
    sign = -1 if falling else 1
    # By GPU, those that can be named come first, as the collector lists them.
    return sorted(
        processes,
        key=lambda p: (
            column.name == "gpu" and p.start_ticks is None,
            (figure := value(p)) is None,
            sign * (figure or 0),
        ),
    )


def build_tree(rows: Sequence[Process], others: Iterable[Process]) -> Iterator[tuple[str, Process]]:
    """The rows under their ancestors, each with its branch. Siblings keep their order."""
    known = {process.pid: process for process in others if process.start_ticks is not None}
    own: dict[int, list[Process]] = defaultdict(list)
    for process in rows:
        own[process.pid].append(process)
    children: dict[int | None, list[int]] = defaultdict(list)
    placed: set[int] = set()
    for first, *_ in list(own.values()):
        process, chain = first, set()
        while process.pid not in placed:
            placed.add(process.pid)
            chain.add(process.pid)
            own.setdefault(process.pid, [process])
            parent = known.get(process.parent_pid or 0)
            parent = None if parent is None or parent.pid in chain else parent
            children[parent.pid if parent else None].append(process.pid)
            process = parent or process
    stack = [(pid, "", "") for pid in reversed(children[None])]
    while stack:
        pid, branch, trunk = stack.pop()
        yield from ((branch, process) for process in own[pid])
        trunk = trunk[-2 * _MAX_TREE_DEPTH :]
        for number, child in enumerate(reversed(children[pid])):
            stack.append(
                (child, trunk + ("├ " if number else "└ "), trunk + ("│ " if number else "  "))
            )
