"""Command lines become each command's options, or a usage error."""

import json
import shlex
from pathlib import Path

import pytest

from gputop.cli.arguments import parse_arguments
from gputop.cli.commands import COMMANDS
from gputop.model.snapshot import SnapshotFilter

# The shortest valid command line of each command.
MINIMAL = {name: name for name in COMMANDS} | {
    "monitor": "",
    "view": "view t",
    "report": "report t",
    "diff": "diff a b",
    "run": "run --print-env",
    "completion": "completion bash",
}


def parse(words):
    return parse_arguments(shlex.split(words))


def wrong_usage(capsys, words):
    with pytest.raises(SystemExit, match="2"):
        parse(words)
    return capsys.readouterr()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("capture 711 -d 999999s --json", "999999s is outside"),
        ("--json capture 711 --live -o t", "--live keeps only"),
        ("capture -o --json", "expected one argument"),
        ("--json --csv", "not allowed with"),
        ("--json=yes", "--json"),
        ("-u run -n 0 x --json", "'0' is not"),
        ("captur --json", "invalid choice"),
        ("--json view t", "does not go with view"),
        ("run --capture -d 0 -o t --json python", "0 is outside"),
        ("run --json --force -- python", "--force needs --capture"),
        ("report t --json --\udcff\x1b", "--\\xff\\x1b"),
        *((f"{command} --json --no-such-flag", "") for command in COMMANDS),
    ],
)
def test_wrong_usage_is_json_under_json(capsys, words, cause):
    out, err = wrong_usage(capsys, words)
    error = json.loads(out)["error"]
    assert (error["code"], cause in error["message"], err) == ("wrong_usage", True, "")
    assert error["fix"].endswith(" --help")


@pytest.mark.parametrize(
    "words",
    ["capture -d 0", "run -d 0 -- python --json", "run -d 0 python --json", "diff -- --json"],
)
def test_wrong_usage_is_text_unless_json_is_asked_of_gputop_itself(capsys, words):
    out, err = wrong_usage(capsys, words)
    assert (out, err.startswith("usage: gputop")) == ("", True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-i 0", "0 is outside"),
        ("-i nan", "is not a time"),
        ("-n 0", "is not a whole number"),
        ("-g x", "is not a list of numbers"),
        ("-1 -n 2", "not allowed with"),
        ("--window soon", "is not a time"),
        ("--demo --socket x", "not allowed with"),
        ("--speed 2", "--speed needs --replay"),
        ("--replay x -i 2", "its own interval"),
        ("--dcgm x", "expected auto"),
        ("--dcgm off --socket x", "not allowed with"),
        ("monitor", "invalid choice"),
        ("view", "required"),
        ("-p 1 capture", "--pid: does not go with capture"),
        ("-p 1 --ascii doctor", "--pid does not go with doctor"),
        ("--readonly capture", "--readonly does not go with capture"),
        ("--wait 0 report t", "--wait does not go with report"),
        ("--wait 0 capture", "waits from 1"),
        ("--force capture", "unrecognized arguments: --force"),
        ("report t --socket s", "unrecognized arguments: --socket"),
        ("capture -d 500", "a bare number is seconds"),
        ("capture abc", "is not a whole number"),
        ("capture 0", "is not a whole number"),
        ("capture -o folder/", "is not a file's name"),
        ("capture --live -d 1s", "at most 900ms"),
        ("capture --live -o t.json", "--live keeps only"),
        ("capture --live --api", "--live keeps only"),
        ("capture --kernel gemm", "--kernel needs --counters"),
        ("capture --counters --kernel (", "not a regular expression"),
        ("capture --counters --metrics FLOP", "Did you mean flops?"),
        ("capture --counters --metrics a,,b", "neither a preset"),
        ("capture --counters --hold 1m", "from 0.5 to 30 s"),
        ("capture --counters --live", "needs the agent"),
        ("run", "name a command"),
        ("run --", "name a command"),
        ("run --delay 1", "name a command"),
        ("run -d 1 true", "--duration needs --capture"),
        ("run -o t.json -- true", "--output needs --capture"),
        ("run --print-env -- true", "runs nothing"),
    ],
)
def test_wrong_usage_names_its_cause(capsys, words, cause):
    out, err = wrong_usage(capsys, words)
    assert out == ""
    assert cause in err.partition("error: ")[2]


@pytest.mark.parametrize(("command", "words"), MINIMAL.items())
def test_every_command_takes_verbose_and_has_frozen_options(command, words):
    options = parse(words)
    assert (options.command, options.verbose) == (command, False)
    assert parse(f"{words} --verbose").verbose
    assert parse(f"--verbose {words}").verbose
    with pytest.raises(AttributeError):
        options.verbose = True


@pytest.mark.parametrize(
    ("flags", "command"),
    [
        ("--json --ascii --api --socket s", "capture 7"),
        ("-n 2 --host a", "capture --live"),
        ("--iterations 3 --wait 5 --job 8", "capture"),
        ("-i 2 --dcgm off --config c --use_JSON", "serve"),
        ("--theme mono", "view t"),
    ],
)
def test_a_flag_may_stand_before_its_command(flags, command):
    assert parse(f"{flags} {command}") == parse(f"{command} {flags}") != parse(command)


def test_a_flag_after_the_command_overrules_the_same_before_it():
    assert parse("--host a capture --host b").fleet.hosts == ("b",)
    assert parse("--socket a doctor --socket b").socket == Path("b")


def test_an_alias_with_the_monitors_settings_does_not_break_other_commands():
    assert parse("-i 2 --api --socket s --config c report t") == parse("report t")


@pytest.mark.parametrize("words", ["-u run", "-1u serve", "--replay report", "--host doctor"])
def test_a_flags_value_is_not_taken_for_a_command(words):
    assert parse(words).command == "monitor"


def test_the_jobs_flags_are_not_gputops():
    options = parse("run python --verbose --json -- -h")
    assert options.program == ["python", "--verbose", "--json", "--", "-h"]
    assert not (options.verbose or options.json)


@pytest.mark.parametrize("words", ["-g 0,1 -p 7,8", "-g 0 1 -p 7 8", "-g 0 -p 7 -g 1 -p 8"])
def test_the_ways_to_write_a_list(words):
    assert parse(words).selection == SnapshotFilter(
        frozenset({0, 1}), frozenset(), frozenset({7, 8})
    )


def test_iterations_across_hosts_begin_at_a_round_step():
    recipe = parse("capture --job 8 --iterations 3").recipe
    assert (recipe.round_up, recipe.wait_s) == (100, 600)
    assert parse("capture --job 8 --iterations 3 --wait 5").recipe.wait_s == 5
    assert parse("capture --host a --iterations 3").recipe.round_up is None


def test_the_help_lists_every_command(capsys):
    with pytest.raises(SystemExit, match="0"):
        parse("--help")
    text = " ".join(capsys.readouterr().out.split())
    assert [name for name, summary in COMMANDS.items() if f"{name} {summary}" not in text] == []
