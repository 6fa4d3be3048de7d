"""Integral action on the velocity command, which removes the gait's steady-state error."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class IntegratorConfig:
    """Tuning constants of `VelocityIntegrator`. Velocities are in m/s and rad/s.

    Attributes:
        time_constant: Time (s) in which a constant error is added to the command.
        max_error: Bound on each error, so that an acceleration or a push winds it up little.
        max_correction: Bound on the norm of the correction.
        max_relative_correction: The same as a fraction of the command's norm. So the correction is
            zero at a zero command, and never reverses the motion.
    """

    time_constant: float = 0.5
    max_error: float = 0.2
    max_correction: float = 0.2
    max_relative_correction: float = 0.4


CONFIG = IntegratorConfig()


class VelocityIntegrator:
    """Corrects a planar velocity command by the integral of its tracking error.

    The horizon is too short for the planner to see a small constant error, and the policy has one
    on each robot that differs from the model.

    Args:
        ranges: (2, directions) minimum and maximum of a command.
        dt: The control period, in s.
    """

    def __init__(self, ranges: np.ndarray, dt: float) -> None:
        self._ranges = ranges
        self._gain = dt / CONFIG.time_constant
        self._correction = np.zeros(ranges.shape[1])

    def correct_command(self, command: np.ndarray) -> np.ndarray:
        """Returns the corrected `command` (directions,), within the ranges."""
        norm = math.hypot(*self._correction)  # Unlike `np.linalg.norm`, it does not underflow.
        relative_limit = CONFIG.max_relative_correction * float(np.linalg.norm(command))
        limit = min(CONFIG.max_correction, relative_limit)
        if norm > limit:
            self._correction *= limit / norm
        return np.asarray((command + self._correction).clip(*self._ranges))

    def integrate_error(self, error: np.ndarray) -> None:
        """Adds one step's `error` (directions,): the command minus the estimated velocity."""
        if np.isfinite(error).all():
            self._correction += self._gain * error.clip(-CONFIG.max_error, CONFIG.max_error)
