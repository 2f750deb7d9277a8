"""A process's environment, and which of it is secret."""

import os
import re
from pathlib import Path

import msgspec

from gputop.model.masking import MASK, find_secrets
from gputop.model.text import LONGEST_TEXT, safe_text

# Wider than the names that count in a command line, since the user can reveal these values.
_SECRET_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|PRIVATE|COOKIE|WEBHOOK|SIGNATURE|CONN(ECTION)?_?STR"
    r"|API.?KEY|_HEADERS|(TOKEN|KEYS?|AUTH|AUTHORIZATION|BEARER|PASS)(?![A-Z])"
    r"|(?<![A-Z])(PAT|PW|DSN|JWT|SAS|SALT)(?![A-Z])|(?<!^)(?<!^OLD)PWD",
    re.IGNORECASE,
)


class Variable(msgspec.Struct, frozen=True):
    name: str
    value: str
    secret: bool = False


def read_environment(proc: Path) -> dict[str, str]:
    """As the process was given it, whatever it has changed since."""
    return parse_environment((proc / "environ").read_bytes())


def parse_environment(content: bytes) -> dict[str, str]:
    entries = os.fsdecode(content).split("\0")
    return {key: value for key, _, value in (entry.partition("=") for entry in entries) if key}


def _is_secret(name: str, value: str) -> bool:
    # TOKENS is a count in MAX_TOKENS=512, and otherwise several secrets.
    singular = name if value.isdecimal() else name.upper().replace("TOKENS", "TOKEN")
    entry = f"{name}={value[: 2 * LONGEST_TEXT]}"
    return bool(value and (_SECRET_NAME.search(singular) or find_secrets(entry)))


def shown(variables: dict[str, str], reveal: bool) -> list[Variable]:
    """Sorted, as safe text, and masked wherever a name or a value looks secret."""
    rows = []
    for name, value in sorted(variables.items()):
        secret = _is_secret(name, value)
        text = MASK if secret and not reveal else safe_text(value)
        rows.append(Variable(safe_text(name), text, secret))
    return rows
