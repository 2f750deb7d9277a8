"""A command that runs out of disk or memory says so."""

import json
import subprocess

import pytest

from gputop.errors.codes import FAILURES
from tests.fakes.machine import GPUTOP
from tests.support.paths import DATA

TRACE = DATA / "format-1.json"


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
