"""Hosts that fail, or send what no collector would."""

import asyncio
import json
import math
import subprocess
import time

import pytest
from msgspec.structs import replace

from gputop.errors.failure import Failure
from gputop.fleet import fleet as fleet_module
from gputop.fleet import host as host_module
from gputop.fleet import transport
from gputop.fleet.fleet import Fleet
from gputop.fleet.host import WatchOptions
from gputop.fleet.routes import SshRoute
from gputop.fleet.targets import HostSelection
from gputop.model.capture import (
    CaptureInfo,
    CaptureStage,
    CaptureTarget,
    Chunk,
)
from gputop.model.snapshot import Event
from gputop.present.capture_text import detach_unknown_message
from gputop.service import protocol
from tests.fakes.fleet import chunk, sample_of
from tests.fakes.machine import GPUTOP, until

GOOD = sample_of(1, 0)


def sample(**changes):
    return protocol.SnapshotUpdate(replace(GOOD, **changes))


async def test_each_host_gets_its_own_cause_and_holds_up_no_other(scripted, monkeypatch):
    monkeypatch.setattr(transport, "CONNECT_TIMEOUT_S", 600)
    later = protocol.STDIO_MAGIC, protocol.Hello(protocol.PROTOCOL_VERSION + 1, "9")
    scripted("mute", greet=False)
    scripted("later", *later, greet=False)
    scripted("older", greet=False, then="echo 'unrecognized arguments: --stdio' >&2; exit 2")
    scripted("broken", greet=False, then=r"printf 'No module \033[2J\n' >&2; exit 1")
    scripted("chatty", b"x" * 200_000, greet=False)
    scripted("garbled", b"\0\0\0\3abc")
    scripted("huge", b"\xff\xff\xff\xff")
    scripted("deep", (100_006).to_bytes(4, "big") + b"\x81\xa3key" + b"\x91" * 100_000 + b"\0")
    scripted("crowded", sample(gpus=GOOD.gpus * 33))
    scripted("timeless", sample(time=math.nan))
    scripted("gone", then="exit 0")
    hello = protocol.STDIO_MAGIC, protocol.make_hello()
    scripted("well", b"Welcome to the cluster\n", *hello, sample(), greet=False)
    expected = {
        **dict.fromkeys(("later", "older"), "host_outdated"),
        "broken": "host_failed",
        **dict.fromkeys(
            ("chatty", "garbled", "huge", "deep", "crowded", "timeless"), "host_garbled"
        ),
        "gone": "host_lost",
        "well": None,
    }
    heard = {}

    def on_update(host):
        heard.setdefault(host.target.host, host.failure)

    async with Fleet(HostSelection(("mute", *expected)), WatchOptions(), on_update):
        await until(lambda: heard.keys() >= expected.keys())
    assert {name: failure and failure.code for name, failure in heard.items()} == expected
    assert heard["broken"].message == r"broken could not run gputop: No module \x1b[2J."


async def test_a_host_that_never_greets_is_unreachable(scripted, monkeypatch):
    monkeypatch.setattr(transport, "CONNECT_TIMEOUT_S", 0.1)
    scripted("mute", greet=False)
    async with Fleet(HostSelection(("mute",)), WatchOptions()) as fleet:
        (host,) = await fleet.wait_for_hosts()
    assert host.failure.message == "mute cannot be reached: no answer in time."


async def test_a_silent_host_is_slow_then_lost_then_back(scripted, monkeypatch):
    monkeypatch.setattr(fleet_module, "_LIVENESS_INTERVAL_S", 0.05)
    monkeypatch.setattr(host_module, "SLOW_AFTER_S", 0.1)
    monkeypatch.setattr(host_module, "SILENCE_TIMEOUT_S", 0.6)
    monkeypatch.setattr(host_module, "_FIRST_RETRY_S", 0.1)
    scripted("a", sample(events=(Event(time=5, kind="xid", severity="error", message="79"),)))
    heard = []
    async with Fleet(
        HostSelection(("a",)),
        WatchOptions(0.1),
        lambda host: heard.append(host.failure and host.failure.code),
    ) as fleet:
        await until(lambda: len(heard) > 3)
    assert heard[:4] == [None, "host_slow", "host_lost", None]
    (host,) = fleet.hosts.values()
    assert [event.message for event in host.log.after()] == ["79"]


def test_json_merges_hosts_under_the_names_given_and_can_be_replayed(scripted, tmp_path):
    odd = replace(GOOD.gpus[0], name="\x1b]0;x\a[b]", power_w=math.inf, energy_j=1e300)
    scripted("a", sample(host="b", gpus=(odd,)))
    scripted("b", sample())
    scripted("c", greet=False, then="echo 'ssh: connect to host c port 22: No route' >&2; exit 255")

    def gputop(*words):
        return subprocess.run([*GPUTOP, *words], capture_output=True, text=True, timeout=60)

    merged = gputop("--host", "a,b,c", "--json", "-1")
    lines = {line["host"]: line for line in map(json.loads, merged.stdout.splitlines())}
    assert (merged.returncode, [len(lines[host]["gpus"]) for host in "abc"]) == (0, [1, 8, 0])
    assert lines["c"]["error"]["message"] == "c cannot be reached: No route."
    (gpu,) = lines["a"]["gpus"]
    assert (gpu["name"], gpu["power_w"], gpu["energy_j"]) == (r"\x1b]0;x\x07[b]", None, None)

    table = gputop("--host", "a,b,c")
    assert [line.split()[0] for line in table.stdout.splitlines()] == ["Host", "c", "a", "b"]
    assert "ssh c true" in table.stderr
    assert gputop("--host", "a,b", "--csv", "-1").stdout.count("\n") == 1 + 9

    (log := tmp_path / "log").write_text(merged.stdout)
    replayed = gputop("--replay", log, "--host", "b", "--json").stdout
    assert json.loads(replayed)["gpus"] == lines["b"]["gpus"]
    assert "no sample of d" in gputop("--replay", log, "--host", "d").stderr


@pytest.mark.parametrize("selection", [HostSelection(("a",)), HostSelection(job="1")])
async def test_a_missing_ssh_or_squeue_is_named(monkeypatch, tmp_path, selection):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("GPUTOP_SSH", raising=False)
    async with Fleet(selection, WatchOptions()) as fleet:
        failure = fleet.failure or (await fleet.wait_for_hosts())[0].failure
    assert failure.code == "program_missing"
    assert ("squeue:" if selection.job else "ssh:") in failure.message


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'Unable to contact slurm controller' >&2; exit 1", "Unable to contact"),
        ("echo '1|1|RUNNING|-oProxyCommand=x|None'", "is not a host"),
        ("echo '--wrap|1|RUNNING|a|None'", "is not a job's id"),
        ("echo '1|1|RUNNING|n[1-2000]|None'", "over 1,024"),
    ],
)
async def test_what_squeue_says_is_checked(monkeypatch, tmp_path, script, cause):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\n{script}")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    async with Fleet(HostSelection(job="1"), WatchOptions()) as fleet:
        assert (fleet.failure.code, fleet.hosts) == ("slurm_failed", {})
        assert cause in fleet.failure.message


async def outcome_of(scripted, *replies):
    scripted("a", then="head -c1 >/dev/null; cat replies; exec cat >/dev/null")
    scripted("replies", *replies, greet=False)
    async with transport.Transport(SshRoute("a"), None, 1) as opened:
        return (await (await opened.open()).capture([CaptureTarget(7)], 10**6))[7]


def done(start_ns=0):
    return protocol.CaptureDone(
        1, 7, CaptureInfo(pid=7, start_ns=start_ns, end_ns=9, command="\x1b[2J")
    )


@pytest.mark.parametrize(
    ("sent", "last"),
    [
        (chunk(cut=1), done()),
        (chunk(name=1), done()),
        (chunk(kind=200), done()),
        (chunk(start=-1), done()),
        (Chunk([], {}), done()),
        (chunk(), done(-1)),
    ],
)
async def test_an_invalid_capture_is_refused(scripted, sent, last):
    outcome = await outcome_of(scripted, protocol.CaptureChunk(1, 7, sent), last)
    assert (isinstance(outcome, Failure), outcome.code) == (True, "host_garbled")


async def test_a_captures_names_stay_text_and_other_pids_are_ignored(scripted):
    events = (protocol.CaptureChunk(1, pid, chunk(["a\x1b[2J"])) for pid in (8, 7))
    outcome = await outcome_of(scripted, *events, done())
    assert ([c.names for c in outcome.chunks], outcome.info.command) == (
        [[r"a\x1b[2J"]],
        r"\x1b[2J",
    )


def test_an_interrupted_capture_says_on_which_host_to_look(scripted, tmp_path):
    scripted("a", then="head -c1 >/dev/null; cat replies; exec cat >/dev/null")
    scripted(
        "replies",
        protocol.StageChanged(1, 7, CaptureStage.ATTACHING),
        protocol.StageChanged(1, 7, CaptureStage.RECORDING),
        greet=False,
    )
    command = [*GPUTOP, "capture", "--host", "a", "7", "-o", tmp_path / "t.json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as gputop:
        assert any("recording" in line for line in gputop.stderr)
        gputop.terminate()
        assert gputop.stderr.read() == f"On a: {detach_unknown_message(7)}\n"


async def test_a_host_is_not_blamed_for_our_own_suspension(scripted, monkeypatch):
    monkeypatch.setattr(fleet_module, "_LIVENESS_INTERVAL_S", 0.05)
    monkeypatch.setattr(host_module, "SLOW_AFTER_S", 0.4)
    scripted("a", sample())
    async with Fleet(HostSelection(("a",)), WatchOptions(0.1)) as fleet:
        (host,) = await fleet.wait_for_hosts()
        time.sleep(0.7)  # holds up the whole loop, as Ctrl-Z would
        await asyncio.sleep(0.06)
        assert host.failure is None
        await until(lambda: host.is_slow)
