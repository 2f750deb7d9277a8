"""Prepares a process's environment for display, with its secrets masked."""

import msgspec

from gputop.base.masking import MASK, is_secret_variable
from gputop.base.text import safe_text


class EnvVariable(msgspec.Struct, frozen=True):
    name: str
    value: str
    secret: bool = False


def mask_environment(variables: dict[str, str], reveal: bool) -> list[EnvVariable]:
    """Return the variables sorted, as safe text, and with secrets masked unless `reveal` is set."""
    rows = []
    for name, value in sorted(variables.items()):
        secret = is_secret_variable(name, value)
        text = MASK if secret and not reveal else safe_text(value)
        rows.append(EnvVariable(safe_text(name), text, secret))
    return rows
