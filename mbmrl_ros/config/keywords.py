"""Conversion of Python keyword arguments and YAML collections to command-line syntax."""

from collections.abc import Mapping
from typing import Any


def format_value(value: Any) -> Any:
    """Converts a class, mapping, sequence or array to command-line syntax.

    Any other value is returned unchanged.
    """
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    if isinstance(value, Mapping):
        return ",".join(f"{name}={item}" for name, item in value.items())
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return ",".join(str(format_value(item)) for item in value)
    return value


def convert_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Converts keyword arguments to overrides for `load_settings`, omitting those that are None."""
    return {name: format_value(value) for name, value in keywords.items() if value is not None}
