"""The config file."""

import re

import pytest

from gputop.cli.arguments import parse_arguments
from gputop.cli.options.config import resolve_config
from gputop.cli.output.screen import resolve_tui_config
from gputop.errors.failure import GputopError
from gputop.model.config import Config
from tests.fakes.machine import ROOT


def load(tmp_path, text, *arguments):
    path = tmp_path / "config.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return resolve_tui_config(parse_arguments(["--config", str(path), *arguments]))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("intervall = 2", "there is no key intervall. Did you mean interval?"),
        ("interval = 0", "interval: 0 is outside"),
        ("interval = true", "interval: 'True' is not a time"),
        ("theme = 'ligth'", "theme cannot be 'ligth'. Did you mean light?"),
        ("theme = light", "line 1, column 9): theme = light"),
        ("dcgm = http://ana:hunter2@node1:9400", "dcgm = http://ana:********@node1:9400"),
        ("tree = 'yes'", "tree: expected bool"),
        ("panes = ['gpus', 3]", "panes[1]: expected str"),
        ("panes = ['host']", "panes needs gpus or processes"),
        ("graphs = ['power']", "Did you mean power_w?"),
        ("dcgm = 'maybe'", "dcgm: "),
        ("[columns]\ngpus = []", "no key columns.gpus"),
        ("[columns]\nprocess = ['PID']", "columns.process cannot be 'PID'. Did you mean pid?"),
        ("[keys]\ncaptur = 'x'", "no key keys.captur. Did you mean capture?"),
        ("[keys]\ncapture = 1", "keys.capture must be one key"),
        ("[keys]\ncapture = 'ctrl+c'", "keys.capture is 'ctrl+c', not a key"),
        ("[keys]\nsort = '-'", "keys.sort is '-', which is already"),
        ("[keys]\ncapture = 't'", "keys.capture is 't', which is already"),
        ("[keys]\ncapture = 'x'\nlive = 'x'", "keys.live is 'x', which is already: keys.capture"),
        ("# caf\xe9".encode("latin-1"), "not UTF-8"),
        ("#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_mistake_names_its_key(tmp_path, text, words):
    with pytest.raises(GputopError) as caught:
        load(tmp_path, text)
    failure = caught.value.failure
    assert (failure.code, "config.toml" in failure.message) == ("bad_config", True)
    assert words in f"{failure.message} {failure.fix}"


def test_the_command_line_overrules_the_file(tmp_path):
    text = "\ufeffinterval = '500ms'\r\nidle_after = '1h'\r\ntheme = 'light'\r\n"
    config = load(tmp_path, text)
    assert (config.interval, config.idle_after, config.theme) == (0.5, 3600, "light")
    config = load(tmp_path, text, "-i", "1", "--theme", "mono")
    assert (config.interval, config.theme) == (1, "mono")
    assert resolve_config(parse_arguments([])) == Config(dcgm="off")  # with no file


def test_a_file_in_utf_16_reads_like_any_other(tmp_path):
    assert load(tmp_path, "tree = true".encode("utf-16")).tree
    with pytest.raises(GputopError, match="theme = light"):
        load(tmp_path, "tree = true\ntheme = light".encode("utf-16"))


def test_the_manuals_example_works(tmp_path):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/config.md").read_text(), re.DOTALL)[1]
    assert load(tmp_path, example).keys
