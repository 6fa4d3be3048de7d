"""Position-controlled motors, with a PD loop in their firmware."""

import numpy as np

from mbmrl_ros.robot.drives.base import Drive, Setpoint
from mbmrl_ros.utils.arrays import Array, as_float32

TORQUE_INPUT_SCALE = 4.0
"""Scales a gait's torques, a small fraction of the limits, to the other model inputs' magnitude."""


class PdDrive(Drive):
    """A drive whose target angles are `centre + reach * action`.

    Args:
        limits: (joints,) torque limits, in N·m.
        centre: (joints,) target angles at a zero action, in rad.
        reach: (joints,) maximum displacement of each target from `centre`, in rad.
        kp: (joints,) proportional gains, in N·m/rad.
        kd: (joints,) derivative gains, in N·m·s/rad.
    """

    STRENGTH_RANGE = (0.0, 1.0)

    def __init__(
        self,
        limits: np.ndarray,
        centre: np.ndarray,
        reach: np.ndarray,
        kp: np.ndarray,
        kd: np.ndarray,
    ) -> None:
        super().__init__(limits)
        self.centre = centre
        self.reach = as_float32(reach)
        self.kp = kp
        self.kd = kd
        # The coefficients of the PD law, for torques as fractions of the limits.
        self._action_gain = as_float32(kp * reach / limits)
        self._angle_gain = as_float32(kp / limits)
        self._rate_gain = as_float32(kd / limits)
        self._torque_bias = as_float32(kp * centre / limits)

    def to_setpoint(self, action: np.ndarray) -> Setpoint:
        return Setpoint(0 * self.limits, self.centre + self.reach * action, self.kp, self.kd)

    def to_action(self, setpoint: Setpoint) -> np.ndarray:
        return (setpoint.position + setpoint.effort / self.kp - self.centre) / self.reach

    def compute_torques(self, action: Array, angles: Array, rates: Array) -> Array:
        torques = self._action_gain * action + self._compute_feedback(angles, rates)
        return torques.clip(-1, 1)

    def clip_action(
        self, action: Array, angles: Array, rates: Array, low: Array, high: Array
    ) -> Array:
        feedback = self._compute_feedback(angles, rates)
        torques = (self._action_gain * action + feedback).clip(low, high)
        return (torques - feedback) / self._action_gain

    def scale_action(self, action: Array, fraction: float) -> Array:
        return action

    def shift_action(self, action: Array, offset: Array) -> Array:
        return action + offset / self.reach

    def compute_model_inputs(self, torques: Array, strength: Array) -> list[Array]:
        """Includes the strength, since a weak motor also has lower PD gains during the step."""
        return [TORQUE_INPUT_SCALE * torques, 1 - strength]

    def _compute_feedback(self, angles: Array, rates: Array) -> Array:
        """Returns the torques at a zero action."""
        return self._torque_bias - self._angle_gain * angles - self._rate_gain * rates
