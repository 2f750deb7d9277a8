"""Logs an error that every sample would repeat, such as a missing sensor, only the first time."""

import logging
import re

_logged: set[str] = set()


def log_once(logger: logging.Logger, action: str, subject: object, cause: object) -> None:
    """Log "Cannot <action> <subject>: <cause>". Paths that differ only in a pid count as one."""
    if logger.isEnabledFor(logging.DEBUG):
        key = re.sub(r"/\d+\b", "/N", f"{action} {subject} {cause}")
        if key not in _logged:
            _logged.add(key)
            logger.debug("Cannot %s %s: %s", action, subject, cause)
