"""A floating base, with six degrees of freedom."""

import math

import numpy as np

from mbmrl_ros.robot.bases.base import Base, Spatial
from mbmrl_ros.utils.arrays import Array, library

MIN_PITCH_COSINE = 0.2
"""Keeps the Euler rates finite near gimbal lock, which a robot reaches only long after a fall."""


class FloatingBase(Base):
    """A base that moves freely in three dimensions.

    The measured pose is the position and the quaternion (w, x, y, z). The measured twist is the
    linear and the angular velocity in the base frame. The centred coordinates are x, y, yaw, z,
    roll and pitch.
    """

    POSE_SIZE = 7
    TRAVEL_SIZE = 3
    TILT_AXES = (0, 1)
    TRANSLATION_INDICES = (0, 1, 3)
    HEADING_INDEX = 2

    def compute_tilt(self, positions: Array) -> Array:
        xp = library(positions)
        # The factor keeps the argument below 1, where the derivative of arccos is infinite.
        return xp.arccos(0.99999 * xp.cos(positions[..., 4]) * xp.cos(positions[..., 5]))

    def compute_world_forward(self, positions: Array) -> Array:
        xp = library(positions)
        yaw = positions[..., 2]
        return xp.stack([xp.cos(yaw), -xp.sin(yaw), 0 * yaw], -1)

    def to_centred(
        self, pose: np.ndarray, twist: np.ndarray, slope_tilt: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        roll, pitch, yaw = quaternion_to_euler(pose[3:])
        if slope_tilt is not None:
            roll -= float(slope_tilt[0])
            pitch -= float(slope_tilt[1])
        forward, left, up = _compute_tilt_rotation(roll, pitch) @ twist[:3]
        omega_x, omega_y, omega_z = twist[3:].tolist()
        sin_roll = math.sin(roll)
        cos_roll = math.cos(roll)
        cos_pitch = max(math.cos(pitch), MIN_PITCH_COSINE)
        yaw_rate = (omega_y * sin_roll + omega_z * cos_roll) / cos_pitch
        roll_rate = omega_x + yaw_rate * math.sin(pitch)
        pitch_rate = omega_y * cos_roll - omega_z * sin_roll
        return (
            np.array([pose[0], pose[1], yaw, pose[2], roll, pitch]),
            np.array([forward, left, yaw_rate, up, roll_rate, pitch_rate]),
        )

    def to_measured(
        self, positions: np.ndarray, velocities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        x, y, yaw, z, roll, pitch = positions[:6].tolist()
        forward, left, yaw_rate, up, roll_rate, pitch_rate = velocities[:6].tolist()
        level_to_base = _compute_tilt_rotation(roll, pitch).T
        linear = level_to_base @ (forward, left, up)
        angular = level_to_base @ (0, pitch_rate, yaw_rate)
        angular[0] += roll_rate
        pose = np.array([x, y, z, *euler_to_quaternion(roll, pitch, yaw)])
        return pose, np.concatenate([linear, angular])

    def to_spatial(self, pose: np.ndarray, twist: np.ndarray) -> Spatial:
        return Spatial(pose[:3], pose[3:], twist[:3], twist[3:])

    def from_spatial(self, spatial: Spatial) -> tuple[np.ndarray, np.ndarray]:
        return np.concatenate(spatial[:2]), np.concatenate(spatial[2:])

    def compute_level_rotation(self, positions: np.ndarray) -> np.ndarray:
        sin_yaw = math.sin(positions[2])
        cos_yaw = math.cos(positions[2])
        return np.array([[cos_yaw, sin_yaw, 0], [-sin_yaw, cos_yaw, 0], [0, 0, 1]])


def quaternion_to_euler(quaternion: np.ndarray) -> tuple[float, float, float]:
    """Returns roll, pitch and yaw in rad, for a `quaternion` (w, x, y, z) of any length."""
    w, x, y, z = quaternion.tolist()
    # The y and z components of the world's z axis in the base frame.
    up_y = 2 * (w * x + y * z)
    up_z = w * w - x * x - y * y + z * z
    return (
        math.atan2(up_y, up_z),
        math.atan2(2 * (w * y - x * z), math.hypot(up_y, up_z)),
        math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z),
    )


def euler_to_quaternion(roll: float, pitch: float, yaw: float) -> tuple[float, ...]:
    """Returns the unit quaternion (w, x, y, z) for Euler angles in rad."""
    sin_r = math.sin(roll / 2)
    cos_r = math.cos(roll / 2)
    sin_p = math.sin(pitch / 2)
    cos_p = math.cos(pitch / 2)
    sin_y = math.sin(yaw / 2)
    cos_y = math.cos(yaw / 2)
    return (
        cos_r * cos_p * cos_y + sin_r * sin_p * sin_y,
        sin_r * cos_p * cos_y - cos_r * sin_p * sin_y,
        cos_r * sin_p * cos_y + sin_r * cos_p * sin_y,
        cos_r * cos_p * sin_y - sin_r * sin_p * cos_y,
    )


def _compute_tilt_rotation(roll: float, pitch: float) -> np.ndarray:
    """Returns the rotation (3, 3) from the base frame to the level frame."""
    sin_roll = math.sin(roll)
    cos_roll = math.cos(roll)
    sin_pitch = math.sin(pitch)
    cos_pitch = math.cos(pitch)
    return np.array(
        [
            [cos_pitch, sin_pitch * sin_roll, sin_pitch * cos_roll],
            [0, cos_roll, -sin_roll],
            [-sin_pitch, cos_pitch * sin_roll, cos_pitch * cos_roll],
        ]
    )
