import logging

import pytest

from gputop.base.suppress import log_errors

logger = logging.getLogger("gputop.example")


def test_an_expected_error_is_logged_and_any_other_is_raised(caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "gputop")
    with log_errors(logger, "read the file", OSError):
        (tmp_path / "absent").read_text()
    with pytest.raises(KeyError), log_errors(logger, "read the file", OSError):
        raise KeyError
    [message] = caplog.messages
    assert message.startswith("Cannot read the file: [Errno 2] No such file")
