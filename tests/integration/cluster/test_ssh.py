"""Three hosts behind the real sshd."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from gputop.fleet import host
from gputop.fleet.targets import HostSelection
from gputop.formats.chrome.saved import load_capture
from gputop.linux import procfs
from tests.fakes.machine import FAKES, wait_for
from tests.integration.tui.driver import open_app
from tests.support import night
from tests.support.kineto_jobs import events_in, make_fake_pytorch


@pytest.fixture(autouse=True)
def no_processes(cluster):
    for node in cluster.nodes:
        node.forget_processes()


def collectors_on(node):
    return int(node.shell("grep -ls 'serv[e].--stdio' /proc/[0-9]*/cmdline | wc -l"))


async def test_three_hosts_share_a_screen_and_one_is_cut_off_and_comes_back(cluster, monkeypatch):
    monkeypatch.setenv("GPUTOP_SSH", cluster.ssh)
    monkeypatch.setattr(host, "SLOW_AFTER_S", 1.0)
    monkeypatch.setattr(host, "SILENCE_TIMEOUT_S", 2.5)
    monkeypatch.setattr(host, "_FIRST_RETRY_S", 0.5)
    _, second, third = cluster.nodes
    job = third.running()
    async with open_app(fleet=HostSelection(("node1", "node2", "node3"))) as user:
        await user.sees("6 GPUs", "3 hosts")
        second.plug(False)
        await user.sees("▸node2  ! has sent nothing for", "4 GPUs")
        await user.sees("node2 was cut off")

        await user.type("slash", "e", "3", "enter", "c")
        await user.sees("Attach to process", "Host    node3")
        await user.type("y")
        await user.choose_top_kernel()
        await user.sees("Saved", "job.c:")
        second.plug(True)
        await user.type("escape", "escape")
        await user.sees("Status")
        await user.type("escape")
        await user.sees("6 GPUs", without=["down"])
        (path,) = user.app.saved_paths
    assert path.endswith(f"-node3-{job.pid}.json.gz")
    info = load_capture(Path(path)).info
    assert (info.host, info.pid, info.dropped) == ("node3", job.pid, 0)
    job.finish()
    wait_for(lambda: not collectors_on(third))


def test_a_remote_capture_arrives_whole(cluster):
    assert "capture --host node1 PID" in cluster.head.run("capture", "--host", "node1").stderr
    job = cluster.nodes[0].running("check")
    gputop = cluster.head.start("capture", "--host", "node1", "-d", "60s", "--json")
    assert any("recording" in line for line in gputop.stderr)
    job.order("burst 50001")
    job.finish()  # which ends the window
    (capture,) = json.loads(gputop.communicate(timeout=60)[0])["captures"]
    trace = load_capture(cluster.head.folder / Path(capture["file"]).relative_to("/run/node"))
    assert (capture["report"]["kernel_count"], trace.info.host) == (50001, "node1")
    assert capture["file"].endswith(f"-node1-{job.pid}.json.gz")
    assert sorted(trace.correlation.tolist()) == list(range(1, 50002))


def test_a_silent_host_is_named_and_an_interrupt_keeps_what_has_come(cluster):
    first, second, _ = cluster.nodes
    jobs = first.running(), second.running()
    gputop = cluster.head.start("capture", "--host", "node[1-2]", "-d", "1s", "-o", "cut")
    assert any("recording" in line for line in gputop.stderr)
    second.plug(False)
    try:
        assert any("waiting for node2" in line for line in gputop.stderr)
        (inside_nsenter,) = procfs.read_child_pids(gputop.pid)
        os.kill(inside_nsenter, signal.SIGINT)
        text = gputop.communicate(timeout=60)[0]
    finally:
        second.plug(True)
    assert (gputop.returncode, "1 of 2 ranks on 1 of 2 hosts" in text) == (130, True)
    kept, lost = json.loads((cluster.head.folder / "cut/job.index").read_text())["captures"]
    assert len(load_capture(cluster.head.folder / "cut" / kept["file"]))
    assert lost["error"]["code"] == "not_awaited"
    for job in jobs:
        job.finish()


def test_the_users_config_applies_and_each_refusal_has_its_own_message(cluster):
    _, second, third = cluster.nodes
    second.start_sshd("PubkeyAuthentication no", port=23)
    third.start_sshd("ListenAddress 127.0.0.1", port=24)
    second.start_sshd('ForceCommand echo Welcome; eval "$SSH_ORIGINAL_COMMAND"', port=25)
    second.start_sshd("ForceCommand exec no-gputop", port=26)
    (cluster.folder / "ssh_config.hosts").write_text(
        "Host password\nHostName node2\nPort 23\n"
        "Host inner\nHostName 127.0.0.1\nPort 24\nProxyJump node3\n"
        "Host chatty\nHostName node2\nPort 25\nRequestTTY force\nRemoteCommand tmux\n"
        "Host bare\nHostName node2\nPort 26\n"
        "Host closed\nHostName node2\nPort 27\n"
        "Host stranger\nHostName node1\nHostKeyAlias other\n"
    )
    expected = {
        "inner": None,
        "chatty": None,
        "ssh://root@node2:25": None,
        "password": "host_login",
        "bare": "host_lacks_gputop",
        "closed": "host_unreachable",
        "stranger": "host_key",
    }
    (cluster.head.folder / "hosts").write_text("\n".join(expected))
    output = cluster.head.run("--hostfile", "hosts", "--json", "-1").stdout
    lines = {line["host"]: line for line in map(json.loads, output.splitlines())}
    assert {name: (line["error"] or {}).get("code") for name, line in lines.items()} == expected
    assert "Connection refused" in lines["closed"]["error"]["message"]
    assert [len(lines[name]["gpus"]) for name in ("inner", "chatty")] == [2, 2]


def test_both_routes_share_one_window_across_clocks_that_differ(cluster):
    first, second, _ = cluster.nodes
    job = first.running()
    (second.folder / "skew").write_text("40000000000")
    library = f"library={make_fake_pytorch(second, '2.14.1')}"
    command = [*second.inside, sys.executable, "-S", FAKES / "kineto.py", library]
    pytorch = second.program(command, **second.environment, KINETO_USE_DAEMON="1")
    second.list_process(int(second.shell("pgrep -f 'kinet[o].py'")))
    try:
        result = cluster.head.json("capture", "--host", "node[1-3]", "-o", "both", status=1)
    finally:
        (second.folder / "skew").unlink()
    by_agent, by_pytorch, idle = result["captures"]
    assert (by_agent["via"], by_pytorch["via"]) == ("agent", "kineto")
    assert (idle["host"], idle["error"]["code"]) == ("node3", "no_ranks")
    (operator,) = events_in(by_pytorch["file"], "cpu_op")
    agents_ns = load_capture(Path(by_agent["file"])).info.start_ns
    told_ms = int(operator["args"]["config"]["PROFILE_START_TIME"])
    clocks = result["hosts"][:2]
    for clock, true_us in zip(clocks, (0, 40e6), strict=True):
        assert abs(clock["clock_offset_us"] - true_us) <= clock["clock_error_us"]
    apart_us = clocks[1]["clock_offset_us"] - clocks[0]["clock_offset_us"]
    late_us = agents_ns / 1000 - (told_ms * 1000 - apart_us)
    assert result["start_spread_us"] == pytest.approx(abs(late_us), abs=2000)
    # A busy host makes the agent late. It is never early, and never waits out a timeout.
    assert -2000 < late_us < 20e6
    job.finish()
    pytorch.finish()


def test_history_is_read_on_each_host_whether_or_not_a_collector_runs(cluster):
    head, nodes = cluster.head, cluster.nodes
    for node in nodes[:2]:
        start = night.store_night(node.history, interval_s=300)
    with nodes[0].serve() as server:
        both = head.json("usage", "--host", "node[1-2]", "--until", start + night.LENGTH_S - 600)
        server.terminate()
    assert (both["rows"][0]["user"], len(both["hosts"])) == ("ana", 2)
    assert next(row for row in both["rows"] if row["user"] == "chi")["gpu_hours"] == pytest.approx(
        18.7, abs=0.1
    )
    told = head.run("history", "--host", "node[2-3]")
    assert told.returncode == 1 and "fetch_shard" in told.stdout
    assert "On node3: No history" in told.stderr
    past = head.json("--host", "node2", "--at", start + 3600)
    assert (past["time"], len(past["processes"])) == (start + 3600, 4)
