"""A value that is too slow or too steady to fetch for every sample."""

import threading
from collections.abc import Callable
from time import monotonic
from typing import Generic, TypeVar

T = TypeVar("T")
_BACKOFF_FACTOR = 50


def now() -> float:
    return monotonic()


class CachedValue(Generic[T]):
    _value: T

    def __init__(self, fetch: Callable[[], T], period_s: float) -> None:
        self._fetch, self._period_s = fetch, period_s
        self._due = float("-inf")
        self._lock = threading.Lock()

    def get(self) -> T:
        with self._lock:
            if (started := now()) >= self._due:
                self._value = self._fetch()
                # A host with a great many open files must not spend a core on listing them.
                rest_s = min((now() - started) * _BACKOFF_FACTOR, 60)
                self._due = now() + max(self._period_s, rest_s)
            return self._value
