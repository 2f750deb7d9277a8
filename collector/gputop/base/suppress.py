"""Logs the errors that are expected, and so swallowed."""

import logging
import re
from contextlib import AbstractContextManager
from types import TracebackType

_logged: set[str] = set()


class log_errors(AbstractContextManager[None]):
    """Like `contextlib.suppress`, and logs "Cannot <action>: <error>" at the debug level."""

    def __init__(self, logger: logging.Logger, action: str, *errors: type[BaseException]) -> None:
        self._logger = logger
        self._action = action
        self._errors = errors

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if not isinstance(error, self._errors):
            return False
        self._logger.debug("Cannot %s: %s", self._action, str(error) or repr(error))
        return True


def log_once(logger: logging.Logger, action: str, subject: object, cause: object) -> None:
    """Log "Cannot <action> <subject>: <cause>" only once, for an error that every sample repeats.

    Paths that differ only in a pid count as one.
    """
    if logger.isEnabledFor(logging.DEBUG):
        key = re.sub(r"/\d+\b", "/N", f"{action} {subject} {cause}")
        if key not in _logged:
            _logged.add(key)
            logger.debug("Cannot %s %s: %s", action, subject, cause)
