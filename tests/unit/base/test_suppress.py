import logging

import pytest

from gputop.base.suppress import log_errors, log_once

logger = logging.getLogger("gputop.example")


def test_an_expected_error_is_logged_and_any_other_is_raised(caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "gputop")
    with log_errors(logger, "read the file", OSError):
        (tmp_path / "absent").read_text()
    with pytest.raises(KeyError), log_errors(logger, "read the file", OSError):
        raise KeyError
    [message] = caplog.messages
    assert message.startswith("Cannot read the file: [Errno 2] No such file")


def test_an_error_is_logged_once_for_each_file_and_cause(caplog):
    caplog.set_level(logging.DEBUG, logger.name)
    for path in ("/sys/temp1", "/sys/temp1", "/sys/temp2", "/proc/7/fd", "/proc/8/fd"):
        log_once(logger, "read", path, "refused")
    log_once(logger, "read", "/sys/temp1", "gone")
    assert caplog.messages == [
        "Cannot read /sys/temp1: refused",
        "Cannot read /sys/temp2: refused",
        "Cannot read /proc/7/fd: refused",
        "Cannot read /sys/temp1: gone",
    ]
