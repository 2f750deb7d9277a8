"""The manual names everything that the code declares."""

import re
from typing import get_args

import pytest
from msgspec import StructMeta

from docs.generate import fill_regions
from gputop.analysis.findings import RULES
from gputop.cli.arguments import build_parser, parse_arguments
from gputop.cli.commands import COMMANDS, DEFAULT_COMMAND
from gputop.cli.output.screen import resolve_tui_config
from gputop.errors import failure
from gputop.errors.codes import FAILURES
from gputop.model import (
    check,
    config,
    diff,
    ending,
    evidence,
    gpu,
    kernel_rates,
    multi_host,
    past,
    report,
    slowdown,
    snapshot,
    verdict,
)
from gputop.model.capture import Recipe
from gputop.model.counters import Counting
from gputop.present.monitor.columns import ALL_GPU_COLUMNS, ALL_PROCESS_COLUMNS
from gputop.service import protocol
from gputop.sources.health import alerts
from gputop.store.catalogue import SavedCapture
from gputop_tui.keyboard.bindings import HELP_SECTIONS, HOST_KEYS
from gputop_tui.keyboard.keymap import DEFAULT_KEYS
from tests.fakes.machine import ROOT
from tests.integration.docs.examples import PAGES

STRUCTS = (snapshot.Snapshot, snapshot.Gpu, snapshot.Process, gpu.MigInstance)
STRUCTS += (gpu.Alert, snapshot.Event, gpu.MetricSource, SavedCapture)
STRUCTS += tuple(
    each
    for module in (report, diff, verdict, ending)
    for each in vars(module).values()
    if isinstance(each, StructMeta)
)
STRUCTS += (kernel_rates.LiveKernels, kernel_rates.KernelRate, check.Check)
STRUCTS += (multi_host.CaptureIndex, multi_host.HostEntry, multi_host.RankEntry)
STRUCTS += (failure.Failure, failure.ProcessState, failure.ThreadGroup)
STRUCTS += (past.Account, past.PastGpu, past.PastProcess, past.PastEvent, past.Usage, past.UsageRow)
STRUCTS += (slowdown.Slowdown,)
MESSAGES = (*get_args(protocol.Request), *get_args(protocol.Reply))


def read(page):
    return (ROOT / f"docs/{page}.md").read_text()


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    """As GitHub makes them, but for the number that it adds to a repeated one."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def split_sections(text):
    return re.split(r"^#+ .*", text, flags=re.MULTILINE)[1:]


def leads_somewhere(path, anchor):
    return path.exists() and (not anchor or anchors(path).count(anchor) == 1)


@pytest.mark.parametrize(
    ("page", "terms"),
    [
        ("formats", [key for struct in STRUCTS for key in struct.__struct_fields__]),
        ("protocol", [m.__struct_config__.tag for m in MESSAGES]),
        ("protocol", [key for m in MESSAGES for key in m.__struct_fields__ if key != "processes"]),
        ("findings", [*(rule.kind for rule in RULES), *report.Cause, *report.Category]),
        ("metrics", [c.name for c in ALL_GPU_COLUMNS[1:]]),
        ("why", [*verdict.Verdict, *evidence.Wait]),
        ("metrics", list(alerts.EVENT_KINDS)),
        (
            "config",
            [*config.Config.__struct_fields__, *config.THEMES, *config.PANES, *DEFAULT_KEYS],
        ),
        ("config", [c.name for c in (*ALL_GPU_COLUMNS[1:], *ALL_PROCESS_COLUMNS)]),
        ("keys", [key.label for section in HELP_SECTIONS.values() for key in section]),
        ("keys", [key.label for key in HOST_KEYS]),
        ("python", [*Recipe.__struct_fields__, *Counting.__struct_fields__]),
    ],
)
def test_the_page_is_complete(page, terms):
    text = read(page)
    assert [term for term in terms if f"`{term}`" not in text] == []


def test_every_failure_code_has_one_entry_and_no_entry_is_stale():
    assert sorted(re.findall(r"^- `(\w+)`: ", read("errors"), re.MULTILINE)) == sorted(FAILURES)


def test_each_action_is_listed_with_its_default_key():
    spelt = {"slash": "`/`", "question_mark": "`?`", "space": "Space"}
    cells = [
        f"| `{action}` | {spelt.get(key, f'`{key}`')} |" for action, key in DEFAULT_KEYS.items()
    ]
    assert [cell for cell in cells if cell not in read("config")] == []


def test_what_nvitops_users_are_told_to_type_exists(tmp_path):
    text = read("switching")
    (path := tmp_path / "config.toml").write_text(re.search(r"(?s)```toml\n(.*?)```", text)[1])
    assert resolve_tui_config(parse_arguments(["--config", str(path)])).keys
    api = text.partition("### nvitop's Python API")[2].partition("\n#")[0]
    ours = " ".join(row.split("|")[2] for row in api.splitlines() if row.startswith("|"))
    for name, struct in (("s", "Snapshot"), ("gpu", "Gpu"), ("process", "Process")):
        keys = set(re.findall(rf"\b{name}\.(\w+)", ours))
        assert set() < keys <= set(getattr(snapshot, struct).__struct_fields__)


@pytest.mark.parametrize("command", [DEFAULT_COMMAND, *COMMANDS])
def test_every_option_is_described(command):
    """It is in the command's own section, or in a shared one that this links to."""
    text = read("commands")
    sections = dict(zip(anchors(ROOT / "docs/commands.md"), split_sections(text), strict=True))
    own = sections["gputop" if command == DEFAULT_COMMAND else f"gputop-{command}"]
    shown = own + "".join(sections[anchor] for anchor in re.findall(r"\]\(#([\w-]+)\)", own))
    flags = set(build_parser(command)._option_string_actions) - {"-h", "--help"}
    assert flags - set(re.findall(r"`(--?[\w-]+)", shown)) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_up_to_date(page):
    assert page.read_text() == fill_regions(page.read_text()), "run: make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page))
    targets = [(page.parent / (name or page.name), anchor) for name, anchor in links]
    assert [target for target in targets if not leads_somewhere(*target)] == []


def test_pages_that_the_product_names_exist():
    named = {
        (path.name, page, anchor)
        for folder in ("collector", "tui", "deploy")
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and path.suffix not in (".pyc", ".so", ".gz")
        for page, anchor in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", path.read_text("latin-1"))
    }
    assert named
    assert [each for each in named if not leads_somewhere(ROOT / each[1], each[2])] == []


def test_the_readme_starts_a_user_off_and_links_every_page():
    readme = (ROOT / "README.md").read_text()
    first_screen = readme.partition("\n## ")[0]
    assert len(first_screen.splitlines()) <= 20
    for words in ("![", "pip install", "`make test`", "PyPI's `gputop` is a different program"):
        assert words in first_screen
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_every_failure_code_is_named_in_a_test():
    text = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert [code for code in FAILURES if f'"{code}"' not in text] == []


def test_every_bug_of_other_monitors_names_a_test_that_exists():
    text = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    table = re.findall(r"^\|.*", (ROOT / "tests/peer_bugs.md").read_text(), re.MULTILINE)
    rows = table[2:]
    assert rows
    assert [int(row.split("|")[1]) for row in rows] == list(range(1, len(rows) + 1))
    assert [row for row in rows if "`test_" not in row] == []
    names = re.findall(r"`(test_\w+)`", "".join(rows))
    assert [name for name in names if f"def {name}(" not in text] == []
