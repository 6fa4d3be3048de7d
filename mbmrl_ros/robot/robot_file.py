"""Parses and validates a robot's YAML file. Omitted values come from the robot's model."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from mbmrl_ros.config.declaration import Spec
from mbmrl_ros.robot.description import ROBOT_KEYS, Robot
from mbmrl_ros.robot.faults import (
    DISTURBANCE_KEYS,
    JOINT_FAULTS,
    PLANT_KEYS,
    ROBOT_FAULTS,
    TRAIT_KEYS,
    find_speed_error,
)
from mbmrl_ros.robot.urdf import resolve_uri
from mbmrl_ros.utils.errors import SettingError, make_unknown_name_error
from mbmrl_ros.utils.files import get_resource_path, list_resources, read_yaml

ROBOT_FILE_KEYS = ("like", *ROBOT_KEYS)
"""The top-level keys of a robot file."""
REQUIRED_KEYS = ("name", "mjcf", "dt", "feet")
SECTION_DEFAULTS: dict[str, dict[str, float]] = {
    "reward": {"forward": 1, "action": 0.05, "alive": 0},
    "fall": {"pitch": 1, "height": 0, "flip": 2, "ceiling": 0, "trunk": 0},
    "reset": {"position": 0.01, "velocity": 0},
    "noise": {"position": 0.001, "velocity": 0.1, "base_position": 0.005, "base_velocity": 0.02},
    "envelope": {"overtravel": 0.7, "speed": 100, "torque": 1, "seconds": 10},
}
"""The sections that contain only non-negative numbers, with the default of each key."""
PD_KEYS = ("kp", "kd", "reach")
FOLLOW_SCALAR_KEYS = ("height", "clearance", "cadence", "smoothness")
FOLLOW_OPTIONAL_KEYS = ("torque_cost", "clearance_cost", "history")
FOLLOW_RANGE_KEYS = ("forward", "left", "turn")
VARIATION_KEYS = (*TRAIT_KEYS, *DISTURBANCE_KEYS)
PACKAGE_PREFIXES = ("gymnasium:", "mbmrl_ros:")

SENSES_SPEC = Spec(str, "odometry", "", choices=("odometry", "imu"))
NUMBER_SPEC = Spec(float, 0, "", (-1e6, 1e6))
NON_NEGATIVE_SPEC = Spec(float, 0, "", (0, 1e6))
POSITIVE_SPEC = Spec(float, 0, "", (1e-4, 1e6))


def load_robot(name: str) -> Robot:
    """Loads a robot, given the name of a bundled one or the path of a YAML file.

    Raises:
        SettingError: If the file is missing or invalid.
    """
    path = get_resource_path("robot", name)
    values = read_yaml(path)
    try:
        robot = parse_robot(_merge_inherited_values(values), path.parent)
        return _cap_torque_limits(robot) if _is_model_override(values) else robot
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from None


def parse_robot(values: dict[str, Any], directory: Path = Path()) -> Robot:
    """Validates the contents of a robot file, and fills in the defaults.

    Args:
        values: The file's keys and values, after any `like` has been merged in.
        directory: The directory that a relative `mjcf` path is resolved against.

    Raises:
        SettingError: If a key is unknown or missing, or a value is invalid.
    """
    _parse_mapping("the description", values, ROBOT_FILE_KEYS, REQUIRED_KEYS)
    mjcf = str(values["mjcf"])
    if not mjcf.startswith(PACKAGE_PREFIXES):
        mjcf = str(resolve_uri(mjcf, directory).resolve())
    base = _parse_list("base", values.get("base", ()))
    feet = _parse_list("feet", values["feet"])
    if len(base) not in (0, 3):
        raise SettingError("base must list three joints: forward, up and pitch")
    if not feet:
        raise SettingError("feet must list the geoms that touch the floor")
    held = _parse_held_angles(values.get("held") or {})
    joints = _parse_torque_limits(values, mjcf, base, held)
    if shared_joints := sorted(held.keys() & joints):
        raise SettingError(f"{', '.join(shared_joints)} cannot be in both `joints` and `held`")
    senses = SENSES_SPEC.parse("senses", values.get("senses", SENSES_SPEC.default))
    if base and senses == "imu":
        raise SettingError("senses: imu is unsupported on a planar base")
    sections: dict[str, Any] = {
        section: _parse_section(section, values.get(section, {})) for section in SECTION_DEFAULTS
    }
    POSITIVE_SPEC.parse("fall.pitch", sections["fall"]["pitch"])
    stance = values.get("stance")
    lying = values.get("lying")
    pd = _parse_mapping("pd", values["pd"], PD_KEYS, PD_KEYS) if values.get("pd") else {}
    if pd and not stance:
        raise SettingError("a pd drive needs a stance, which is the centre of its target angles")
    base_height = values.get("base_height", 0) if base else 0
    robot = Robot(
        name=str(values["name"]),
        mjcf=mjcf,
        dt=POSITIVE_SPEC.parse("dt", values["dt"]),
        base=base,
        base_height=NON_NEGATIVE_SPEC.parse("base_height", base_height),
        joints=joints,
        feet=feet,
        senses=senses,
        stance=_parse_joint_values("stance", stance, joints, NUMBER_SPEC) if stance else {},
        lying=_parse_joint_values("lying", lying, joints, NUMBER_SPEC) if lying else {},
        held=held,
        pd={
            key: _parse_joint_values(f"pd.{key}", value, joints, POSITIVE_SPEC)
            for key, value in pd.items()
        },
        follow=_parse_follow(values["follow"], len(feet)) if values.get("follow") else {},
        plant=_parse_plant(values.get("plant") or {}, joints),
        variation=_parse_variation(values.get("variation", {})),
        **sections,
    )
    if message := find_speed_error(robot, {}):
        raise SettingError(f"plant: {message}")
    return robot


def _is_model_override(values: dict[str, Any]) -> bool:
    """Whether `values` replace the `mjcf` of a bundled robot without specifying torque limits."""
    is_same_robot = "like" in values and values.get("name", values["like"]) == values["like"]
    return is_same_robot and "mjcf" in values and not isinstance(values.get("joints"), dict)


def _cap_torque_limits(robot: Robot) -> Robot:
    """Sets each torque limit to the lower of the model's and the bundled checkpoint's."""
    from mbmrl_ros.robot.mjcf import read_torque_limits

    limits = robot.joints
    with suppress(SettingError):  # A model without limits keeps the inherited ones.
        limits = read_torque_limits(robot.mjcf, robot.base, tuple(robot.joints), robot.held)
    bundled_limits = load_robot(robot.name).joints
    joints = {name: min(limit, bundled_limits.get(name, limit)) for name, limit in limits.items()}
    return replace(robot, joints=joints)


def _merge_inherited_values(values: dict[str, Any]) -> dict[str, Any]:
    """Merges `values` over those of the bundled robot that `like` names, section by section."""
    if "like" not in values:
        return values
    robot_paths = list_resources("robot")
    parent_name = Spec(str, "", "", choices=tuple(robot_paths)).parse("like", values["like"])
    merged = read_yaml(robot_paths[parent_name])
    has_same_name = values.get("name", parent_name) == parent_name
    joints = values.get("joints")
    has_same_joints = not isinstance(joints, list | dict) or all(
        joint in joints for joint in merged.get("joints", ())
    )
    if not (has_same_name and has_same_joints):  # `plant` describes the parent's own motors.
        merged.pop("plant", None)
    for key, value in values.items():
        inherited = merged.get(key)
        if key != "joints" and isinstance(value, dict) and isinstance(inherited, dict):
            merged[key] = inherited | value
        else:
            merged[key] = value
    return merged


def _parse_held_angles(raw: object) -> dict[str, float]:
    if not isinstance(raw, Mapping):
        raise SettingError("held must map each joint to its angle")
    return {str(name): NUMBER_SPEC.parse(f"held.{name}", angle) for name, angle in raw.items()}


def _parse_torque_limits(
    values: dict[str, Any], mjcf: str, base: tuple[str, ...], held: dict[str, float]
) -> dict[str, float]:
    """Returns each actuated joint's torque limit in N·m, from `joints` or else from the model."""
    joints = values.get("joints")
    if joints is None or isinstance(joints, list):
        from mbmrl_ros.robot.mjcf import read_torque_limits

        joints = read_torque_limits(mjcf, base, _parse_list("joints", joints or ()), held)
    if not isinstance(joints, dict) or not joints:
        raise SettingError("joints must list the joints, or map each to its torque limit")
    if missing := [name for name, limit in joints.items() if limit == ""]:
        raise SettingError(f"joints lacks the torque limit (N·m) of {', '.join(missing)}")
    return {name: POSITIVE_SPEC.parse(name, limit) for name, limit in joints.items()}


def _parse_section(section: str, raw: object) -> dict[str, float]:
    """Parses a section of `SECTION_DEFAULTS`, and fills in its defaults."""
    defaults = SECTION_DEFAULTS[section]
    values = defaults | _parse_mapping(section, raw, defaults)
    return {key: NON_NEGATIVE_SPEC.parse(f"{section}.{key}", values[key]) for key in values}


def _parse_follow(raw: object, foot_count: int) -> dict[str, Any]:
    keys = (*FOLLOW_RANGE_KEYS, *FOLLOW_SCALAR_KEYS, "phases", *FOLLOW_OPTIONAL_KEYS)
    values = _parse_mapping("follow", raw, keys, ("forward", *FOLLOW_SCALAR_KEYS, "phases"))
    phases = _parse_list("follow.phases", values["phases"])
    if len(phases) != foot_count:
        raise SettingError(f"follow.phases must have a number for each of the {foot_count} feet")
    follow: dict[str, Any] = {}
    for key in FOLLOW_RANGE_KEYS:
        follow[key] = _parse_range(f"follow.{key}", values.get(key, (0, 0)), NUMBER_SPEC)
    for key in FOLLOW_SCALAR_KEYS:
        follow[key] = POSITIVE_SPEC.parse(f"follow.{key}", values[key])
    follow["phases"] = tuple(NON_NEGATIVE_SPEC.parse("follow.phases", phase) for phase in phases)
    for key in FOLLOW_OPTIONAL_KEYS:
        if key in values:
            follow[key] = NON_NEGATIVE_SPEC.parse(f"follow.{key}", values[key])
    return follow


def _parse_plant(raw: object, joints: Iterable[str]) -> dict[str, Any]:
    plant: dict[str, Any] = {}
    for name, value in _parse_mapping("plant", raw, PLANT_KEYS).items():
        fault_spec = ROBOT_FAULTS[name]
        spec = replace(fault_spec, bounds=(0, fault_spec.bounds[1]))
        if name in JOINT_FAULTS:
            plant[name] = _parse_joint_values(f"plant.{name}", value, joints, spec)
        else:
            plant[name] = spec.parse(f"plant.{name}", value)
    return plant


def _parse_variation(raw: object) -> dict[str, tuple[float, float]]:
    return {
        name: _parse_range(f"variation.{name}", bounds, ROBOT_FAULTS[name])
        for name, bounds in _parse_mapping("variation", raw, VARIATION_KEYS).items()
    }


def _parse_joint_values(
    key: str, raw: object, joints: Iterable[str], spec: Spec
) -> dict[str, float]:
    """Parses one value for all joints, or a mapping from names or globs. The last match applies."""
    patterns = raw if isinstance(raw, dict) else {"*": raw}
    values: dict[str, float] = {}
    for pattern, value in patterns.items():
        matches = [joint for joint in joints if joint == pattern or fnmatchcase(joint, pattern)]
        if not matches:
            raise make_unknown_name_error(f"joint in {key}", pattern, joints)
        values |= dict.fromkeys(matches, spec.parse(f"{key}.{pattern}", value))
    if missing := [joint for joint in joints if joint not in values]:
        raise SettingError(f"{key} lacks {', '.join(missing)}")
    return {joint: values[joint] for joint in joints}


def _parse_range(key: str, raw: object, spec: Spec) -> tuple[float, float]:
    """Parses `[minimum, maximum]`, which must contain the nominal value, `spec.default`."""
    bounds = [spec.parse(key, bound) for bound in _parse_list(key, raw)]
    if len(bounds) != 2 or not bounds[0] <= spec.default <= bounds[1]:
        raise SettingError(f"{key} must be [minimum, maximum], with {spec.default:g} in between")
    return bounds[0], bounds[1]


def _parse_list(key: str, raw: object) -> tuple[str, ...]:
    """Returns the items of a list as strings."""
    if not isinstance(raw, list | tuple):
        raise SettingError(f"{key} must be a list")
    return tuple(map(str, raw))


def _parse_mapping(
    section: str, raw: object, allowed_keys: Iterable[str], required_keys: Iterable[str] = ()
) -> dict[str, Any]:
    """Returns a mapping as a dictionary, after validating its keys."""
    if not isinstance(raw, Mapping):
        raise SettingError(f"{section} must hold 'name: value' pairs")
    for key in raw:
        if key not in allowed_keys:
            raise make_unknown_name_error("key", key, allowed_keys)
    if missing := [key for key in required_keys if raw.get(key, "") == ""]:
        raise SettingError(f"{section} lacks {', '.join(missing)}")
    return dict(raw)
