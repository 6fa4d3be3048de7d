"""Scenario files, whose joint placeholders make one file suit any robot."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from mbmrl_ros.config.groups import Simulation
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.utils.errors import SettingError
from mbmrl_ros.utils.files import get_resource_path, read_yaml

PLACEHOLDER_PATTERN = re.compile(r"\$joint(?:\+([1-9]\d{0,3}))?\b")
"""`$joint` is the scenario's joint, and `$joint+N` the Nth other joint after it, cyclically."""
DEFAULT_JOINT_KEY = "default_joint"
"""Names the scenario's joint, if the robot has it and the setting `joint` has its default."""


class Scenario(NamedTuple):
    """A scenario file, with its placeholders replaced.

    Attributes:
        path: The file.
        joint: The joint that `$joint` stands for; None if the file has no placeholder.
        entries: The unparsed faults by step.
    """

    path: Path
    joint: str | None
    entries: dict[str, Any]


def read_scenario(settings: Simulation, robot: Robot) -> Scenario:
    """Reads the file that `settings.scenario` names, for `robot` and `settings.joint`."""
    path = get_resource_path("scenario", settings.scenario)
    entries = read_yaml(path)
    default_joint = entries.pop(DEFAULT_JOINT_KEY, "")
    if not isinstance(default_joint, str):
        raise SettingError(f"{path}: {DEFAULT_JOINT_KEY} takes one name, not {default_joint}")
    if settings.joint == Simulation.joint and default_joint in robot.joints:
        joint = default_joint
    else:
        joint = robot.resolve_joint_name(settings.joint)
    joints = list(robot.joints)
    index = joints.index(joint)
    other_joints = joints[index + 1 :] + joints[:index] or joints

    def get_joint(match: re.Match[str]) -> str:
        return other_joints[(int(match[1]) - 1) % len(other_joints)] if match[1] else joint

    def replace_placeholders(faults: Any) -> Any:
        if isinstance(faults, dict):
            return {replace_placeholders(name): value for name, value in faults.items()}
        return PLACEHOLDER_PATTERN.sub(get_joint, str(faults))

    resolved_entries = {step: replace_placeholders(faults) for step, faults in entries.items()}
    return Scenario(path, joint if resolved_entries != entries else None, resolved_entries)
