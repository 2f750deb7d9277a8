"""No secret of a running job's command line is in anything that gputop shows, stores or logs."""

import gzip
import random
import sys

from gputop.base.masking import MASK
from tests.fakes.machine import wait_for
from tests.integration.tui.driver import Terminal, open_app
from tests.support.kineto_jobs import start_fake_kineto, wait_for_polls
from tests.support.planted_secrets import MARK, plant
from tests.support.scraping import free_port, scrape


def planted_arguments(seed):
    """Every form, after one that fits the narrowest column."""
    commands = plant(rng := random.Random(seed))
    rng.shuffle(commands)
    return [f"KEY={MARK}", *(argument for command in commands for argument in command)]


async def test_no_planted_secret_is_shown_stored_or_logged(machine):
    job = machine.job(*planted_arguments(0))
    job.order("train")
    script = ["sh", "-c", '"$0" "$@"; true', machine.built / "job", *planted_arguments(1)]
    launcher = machine.program(script, LD_LIBRARY_PATH=str(machine.built))
    launcher.order("context")
    pytorch = start_fake_kineto(machine, api_key=MARK)
    port, log = free_port(), machine.folder / "serve.log"
    with log.open("w") as stderr:
        machine.start("serve", "--verbose", "--prometheus", f"127.0.0.1:{port}", stderr=stderr)
    wait_for(lambda: "gputop: listening" in log.read_text(), 60)
    wait_for_polls(pytorch)

    showing = {
        "table": ["--once"],
        "recording": ["--json", "-n", 1],
        "capture": ["capture", job.pid, "-d", "200ms"],
        "through PyTorch": ["capture", pytorch.pid, "-d", "50ms", "--via", "kineto"],
        "doctor": ["doctor", pytorch.pid, "--json"],
        "launcher": ["capture", launcher.pid, "--json"],
        "several processes": ["capture"],
        "run": ["run", f"HF_TOKEN={MARK}", sys.executable],
    }
    running = {
        name: machine.start(first, "--verbose", *rest) for name, (first, *rest) in showing.items()
    }
    csv = machine.start("--csv", "--verbose", "-n", 1)
    outputs = {name: "".join(each.communicate(timeout=60)) for name, each in running.items()}
    for file in machine.captures.iterdir():
        outputs[file.name] = gzip.decompress(file.read_bytes()).decode()
    assert len(outputs) == len(showing) + 2

    async with open_app(size=(250, 50), socket=machine.socket) as user:
        outputs["screen"] = await user.sees("./job KEY=")
        await user.type("t")
        outputs["tree"] = await user.sees('sh -c "$0"')
        await user.type("t", "slash", *"pid", "colon", *str(job.pid), "enter", "enter")
        outputs["details"] = await user.sees(f"Process {job.pid}")

    assert [name for name, text in outputs.items() if MARK in text or MASK not in text] == []
    # These hold no command line at all.
    for text in ("".join(csv.communicate(timeout=60)), scrape(port).text):
        assert "Stand-in" in text
        assert MARK not in text
    assert "on Python" in log.read_text()
    assert MARK not in log.read_text()
    launcher.finish()
    job.finish()


def test_no_planted_secret_is_in_the_screens_log_file(machine):
    refused = machine.job(*planted_arguments(0), FAKE_CUPTI_SUBSCRIBE="39")  # which is logged
    job = machine.job(*planted_arguments(1), HF_TOKEN=MARK)
    job.order("train")
    pids = f"{refused.pid},{job.pid}"
    terminal = Terminal(machine, "--verbose", "-p", pids, TMPDIR=str(machine.folder))
    for keys, text in (
        ("", "./job KEY="),
        ("c", f"Attach to process {refused.pid}?"),
        ("y", "Another profiler is at work"),
        ("jc", f"Attach to process {job.pid}?"),
        ("y", "Saved "),
        ("e", f"HF_TOKEN={MASK}"),
        ("v", f"HF_TOKEN={MARK}"),
    ):
        terminal.type(keys)
        terminal.sees(text)
    terminal.type("q")
    assert terminal.wait_for_exit() == 0
    (log,) = machine.folder.glob("gputop-*.log")
    assert f"Cannot capture [{refused.pid}]" in log.read_text()
    assert MARK not in log.read_text()
    job.finish()
