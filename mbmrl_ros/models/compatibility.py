"""Checks that a checkpoint's inputs and outputs mean the same on a robot as in training."""

from collections.abc import Iterator
from itertools import zip_longest

from mbmrl_ros.robot.description import Robot

TORQUE_LIMIT_TOLERANCE = 1e-5
"""Relative amount by which a torque limit may exceed the limit used in training."""
RELEASED_FOLLOW_VALUES: dict[str, set[object]] = {
    "height": {0.3, 0.335},
    "torque_cost": {None, 1.5},
    "clearance_cost": {None, 2.4},
    "history": {None, 0, 0.3},
}
"""The values that keys of `follow` have had in releases of the Go2, which `like` inherits.

They are compatible with one another, and the checkpoint's applies.
"""

type Comparison = tuple[str, object, object, str]
"""A property's label, its expected value, its actual value, and the fix if they differ."""


def find_mismatch(trained_robot: Robot, robot: Robot, task: str) -> str:
    """Finds the first incompatibility between a robot and a checkpoint.

    A lower torque limit is compatible: the controller then plans within it. So is another reach.

    Args:
        trained_robot: The robot description stored in the checkpoint.
        robot: The robot that the checkpoint is loaded for.
        task: Name of the checkpoint's task; empty if the checkpoint stores none.

    Returns:
        A message with the property, both values and the fix; empty if the robots are compatible.
    """
    for label, expected, actual, fix in _iterate_comparisons(trained_robot, robot, task):
        if expected != actual:
            return f"{label} {expected}, not {actual}; {fix}, or train a checkpoint for it"
    return ""


def _iterate_comparisons(trained_robot: Robot, robot: Robot, task: str) -> Iterator[Comparison]:
    """Yields the properties to compare. Each one assumes that all earlier ones match."""
    yield "robot", trained_robot.name, robot.name, "give this robot's own with checkpoint:="
    yield "dt", trained_robot.dt, robot.dt, f"set `dt: {trained_robot.dt}` in the robot file"

    fix = "change `base` in the robot file"
    yield "a base that is", _get_base_type(trained_robot), _get_base_type(robot), fix

    yield from _compare_joints(trained_robot, robot)

    fix = f"list `feet` in the robot file like [{', '.join(trained_robot.feet)}]"
    yield "a foot count of", len(trained_robot.feet), len(robot.feet), fix

    yield from _compare_drives(trained_robot, robot)

    if task not in ("", "run"):
        fix = "restore it in the robot file"
        for key in trained_robot.follow | robot.follow:
            values = (trained_robot.follow.get(key), robot.follow.get(key))
            if not set(values) <= RELEASED_FOLLOW_VALUES.get(key, set()):
                yield f"follow.{key}", *values, fix


def _compare_joints(trained_robot: Robot, robot: Robot) -> Iterator[Comparison]:
    """Yields each joint's name, then each torque limit that exceeds the trained one."""
    fix = f"list `joints` in the robot file as [{', '.join(trained_robot.joints)}]"
    name_pairs = zip_longest(trained_robot.joints, robot.joints, fillvalue="none")
    for index, (expected_name, actual_name) in enumerate(name_pairs):
        yield f"joint {index} being", expected_name, actual_name, fix

    for joint, trained_limit in trained_robot.joints.items():
        if robot.joints[joint] > trained_limit * (1 + TORQUE_LIMIT_TOLERANCE):
            fix = f"map {joint} to at most {trained_limit:g} under `joints` in the robot file"
            label = f"{joint} with a torque limit of"
            yield label, f"{trained_limit:g} N·m", f"{robot.joints[joint]:g} N·m", fix


def _compare_drives(trained_robot: Robot, robot: Robot) -> Iterator[Comparison]:
    """Yields the drive type, then each joint's PD parameters and stance angle for a PD drive."""
    fix = "change `pd` in the robot file"
    yield "the drive", _get_drive_type(trained_robot), _get_drive_type(robot), fix
    if not trained_robot.pd:
        return

    sections = {f"pd.{key}": (trained_robot.pd[key], robot.pd[key]) for key in ("kp", "kd")}
    sections["stance"] = (trained_robot.stance, robot.stance)
    for key, (expected_values, actual_values) in sections.items():
        for joint, expected in expected_values.items():
            fix = f"set it to {expected:g} in the robot file"
            yield f"the drive of {joint} with {key}", expected, actual_values[joint], fix


def _get_base_type(robot: Robot) -> str:
    return "planar" if robot.base else "floating"


def _get_drive_type(robot: Robot) -> str:
    return "pd" if robot.pd else "torque"
