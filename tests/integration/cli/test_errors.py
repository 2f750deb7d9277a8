"""Whatever ends a command is told truly, and as JSON under --json."""

import errno
import json
import mmap
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from gputop.analysis import report as analysis
from gputop.cli import main as main_module
from gputop.cli.arguments import build_parser, parse_arguments
from gputop.cli.commands.capture.results import CaptureResults
from gputop.errors.failure import FAILURES
from gputop.formats import sqlite
from gputop.formats.chrome.saved import load_capture
from gputop.formats.read import read
from gputop.service.client.assembler import CaptureAssembler
from tests.fakes.machine import GPUTOP
from tests.support.paths import DATA
from tests.support.traces import captured, in_a_row

TRACE = DATA / "format-1.json"


def wrong_usage(capsys, words):
    with pytest.raises(SystemExit, match="2"):
        parse_arguments(words.split())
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
        *((f"{command} --json --no-such-flag", "") for command in build_parser()[1]),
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
    ("error", "code", "words"),
    [
        (OSError(errno.EMFILE, "Too many open files", "a.py"), "system_error", "ulimit -n"),
        (BrokenPipeError(errno.EPIPE, "Broken pipe"), "system_error", "Broken pipe"),
        (RuntimeError("can't start new thread"), "system_error", "ulimit -u"),
        (MemoryError(), "out_of_memory", "ulimit -v"),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), "out_of_memory", "ulimit -v"),
        (ImportError("a.so: failed to map segment from shared object"), "out_of_memory", "ran out"),
        (KeyError("gpu"), "internal_error", "KeyError"),
    ],
)
def test_an_exception_is_not_blamed_on_the_output(monkeypatch, capfd, error, code, words):
    def fail(_):
        raise error

    monkeypatch.setattr(main_module, "_run_command", fail)
    assert main_module.main(["captures", "--json"]) == 1
    out, err = capfd.readouterr()
    assert (json.loads(out)["error"]["code"], words in out) == (code, True)
    assert ("Traceback" in err) == (code == "internal_error")


@pytest.mark.parametrize("words", ["captures", "report /no/such/file --json"])
def test_an_output_that_cannot_be_written_is_named_on_stderr(words):
    with open("/dev/full", "w") as full:
        result = subprocess.run([*GPUTOP, *words.split()], stdout=full, stderr=subprocess.PIPE)
    said = (
        b"Cannot read /no/such" if "--json" in words else FAILURES["stdout_unwritable"][1].encode()
    )
    assert (result.returncode, said in result.stderr) == (1, True)


def test_a_limit_on_memory_gives_a_failure():
    command = "prlimit", f"--as={90 << 20}", *GPUTOP, "report", TRACE, "--json"
    result = subprocess.run(command, capture_output=True)
    assert (result.returncode, result.stderr) == (1, b"")
    assert json.loads(result.stdout)["error"]["code"] == "out_of_memory"


def no_memory(*_):
    raise MemoryError


def test_a_trace_too_large_to_analyse_is_saved_all_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(analysis, "analyse", no_memory)
    (entry,) = CaptureResults.saving({7: captured(in_a_row("kk"))}, {7: tmp_path / "t"}).entries
    assert (entry["error"].code, len(load_capture(Path(entry["file"])))) == ("out_of_memory", 2)


def test_a_capture_that_fills_the_memory_fails_in_order(monkeypatch):
    made, arrival = captured(in_a_row("kk")), CaptureAssembler()
    monkeypatch.setattr(mmap, "mmap", no_memory)
    arrival.add_chunk(made.chunks[0])
    assert arrival.whole(made.info).code == "out_of_memory"


def test_a_database_is_not_called_damaged_for_want_of_memory(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "t")) as database:
        database.execute("CREATE TABLE t (n)")
    monkeypatch.setattr(sqlite, "islice", no_memory)
    monkeypatch.setattr(mmap, "mmap", no_memory)
    with pytest.raises(MemoryError):
        read([tmp_path / "t"])
