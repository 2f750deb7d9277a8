"""Reads the config file, and names the key of any mistake in it."""

import argparse
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from gputop.cli.flags.times import parse_interval
from gputop.errors.failure import GputopError
from gputop.model.config import PANES, THEMES, ColumnsConfig, Config
from gputop.model.dcgm import validate_dcgm_option
from gputop.model.metrics import GPU_METRICS
from gputop.model.sampling import DCGM_ENV, SamplingOptions
from gputop.present.monitor.columns import ALL_GPU_COLUMNS, ALL_PROCESS_COLUMNS

_MAX_FILE_BYTES = 1 << 20
_DOCS_HINT = "docs/keys.md lists every key."


def config_path(options: argparse.Namespace) -> tuple[Path, bool]:
    """And whether the user named it."""
    if named := getattr(options, "config", None) or os.environ.get("GPUTOP_CONFIG"):
        return Path(named), True
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(folder, "gputop/config.toml"), False


def config_error(
    path: Path, cause: str, word: str = "", choices: Collection[str] = ()
) -> GputopError:
    import difflib

    close = [f"Did you mean {c}? " for c in difflib.get_close_matches(word.lower(), choices, 1)]
    fix = "".join(close) + (f"Choose from: {', '.join(choices)}." if choices else _DOCS_HINT)
    return GputopError("bad_config", path=path, cause=cause, fix=fix)


def _read_toml(path: Path, named: bool) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise config_error(path, "the file is over 1 MiB, so it is no config")
        return dict(msgspec.toml.decode(content.decode("utf-8-sig")))
    except OSError as error:
        if not named and not os.path.exists(path):
            return {}
        raise config_error(path, f"the file cannot be read ({error.strerror})") from None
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
            "bad_config", path=path, cause=cause, fix=f"Text needs quotes. {_DOCS_HINT}"
        ) from None


def _choice_fields(config: Config) -> Iterator[tuple[str, Collection[str], Collection[str]]]:
    """A key, what it holds, and what it may hold."""
    process_columns = [column.name for column in ALL_PROCESS_COLUMNS]
    yield "theme", [config.theme], THEMES
    yield "panes", config.panes, PANES
    yield "graphs", config.graphs, [metric.key for metric in GPU_METRICS]
    yield "sort", [config.sort.removeprefix("-")], process_columns
    yield "columns.gpu", config.columns.gpu, [column.name for column in ALL_GPU_COLUMNS]
    yield "columns.process", config.columns.process, process_columns


def _check_keys(path: Path, table: dict[str, Any]) -> None:
    for prefix, part, struct in (
        ("", table, Config),
        ("columns.", table.get("columns"), ColumnsConfig),
    ):
        for key in part if isinstance(part, dict) else ():
            if key not in struct.__struct_fields__:
                raise config_error(
                    path, f"there is no key {prefix}{key}", key, struct.__struct_fields__
                )
    for key, value in table["keys"].items() if isinstance(table.get("keys"), dict) else ():
        if not isinstance(value, str):
            raise config_error(path, f'keys.{key} must be one key in quotes, such as "x"')


def load_config(path: Path, named: bool = True) -> Config:
    table = _read_toml(path, named)
    _check_keys(path, table)
    try:
        for key, check in (
            ("interval", parse_interval),
            ("idle_after", parse_interval),
            ("dcgm", validate_dcgm_option),
        ):
            if key in table:
                table[key] = check(str(table[key]))
    except (argparse.ArgumentTypeError, ValueError) as error:
        raise config_error(path, f"{key}: {str(error).rstrip('.')}") from None
    try:
        config = msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).replace("`", "").partition(" - at $.")
        raise config_error(path, f"{place}: {fault[:1].lower()}{fault[1:]}") from None
    for key, held, allowed in _choice_fields(config):
        for word in held:
            if word not in allowed:
                raise config_error(path, f"{key} cannot be {word!r}", word, allowed)
    if not {"gpus", "processes"} & set(config.panes):
        raise config_error(path, "panes needs gpus or processes")
    return config


def resolve_config(options: argparse.Namespace) -> Config:
    """The file, overruled by the environment and then by the command line."""
    config = load_config(*config_path(options))
    try:
        dcgm = options.dcgm or validate_dcgm_option(os.environ.get(DCGM_ENV) or config.dcgm)
    except ValueError as error:
        raise config_error(Path(DCGM_ENV), str(error).rstrip(".")) from None
    return msgspec.structs.replace(
        config,
        interval=options.interval if options.interval_given else config.interval,
        dcgm=dcgm,
        readonly=options.readonly or config.readonly,
        ascii=options.ascii or config.ascii,
        theme=options.theme or config.theme,
    )


def sampling_from_config(config: Config) -> SamplingOptions:
    return SamplingOptions(config.dcgm, config.idle_after)
