"""`gputop captures`: the saved captures, and the space that they take."""

import argparse

import msgspec

from gputop.base.text import safe_text
from gputop.cli.output import print_json
from gputop.formats.files import captures_folder
from gputop.present.table import table
from gputop.store.catalogue import TITLES, saved_captures, space_taken

_LONGEST_COMMAND = 60


def run(options: argparse.Namespace) -> int:
    captures, folder = saved_captures(), safe_text(str(captures_folder()))
    if options.json:
        entries = [msgspec.structs.asdict(c) | {"file": safe_text(str(c.file))} for c in captures]
        total = sum(capture.size_bytes for capture in captures)
        print_json({"schema": 1, "folder": folder, "size_bytes": total, "captures": entries})
        return 0
    rows = [["FILE", *TITLES[1:]]]
    for capture in reversed(captures):
        _, *figures, command = capture.cells()
        rows.append([safe_text(capture.file.name), *figures, command[:_LONGEST_COMMAND]])
    if captures:
        print("\n".join(table(rows, [True, False, False, False, True])), end="\n\n")
    print(f"{space_taken(captures)}, in {folder}")
    if captures:
        print("Open one with gputop view, or with o on the screen. gputop deletes none.")
    return 0
