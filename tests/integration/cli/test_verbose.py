"""`--verbose` adds a log to stderr, and changes nothing else."""

import json
import os
import pty
import re
import signal
from contextlib import suppress

from tests.support.paths import DATA

DEBUG_LINE = re.compile(r"\d\d:\d\d:\d\d\.\d{3} gputop[\w.]*: ")


def test_a_failure_gets_its_traceback_and_stdout_stays_json(machine):
    result = machine.run("--once", "--json", "--config", "absent.toml", "--verbose")
    assert (result.returncode, json.loads(result.stdout)["error"]["code"]) == (1, "bad_config")
    assert DEBUG_LINE.match(result.stderr)
    assert re.search(r"(?s)Traceback.*config.*GputopError", result.stderr)


def test_serve_tells_its_operator_the_same(machine):
    server = machine.start("serve", "--private", "--verbose")
    first = next(line for line in server.stderr if line.startswith("gputop: "))
    assert first == f"gputop: listening at {machine.socket}\n"


def test_the_log_stays_off_the_screen(machine):
    screen, device = pty.openpty()
    environment = machine.environment | {"TERM": "xterm", "TMPDIR": str(machine.folder)}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
    gputop = machine.start("view", DATA / "format-1.json", "--verbose", env=environment, **streams)
    os.close(device)
    shown = b""
    while b"\x1b[?1049h" not in shown:  # the alternate screen
        shown += os.read(screen, 65536)
    gputop.send_signal(signal.SIGTERM)
    with suppress(OSError):  # the terminal has closed
        while chunk := os.read(screen, 65536):
            shown += chunk
    os.close(screen)
    (file,) = machine.folder.glob("gputop-*.log")
    assert shown.endswith(f"gputop: The log is in {file}\r\n".encode())
    assert not DEBUG_LINE.search(shown.partition(b"\x1b[?1049h")[2].decode(errors="replace"))
    assert gputop.wait(20) == 0
