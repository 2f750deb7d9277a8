"""Files that an earlier gputop wrote still open whole: keys may be added, but none lost or changed.

These tests use only the command line and the public Python API, so that they outlive any change
inside. tests/data/format-1/README.md says how the files were made.
"""

import fcntl
import json
import os
import re
import select
import shutil
import struct
import termios
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import pyte
import pytest

import gputop
from tests.fakes.machine import GPUTOP, ROOT, wait_for

FILES = ROOT / "tests/data/format-1"
EXPECTED = FILES / "expected"
CONFIG = FILES / "config.toml"
RECORDING = FILES / "recording.jsonl"
CAPTURES = ("agent.json.gz", "attached.json", "counters.json.gz", "kineto.json.gz", "job")
F5, F9 = "\x1b[15~", "\x1b[20~"


def expected(capture, part):
    return json.loads((EXPECTED / f"{capture.partition('.')[0]}.{part}.json").read_text())


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def differences(old, new, place=""):
    """Yield each value of `old` that `new` has lost or changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from differences(value, new[key], f"{place}.{key}")
            else:
                yield f"{place}.{key} is lost"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield f"{place} was {old!r}, and is {new!r}"


def output_of(machine, *arguments):
    result = machine.run(*arguments)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


@contextmanager
def open_screen(machine, *arguments):
    """Run gputop in a terminal. Give a function that types keys and then waits for a pattern."""
    master, slave = os.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 50, 120, 0, 0))
    screen = pyte.Screen(120, 50)
    stream = pyte.ByteStream(screen)
    process = machine.start(
        *arguments,
        program=["setsid", "--ctty", *GPUTOP],
        env=machine.environment | {"TERM": "xterm-256color"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
    )

    def shows(pattern):
        while select.select([master], [], [], 0)[0]:
            stream.feed(os.read(master, 65536))
        return re.search(pattern, "\n".join(screen.display), re.DOTALL)

    def expect(pattern, after=""):
        os.write(master, after.encode())
        try:
            wait_for(lambda: shows(pattern))
        except AssertionError:
            pytest.fail("\n".join([f"{pattern!r} is not in:", *screen.display]))
        return screen

    try:
        yield expect
    finally:
        process.kill()
        os.close(master)
        os.close(slave)


def test_only_a_new_key_is_no_difference():
    old = {"kernels": [{"calls": 1, "gpu": None}]}
    assert not list(differences(old, {"kernels": [{"calls": 1, "gpu": None, "new": 2}]}))
    for kernels in ([], [{"calls": 1}], [{"calls": 2, "gpu": None}], old["kernels"] * 2):
        assert list(differences(old, {"kernels": kernels}))


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_capture_has_every_event(capture):
    trace, old = gputop.load(FILES / "captures" / capture).trace, expected(capture, "events")

    def columns(events):
        found = {key: getattr(events, key).tolist() for key in old["gpu"]}
        return found | {"name": [trace.names[index] for index in found["name"]]}

    new = {"gpu": columns(trace), "host": columns(trace.host) if trace.host else None}
    assert list(differences(old, new)) == []


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_capture_gives_the_same_report(machine, capture):
    report = machine.json("report", capture, cwd=FILES / "captures")
    old = expected(capture, "report")
    for finding in old["findings"]:  # their figures are kept; their words and advice may improve
        del finding["message"], finding["remedy"], finding["evidence"]
    if report["step"] and report["step"]["source"] != "kernels":  # that commit knew no other
        assert report["step"]["count"] == old.pop("step")["count"]
        for device in old["devices"]:
            del device["step_us"]
    assert list(differences(old, report)) == []


def test_saved_captures_are_listed_the_same(machine):
    text = (EXPECTED / "captures.json").read_text()
    old = json.loads(text.replace(json.loads(text)["folder"], str(machine.captures)))
    shutil.copytree(FILES / "captures", machine.captures)
    for capture in old["captures"]:  # git keeps no file's time
        path = Path(capture["file"])
        os.utime(path / "job.json" if path.is_dir() else path, (capture["time"],) * 2)
    assert list(differences(old, machine.json("captures"))) == []


def test_a_recording_replays_every_snapshot(machine):
    old = json_lines((EXPECTED / "replay.jsonl").read_text())
    new = json_lines(output_of(machine, "--replay", RECORDING, "--json"))
    assert len(old) == len(RECORDING.read_text().splitlines())
    assert list(differences(old, new)) == []


def test_the_config_gives_the_same_table(machine):
    machine.environment["TZ"] = "UTC"
    table = output_of(machine, "--replay", RECORDING, "--config", CONFIG, "--once")
    assert table == (EXPECTED / "table.txt").read_text()


def test_the_config_sets_the_interval_and_turns_dcgm_off(machine):
    machine.configure(CONFIG.read_text())
    del machine.environment["GPUTOP_DCGM"]  # which would overrule the config
    # Should the key be lost, this keeps gputop from a real DCGM on the host.
    for version in (3, 4):
        shutil.copy(
            machine.built / "libnvperf_host.so", machine.folder / f"lib/libdcgm.so.{version}"
        )
    machine.set("gpm", 0)
    snapshots = json_lines(output_of(machine, "--json", "-n", 4))
    times = [snapshot["time"] for snapshot in snapshots]
    assert min(b - a for a, b in pairwise(times)) < 0.9  # 0.2 s, and by default 1 s
    assert "DCGM, which is turned off" in " ".join(snapshots[-1]["gpus"][0]["notes"])


def test_the_config_sets_up_the_screen(machine):
    big, small = machine.job("big"), machine.job("small", listed=False)
    machine.list_process(small.pid, memory=1 << 30, sm=0)
    machine.configure(CONFIG.read_text())
    with open_screen(machine, "-p", big.pid, small.pid) as expect:
        expect(r"GPU +Util +SM +Memory +Power +Fan +Energy ")
        expect(r"PID +USER +JOB +MEM\^ +SM +IDLE +COMMAND")
        expect(r"GPU 0 Tensor 31% +Temperature 48C")
        expect(r"\| \./job small +\[idle \d+ s\].*` \./job big")  # as a tree, the smallest first
        screen = expect(r"Events.*f5 tree.*h help +x quit")
        text = "".join(screen.display)
        assert text.isascii()
        assert "Timeline" not in text
        colours = {cell.fg for line in screen.buffer.values() for cell in line.values()}
        assert "008700" in colours  # the light theme's green
        expect(r"\d  \./job small.*\d  \./job big", after=F5)
        expect("Captures are off", after="c")
        expect("Signals are off", after=F9)
        expect("- Help -", after="h")
