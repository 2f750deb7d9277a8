"""A value that is too slow or too steady to fetch for every sample."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
_BACKOFF_FACTOR = 50
_MAX_BACKOFF_S = 60


class CachedValue(Generic[T]):
    """Calls `fetch` at most once in `interval_s`, and less often if the call is slow."""

    _value: T

    def __init__(self, fetch: Callable[[], T], interval_s: float) -> None:
        self._fetch = fetch
        self._interval_s = interval_s
        self._due = float("-inf")
        self._lock = threading.Lock()

    def get(self) -> T:
        with self._lock:
            if (started := time.monotonic()) >= self._due:
                self._value = self._fetch()
                # A host with a great many open files must not spend a core on listing them.
                rest_s = min((time.monotonic() - started) * _BACKOFF_FACTOR, _MAX_BACKOFF_S)
                self._due = time.monotonic() + max(self._interval_s, rest_s)
            return self._value
