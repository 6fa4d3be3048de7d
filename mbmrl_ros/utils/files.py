"""Bundled resource lookup, size-limited YAML parsing and atomic file writes."""

import csv
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from mbmrl_ros.utils.errors import SettingError

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
MAX_YAML_BYTES = 1 << 20
MAX_YAML_DEPTH = 20
MAX_YAML_ALIAS_EXPANSION = 100_000
"""Maximum total size, in nodes plus characters, to which a file's aliases may expand."""
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
"""Prefixes that make a spreadsheet evaluate a cell as a formula."""


def list_resources(kind: str) -> dict[str, Path]:
    """Returns the bundled files of one `kind` (config, checkpoint, robot or scenario), by name."""
    return {path.stem: path for path in sorted((DATA_DIRECTORY / f"{kind}s").glob("*.*"))}


def get_resource_path(kind: str, name: str) -> Path:
    """Resolves `name` as a bundled resource of `kind`, or else as the path of an existing file."""
    paths_by_name = list_resources(kind)
    path = paths_by_name.get(name, Path(name).expanduser())
    if not path.is_file():
        raise SettingError(
            f"{kind} {name!r} is neither a file nor one of: {', '.join(paths_by_name)}"
        )
    return path


def read_yaml(path: Path) -> dict[str, Any]:
    """Reads a YAML mapping. Scalars remain strings, to be parsed like command-line values."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise SettingError(f"{path} is larger than the limit of 1 MiB")
    try:
        text = path.read_bytes()
        _check_yaml_limits(path, YAML(typ="base", pure=True).parse(text))
        content = YAML(typ="base", pure=True).load(text) or {}
    except YAMLError as error:
        raise SettingError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise SettingError(f"{path} must hold lines of the form 'name: value'")
    return content


def _check_yaml_limits(path: Path, stream: Iterable[events.Event]) -> None:
    """Raises SettingError if the nesting depth or the alias expansion exceeds its limit.

    A small file can otherwise exceed Python's recursion limit, or expand to billions of values.
    """
    anchor_sizes: dict[str | None, float] = {}
    open_collections: list[tuple[str | None, float]] = []
    expanded_size = 0.0
    alias_size = 0.0
    for event in stream:
        if isinstance(event, events.AliasEvent):
            expanded_size += anchor_sizes.get(event.anchor, 0)
            alias_size += anchor_sizes.get(event.anchor, 0)
        elif isinstance(event, events.ScalarEvent):
            anchor_sizes[event.anchor] = 1 + len(event.value)
            expanded_size += anchor_sizes[event.anchor]
        elif isinstance(event, events.CollectionStartEvent):
            open_collections.append((event.anchor, expanded_size))
            anchor_sizes[event.anchor] = math.inf  # Rejects a recursive alias.
            expanded_size += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start_size = open_collections.pop()
            anchor_sizes[anchor] = expanded_size - start_size
        if len(open_collections) > MAX_YAML_DEPTH:
            raise SettingError(f"{path} nests deeper than the limit of {MAX_YAML_DEPTH} levels")
        if alias_size > MAX_YAML_ALIAS_EXPANSION:
            raise SettingError(f"{path} has aliases that repeat more than the limit of 100 kB")


def check_suffix(path: Path, *suffixes: str) -> None:
    """Raises SettingError unless `path` ends in one of `suffixes`.

    This prevents a mistyped argument from overwriting a file of another type.
    """
    if path.suffix.lower() not in suffixes:
        raise SettingError(f"{path} must end in {' or '.join(suffixes)}")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, whose file replaces `path` if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Writes `text` to `path` atomically, in UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Writes `rows` to `path` atomically, as CSV.

    NaN becomes an empty cell. A string that a spreadsheet would evaluate gets a leading quote.
    """

    def escape_cell(value: object) -> object:
        if isinstance(value, float) and math.isnan(value):
            return None
        return (
            f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_PREFIXES) else value
        )

    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file).writerows(map(escape_cell, row) for row in rows)
