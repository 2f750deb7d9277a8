"""Reads the config file, and names the key of any mistake in it."""

import argparse
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from gputop.cli.flags.times import interval
from gputop.errors.failure import GputopError
from gputop.model.config import PANES, THEMES, Columns, Config
from gputop.model.dcgm import check_choice
from gputop.model.metrics import GPU_METRICS
from gputop.model.sampling import DCGM_VARIABLE, Sampling
from gputop.present.monitor.columns import ALL_GPU_COLUMNS, ALL_PROCESS_COLUMNS

_LARGEST = 1 << 20
_SEE = "docs/keys.md lists every key."


def config_path(options: argparse.Namespace) -> tuple[Path, bool]:
    """And whether the user named it."""
    if named := getattr(options, "config", None) or os.environ.get("GPUTOP_CONFIG"):
        return Path(named), True
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(folder, "gputop/config.toml"), False


def mistake(path: Path, cause: str, word: str = "", choices: Collection[str] = ()) -> GputopError:
    import difflib

    close = [f"Did you mean {c}? " for c in difflib.get_close_matches(word.lower(), choices, 1)]
    fix = "".join(close) + (f"Choose from: {', '.join(choices)}." if choices else _SEE)
    return GputopError("bad_config", path=path, cause=cause, fix=fix)


def _table(path: Path, named: bool) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST + 1)
        if len(content) > _LARGEST:
            raise mistake(path, "the file is over 1 MiB, so it is no config")
        return dict(msgspec.toml.decode(content.decode("utf-8-sig")))
    except OSError as error:
        if not named and not os.path.exists(path):
            return {}
        raise mistake(path, f"the file cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise GputopError(
            "bad_config", path=path, cause="the text is not UTF-8", fix="Save it as UTF-8."
        ) from None
    except (ValueError, RecursionError) as error:
        line = re.search(r"line (\d+)", str(error))
        lines = content.decode().split("\n")[int(line[1]) - 1 :] if line else []
        cause = f"this is not TOML: {error}" + "".join(
            f": {text.strip()[:80]}" for text in lines[:1]
        )
        raise GputopError(
            "bad_config", path=path, cause=cause, fix=f"Text needs quotes. {_SEE}"
        ) from None


def _choices(config: Config) -> Iterator[tuple[str, Collection[str], Collection[str]]]:
    """A key, what it holds, and what it may hold."""
    process_columns = [column.name for column in ALL_PROCESS_COLUMNS]
    yield "theme", [config.theme], THEMES
    yield "panes", config.panes, PANES
    yield "graphs", config.graphs, [metric.key for metric in GPU_METRICS]
    yield "sort", [config.sort.removeprefix("-")], process_columns
    yield "columns.gpu", config.columns.gpu, [column.name for column in ALL_GPU_COLUMNS]
    yield "columns.process", config.columns.process, process_columns


def _check_names(path: Path, table: dict[str, Any]) -> None:
    for prefix, part, struct in (("", table, Config), ("columns.", table.get("columns"), Columns)):
        for key in part if isinstance(part, dict) else ():
            if key not in struct.__struct_fields__:
                raise mistake(path, f"there is no key {prefix}{key}", key, struct.__struct_fields__)
    for key, value in table["keys"].items() if isinstance(table.get("keys"), dict) else ():
        if not isinstance(value, str):
            raise mistake(path, f'keys.{key} must be one key in quotes, such as "x"')


def load_config(path: Path, named: bool = True) -> Config:
    table = _table(path, named)
    _check_names(path, table)
    try:
        for key, check in (
            ("interval", interval),
            ("idle_after", interval),
            ("dcgm", check_choice),
        ):
            if key in table:
                table[key] = check(str(table[key]))
    except (argparse.ArgumentTypeError, ValueError) as error:
        raise mistake(path, f"{key}: {str(error).rstrip('.')}") from None
    try:
        config = msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).replace("`", "").partition(" - at $.")
        raise mistake(path, f"{place}: {fault[:1].lower()}{fault[1:]}") from None
    for key, held, allowed in _choices(config):
        for word in held:
            if word not in allowed:
                raise mistake(path, f"{key} cannot be {word!r}", word, allowed)
    if not {"gpus", "processes"} & set(config.panes):
        raise mistake(path, "panes needs gpus or processes")
    return config


def configured(options: argparse.Namespace) -> Config:
    """The file, overruled by the environment and then by the command line."""
    config = load_config(*config_path(options))
    try:
        dcgm = options.dcgm or check_choice(os.environ.get(DCGM_VARIABLE) or config.dcgm)
    except ValueError as error:
        raise mistake(Path(DCGM_VARIABLE), str(error).rstrip(".")) from None
    return msgspec.structs.replace(
        config,
        interval=options.interval if options.interval_given else config.interval,
        dcgm=dcgm,
        readonly=options.readonly or config.readonly,
        ascii=options.ascii or config.ascii,
        theme=options.theme or config.theme,
    )


def sampling_of(config: Config) -> Sampling:
    return Sampling(config.dcgm, config.idle_after)
