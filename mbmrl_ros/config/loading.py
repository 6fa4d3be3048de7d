"""Loading of validated settings from configs, parameter files and overrides."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from mbmrl_ros.config.groups import Settings
from mbmrl_ros.config.keywords import convert_keywords, format_value
from mbmrl_ros.config.parameter_file import PARAMETERS_KEY, extract_settings, is_parameter_file
from mbmrl_ros.utils.errors import SettingError, make_unknown_name_error
from mbmrl_ros.utils.files import get_resource_path, list_resources, read_yaml

FILE_SETTINGS = ("config", "checkpoint", "robot", "scenario")


def load_settings(
    overrides: Mapping[str, Any],
    defaults: Mapping[str, Any] | None = None,
    override_bundled: bool = False,
) -> Settings:
    """Validates the result of `merge_settings`, and raises SettingError if it is invalid."""
    return Settings(**merge_settings(overrides, defaults, override_bundled))


def merge_settings(
    overrides: Mapping[str, Any],
    defaults: Mapping[str, Any] | None = None,
    override_bundled: bool = False,
    axes: Collection[str] = (),
) -> dict[str, Any]:
    """Merges all sources of settings, with lists and mappings in command-line syntax.

    In descending precedence, the sources are `overrides`, the `params_file` and the `config` that
    they name, and `defaults`.

    Args:
        overrides: Values by setting name, such as command-line arguments.
        defaults: Values by setting name that replace the declared defaults.
        override_bundled: Whether `defaults` override bundled configs. The user's files still
            override them.
        axes: The names that may have several values, as in a sweep. They are not validated, and
            a file's list stays a list.

    Raises:
        SettingError: If a name, value or file is invalid.
    """
    _check_setting_names(overrides, axes)
    overrides = {name: format_value(value) for name, value in overrides.items()}
    namespace = str(overrides.get("namespace", ""))
    defaults = dict(defaults or {})
    if params_file := overrides.get("params_file"):
        path = Path(str(params_file)).expanduser()
        # A failed `ros2 param dump` leaves an empty file.
        if not (path.is_file() and path.stat().st_size):
            raise SettingError(f"params_file {path} is empty, or is not a file")
        overrides = {**_read_settings_file(path, namespace, axes), **overrides}
    config_path = get_resource_path("config", str(overrides.get("config", Settings.config)))
    values = _read_config(config_path, namespace, axes, (), defaults if override_bundled else {})
    return {**defaults, **values, **overrides}


def resolve_relative_paths(values: Mapping[str, Any], directory: Path) -> dict[str, Any]:
    """Returns a copy of `values` with file paths resolved against `directory`.

    The names of bundled resources and `none` are left unchanged.
    """

    def resolve_path(kind: str, value: Any) -> Any:
        if isinstance(value, list):
            return [resolve_path(kind, item) for item in value]
        if not value or value in (*list_resources(kind), "none"):
            return value
        return str(directory.resolve() / Path(value).expanduser())

    return dict(values) | {
        kind: resolve_path(kind, values[kind]) for kind in FILE_SETTINGS if kind in values
    }


def reject_stored_confirmation(values: Mapping[str, Any]) -> None:
    """Raises SettingError if `values`, which come from a file, include `confirmed`."""
    if "confirmed" in values:
        raise SettingError(
            "confirmed is the operator's consent to one wiring check, and cannot come from a file; "
            "remove it, and give confirmed:=true as an argument"
        )


def parse_pairs(arguments: Iterable[str], separator: str) -> dict[str, str]:
    """Splits arguments such as `k:=0.5` or `bshin=0` at `separator` into names and values."""
    pairs = {}
    for argument in filter(str.strip, arguments):
        name, found_separator, value = argument.partition(separator)
        if not found_separator:
            raise SettingError(f"expected name{separator}value, not {argument!r}")
        pairs[name.strip()] = value.strip()
    return pairs


def _read_config(
    path: Path,
    namespace: str,
    axes: Collection[str],
    derived_paths: tuple[Path, ...],
    bundled_overrides: dict[str, Any],
) -> dict[str, Any]:
    """Reads a config, merged recursively over the base config that its `config` key names.

    Args:
        path: The config file.
        namespace: The ROS namespace that selects the sections of a parameter file.
        axes: As in `merge_settings`.
        derived_paths: The resolved paths of the configs that extend this one, to detect cycles.
        bundled_overrides: Values that override those of any bundled config.
    """
    if path.resolve() in derived_paths:
        raise SettingError(f"{path} is its own base config")
    values = _read_settings_file(path, namespace, axes)
    if path in list_resources("config").values():
        values |= bundled_overrides
    if "config" not in values:
        return values
    base_path = get_resource_path("config", values.pop("config"))
    derived_paths = (*derived_paths, path.resolve())
    return _read_config(base_path, namespace, axes, derived_paths, bundled_overrides) | values


def _read_settings_file(path: Path, namespace: str, axes: Collection[str]) -> dict[str, Any]:
    """Reads `name: value` lines or a ROS parameter file, resolving paths against its directory."""
    values = read_yaml(path)
    try:
        if is_parameter_file(values):
            values = extract_settings(values, namespace)
        elif any(
            isinstance(values[key], dict) for key in values.keys() - Settings.get_specs().keys()
        ):
            raise SettingError(
                f"it has sections, but none holds {PARAMETERS_KEY}, with two underscores"
            )
        _check_setting_names(values, axes)
        reject_stored_confirmation(values)
        axis_values = {name: _parse_axis(values.pop(name)) for name in axes if name in values}
        values = convert_keywords(values)
        if Settings(**values).params_file:
            raise SettingError("params_file is an argument; a file extends another by `config`")
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from None
    return resolve_relative_paths(values | axis_values, path.parent)


def _parse_axis(value: Any) -> str | list[str]:
    """Returns the items of a list or of comma-separated text, or else the single value."""
    text = str(format_value(value))
    if isinstance(value, list) or "," in text:
        return [item.strip() for item in text.split(",")]
    return text


def _check_setting_names(names: Iterable[str], axes: Collection[str]) -> None:
    valid_names = dict.fromkeys([*Settings.get_specs(), *axes])
    for name in names:
        if name not in valid_names:
            raise make_unknown_name_error("setting", name, valid_names)
