"""A command loads only what it needs. benchmarks/peers.py measures what that saves."""

import subprocess
import sys

import pytest

LISTING = (
    "import sys; from gputop.cli.main import main; status = main(); "
    "print(*sys.modules, file=sys.stderr); import ssl; sys.exit(status)"
)
HEAVY = {
    "numpy",
    "textual",
    "rich",
    "ssl",
    "_hashlib",
    "gputop.profiler.agent.session",
    "gputop.sources.amdgpu.gpu",
    "prometheus_client",
}


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        ("--once", {"asyncio"}),
        ("--once --json", {"asyncio"}),
        ("--json -n 2 -i 0.1", set()),
        ("serve", set()),
    ],
)
def test_monitoring_loads_nothing_heavy(machine, arguments, unneeded):
    process = machine.start(*arguments.split(), program=[sys.executable, "-c", LISTING])
    if arguments == "serve":
        assert "listening" in process.stderr.readline()
        assert machine.json("--once")["gpus"]
        process.terminate()
    loaded = set(process.communicate(timeout=60)[1].split())
    assert (process.returncode, "pynvml" in loaded) == (0, True)
    assert loaded & (HEAVY | unneeded) == set()


def test_parsing_loads_one_commands_flags_and_nothing_heavy():
    code = """
import sys
from gputop.cli.arguments import build_parser, parse_arguments
from gputop.cli.commands import COMMANDS

parse_arguments(["doctor", "--json"])
print(*(name for name in sys.modules if name.startswith("gputop.cli.commands.")))
for command in ("monitor", *COMMANDS):
    build_parser(command)
print(*sys.modules)
"""
    first, loaded = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert first == "gputop.cli.commands.doctor"
    assert set(loaded.split()) & (HEAVY | {"asyncio", "pynvml", "shtab"}) == set()


def test_a_lone_snapshot_is_a_new_collectors_first(machine):
    job = machine.job()
    machine.set("xid", 31, gpu=1, item=0)
    alone = machine.json("--once", "-p", job.pid)
    first = machine.json("--once", "-p", job.pid, "--socket", machine.serve() and machine.socket)
    assert alone.keys() == first.keys()
    assert [gpu["uuid"] for gpu in alone["gpus"]] == [gpu["uuid"] for gpu in first["gpus"]]
    assert [row["command"] for row in alone["processes"]] == ["./job"]
    kinds = [[event["kind"] for event in each["events"]] for each in (alone, first)]
    assert "xid" in kinds[0]
    assert kinds[0] == kinds[1][: len(kinds[0])]


def test_once_still_asks_a_running_collector_for_its_rates(machine):
    assert machine.json("--once")["gpus"][0]["sm_active_pct"] is None
    machine.serve()
    machine.json("--once", "--window", "300ms")
    assert machine.json("--once")["gpus"][0]["sm_active_pct"] == 86.1
