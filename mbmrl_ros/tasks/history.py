"""A short-term memory of the robot's states, from which a policy infers contacts and loads."""

import math

import numpy as np

from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.state import Motion, State
from mbmrl_ros.utils.arrays import Array, ArrayContainer, as_float32, concatenate

FAST_FRACTION = 1 / 8
"""The time constant of the fast averages, as a fraction of `follow.history`."""
RATE_SCALE = 4.0
"""Normalization scale (rad/s) of the joint rates."""
ANGLE_SCALE = 0.25
"""Normalization scale (rad) of the joint angles and the tilts."""
TORQUE_SCALE = 0.2
"""Normalization scale of the torques, as a fraction of their limits."""


class StateHistory(ArrayContainer):
    """Exponential moving averages of the state. All are 0 for a robot at rest in its stance.

    The fast ones show an impact, such as a foot's with a step. The slow ones cover a stride.

    Attributes:
        size: The number of averages.
    """

    def __init__(self, robot: Robot) -> None:
        body = robot.body
        joint_count = len(robot.joints)
        self._body = body
        self._drive = robot.drive
        self._stance_angles = as_float32(robot.stance_angles)
        counts = (
            body.size + 2 * joint_count,
            body.TRAVEL_SIZE + len(body.TILT_AXES) + 2 * joint_count,
        )
        time_constants = (FAST_FRACTION * robot.follow["history"], robot.follow["history"])
        gains = [-math.expm1(-robot.dt / time_constant) for time_constant in time_constants]
        self._gains = as_float32(np.repeat(gains, counts))
        self.size = len(self._gains)

    def filter_state(self, averages: Array, state: State | Motion) -> Array:
        """Returns `averages` (..., size) after one step in `state`."""
        body = self._body
        angles = state.positions[..., body.joints]
        rates = state.velocities[..., body.joints]
        torques = self._drive.compute_torques(state.action, angles, rates) / TORQUE_SCALE
        fast_values = [state.velocities[..., : body.size], rates / RATE_SCALE, torques]
        slow_values = [
            state.velocities[..., body.travel],
            (state.positions[..., body.tilts] + state.lean) / ANGLE_SCALE,
            (angles - self._stance_angles) / ANGLE_SCALE,
            torques,
        ]
        return averages + self._gains * (concatenate(fast_values + slow_values) - averages)
