"""Torque-controlled motors."""

import numpy as np

from mbmrl_ros.robot.drives.base import Drive, Setpoint
from mbmrl_ros.utils.arrays import Array


class TorqueDrive(Drive):
    """A drive whose action is each torque as a fraction of its limit."""

    STRENGTH_RANGE = (-1.5, 1.5)

    def to_setpoint(self, action: np.ndarray) -> Setpoint:
        return Setpoint.from_effort(action * self.limits)

    def to_action(self, setpoint: Setpoint) -> np.ndarray:
        return setpoint.effort / self.limits

    def compute_torques(self, action: Array, angles: Array, rates: Array) -> Array:
        return action

    def clip_action(
        self, action: Array, angles: Array, rates: Array, low: Array, high: Array
    ) -> Array:
        return action.clip(low, high)

    def scale_action(self, action: Array, fraction: float) -> Array:
        return fraction * action

    def shift_action(self, action: Array, offset: Array) -> Array:
        return action

    def compute_model_inputs(self, torques: Array, strength: Array) -> list[Array]:
        return [torques]
