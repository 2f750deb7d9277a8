"""Saves a capture across hosts, and says what became of each rank."""

from pathlib import Path

from msgspec.structs import asdict, replace

from gputop.analysis.report import analyse
from gputop.base.hostlist import natural_sort_key
from gputop.base.text import join_names
from gputop.base.units import SECOND, format_count
from gputop.cli.commands.capture import Options
from gputop.cli.output.capture_results import display_path, format_moved
from gputop.cli.output.console import print_failure, print_json, print_note, print_text
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure, GputopError
from gputop.errors.warnings import DETACHED_NOTE
from gputop.fleet.capture import MultiHostCapture, RankCapture
from gputop.formats.clocks import align_clocks
from gputop.model.capture import CaptureInfo, CaptureRoute, RawCapture
from gputop.model.combined import combined
from gputop.model.multi_host import CaptureIndex, HostEntry, RankEntry
from gputop.model.report import Report
from gputop.model.trace import Trace
from gputop.present.report.multi_host import format_multi_host_report, straggler_label
from gputop.store.captures import SaveResult, parse_all, save_all
from gputop.store.job_folder import move_previous_capture_aside, write_index
from gputop.store.paths import capture_file_stem


def _local_start_ns(info: CaptureInfo) -> int:
    """Return when a rank's window began, by this machine's clock."""
    return info.start_ns - (info.clock.offset_ns if info.clock else 0)


def _file_name(rank: RankCapture, trace: Trace) -> str:
    prefix = "" if trace.info.rank is None else f"rank{trace.info.rank}-"
    pid = rank.process.pid if rank.process else None
    return f"{prefix}{capture_file_stem(rank.host, pid)}.json.gz"


class MultiHostResults:
    """The ranks' files and their index, which are written as it is created, and the report."""

    def __init__(
        self, capture: MultiHostCapture, folder: Path, job: str | None, options: Options
    ) -> None:
        self._folder = folder
        self._options = options
        self._earlier: Path | None = None
        self._file_errors: list[Failure] = []  # that leave every rank's file in the folder
        ranks = sorted(
            capture.ranks, key=lambda r: (r.number is None, r.number, natural_sort_key(r.host))
        )
        # From here on, a rank's key is its position in the index.
        outcomes = {key: rank.outcome for key, rank in enumerate(ranks) if rank.outcome}
        parsed = parse_all(outcomes)
        self._traces = {key: trace for key, trace in parsed.items() if isinstance(trace, Trace)}
        try:
            self._earlier = move_previous_capture_aside(folder) if self._traces else None
        except GputopError as error:
            self._file_errors.append(error.failure)
        paths = {key: folder / _file_name(ranks[key], trace) for key, trace in self._traces.items()}
        saves = save_all(outcomes, paths, traces=parsed, force=options.force)

        # The windows are the raw captures': a Kineto trace's own start is that of its file.
        traced = [outcomes[key] for key in self._traces]
        starts = [_local_start_ns(raw.info) for raw in traced if isinstance(raw, RawCapture)]
        self._first_ns = min(starts) if starts and not options.recipe.iterations else None
        lengths_ns = (
            raw.info.end_ns - raw.info.start_ns
            for raw in traced
            if isinstance(raw, RawCapture) and not raw.info.via
        )
        window_ns = options.duration_ns
        if options.recipe.whole_steps:  # each agent has ended its own window
            window_ns = max(window_ns, round(max(lengths_ns, default=0), -8))
        self._index = CaptureIndex(
            job=job,
            window_s=None if options.recipe.iterations else window_ns / SECOND,
            start_spread_us=None if self._first_ns is None else (max(starts) - min(starts)) / 1000,
            hosts=[HostEntry.of(host, clock) for host, clock in capture.clocks.items()],
            captures=[self._entry(r, saves.get(key, SaveResult())) for key, r in enumerate(ranks)],
        )
        try:
            if self._traces and (diverted := write_index(folder, self._index, options.force).error):
                self._file_errors.append(diverted)
        except GputopError as error:
            self._file_errors.append(error.failure)

    def _entry(self, rank: RankCapture, result: SaveResult) -> RankEntry:
        """Return a rank's entry in the index. A file outside the folder counts as not captured."""
        pid = rank.process.pid if rank.process else None
        entry = RankEntry(rank.host, pid, rank.number, task=rank.task)
        if result.trace is None or not isinstance(rank.outcome, RawCapture):
            return replace(entry, error=result.error)
        info = rank.outcome.info
        delay_us = (_local_start_ns(info) - self._first_ns) / 1000 if self._first_ns else None
        entry = replace(
            entry,
            rank=result.trace.info.rank,
            start_delay_us=delay_us,
            via=info.via or CaptureRoute.AGENT,
            cupti_attached=info.cupti_attached,
            lasting_cost=info.lasting_cost,
        )
        if not result.file or (result.error and result.file.path.parent != self._folder.resolve()):
            return replace(entry, error=result.error)
        if result.error:
            self._file_errors.append(result.error)
        return replace(entry, file=result.file.path.name)

    def _to_json(self, report: Report | None) -> dict[str, object]:
        """Return the index, with each entry as for a capture on this host, and more keys."""
        folder = display_path(self._folder)
        entries = []
        for key, rank in enumerate(self._index.captures):
            entry = asdict(rank)
            del entry["file" if rank.error else "error"]
            if rank.file:
                entry |= {"file": f"{folder}/{rank.file}", "report": analyse(self._traces[key])}
            entries.append(entry)
        return asdict(self._index) | {
            "captures": entries,
            "folder": folder if self._traces else None,
            "earlier_folder": display_path(self._earlier) if self._earlier else None,
            **({"error": self._file_errors[0]} if self._file_errors else {}),
            "straggler": straggler_label(report) if report else None,
            "report": report,
        }

    def _print_cupti_status(self) -> None:
        labels_by_status: dict[str, list[str]] = {}
        for rank in self._index.captures:
            if rank.cupti_attached is not None:
                status = rank.lasting_cost or DETACHED_NOTE
                labels_by_status.setdefault(status, []).append(rank.label)
        for status, labels in labels_by_status.items():
            is_all = len(labels_by_status) == 1
            subject = format_count(len(labels), "rank") if is_all else join_names(labels)
            print_note(f"{subject}: {status}")

    def _print_failures(self) -> None:
        """Print why each rank was not captured, with the fix once for each kind of failure."""
        by_code: dict[str, list[tuple[str, Failure]]] = {}
        for rank in self._index.captures:
            if rank.error:
                by_code.setdefault(rank.error.code, []).append((rank.label, rank.error))
        for group in by_code.values():
            for label, error in group:
                prefix = "" if error.message.startswith(label) else f"{label}: "
                print_note(f"gputop: not captured: {prefix}{error.message}")
            details = [line for _, error in group for line in error.details()]
            print_note("\n".join([group[0][1].fix, *details]))
        for error in self._file_errors:
            print_failure(error)

    def show(self) -> int:
        """Print the results, and return the exit status."""
        self._print_cupti_status()
        if self._earlier:
            print_note(format_moved(self._earlier))
        try:
            traces = align_clocks(list(self._traces.values()))
            report = analyse(combined(traces)) if traces else None
        except MemoryError as shortage:
            failure = failure_from_exception(shortage)
            message = f"{failure.message} The traces are saved in {display_path(self._folder)}."
            raise GputopError(replace(failure, message=message)) from None
        if self._options.json:
            print_json(self._to_json(report))
        else:
            if report:
                traced = [self._index.captures[key] for key in self._traces]
                text = format_multi_host_report(self._index, report, traced, self._folder)
                print_text(text, self._options.ascii)
            self._print_failures()
        return 1 if self._file_errors or any(rank.error for rank in self._index.captures) else 0
