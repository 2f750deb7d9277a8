"""The stand-in GPUs, their figures and the time of day."""

from tests.fakes.dcgm import FIGURES, uuid

A, B = BOTH = uuid(0), uuid(1)
ALL = {(A, None): FIGURES, (B, None): FIGURES}
NOW = 1_800_000_000


def without(*prefixes):
    return {key: figure for key, figure in FIGURES.items() if not key.startswith(prefixes)}
