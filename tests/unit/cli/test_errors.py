"""Whatever ends a command is told truly, and as JSON under --json."""

import errno
import json
import mmap
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gputop.analysis import report as analysis
from gputop.cli import main as main_module
from gputop.cli.output.capture_results import CaptureResults
from gputop.formats import sqlite
from gputop.formats.chrome.saved import load_capture
from gputop.formats.read import read
from gputop.service.protocol.assembler import CaptureAssembler
from tests.support.traces import captured, in_a_row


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


def no_memory(*_):
    raise MemoryError


def test_a_trace_too_large_to_analyse_is_saved_all_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(analysis, "analyse", no_memory)
    outcomes = {7: captured(in_a_row("kk"))}
    (entry,) = CaptureResults.save_and_analyse(outcomes, {7: tmp_path / "t"}).entries
    assert (entry["error"].code, len(load_capture(Path(entry["file"])))) == ("out_of_memory", 2)


def test_a_capture_that_fills_the_memory_fails_in_order(monkeypatch):
    made, assembler = captured(in_a_row("kk")), CaptureAssembler()
    monkeypatch.setattr(mmap, "mmap", no_memory)
    assembler.add_chunk(made.chunks[0])
    assert assembler.finish(made.info).code == "out_of_memory"


def test_a_database_is_not_called_damaged_for_want_of_memory(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "t")) as database:
        database.execute("CREATE TABLE t (n)")
    monkeypatch.setattr(sqlite, "islice", no_memory)
    monkeypatch.setattr(mmap, "mmap", no_memory)
    with pytest.raises(MemoryError):
        read([tmp_path / "t"])
