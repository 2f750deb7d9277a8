"""`--verbose` adds a log to stderr, and changes nothing else."""

import json
import os
import pty
import random
import re
import signal
import socket
from contextlib import suppress

import pytest

from gputop.base.masking import MASK
from tests.fakes.machine import wait_for
from tests.support.paths import DATA
from tests.support.planted_secrets import MARK, plant

DEBUG_LINE = re.compile(r"\d\d:\d\d:\d\d\.\d{3} gputop[\w.]*: ")


def test_a_failure_gets_its_traceback_and_stdout_stays_json(machine):
    result = machine.run("--once", "--json", "--config", "absent.toml", "--verbose")
    assert (result.returncode, json.loads(result.stdout)["error"]["code"]) == (1, "bad_config")
    assert DEBUG_LINE.match(result.stderr)
    assert re.search(r"(?s)Traceback.*config.*GputopError", result.stderr)


def test_serve_tells_its_operator_the_same(machine):
    server = machine.start("serve", "--private", "--verbose")
    first = next(line for line in server.stderr if line.startswith("gputop: "))
    assert first.startswith(f"gputop: listening at {machine.socket}; history is kept in ")


@pytest.fixture
def refusing_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def test_no_secret_of_a_job_or_a_flag_is_logged(machine, refusing_port):
    planted = [f"KEY={MARK}", *(word for command in plant(random.Random(0)) for word in command)]
    machine.environment["HF_TOKEN"] = MARK
    job = machine.job(*planted, HF_TOKEN=MARK)
    job.order("train")
    launcher = machine.program(
        ["sh", "-c", '"$0" "$@"; true', machine.built / "job", *planted],
        LD_LIBRARY_PATH=str(machine.built),
    )
    launcher.order("context")
    exporter = f"http://ana:{MARK}@127.0.0.1:{refusing_port}/metrics?token={MARK}"
    (machine.folder / "bad.toml").write_text(f"dcgm = {exporter}")
    with (machine.folder / "serve.log").open("w") as file:
        server = machine.start("serve", "--verbose", "--dcgm", exporter, stderr=file)
    wait_for(lambda: "listening" in (machine.folder / "serve.log").read_text())
    commands = [
        ["capture", job.pid, "-d", "200ms"],
        ["capture", launcher.pid],
        ["capture"],  # its failure lists the command lines, and is logged with its traceback
        ["doctor", launcher.pid],
        ["--once", "--config", "bad.toml"],
        ["run", *planted],
        ["run", "--capture", "true", *planted],
    ]
    running = [machine.start("--verbose", *command) for command in commands]
    logs = [each.communicate(timeout=60)[1] for each in running]
    server.terminate()
    server.wait(20)
    logs.append((machine.folder / "serve.log").read_text())
    assert [log for log in logs if MARK in log or not DEBUG_LINE.match(log)] == []
    assert re.search(rf"(?s)Traceback.*GputopError[^\n]*{re.escape(MASK)}", logs[2])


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
