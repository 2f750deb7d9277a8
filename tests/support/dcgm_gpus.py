"""The stand-in GPUs, their metrics and the time of day."""

from tests.fakes.dcgm import METRICS, uuid

A, B = BOTH = uuid(0), uuid(1)
ALL = {(A, None): METRICS, (B, None): METRICS}
NOW = 1_800_000_000


def without(*prefixes):
    return {key: metric for key, metric in METRICS.items() if not key.startswith(prefixes)}
