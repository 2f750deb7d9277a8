"""Reads the config file, and names the key of any mistake in it."""

import os
import re
from argparse import ArgumentTypeError
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from gputop.base.masking import mask_command
from gputop.cli.options.common import ConfigOptions
from gputop.cli.options.values import parse_dcgm_source, parse_interval
from gputop.errors.failure import GputopError
from gputop.linux.files import FileTooLargeError, read_text
from gputop.model.config import PANES, THEMES, ColumnsConfig, Config
from gputop.model.gpu import GRAPHED_GPU_METRICS
from gputop.model.sampling import DCGM_ENV, SamplingOptions
from gputop.present.monitor.columns import ALL_GPU_COLUMNS, ALL_PROCESS_COLUMNS
from gputop.sources.dcgm.option import validate_dcgm_option

_MAX_FILE_BYTES = 1 << 20
_DOCS_HINT = "docs/config.md lists every key."
# These keys are written like the values of flags.
_FLAG_PARSERS = {
    "interval": parse_interval,
    "idle_after": parse_interval,
    "dcgm": parse_dcgm_source,
}


def _explicit_path(options: ConfigOptions) -> Path | str | None:
    return options.config or os.environ.get("GPUTOP_CONFIG")


def config_path(options: ConfigOptions) -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(_explicit_path(options) or Path(folder, "gputop/config.toml"))


def config_error(
    source: Path | str, cause: str, word: str = "", choices: Collection[str] = ()
) -> GputopError:
    """Return the error for a mistake in a file or a variable, with the choice nearest to `word`."""
    import difflib

    close = [f"Did you mean {c}? " for c in difflib.get_close_matches(word.lower(), choices, 1)]
    fix = "".join(close) + (f"Choose from: {', '.join(choices)}." if choices else _DOCS_HINT)
    return GputopError("bad_config", path=source, cause=cause, fix=fix)


def _read_toml(path: Path, must_exist: bool) -> dict[str, Any]:
    try:
        text = read_text(path, _MAX_FILE_BYTES, errors="strict")
    except OSError as error:
        if not must_exist and not os.path.exists(path):
            return {}
        raise config_error(path, f"the file cannot be read ({error.strerror})") from None
    except FileTooLargeError:
        raise config_error(path, "the file is over 1 MiB, so it is no config") from None
    except UnicodeDecodeError:
        cause = "the text is not UTF-8"
        raise GputopError("bad_config", path=path, cause=cause, fix="Save it as UTF-8.") from None
    try:
        return dict(msgspec.toml.decode(text))
    except (ValueError, RecursionError) as error:
        cause = f"this is not TOML: {error}"
        number = re.search(r"line (\d+)", str(error))
        if number and (lines := text.split("\n")[int(number[1]) - 1 :]):
            cause += f": {mask_command(lines[0].strip())[:80]}"
        fix = f"Text needs quotes. {_DOCS_HINT}"
        raise GputopError("bad_config", path=path, cause=cause, fix=fix) from None


def _choice_fields(config: Config) -> Iterator[tuple[str, Collection[str], Collection[str]]]:
    """Yield each key that has choices, with its values and those that it may have."""
    process_columns = [column.name for column in ALL_PROCESS_COLUMNS]
    yield "theme", [config.theme], THEMES
    yield "panes", config.panes, PANES
    yield "graphs", config.graphs, [metric.key for metric in GRAPHED_GPU_METRICS]
    yield "sort", [config.sort.removeprefix("-")], process_columns
    yield "columns.gpu", config.columns.gpu, [column.name for column in ALL_GPU_COLUMNS]
    yield "columns.process", config.columns.process, process_columns


def _subtable(table: dict[str, Any], key: str) -> dict[str, Any]:
    """Return a table within a table. Any other value is left for msgspec to refuse."""
    return table[key] if isinstance(table.get(key), dict) else {}


def _check_keys(path: Path, table: dict[str, Any]) -> None:
    for prefix, keys, known in (
        ("", table, Config.__struct_fields__),
        ("columns.", _subtable(table, "columns"), ColumnsConfig.__struct_fields__),
    ):
        for key in keys:
            if key not in known:
                raise config_error(path, f"there is no key {prefix}{key}", key, known)
    for key, value in _subtable(table, "keys").items():
        if not isinstance(value, str):
            raise config_error(path, f'keys.{key} must be one key in quotes, such as "x"')


def _load_config(path: Path, must_exist: bool) -> Config:
    table = _read_toml(path, must_exist)
    _check_keys(path, table)
    try:
        for key, parse in _FLAG_PARSERS.items():
            if key in table:
                table[key] = parse(str(table[key]))
    except ArgumentTypeError as error:
        raise config_error(path, f"{key}: {str(error).rstrip('.')}") from None
    try:
        config = msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        fault, _, key = str(error).replace("`", "").partition(" - at $.")
        raise config_error(path, f"{key}: {fault[:1].lower()}{fault[1:]}") from None
    for key, words, allowed in _choice_fields(config):
        for word in words:
            if word not in allowed:
                raise config_error(path, f"{key} cannot be {word!r}", word, allowed)
    if not {"gpus", "processes"} & set(config.panes):
        raise config_error(path, "panes needs gpus or processes")
    return config


def resolve_config(options: ConfigOptions) -> Config:
    """Return the file's config, overruled by the environment and then by the command line."""
    config = _load_config(config_path(options), must_exist=bool(_explicit_path(options)))
    try:
        dcgm = options.dcgm or validate_dcgm_option(os.environ.get(DCGM_ENV) or config.dcgm)
    except ValueError as error:
        raise config_error(DCGM_ENV, str(error).rstrip(".")) from None
    return msgspec.structs.replace(
        config,
        interval=options.interval_s or config.interval,
        dcgm=dcgm,
        readonly=options.readonly or config.readonly,
        ascii=options.ascii or config.ascii,
        theme=options.theme or config.theme,
    )


def sampling_options(config: Config) -> SamplingOptions:
    return SamplingOptions(config.dcgm, config.idle_after)
