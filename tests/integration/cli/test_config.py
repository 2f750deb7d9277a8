"""The config file, and shell completion."""

import re
import subprocess

import pytest

from gputop.cli.arguments import parse_arguments
from gputop.cli.config import resolve_config
from gputop.cli.screen import resolve_tui_config
from gputop.errors.failure import GputopError
from gputop.model.config import Config
from tests.fakes.machine import ROOT


def checked(tmp_path, text, *arguments):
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
        ("tree = true".encode("utf-16"), "not UTF-8"),
        ("#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_mistake_names_its_key(tmp_path, text, words):
    with pytest.raises(GputopError) as caught:
        checked(tmp_path, text)
    failure = caught.value.failure
    assert (failure.code, "config.toml" in failure.message) == ("bad_config", True)
    assert words in f"{failure.message} {failure.fix}"


def test_the_command_line_overrules_the_file(tmp_path):
    text = "\ufeffinterval = '500ms'\r\nidle_after = '1h'\r\ntheme = 'light'\r\n"
    config = checked(tmp_path, text)
    assert (config.interval, config.idle_after, config.theme) == (0.5, 3600, "light")
    config = checked(tmp_path, text, "-i", "1", "--theme", "mono")
    assert (config.interval, config.theme) == (1, "mono")
    assert resolve_config(parse_arguments([])) == Config(dcgm="off")  # with no file


def test_the_manuals_example_works(tmp_path):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/keys.md").read_text(), re.DOTALL)[1]
    assert checked(tmp_path, example).keys


def test_the_usual_place_is_read_and_a_named_file_must_exist(machine):
    job = machine.job(SLURM_JOB_ID="7")
    machine.configure("[columns]\ngpu = ['fan', 'energy']\nprocess = ['type', 'pid']")
    rows = [line.split() for line in machine.run("-p", job.pid).stdout.splitlines()]
    assert ["0", "Stand-in", "55%", "2.0kWh"] in rows
    assert ["C", str(job.pid)] in rows
    assert machine.json("--config", "absent.toml", status=1)["error"]["code"] == "bad_config"


def test_bash_completes_commands_and_options(machine):
    script = machine.run("completion", "bash").stdout

    def offered(*words):
        line = f"COMP_WORDS=(gputop {' '.join(words)}); COMP_CWORD={len(words)}"
        function = '$(complete -p gputop | sed "s/.*-F //; s/ .*//")'
        ask = f'{script}\n{line}; {function}; echo "${{COMPREPLY[@]}}"'
        result = subprocess.run(
            ["bash"], input=ask, capture_output=True, text=True, cwd=machine.folder
        )
        return result.stdout.split()

    (machine.folder / "trace.json").touch()
    assert sorted(offered("cap")) == ["capture", "captures"]
    assert offered("--repl") == ["--replay"]
    assert offered("--theme", "mo") == ["mono"]
    assert offered("view", "tra") == ["trace.json"]
