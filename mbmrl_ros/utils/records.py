"""Conversion between objects and stored records, through explicit key maps.

A key map has the stored key as its key and the attribute's name as its value. Stored keys never
change, so attributes can be renamed without changing a format.
"""

from collections.abc import Mapping
from typing import Any

type KeyMap = Mapping[str, str]


def to_record(instance: object, key_map: KeyMap) -> dict[str, Any]:
    """Returns the attributes of `instance` by their stored keys."""
    return {key: getattr(instance, name) for key, name in key_map.items()}


def read_fields(record: Mapping[str, Any], key_map: KeyMap) -> dict[str, Any]:
    """Returns the values in `record` by attribute name. A key that it lacks is omitted."""
    return {name: record[key] for key, name in key_map.items() if key in record}
