"""The real command in a real pseudo-terminal."""

import os
import termios

import pytest

from tests.fakes.machine import wait_for
from tests.integration.tui.driver import Terminal


@pytest.mark.parametrize("quit_key", ["q", "\x03"])
def test_the_main_job(machine, quit_key):
    job = machine.job("[/data]", "\x1b]0;owned\x07")
    job.order("train")
    terminal = Terminal(machine, "-p", job.pid, COLUMNS="40")
    terminal.sees("./job [/data] \\x1b]0;owned\\x07")
    terminal.type("c")
    terminal.sees("Attach to process")
    terminal.type("y")
    terminal.sees("Saved ~/.local/share/gputop/captures/")
    terminal.type("2")
    terminal.sees("gemm")
    terminal.type("/qc1soft")  # in one burst, as over ssh
    terminal.sees("/qc1soft: 0 matches")
    terminal.sees("enter keep")
    terminal.type("\r")
    terminal.sees("? help")
    terminal.type(quit_key)

    assert terminal.wait_for_exit() == 0
    (file,) = machine.captures.iterdir()
    wait_for(lambda: terminal.read() and f"Saved {file}".encode() in terminal.raw)
    assert b"\x1b]0;owned" not in terminal.raw
    assert b"38;2;" not in terminal.raw  # only the terminal's own colours
    assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO
    job.finish()


@pytest.mark.parametrize("controlling", [True, False], ids=["with SIGHUP", "without"])
def test_it_exits_when_its_terminal_goes_away(machine, controlling):
    machine.set("hang", 1)
    terminal = Terminal(machine, controlling=controlling)
    terminal.sees("not answering")
    os.close(terminal.master)
    assert terminal.process.wait(20) == 0


def test_a_burst_of_keys_acts_in_order_and_a_quick_quit_still_saves(machine):
    first, second = machine.job("first"), machine.job("second")
    second.order("train")
    terminal = Terminal(machine, "-p", f"{first.pid},{second.pid}", LC_ALL="C")
    terminal.sees("first")
    terminal.sees("second")
    terminal.type("jc")
    terminal.sees(f"Attach to process {second.pid}?")
    terminal.type("y")
    terminal.sees("overview")
    terminal.type("q")
    assert terminal.wait_for_exit() == 0
    assert len(list(machine.captures.iterdir())) == 1
    assert terminal.raw.isascii()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, {"brown", "cyan", "green"}),
        ({"COLORFGBG": "0;15"}, {"af5f00", "008787", "008700"}),
        ({"NO_COLOR": "1"}, set()),
    ],
    ids=["dark", "light", "NO_COLOR"],
)
def test_colours(machine, variables, expected):
    terminal = Terminal(machine, **variables)

    def colours():
        terminal.read()
        return {cell.fg for line in terminal.screen.buffer.values() for cell in line.values()}

    terminal.sees("unaccounted")
    wait_for(lambda: colours() >= expected)  # a frame may arrive in pieces
    assert colours() & {"brown", "cyan", "green"} <= expected
    assert expected or colours() == {"default"}


def test_the_screen_is_drawn_and_keys_work_while_the_driver_hangs(machine):
    machine.set("hang_init", 1)
    terminal = Terminal(machine)
    terminal.sees("Asking the driver")
    terminal.type("E")
    terminal.sees("newest first")
    machine.set("hang_init", 0)

    def log_has_a_sample():
        screen = terminal.read()
        if "newest first" not in screen:  # a long hang is reported, which closes the page
            terminal.type("E")
        return "held by no listed process" in screen

    wait_for(log_has_a_sample)
    machine.set("hang", 1)
    terminal.type("H")
    terminal.sees("Cores")


def test_a_burst_of_keys_reaches_the_details_that_it_opens(machine):
    terminal = Terminal(machine)
    terminal.sees("86%")
    terminal.type("\x1b[Z\rjj")
    terminal.sees("Occupancy 38%")


def test_the_terminal_shows_what_a_full_repaint_would(machine):
    jobs = [machine.job("界" * number) for number in range(3)]
    jobs[0].order("train")
    pids = ",".join(str(job.pid) for job in jobs)
    terminal = Terminal(machine, "-i", "0.1", "-p", pids, STAND_IN_LIVELY="1")
    for keys, text in (
        ("", "./job 界界"),
        ("c", "Attach to process"),
        ("y", "Saved "),
        ("++nn?", "esc close"),
        ("\r", "Saved "),
        ("H", "Load"),
        ("\x1b", "Saved "),
        ("\x1b", "━ Processes"),
    ):
        terminal.type(keys)
        terminal.sees(text)
        if keys == "\r":
            wait_for(lambda: "esc close" not in terminal.read())
    gpu_rows = set()  # whose values move every second
    wait_for(lambda: gpu_rows.add(terminal.read().split("\n")[2][:50]) or len(gpu_rows) > 2)
    # The key bar is the last line, so once it is back, all that came before it has been read.
    for keys, text in ((" ", "PAUSED"), ("/", "enter keep"), ("\r", "q quit")):
        terminal.type(keys)
        terminal.sees(text)

    def visible_cells():
        terminal.read()
        rows = (terminal.screen.buffer[y] for y in range(30))
        cells = (row[x] for row in rows for x in range(100))
        return [c if c.data != " " or c.reverse else c.bg for c in cells]  # a blank has no colour

    patched = visible_cells()
    terminal.resize(29)
    wait_for(lambda: visible_cells() != patched and "q quit" in terminal.screen.display[28])
    terminal.screen.reset()
    terminal.resize(30)
    wait_for(lambda: visible_cells() == patched)
