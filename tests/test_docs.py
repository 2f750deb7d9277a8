"""The manual names everything that the code declares."""

import re

import pytest

from gputop.analysis.findings import KINDS
from gputop.formats.catalogue import SavedCapture
from gputop.model import check, config, diff, failure, gathering, live, report, snapshot
from gputop.model.columns import ALL_GPU_COLUMNS, ALL_PROCESS_COLUMNS
from gputop.sources import alerts
from gputop_tui.keymap import ACTIONS
from gputop_tui.keys import HOSTS, SECTIONS
from tests.fakes.machine import ROOT

STRUCTS = (snapshot.Snapshot, snapshot.Gpu, snapshot.Process, snapshot.MigInstance)
STRUCTS += (snapshot.Alert, snapshot.Event, snapshot.Origin, SavedCapture)
STRUCTS += tuple(
    each for module in (report, diff) for each in vars(module).values() if isinstance(each, type)
)
STRUCTS += (live.LiveKernels, live.KernelRate, check.Check)
STRUCTS += (gathering.Gathering, gathering.GatheredHost, gathering.GatheredRank)
STRUCTS += (failure.Failure, failure.ProcessState, failure.Threads)


@pytest.mark.parametrize(
    ("page", "terms"),
    [
        ("capture switching clusters", list(failure.FAILURES)),
        ("formats", [key for struct in STRUCTS for key in struct.__struct_fields__]),
        ("metrics", list(KINDS)),
        ("metrics", list(alerts.KINDS)),
        ("keys", [*config.Config.__struct_fields__, *config.THEMES, *config.PANES, *ACTIONS]),
        ("keys", [c.name for c in (*ALL_GPU_COLUMNS[1:], *ALL_PROCESS_COLUMNS)]),
        ("keys", [key.label for section in SECTIONS.values() for key in section]),
        ("clusters", [key.label for key in HOSTS]),
    ],
)
def test_the_page_is_complete(page, terms):
    text = "".join((ROOT / f"docs/{name}.md").read_text() for name in page.split())
    assert [term for term in terms if f"`{term}`" not in text] == []


def test_every_option_is_described(machine):
    helps = "".join(
        machine.run(*command, "-h").stdout
        for command in (
            [],
            ["capture"],
            ["run"],
            ["doctor"],
            ["serve"],
            ["view"],
            ["report"],
            ["diff"],
            ["captures"],
        )
    )
    text = (ROOT / "docs/commands.md").read_text()
    assert {flag for flag in re.findall(r"--\w+", helps) if flag not in text} == {"--help"}


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


def test_every_failure_has_a_test():
    text = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert [code for code in failure.FAILURES if f'"{code}"' not in text] == []


def test_every_bug_of_other_monitors_names_a_test_that_exists():
    text = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    rows = re.findall(r"^\| \d+ .*", (ROOT / "tests/peer_bugs.md").read_text(), re.MULTILINE)
    names = [re.findall(r"`(test_\w+)`", row) for row in rows]
    assert (len(names), all(names)) == (28, True)
    assert [name for row in names for name in row if f"def {name}(" not in text] == []
