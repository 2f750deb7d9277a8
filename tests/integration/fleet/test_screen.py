"""The fleet view, on made-up hosts."""

import re

import pytest

from gputop.fleet import fleet, host
from gputop.fleet.targets import HostSelection
from gputop.service import protocol
from tests.fakes.fleet import sample_of
from tests.integration.tui.driver import open_app

HOSTS = 2, 5, 10, 11, 14


@pytest.fixture
def hosts(scripted, monkeypatch):
    monkeypatch.setattr(host, "SLOW_AFTER_S", 600)  # each sends one sample
    for number in HOSTS:
        scripted(f"n{number}", protocol.SnapshotUpdate(sample_of(number, 0)))
    scripted("locked", greet=False, then="echo 'Permission denied (password).' >&2; exit 255")
    return HostSelection((*(f"n{number}" for number in HOSTS), "locked"))


def order(screen):
    return " ".join(re.findall(r"^[▸ ](n\d+|locked)  ", screen, re.MULTILINE))


async def test_problems_come_first_and_rows_are_sorted_filtered_and_opened(hosts):
    async with open_app(fleet=hosts) as user:
        counts = "40 GPUs", "1 unhealthy", "1 down", "1 with warnings", "1 with outliers"
        screen = await user.sees(*counts, "~ GPU 1 util 41% vs", "5000007")
        assert order(screen) == "n11 locked n5 n14 n2 n10"
        assert re.search(r"5000007  ana +7 +118G +\d+%  python train.py", screen)

        await user.type("down")
        await user.sees("ssh-copy-id locked", "trying again in")
        await user.type("c")
        await user.sees("locked is not answering")
        await user.type("s", "home", "enter")
        assert order(await user.sees("Host▲", without=["Sort by"])) == "locked n2 n5 n10 n11 n14"
        await user.type("S")
        assert order(await user.sees("Host▼")) == "n14 n11 n10 n5 n2 locked"

        await user.type("slash", *"therm", "enter")
        assert order(await user.sees("/therm", without=["enter keep"])) == "n5"
        await user.type("enter")
        await user.sees("n5  driver", "Processes", "train.py")
        await user.type("K")
        await user.sees("Send a signal", " on n5?")
        await user.type("escape")
        await user.sees("n5  driver", without=["Send a signal"])
        await user.type("escape")
        await user.sees("/therm")
        await user.type("escape", "question_mark")
        await user.sees("try the hosts that are down again")


@pytest.mark.parametrize("size", [(40, 10), (80, 24), (300, 80)])
async def test_every_host_can_be_reached_at_any_size(hosts, size):
    async with open_app(size, fleet=hosts) as user:
        title_bar = user.app.fleet_screen.title_bar
        await user.sees("▸n11")
        await user.until(lambda: all(row.gpus or row.error for row in title_bar.rows))
        await user.type("s", "home", "enter")
        for name in ("locked", *(f"n{number}" for number in HOSTS)):
            await user.sees(f"▸{name} ")
            await user.type("down")


async def test_a_pending_job_is_waited_for(hosts, tmp_path, monkeypatch):
    monkeypatch.setattr(fleet, "_SLURM_FAST_POLL_S", 0.1)
    (tmp_path / "squeue").write_text(f"#!/bin/sh\ncat {tmp_path}/queue")
    (tmp_path / "squeue").chmod(0o755)
    (tmp_path / "queue").write_text("81234|81234|PENDING||Priority\n")
    monkeypatch.setenv("PATH", str(tmp_path), ":")
    async with open_app(fleet=HostSelection(job="81234", reach="ssh")) as user:
        await user.sees("Job 81234 is not running: pending (Priority).")
        (tmp_path / "next").write_text("81234|81234|RUNNING|n[2,10]|None\n")
        (tmp_path / "next").rename(tmp_path / "queue")
        await user.sees("16 GPUs")
        await user.until(lambda: order(user.screen) == "n2 n10")
