"""`gputop captures`: lists the saved captures, and the space that they take."""

from argparse import ArgumentParser

import msgspec

from gputop.base.text import safe_text
from gputop.cli.options.common import CommandOptions
from gputop.cli.output.console import print_json
from gputop.cli.startup import fast_imports
from gputop.present.layout.align import align_columns

_MAX_COMMAND_CHARS = 60

Options = CommandOptions


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def run(options: Options) -> int:
    with fast_imports():
        from gputop.store.catalogue import CAPTURE_HEADINGS, format_disk_usage, list_captures
        from gputop.store.paths import captures_folder

    captures = list_captures()
    folder = safe_text(str(captures_folder()))
    if options.json:
        entries = [msgspec.structs.asdict(c) | {"file": safe_text(str(c.file))} for c in captures]
        total = sum(capture.size_bytes for capture in captures)
        print_json({"schema": 1, "folder": folder, "size_bytes": total, "captures": entries})
        return 0
    rows = [["FILE", *CAPTURE_HEADINGS[1:]]]
    for capture in reversed(captures):
        _, *cells, command = capture.cells()
        rows.append([safe_text(capture.file.name), *cells, command[:_MAX_COMMAND_CHARS]])
    if captures:
        print("\n".join(align_columns(rows, [True, False, False, False, True])), end="\n\n")
    print(f"{format_disk_usage(captures)}, in {folder}")
    if captures:
        print("gputop view, report and diff take these names. gputop deletes none.")
    return 0
