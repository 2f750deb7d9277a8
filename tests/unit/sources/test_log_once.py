import logging

from gputop.sources.log_once import log_once


def test_an_error_is_logged_once_for_each_file_and_cause(caplog, monkeypatch):
    monkeypatch.setattr("gputop.sources.log_once._logged", set())
    logger = logging.getLogger("test_log_once")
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
