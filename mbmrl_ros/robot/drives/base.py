"""The interface of a drive, which maps actions to motor setpoints and torques."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar, NamedTuple

import numpy as np

from mbmrl_ros.utils.arrays import Array, ArrayContainer
from mbmrl_ros.utils.errors import SimulationError


class Setpoint(NamedTuple):
    """A motor command, which stays active until the next one arrives.

    Attributes:
        effort: (joints,) feedforward torques, in N·m.
        position: (joints,) target angles, in rad.
        kp: (joints,) proportional gains, in N·m/rad.
        kd: (joints,) derivative gains, in N·m·s/rad.
    """

    effort: np.ndarray
    position: np.ndarray
    kp: np.ndarray
    kd: np.ndarray

    @staticmethod
    def from_effort(effort: np.ndarray) -> "Setpoint":
        """Returns a setpoint with the torques `effort` (joints,) in N·m, and zero gains."""
        zeros = np.zeros(len(effort))
        return Setpoint(effort, zeros, zeros, zeros)

    def validate_values(self, joints: Collection[str]) -> None:
        """Raises SimulationError, naming the field and the joint, unless all values are finite."""
        if np.isfinite(np.concatenate(self)).all():
            return
        for field, values in self._asdict().items():
            for joint, value in zip(joints, values, strict=True):
                if not np.isfinite(value):
                    raise SimulationError(
                        f"the setpoint's {field} for {joint} is {value}; it must be finite"
                    )

    def compute_torques(self, angles: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """Returns the unclipped torques (joints,) in N·m, at `angles` (rad) and `rates` (rad/s)."""
        return self.effort + self.kp * (self.position - angles) - self.kd * rates


class Drive(ArrayContainer, ABC):
    """Maps actions to motor setpoints and torques.

    Array arguments have the shape (..., joints). An `action` is in [-1, 1], `angles` are in rad,
    `rates` are in rad/s, and torques are fractions of `limits`.

    Attributes:
        limits: (joints,) torque limits, in N·m.
    """

    STRENGTH_RANGE: ClassVar[tuple[float, float]]
    """The range of motor strengths that the controller can compensate for."""

    def __init__(self, limits: np.ndarray) -> None:
        self.limits = limits

    @abstractmethod
    def to_setpoint(self, action: np.ndarray) -> Setpoint:
        """Converts `action` (joints,) to a motor command."""

    @abstractmethod
    def to_action(self, setpoint: Setpoint) -> np.ndarray:
        """Converts `setpoint` to an action (joints,). The inverse of `to_setpoint`."""

    @abstractmethod
    def compute_torques(self, action: Array, angles: Array, rates: Array) -> Array:
        """Returns the torques that fault-free motors apply at the start of a step."""

    @abstractmethod
    def clip_action(
        self, action: Array, angles: Array, rates: Array, low: Array, high: Array
    ) -> Array:
        """Returns the action nearest to `action` whose torques are within [`low`, `high`]."""

    @abstractmethod
    def scale_action(self, action: Array, fraction: float) -> Array:
        """Returns the equivalent of `action` when the torque limits are scaled by `fraction`."""

    @abstractmethod
    def shift_action(self, action: Array, offset: Array) -> Array:
        """Returns the equivalent of `action` for encoders that read `offset` rad too high."""

    @abstractmethod
    def compute_model_inputs(self, torques: Array, strength: Array) -> list[Array]:
        """Returns the dynamics model's motor inputs, from the torques and the motor strengths."""
