"""Torque limits, which the guard enforces and the planner respects."""

import math
from typing import NamedTuple

from mbmrl_ros.utils.arrays import Array


class TorqueLimits(NamedTuple):
    """Magnitude and rate limits. All torques are fractions of each joint's torque limit.

    Attributes:
        magnitude: Largest absolute torque.
        max_change: Largest change of torque from one step to the next.
    """

    magnitude: float = 1.0
    max_change: float = math.inf

    def compute_bounds(self, previous_torques: Array) -> tuple[Array, Array]:
        """Returns the lower and upper bound on the torques after `previous_torques` (..., joints).

        If the two limits conflict, `magnitude` takes precedence.
        """
        low, high = (previous_torques + change for change in (-self.max_change, self.max_change))
        return low.clip(-self.magnitude, self.magnitude), high.clip(-self.magnitude, self.magnitude)

    def clip(self, torques: Array, previous_torques: Array) -> Array:
        """Clips `torques` (..., joints) to the bounds of `compute_bounds`."""
        return torques.clip(*self.compute_bounds(previous_torques))
