"""The keys that the config's `[keys]` table has moved."""

import re
from collections.abc import Mapping

from textual.keys import REPLACED_KEYS, key_to_character

from gputop_tui.keyboard import bindings

# The config's name for an action, and Textual's name for its default key.
DEFAULT_KEYS = {
    "capture": "c",
    "why": "w",
    "counters": "C",
    "live": "l",
    "mark": "m",
    "mark_all": "a",
    "sort": "s",
    "reverse": "S",
    "tree": "t",
    "environment": "e",
    "reveal": "v",
    "signal": "K",
    "events": "E",
    "host": "H",
    "open": "o",
    "filter": "slash",
    "pause": "space",
    "enlarge": "z",
    "frames": "f",
    "up": "k",
    "down": "j",
    "help": "question_mark",
    "quit": "q",
}
# Ctrl-C always quits, and a terminal sends the others that are left out as Tab, Enter and so on.
_NAMED_KEY_RE = re.compile(r"f([1-9]|1[0-2])|ctrl\+[abd-gkln-z]|space|insert|delete|backspace")


class KeymapError(Exception):
    """A mistake in `[keys]`. Its arguments are the cause, and maybe a word and the valid ones."""


def _config_key_name(name: str) -> str:
    """Convert Textual's name of a key to the config's."""
    character = key_to_character(REPLACED_KEYS.get(name, name))
    return character if character and character.strip() and character.isprintable() else name


class Keymap:
    """Translates between the default keys and the user's. A bad `[keys]` raises KeymapError."""

    def __init__(self, custom: Mapping[str, str]) -> None:
        self._default_to_custom: dict[str, str] = {}
        self._custom_to_default: dict[str, str] = {}
        for action, key in custom.items():
            if action not in DEFAULT_KEYS:
                raise KeymapError(f"there is no key keys.{action}", action, DEFAULT_KEYS)
            self._default_to_custom[_config_key_name(DEFAULT_KEYS[action])] = key
            self._custom_to_default[key] = DEFAULT_KEYS[action]
        for key in {"C", "f", "w"}.intersection(custom.values()):  # valid in any config
            self._default_to_custom.setdefault(key, "(none)")  # its usual action then has no key
        taken = {
            _config_key_name(name): binding.description
            for section in bindings.HELP_SECTIONS.values()
            for binding in section
            for names in binding.actions
            for name in names.split(",")
            if _config_key_name(name) not in self._default_to_custom
        }
        for action, key in custom.items():
            is_character = len(key) == 1 and key.strip() and key.isprintable()
            if not (is_character or _NAMED_KEY_RE.fullmatch(key)):
                raise KeymapError(f"keys.{action} is {key!r}, not a key such as x, f5 or ctrl+k")
            if key in taken:
                raise KeymapError(f"keys.{action} is {key!r}, which is already: {taken[key]}")
            taken[key] = f"keys.{action}"

    def default_key(self, pressed: str) -> str:
        """Return the default key of the action that `pressed` now has, or "" if it has none."""
        key = _config_key_name(pressed)
        return self._custom_to_default.get(key, "" if key in self._default_to_custom else pressed)

    def label(self, default_label: str) -> str:
        """Put the user's keys in a label of the help or the key bar, such as "s S"."""
        moved = self._default_to_custom
        return " ".join(moved.get(k.replace("Space", "space"), k) for k in default_label.split(" "))
