"""The guard's check that a robot is overturned, before the controller may get it up."""

from collections.abc import Iterator

import numpy as np

from mbmrl_ros.config import topics
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.safety.command_limiter import CommandLimiter
from mbmrl_ros.safety.motion_generator import MotionGenerator, compute_foot_jacobians
from mbmrl_ros.safety.plausibility import GRAVITY
from mbmrl_ros.utils.errors import StateError

MAX_RIGHTING_SECONDS = 20.0
"""Time after which the guard stops a controller that has not got the robot up."""
MAX_UPRIGHT_TILT = 0.6
"""As a fraction of `fall.pitch`. The controller ends an attempt a little below it."""
LEG_SPEED = 1.2
"""Mean speed (rad/s) of the joint that moves furthest to the stance."""
MAX_LOAD_FRACTION = 0.4
"""Fraction of the robot's weight that the legs of an overturned robot may seem to carry."""


def is_upright(generator: MotionGenerator) -> bool:
    """Whether the tilt is low enough for the gait to take over."""
    return generator.tilt < MAX_UPRIGHT_TILT * generator.robot.fall["pitch"]


def verify_overturned(
    generator: MotionGenerator, kinematics: Kinematics, limiter: CommandLimiter
) -> Iterator[Setpoint]:
    """Moves the legs slowly to the stance, in which they must not carry the robot.

    Raises:
        StateError: They do while the IMU reports a fall, or a joint moves against its command.
    """
    robot = kinematics.robot
    yield from generator.engage_gains()
    yield from generator.move_to_pose(robot.stance_angles, LEG_SPEED)
    yield from generator.hold_pose()

    _, jacobians = compute_foot_jacobians(kinematics, generator.angles)
    foot_forces = limiter.last_torques @ np.linalg.pinv(jacobians, 0.1)
    # The median ignores a leg with a failed joint, whose commanded torque has no effect.
    load = -len(foot_forces) * np.median(foot_forces[:, 2])
    weight = GRAVITY * kinematics.model.body_subtreemass[kinematics.trunk]
    if generator.tilt > robot.fall["pitch"] and load > MAX_LOAD_FRACTION * weight:
        yield from generator.lie_down()
        raise StateError(
            f"{topics.IMU} gives a tilt of {generator.tilt:.2f} rad, but the legs carry the robot; "
            "is the sensor upside down, or wxyz taken for xyzw?"
        )
