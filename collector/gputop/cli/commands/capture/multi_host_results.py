"""Saves a capture across hosts, and says what became of each rank."""

import argparse
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gputop.analysis.report import analyse
from gputop.base.hostlist import natural_sort_key
from gputop.base.units import SECOND, format_count
from gputop.cli.commands.capture.results import display_path, format_moved, to_ascii
from gputop.cli.output import print_failure, print_json, print_note
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure, GputopError
from gputop.fleet.capture import MultiHostCapture, RankCapture
from gputop.formats.chrome.writer import base_time_ns
from gputop.formats.multi_host import move_previous_capture_aside, write_index
from gputop.model.capture import DETACHED_NOTE, CaptureInfo, CaptureRoute, RawCapture
from gputop.model.clocks import align_clocks
from gputop.model.combined import combined
from gputop.model.multi_host import CaptureIndex, HostEntry, RankEntry, capture_file_stem
from gputop.model.report import Report
from gputop.model.trace import Trace
from gputop.present.report.multi_host import find_straggler, format_multi_host_report, join_names
from gputop.store.captures import parse_capture, save_capture_with_fallback


def _local_start_ns(info: CaptureInfo) -> int:
    """By our clock."""
    return info.start_ns - (info.clock.offset_ns if info.clock else 0)


class MultiHostResults:
    def __init__(
        self, together: MultiHostCapture, folder: Path, options: argparse.Namespace
    ) -> None:
        self._folder, self._options = folder, options
        self._traces: dict[int, Trace] = {}  # by place in the index
        self._earlier: Path | None = None
        self._file_errors: list[Failure] = []  # that leave every rank's file in the folder
        ranks = sorted(
            together.ranks, key=lambda r: (r.number is None, r.number, natural_sort_key(r.host))
        )
        for place, rank in enumerate(ranks):
            try:
                if isinstance(rank.outcome, RawCapture):
                    self._traces[place] = parse_capture(rank.outcome)
            except GputopError as error:
                rank.outcome = error.failure
        starts = [
            _local_start_ns(r.outcome.info) for r in ranks if isinstance(r.outcome, RawCapture)
        ]
        timed = bool(starts) and not options.recipe.iterations
        self._first_ns = min(starts) if timed else None
        self._base_ns = base_time_ns(*self._traces.values()) if starts else 0
        try:
            self._earlier = move_previous_capture_aside(folder) if starts else None
        except GputopError as error:
            self._file_errors.append(error.failure)
        self._index = CaptureIndex(
            job=options.job,
            window_s=None if options.recipe.iterations else options.duration / SECOND,
            start_spread_us=(max(starts) - min(starts)) / 1000 if timed else None,
            hosts=[HostEntry.of(host, clock) for host, clock in together.clocks.items()],
            captures=[self._saved(rank, self._traces.get(n)) for n, rank in enumerate(ranks)],
        )
        try:
            if starts and (diverted := write_index(folder, self._index, options.force).error):
                self._file_errors.append(diverted)
        except GputopError as error:
            self._file_errors.append(error.failure)

    def _saved(self, rank: RankCapture, trace: Trace | None) -> RankEntry:
        pid = rank.process.pid if rank.process else None
        entry = RankEntry(rank.host, pid, rank.number, task=rank.task)
        if not (isinstance(outcome := rank.outcome, RawCapture) and trace is not None):
            return replace(entry, error=outcome)
        info, number = outcome.info, trace.info.rank
        name = (
            f"rank{number}-" * (number is not None) + f"{capture_file_stem(rank.host, pid)}.json.gz"
        )
        path = self._folder / name
        entry = replace(
            entry,
            rank=number,
            start_delay_us=self._first_ns and (_local_start_ns(info) - self._first_ns) / 1000,
            via=info.via or CaptureRoute.AGENT,
            cupti_attached=info.cupti_attached,
            lasting_cost=info.lasting_cost,
        )
        try:
            saved = save_capture_with_fallback(
                outcome, trace, path, self._base_ns, self._options.force
            )
        except GputopError as error:
            return replace(entry, error=error.failure)
        if saved.error and saved.path.parent != self._folder.resolve():
            return replace(entry, error=saved.error)
        self._file_errors += [saved.error] if saved.error else []
        return replace(entry, file=saved.path.name)

    def _json(self, report: Report | None) -> dict[str, object]:
        """Each entry is as for a capture on this host, with more keys."""
        folder, entries = display_path(self._folder), []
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
            "earlier_folder": self._earlier and display_path(self._earlier),
            **({"error": self._file_errors[0]} if self._file_errors else {}),
            "straggler": report and find_straggler(report),
            "report": report,
        }

    def _note_aftermath(self) -> None:
        alike: dict[str, list[str]] = {}
        for capture in self._index.captures:
            if capture.cupti_attached is not None:
                alike.setdefault(capture.lasting_cost or DETACHED_NOTE, []).append(capture.label)
        for text, labels in alike.items():
            print_note(
                f"{join_names(labels) if len(alike) > 1 else format_count(len(labels), 'rank')}: {text}"
            )

    def show(self) -> int:
        """Gives the exit status."""
        self._note_aftermath()
        if self._earlier:
            print_note(format_moved(self._earlier))
        try:
            traces = align_clocks(list(self._traces.values()))
            report = analyse(combined(traces)) if traces else None
        except MemoryError as shortage:
            reason = failure_from_exception(shortage)
            message = f"{reason.message} The traces are saved in {display_path(self._folder)}."
            raise GputopError(replace(reason, message=message)) from None
        if self._options.json:
            print_json(self._json(report))
        elif report:
            traced = [self._index.captures[place] for place in self._traces]
            text = format_multi_host_report(
                self._index, report, traced, self._options.duration, self._folder
            )
            print(to_ascii(text) if self._options.ascii else text, flush=True)
        failed: dict[str, list[tuple[str, Failure]]] = {}
        for capture in self._index.captures:
            if capture.error:
                failed.setdefault(capture.error.code, []).append((capture.label, capture.error))
        for alike in () if self._options.json else failed.values():
            for label, error in alike:
                named = error.message.startswith(label)
                print_note(f"gputop: not captured: {f'{label}: ' * (not named)}{error.message}")
            print_note(
                "\n".join([alike[0][1].fix, *(line for _, e in alike for line in e.details())])
            )
        for error in () if self._options.json else self._file_errors:
            print_failure(error)
        return 1 if failed or self._file_errors else 0
