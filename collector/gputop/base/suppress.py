"""Swallows expected errors, but not without a line in the log."""

import logging
from contextlib import AbstractContextManager
from types import TracebackType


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
