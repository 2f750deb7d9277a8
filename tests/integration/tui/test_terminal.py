"""The real command in a real pseudo-terminal."""

import fcntl
import os
import select
import struct
import termios

import pyte
import pytest

from tests.fakes.machine import GPUTOP, wait_for


class Terminal:
    def __init__(self, machine, *arguments, controlling=True, **variables):
        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
        self.screen = pyte.Screen(100, 30)
        self.stream, self.raw = pyte.ByteStream(self.screen), b""
        self.process = machine.start(
            *arguments,
            program=["setsid", "--ctty", *GPUTOP] if controlling else GPUTOP,
            env=machine.environment | {"TERM": "xterm-256color"} | variables,
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
        )
        self.slave = slave

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            data = os.read(self.master, 65536)
            self.raw += data
            self.stream.feed(data)
        return "\n".join(self.screen.display)

    def sees(self, text):
        try:
            return wait_for(lambda: text in self.read())
        except AssertionError:
            raise AssertionError(f"{text!r} is not in:\n{self.read()}") from None

    def type(self, keys):
        os.write(self.master, keys.encode())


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
    assert "gemm" in terminal.read()
    terminal.type("/qc1soft")  # in one burst, as over ssh
    terminal.sees("/qc1soft: 0 matches")
    terminal.type("\r")
    terminal.sees("? help")
    terminal.type(quit_key)
    wait_for(lambda: terminal.read() and terminal.process.poll() is not None)

    assert terminal.process.returncode == 0
    (file,) = machine.captures.iterdir()
    terminal.read()
    assert f"Saved {file}".encode() in terminal.raw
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
    terminal.sees("second")
    terminal.type("jc")
    terminal.sees(f"Attach to process {second.pid}?")
    terminal.type("y")
    terminal.sees("overview")
    terminal.type("q")
    wait_for(lambda: terminal.read() and terminal.process.poll() is not None)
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
    terminal.sees("unaccounted")
    inks = {cell.fg for line in terminal.screen.buffer.values() for cell in line.values()}
    assert inks >= expected
    assert inks & {"brown", "cyan", "green"} <= expected
    assert expected or inks == {"default"}


def test_the_screen_is_drawn_and_keys_work_while_the_driver_hangs(machine):
    machine.set("hang_init", 1)
    terminal = Terminal(machine)
    terminal.sees("Asking the driver")
    terminal.type("E")
    terminal.sees("newest first")
    machine.set("hang_init", 0)
    terminal.sees("held by no listed process")
    machine.set("hang", 1)
    terminal.type("H")
    terminal.sees("Cores")


def test_a_burst_of_keys_reaches_the_details_that_it_opens(machine):
    terminal = Terminal(machine)
    terminal.sees("86%")
    terminal.type("\x1b[Z\rjj")
    terminal.sees("Occupancy 38%")
