"""Extraction of settings from a ROS parameter file, which has a section per node or pattern."""

import difflib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from mbmrl_ros.config.groups import NODE_SETTINGS, Settings
from mbmrl_ros.config.keywords import format_value
from mbmrl_ros.utils.errors import SettingError
from mbmrl_ros.utils.process import LAUNCHER_PID_VARIABLE
from mbmrl_ros.utils.text import escape_control_characters

PARAMETERS_KEY = "ros__parameters"
ROS_BUILTIN_PARAMETERS = ("start_type_description_service", "qos_overrides")
"""Name prefixes of the parameters that every ROS node has, which are not settings."""
WILDCARD_PATTERNS = {"*": "/[^/]+", "**": "(/[^/]+)*"}
"""Regular expressions for ROS's wildcards: `*` is one name level, and `**` any number."""


def is_parameter_file(content: Mapping[str, Any]) -> bool:
    """Returns whether the parsed YAML `content` has a `ros__parameters` key."""
    return any(path[-1] == PARAMETERS_KEY for path, _ in _walk_entries(content))


def extract_settings(content: Mapping[str, Any], namespace: str) -> dict[str, Any]:
    """Returns the settings that a parameter file assigns to the nodes in `namespace`.

    The nodes have one common set of settings. A section that names a node overrides wildcard
    sections. If `namespace` is the root and no section matches, a file for exactly one other
    namespace applies, such as one robot's parameter dump.

    Raises:
        SettingError: If the file is malformed, no section matches, or two nodes' values conflict.
    """
    sections = list(_iterate_sections(content))
    selected_sections = _select_sections(sections, namespace)
    section_namespaces = {
        name.rpartition("/")[0] for name, _ in sections if name.rpartition("/")[2] in NODE_SETTINGS
    }
    if not (selected_sections or namespace.strip("/")) and len(section_namespaces) == 1:
        selected_sections = _select_sections(sections, *section_namespaces)
    if not selected_sections:
        raise SettingError(
            f"it has no section for {_join_names(namespace, 'controller')} or its sibling "
            f"nodes, only for {', '.join(name for name, _ in sections)}; check the namespace"
        )

    wildcard_parameters: dict[str, Any] = {}
    parameters_by_node: dict[str, dict[str, Any]] = {}
    for name, values in selected_sections:
        node = name.rpartition("/")[2]
        target = (
            parameters_by_node.setdefault(node, {})
            if node in NODE_SETTINGS
            else wildcard_parameters
        )
        target |= {
            key: value
            for key, value in values.items()
            if not key.startswith(ROS_BUILTIN_PARAMETERS)
        }
    return drop_foreign_parameters(wildcard_parameters) | _merge_node_parameters(parameters_by_node)


def drop_foreign_parameters(
    values: Mapping[str, Any], explicit_names: Iterable[str] = ()
) -> dict[str, Any]:
    """Removes the parameters that are not settings, and logs a warning.

    A wildcard section may include parameters of other packages' nodes.

    Args:
        values: Parameter values by name.
        explicit_names: Names that were passed to this node explicitly, which are kept.
    """
    foreign_names = values.keys() - Settings.get_specs().keys() - set(explicit_names)
    # A launcher has already logged the warning for its nodes.
    if foreign_names and LAUNCHER_PID_VARIABLE not in os.environ:
        names_text = ", ".join(sorted(foreign_names))
        _warn_once(f"ignoring {names_text}, which mbmrl_ros has no setting for")
    return {key: value for key, value in values.items() if key not in foreign_names}


def _walk_entries(
    content: Mapping[str, Any], parents: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yields the key path and value of each node's `ros__parameters` and of any value outside."""
    for key, value in content.items():
        if isinstance(value, dict) and not (key == PARAMETERS_KEY and parents):
            yield from _walk_entries(value, (*parents, str(key)))
        else:
            yield (*parents, str(key)), value


def _iterate_sections(content: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields each node name or pattern with its parameters. Namespaces may be nested keys."""
    for path, values in _walk_entries(content):
        if path[-1] != PARAMETERS_KEY or len(path) == 1:
            raise SettingError(
                f"{' > '.join(path)} is outside a node's {PARAMETERS_KEY}; indent it under the "
                f"node's name and {PARAMETERS_KEY}, with two underscores"
            )
        name = ("/" if path[0].startswith("/") else "") + _join_names(*path[:-1])[1:]
        if values and not isinstance(values, dict):
            raise SettingError(
                f"the {PARAMETERS_KEY} of {name} must hold lines of the form 'name: value'"
            )
        for nested_path, _ in _walk_entries(values or {}):
            if nested_path[-1] == PARAMETERS_KEY:
                raise SettingError(
                    f"{' > '.join(nested_path)} is inside the {PARAMETERS_KEY} of {name}; "
                    "start each node's section at the top level"
                )
        _check_node_spelling(name, values or {})
        yield name, values or {}


def _check_node_spelling(name: str, values: Mapping[str, Any]) -> None:
    """Raises SettingError for a section of settings whose node name is nearly one of ours."""
    node = name.rpartition("/")[2]
    has_only_settings = values and values.keys() <= Settings.get_specs().keys()
    matches = difflib.get_close_matches(node.lower(), NODE_SETTINGS, 1, cutoff=0.8)
    if matches and has_only_settings and not node.startswith(matches[0]):
        raise SettingError(f"the section {name} matches no node; the nearest is {matches[0]!r}")


def _select_sections(sections: list[tuple[str, Any]], namespace: str) -> list[tuple[str, Any]]:
    """Returns the sections that match one of this package's nodes in `namespace`.

    A section name without a leading slash is relative to either the root or `namespace`.
    """
    nodes = [_join_names(namespace, node) for node in NODE_SETTINGS]

    def has_matching_node(name: str) -> bool:
        prefixes = [""] if name.startswith("/") else ["", namespace]
        return any(
            _is_pattern_match(_join_names(prefix, name), node)
            for prefix in prefixes
            for node in nodes
        )

    return [(name, values) for name, values in sections if has_matching_node(name)]


def _is_pattern_match(pattern: str, node: str) -> bool:
    levels = (
        WILDCARD_PATTERNS.get(level, f"/{re.escape(level)}") for level in pattern.split("/")[1:]
    )
    return bool(re.fullmatch("".join(levels), node))


def _merge_node_parameters(parameters_by_node: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Merges the nodes' parameters, and raises SettingError if two values conflict."""
    specs = Settings.get_specs()
    first_definitions: dict[str, tuple[str, Any]] = {}
    for node, values in parameters_by_node.items():
        for key, text in values.items():
            value = specs[key].parse(key, format_value(text)) if key in specs else text
            first_node, first_value = first_definitions.setdefault(key, (node, value))
            if value != first_value:
                raise SettingError(
                    f"{key} is {first_value} for the {first_node} and {value} for the {node}, "
                    "but all nodes of a run must have the same value"
                )
    return {key: value for key, (_, value) in first_definitions.items()}


def _join_names(*parts: str) -> str:
    """Joins namespaces and a node name into an absolute ROS name."""
    return "".join(f"/{part.strip('/')}" for part in parts if part.strip("/"))


@cache
def _warn_once(text: str) -> None:
    logging.getLogger(__name__).warning("%s", escape_control_characters(text))
