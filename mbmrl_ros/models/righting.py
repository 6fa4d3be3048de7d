"""Inputs and outputs of the self-righting policy, which gets a fallen robot back on its feet.

Euler angles are singular on a robot's side, and the dynamics model does not cover a fallen robot.
So this policy reads the sensors directly, and infers a faulty joint from their moving averages.
"""

import math
from typing import NamedTuple

import numpy as np

from mbmrl_ros.robot.description import Robot
from mbmrl_ros.utils.arrays import Array, as_float32, concatenate

TORQUE_LIMIT = 0.8
"""Largest commanded torque, as a fraction of each joint's limit. It is the guard's default."""
TIME_CONSTANT = 0.25
"""Of the moving averages, in s."""
RATE_SCALE = 5.0
"""Normalization scale (rad/s) of the joint rates and the base's angular velocity."""
ANGLE_SCALE = 0.6
"""Normalization scale (rad) of the joint angles."""
TORQUE_SCALE = 0.4
"""Normalization scale of the torques, as a fraction of their limits."""


class SensorReading(NamedTuple):
    """What an IMU and the encoders measure.

    Attributes:
        up: (..., 3) the unit vector opposite to gravity, in the base frame.
        angular_velocity: (..., 3) in rad/s, in the base frame.
        angles: (..., joints) in rad.
        rates: (..., joints) in rad/s.
    """

    up: Array
    angular_velocity: Array
    angles: Array
    rates: Array


class RightingEncoder:
    """Encodes readings for the self-righting policy of a robot with a floating base and a PD drive.

    Attributes:
        average_count: The number of moving averages, which are 0 when an attempt starts.
        input_count: The number of the policy's inputs.
    """

    def __init__(self, robot: Robot) -> None:
        joint_count = len(robot.joints)
        self._drive = robot.drive
        self._stance_angles = as_float32(robot.stance_angles)
        self._gain = -math.expm1(-robot.dt / TIME_CONSTANT)
        self.average_count = 3 + 2 * joint_count
        self.input_count = 2 * self.average_count + 3 + 2 * joint_count

    def compute_inputs(
        self, reading: SensorReading, action: Array, averages: Array
    ) -> tuple[Array, Array]:
        """Returns the policy's inputs (..., input_count), and `averages` updated with `reading`.

        `action` (..., joints) is the one that led to `reading`.
        """
        torques = self._drive.compute_torques(action, reading.angles, reading.rates)
        angles = (reading.angles - self._stance_angles) / ANGLE_SCALE
        values = concatenate([2 * reading.up, angles, torques / TORQUE_SCALE])
        averages = averages + self._gain * (values - averages)
        rates = concatenate([2 * reading.angular_velocity, reading.rates]) / RATE_SCALE
        return concatenate([values, averages, rates, 2 * action]), averages

    def limit_action(self, action: Array, reading: SensorReading) -> Array:
        """Returns the action nearest to `action` whose torques are within `TORQUE_LIMIT`."""
        clipped = np.clip(action, -1, 1)
        limit = TORQUE_LIMIT
        return self._drive.clip_action(clipped, reading.angles, reading.rates, -limit, limit)
