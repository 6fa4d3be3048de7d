"""A planar base, with three degrees of freedom."""

import math

import numpy as np

from mbmrl_ros.robot.bases.base import Base, Spatial
from mbmrl_ros.utils.arrays import Array, library


class PlanarBase(Base):
    """A base that translates along x and z, and pitches.

    Its measured and centred coordinates are identical: x, z and pitch, in the world frame.
    """

    POSE_SIZE = 3
    TRAVEL_SIZE = 1
    TILT_AXES = (1,)
    TRANSLATION_INDICES = (0, None, 1)
    HEADING_INDEX = None

    def compute_tilt(self, positions: Array) -> Array:
        return abs(positions[..., 2])

    def compute_world_forward(self, positions: Array) -> Array:
        return library(positions).ones_like(positions[..., :1])

    def to_centred(
        self, pose: np.ndarray, twist: np.ndarray, slope_tilt: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return pose, twist

    def to_measured(
        self, positions: np.ndarray, velocities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return positions[:3], velocities[:3]

    def to_spatial(self, pose: np.ndarray, twist: np.ndarray) -> Spatial:
        x, z, pitch = pose
        forward, up, pitch_rate = twist
        sin = math.sin(pitch)
        cos = math.cos(pitch)
        return Spatial(
            np.array([x, 0, z + self.rest_height]),
            np.array([math.cos(pitch / 2), 0, math.sin(pitch / 2), 0]),
            np.array([cos * forward - sin * up, 0, sin * forward + cos * up]),
            np.array([0, pitch_rate, 0]),
        )

    def from_spatial(self, spatial: Spatial) -> tuple[np.ndarray, np.ndarray]:
        w, x, y, z = spatial.orientation
        linear_x, _, linear_z = spatial.linear
        pitch = math.atan2(2 * (w * y - x * z), w * w - x * x - y * y + z * z)
        sin = math.sin(pitch)
        cos = math.cos(pitch)
        forward = cos * linear_x + sin * linear_z
        up = cos * linear_z - sin * linear_x
        return (
            np.array([spatial.position[0], spatial.position[2] - self.rest_height, pitch]),
            np.array([forward, up, spatial.angular[1]]),
        )

    def compute_level_rotation(self, positions: np.ndarray) -> np.ndarray:
        return np.ones((1, 1))
