"""Filters and sorts the process pane's rows, and arranges them as a tree."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gputop.model.snapshot import Process, job_key
from gputop.present.monitor.columns import ALL_PROCESS_COLUMNS, Column, command_with_marks

PROCESS_COLUMNS_BY_NAME = {column.name: column for column in ALL_PROCESS_COLUMNS}
_NUMBER_COLUMNS = "pid", "gpu", "rank"  # which name, and do not measure
_MAX_TREE_DEPTH = 12


def matches_filter(process: Process, words: Sequence[str]) -> bool:
    """Return whether every word is found. One such as `user:ml` is looked for in that column."""
    owners = process.user, process.slurm_job, process.pod, process.container, process.type
    anywhere = f"{process.pid} {' '.join(filter(None, owners))} {command_with_marks(process)}"

    def is_found(word: str) -> bool:
        name, colon, wanted = word.partition(":")
        if not (colon and name in PROCESS_COLUMNS_BY_NAME):
            return word in anywhere.casefold()
        text = PROCESS_COLUMNS_BY_NAME[name].format(process).casefold()
        if name in _NUMBER_COLUMNS and wanted:
            return wanted in (text, re.split("[:/]", text)[0])
        return wanted in text or (name == "type" and wanted in (process.type or ""))

    return all(map(is_found, words))


def is_descending_by_default(name: str) -> bool:
    """Return whether the column is an amount, which is sorted from the largest down."""
    return bool(PROCESS_COLUMNS_BY_NAME[name].sort_key) and name not in _NUMBER_COLUMNS


def sort_processes(
    processes: Iterable[Process], column: Column[Process], descending: bool
) -> list[Process]:
    """Sort by a column. Unknown values come last in either direction."""
    if not (value_of := column.sort_key):
        return sorted(processes, key=lambda p: column.format(p).casefold(), reverse=descending)
    sign = -1 if descending else 1
    # By GPU, the verified processes come first, as the collector lists them.
    return sorted(
        processes,
        key=lambda p: (
            column.name == "gpu" and p.start_ticks is None,
            (value := value_of(p)) is None,
            sign * (value or 0),
        ),
    )


def bracket_jobs(rows: Sequence[Process]) -> list[str]:
    """Return the glyphs before each row's command, which join neighbours of one job."""
    jobs = [None, *(row.rank_group and job_key(row) for row in rows), None]
    glyphs = {(False, True): "┌ ", (True, True): "│ ", (True, False): "└ "}
    return [
        glyphs.get((job == above, job == below), "") if job else ""
        for above, job, below in zip(jobs, jobs[1:], jobs[2:], strict=False)
    ]


def build_tree(rows: Sequence[Process], others: Iterable[Process]) -> Iterator[tuple[str, Process]]:
    """Yield the rows under their ancestors among `others`, each after the glyphs of its branch.

    Siblings keep their order.
    """
    verified = {process.pid: process for process in others if process.start_ticks is not None}
    rows_by_pid: dict[int, list[Process]] = defaultdict(list)
    for process in rows:
        rows_by_pid[process.pid].append(process)
    children: dict[int | None, list[int]] = defaultdict(list)
    placed: set[int] = set()
    for process, *_ in list(rows_by_pid.values()):
        chain = set()  # to break a cycle of parents
        while process.pid not in placed:
            placed.add(process.pid)
            chain.add(process.pid)
            rows_by_pid.setdefault(process.pid, [process])
            parent = verified.get(process.parent_pid or 0)
            parent = None if parent is None or parent.pid in chain else parent
            children[parent.pid if parent else None].append(process.pid)
            process = parent or process
    stack = [(pid, "", "") for pid in reversed(children[None])]
    while stack:
        pid, branch, trunk = stack.pop()
        yield from ((branch, process) for process in rows_by_pid[pid])
        trunk = trunk[-2 * _MAX_TREE_DEPTH :]
        for number, child in enumerate(reversed(children[pid])):
            fork, below = ("├ ", "│ ") if number else ("└ ", "  ")
            stack.append((child, trunk + fork, trunk + below))
