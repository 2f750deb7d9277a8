import logging
import os
import pty
import re
import stat
import tempfile

import pytest

from gputop.base import log
from gputop.base.masking import MASK

logger = logging.getLogger("gputop.example")


@pytest.fixture(autouse=True)
def fresh_loggers(monkeypatch):
    for each in log._LOGGERS:
        monkeypatch.setattr(each, "handlers", [])
        each.setLevel(logging.NOTSET)
    yield
    for each in log._LOGGERS:
        each.setLevel(logging.NOTSET)


def test_info_is_a_plain_message_and_debug_needs_its_level(capfd):
    log.enable(logging.INFO)
    logger.info("listening at %s", "/run/a.sock")
    logger.debug("hidden")
    assert capfd.readouterr() == ("", "gputop: listening at /run/a.sock\n")


def test_debug_has_its_time_and_module_and_stays_on(capfd):
    log.enable(logging.DEBUG)
    log.enable(logging.INFO)
    logging.getLogger("gputop_tui.app").debug("shown")
    assert re.fullmatch(r"\d\d:\d\d:\d\d\.\d{3} gputop_tui\.app: shown\n", capfd.readouterr().err)


def test_outside_text_is_masked_and_escaped_in_messages_and_tracebacks(capfd):
    secret = "hunter2" + "hunter2"
    text = f"http://me:{secret}@host/metrics --api-key {secret} \x1b[2J\ngputop: forged"
    log.enable(logging.DEBUG)
    logger.debug("Cannot read %s", text, exc_info=ValueError(text))
    first, *traceback = (written := capfd.readouterr().err).splitlines()
    assert secret not in written
    assert written.count("@host/metrics") == written.count("\\x1b[2J") == 2
    assert first.endswith("\\ngputop: forged")
    assert {line[:2] for line in traceback} == {"  "}


def test_a_secret_of_several_lines_is_masked_in_a_traceback(capfd):
    secret = "hunter2" + "hunter2"
    error = RuntimeError(f"-----BEGIN PRIVATE KEY-----\n{secret}\n-----END PRIVATE KEY-----")
    error.__cause__ = ValueError(f"serve --api-key \\\n  {secret}")
    log.enable(logging.DEBUG)
    logger.debug("Failed", exc_info=error)
    written = capfd.readouterr().err
    assert (secret in written, written.count(MASK)) == (False, 2)


def test_a_stderr_that_cannot_be_written_is_no_error(capfd):
    log.enable(logging.DEBUG)
    with open("/dev/full", "w") as full:
        os.dup2(full.fileno(), 2)  # capfd puts it back
    logger.debug("lost")
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def terminal(capfd, monkeypatch, tmp_path):
    """The two ends of a terminal. capfd puts stderr back if a test points it there."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    ends = pty.openpty()
    yield ends
    for end in ends:
        os.close(end)


def test_the_log_goes_to_a_private_file_while_the_screen_has_the_terminal(terminal, tmp_path):
    screen, device = terminal
    os.dup2(device, 2)
    log.enable(logging.DEBUG)
    with pytest.raises(KeyError), log.keep_off_terminal():
        logger.debug("behind the screen")
        raise KeyError
    (file,) = tmp_path.iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert file.read_text().endswith("behind the screen\n")
    with open(screen, closefd=False) as shown:
        assert shown.readline() == f"gputop: The log is in {file}\n"


def test_a_redirected_log_stays_where_it_is_when_the_screen_takes_stderr(terminal, capfd, tmp_path):
    log.enable(logging.DEBUG)
    with log.keep_off_terminal():
        os.dup2(terminal[1], 2)
        logger.debug("redirected")
    assert capfd.readouterr().err.endswith("redirected\n")
    assert list(tmp_path.iterdir()) == []


def test_no_file_is_made_when_nothing_is_logged(terminal, tmp_path):
    os.dup2(terminal[1], 2)
    with log.keep_off_terminal():
        logger.debug("dropped")
    assert list(tmp_path.iterdir()) == []
