"""Saves a capture across hosts, and says what became of each rank."""

import argparse
import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gputop.analysis.report import analyse
from gputop.cli.gathered_text import as_text, listed, straggler_of
from gputop.cli.output import note, print_failure, print_json
from gputop.cli.results import in_ascii
from gputop.formats.captured import keep, trace_of
from gputop.formats.gathering import write_index
from gputop.formats.writer import base_time
from gputop.model.capture import AGENT, DETACHED, Captured, CaptureInfo
from gputop.model.clocks import on_one_clock
from gputop.model.combined import combined
from gputop.model.failure import Failure, GputopError
from gputop.model.gathering import GatheredHost, GatheredRank, Gathering, file_stem
from gputop.model.hostlist import natural
from gputop.model.report import Report
from gputop.model.text import safe_text
from gputop.model.trace import Trace
from gputop.model.units import SECOND, counted
from gputop.service.fleet.together import Rank, Together


def _start_ns(info: CaptureInfo) -> int:
    """By our clock."""
    return info.start_ns - (info.clock.offset_ns if info.clock else 0)


class Gathered:
    def __init__(self, together: Together, folder: Path, options: argparse.Namespace) -> None:
        self._folder, self._options = folder, options
        self._traces: dict[int, Trace] = {}  # by place in the index
        self._index_error: Failure | None = None
        ranks = sorted(together.ranks, key=lambda r: (r.number is None, r.number, natural(r.host)))
        for place, rank in enumerate(ranks):
            try:
                if isinstance(rank.outcome, Captured):
                    self._traces[place] = trace_of(rank.outcome)
            except GputopError as error:
                rank.outcome = error.failure
        starts = [_start_ns(r.outcome.info) for r in ranks if isinstance(r.outcome, Captured)]
        timed = bool(starts) and not options.recipe.iterations
        self._first_ns = min(starts) if timed else None
        self._base_ns = base_time(*self._traces.values()) if starts else 0
        self._index = Gathering(
            job=options.job,
            window_s=None if options.recipe.iterations else options.duration / SECOND,
            start_spread_us=(max(starts) - min(starts)) / 1000 if timed else None,
            hosts=[GatheredHost.of(host, clock) for host, clock in together.clocks.items()],
            captures=[self._saved(rank, self._traces.get(n)) for n, rank in enumerate(ranks)],
        )
        try:
            if starts:
                write_index(folder, self._index)
        except GputopError as error:
            self._index_error = error.failure

    def _saved(self, rank: Rank, trace: Trace | None) -> GatheredRank:
        pid = rank.process.pid if rank.process else None
        entry = GatheredRank(rank.host, pid, rank.number, task=rank.task)
        if not (isinstance(outcome := rank.outcome, Captured) and trace is not None):
            return replace(entry, error=outcome)
        info, number = outcome.info, trace.info.rank
        name = f"rank{number}-" * (number is not None) + f"{file_stem(rank.host, pid)}.json.gz"
        entry = replace(
            entry,
            rank=number,
            start_delay_us=self._first_ns and (_start_ns(info) - self._first_ns) / 1000,
            via=info.via or AGENT,
            cupti_attached=info.cupti_attached,
            lasting_cost=info.lasting_cost,
        )
        try:
            keep(outcome, trace, self._folder / name, self._base_ns)
        except GputopError as error:
            return replace(entry, error=error.failure)
        return replace(entry, file=name)

    def _json(self, report: Report | None) -> dict[str, object]:
        """Each entry is as for a capture on this host, with more keys."""
        folder, entries = safe_text(os.path.abspath(self._folder)), []
        for place, capture in enumerate(self._index.captures):
            entry = msgspec.structs.asdict(capture)
            del entry["file" if capture.error else "error"]
            if capture.file:
                entry |= {
                    "file": f"{folder}/{capture.file}",
                    "report": analyse(self._traces[place]),
                }
            entries.append(entry)
        return msgspec.structs.asdict(self._index) | {
            "captures": entries,
            "folder": folder if self._traces else None,
            "straggler": report and straggler_of(report),
            "report": report,
        }

    def _note_aftermath(self) -> None:
        alike: dict[str, list[str]] = {}
        for capture in self._index.captures:
            if capture.cupti_attached is not None:
                alike.setdefault(capture.lasting_cost or DETACHED, []).append(capture.label)
        for text, labels in alike.items():
            note(f"{listed(labels) if len(alike) > 1 else counted(len(labels), 'rank')}: {text}")

    def show(self) -> int:
        """Gives the exit status."""
        traces = on_one_clock(list(self._traces.values()))
        report = analyse(combined(traces)) if traces else None
        self._note_aftermath()
        if self._options.json:
            print_json(self._json(report))
        elif report:
            traced = [self._index.captures[place] for place in self._traces]
            text = as_text(self._index, report, traced, self._options.duration, self._folder)
            print(in_ascii(text) if self._options.ascii else text, flush=True)
        failed: dict[str, list[tuple[str, Failure]]] = {}
        for capture in self._index.captures:
            if capture.error:
                failed.setdefault(capture.error.code, []).append((capture.label, capture.error))
        for alike in () if self._options.json else failed.values():
            for label, error in alike:
                named = error.message.startswith(label)
                note(f"gputop: not captured: {f'{label}: ' * (not named)}{error.message}")
            note("\n".join([alike[0][1].fix, *(line for _, e in alike for line in e.details())]))
        if self._index_error:
            print_failure(self._index_error)
        return 1 if failed or self._index_error else 0
