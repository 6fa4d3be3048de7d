"""Endless stairs and bumps, and the penetration of spheres into them."""

from typing import NamedTuple

import numpy as np

from mbmrl_ros.sim.batched.spatial import dot
from mbmrl_ros.utils.arrays import Array, concatenate

FLIGHT_STEP_COUNT = 5
LANDING_TREAD_COUNT = 5
"""It is odd, so that a landing has a central tread."""
HALF_PERIOD = FLIGHT_STEP_COUNT + LANDING_TREAD_COUNT - 1
"""Treads between the centres of two consecutive landings."""
BUMP_WAVENUMBER = 19.0
"""In rad/m."""


class Ground(NamedTuple):
    """Flights of stairs along the x axis that alternately rise and fall, with landings in between.

    Tread 0 starts at x = 0, and is the centre of a landing at height 0. Each field is (robots, 1).

    Attributes:
        step_height: In m. The flights next to tread 0 rise if it is positive.
        step_depth: In m.
        bump_height: Peak-to-peak height of the sinusoidal bumps on the treads, in m.
    """

    step_height: Array
    step_depth: Array
    bump_height: Array

    def compute_heights(self, x: Array, y: Array) -> Array:
        """Returns the height in m at each position. All three are (robots, points)."""
        return self._compute_tread_heights(x // self.step_depth) + self._compute_bumps(x, y)

    def find_edge(self, x: Array) -> tuple[Array, Array, Array]:
        """Returns the x of the boundary between treads nearest to `x`, and both treads' heights."""
        index = np.floor(x / self.step_depth + 0.5)
        heights = (self._compute_tread_heights(index + offset) for offset in (-1, 0))
        return index * self.step_depth, next(heights), next(heights)

    def find_nearest_point(self, start: Array, end: Array) -> Array:
        """Returns the point (robots, 3) between `start` and `end` nearest to a step's edge."""
        edge_x, left, right = self.find_edge((start[..., :1] + end[..., :1]) / 2)
        offset = concatenate([edge_x, np.maximum(left, right)]) - start[..., ::2]
        axis = end - start
        fraction = dot(offset, axis[..., ::2]) / (dot(axis[..., ::2], axis[..., ::2]) + 1e-9)
        return start + fraction.clip(0, 1) * axis

    def compute_penetration(self, centre: Array, radius: float) -> Array:
        """Returns the vector (robots, 3) in m that would move a sphere out of the ground.

        The ground near the sphere is the union of the lower tread's plane and the upper tread.
        """
        x = centre[..., :1]
        z = centre[..., 2:] - self._compute_bumps(x, centre[..., 1:2])
        edge_x, left, right = self.find_edge(x)
        plane_depth = (np.minimum(left, right) + radius - z).clip(0)

        # The position relative to the upper tread's edge: away from its riser, and upward.
        direction = np.sign(left - right)
        offset = concatenate([direction * (x - edge_x), z - np.maximum(left, right)])
        outside = offset.clip(0)
        outside_distance = dot(outside, outside) ** 0.5
        is_nearer_to_riser = offset[..., :1] > offset[..., 1:]
        inside_normal = concatenate([is_nearer_to_riser, 1 - is_nearer_to_riser])
        normal = np.where(outside_distance > 0, outside / (outside_distance + 1e-9), inside_normal)
        distance = outside_distance + offset.max(-1, keepdims=True).clip(max=0)
        step_vector = normal * (direction * direction * (radius - distance).clip(0))
        upward = plane_depth + step_vector[..., 1:]
        return concatenate([direction * step_vector[..., :1], 0 * x, upward])

    def _compute_tread_heights(self, index: Array) -> Array:
        period = 2 * HALF_PERIOD
        distance = abs(index - period * np.floor(index / period + 0.5))
        return self.step_height * (distance - LANDING_TREAD_COUNT // 2).clip(0, FLIGHT_STEP_COUNT)

    def _compute_bumps(self, x: Array, y: Array) -> Array:
        return self.bump_height / 2 * np.sin(BUMP_WAVENUMBER * x) * np.sin(BUMP_WAVENUMBER * y)
