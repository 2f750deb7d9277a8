"""Prepares a process's environment for display, with its secrets masked."""

import re

import msgspec

from gputop.base.masking import MASK, find_secrets
from gputop.base.text import MAX_TEXT_CHARS, safe_text
from gputop.linux.procfs import parse_environment as parse_environment  # SHIM
from gputop.linux.procfs import read_environment as read_environment  # SHIM

# Both are wider than the rules for command lines, since the user can reveal these values.
_SECRET_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|PRIVATE|COOKIE|WEBHOOK|SIGNATURE|CONN(ECTION)?_?STR"
    r"|API.?KEY|_HEADERS|(TOKEN|KEYS?|AUTH|AUTHORIZATION|BEARER|PASS)(?![A-Z])"
    r"|(?<![A-Z])(PAT|PW|DSN|JWT|SAS|SALT)(?![A-Z])|(?<!^)(?<!^OLD)PWD",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"://[^/\s]*@|://[^/\s:]*:\S*@|-----BEGIN|\bBearer \S|Authorization:|hooks\.|/webhook"
    r"|(token|key|secret|passw(or)?d|pwd|sig|signature)[\"']?\s*[=:]"
    r"|--[\w-]{0,40}(token|key|secret|password) |(^|\s)(-u|--user) \S+:"
    r"|\b(hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|nvapi-|AKIA|ASIA|AIza|eyJ)[\w-]{12}",
    re.IGNORECASE,
)


class EnvVariable(msgspec.Struct, frozen=True):
    """One variable of a process's environment, as safe text."""

    name: str
    value: str
    secret: bool = False


def _is_secret(name: str, value: str) -> bool:
    if not value:
        return False
    # TOKENS is a count in MAX_TOKENS=512, and otherwise several secrets.
    singular = name if value.isdecimal() else name.upper().replace("TOKENS", "TOKEN")
    if _SECRET_NAME.search(singular) or _SECRET_VALUE.search(value[:MAX_TEXT_CHARS]):
        return True
    return bool(find_secrets(f"{name}={value[: 2 * MAX_TEXT_CHARS]}"))


def mask_environment(variables: dict[str, str], reveal: bool) -> list[EnvVariable]:
    """Return the variables by name, masked where they look secret unless `reveal` is set."""
    rows = []
    for name, value in sorted(variables.items()):
        secret = _is_secret(name, value)
        text = MASK if secret and not reveal else safe_text(value)
        rows.append(EnvVariable(safe_text(name), text, secret))
    return rows
