"""The interface of a base: the unactuated part of the robot."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from mbmrl_ros.utils.arrays import Array


class Spatial(NamedTuple):
    """The three-dimensional pose and twist of a base, as in nav_msgs/Odometry.

    Attributes:
        position: (3,) in the world frame, in m.
        orientation: (4,) quaternion: w, x, y, z.
        linear: (3,) linear velocity in the base frame, in m/s.
        angular: (3,) angular velocity in the base frame, in rad/s.
    """

    position: np.ndarray
    orientation: np.ndarray
    linear: np.ndarray
    angular: np.ndarray


class Base(ABC):
    """Converts between the measured and the centred coordinates of a base.

    The centred coordinates are the *travel* coordinates (forward, left and yaw; only forward for a
    planar base), then the height, then the tilts. The dynamics do not depend on the travel
    positions. The travel velocities are in the *level frame*, which is horizontal and follows the
    base's yaw, as those of `cmd_vel` are. Units are m, rad, m/s and rad/s.

    A `positions` or `velocities` argument is centred, and may have joint coordinates appended.

    Attributes:
        rest_height: The base's height when its height coordinate is 0, in m.
        size: Number of centred coordinates, which is also the length of a measured twist.
        travel: Slice of the travel coordinates.
        translation_indices: `TRANSLATION_INDICES` without the axes that the base does not have.
        rotation_indices: Indices of the yaw, if there is one, and of the tilts.
        height_index: Index of the height coordinate.
        tilts: Slice of the tilt coordinates.
        joints: Slice of the joint coordinates, which follow the base's.
    """

    POSE_SIZE: ClassVar[int]
    """Length of a measured pose."""
    TRAVEL_SIZE: ClassVar[int]
    """Number of travel coordinates."""
    TILT_AXES: ClassVar[tuple[int, ...]]
    """Rotation axis of each tilt coordinate (0 is x, 1 is y), innermost first."""
    TRANSLATION_INDICES: ClassVar[tuple[int | None, ...]]
    """Indices of the forward, the left and the vertical coordinate; None for a missing one."""
    HEADING_INDEX: ClassVar[int | None]
    """Index of the yaw coordinate, if there is one."""

    def __init__(self, rest_height: float) -> None:
        self.rest_height = rest_height
        self.size = self.TRAVEL_SIZE + 1 + len(self.TILT_AXES)
        self.travel = slice(self.TRAVEL_SIZE)
        self.translation_indices = [
            index for index in self.TRANSLATION_INDICES if index is not None
        ]
        self.rotation_indices = sorted({*range(self.size)} - {*self.translation_indices})
        self.height_index = self.TRAVEL_SIZE
        self.tilts = slice(self.TRAVEL_SIZE + 1, self.size)
        self.joints = slice(self.size, None)

    def get_height(self, positions: Array) -> Array:
        """Returns the height (...,) above the floor in m, from `positions` (..., coordinates)."""
        return positions[..., self.height_index] + self.rest_height

    @abstractmethod
    def compute_tilt(self, positions: Array) -> Array:
        """Returns the angle (...,) from upright in rad, from `positions` (..., coordinates)."""

    @abstractmethod
    def compute_world_forward(self, positions: Array) -> Array:
        """Returns the world's x axis (..., TRAVEL_SIZE) in the level frame of `positions`."""

    @abstractmethod
    def to_centred(
        self, pose: np.ndarray, twist: np.ndarray, slope_tilt: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Converts measured coordinates to centred ones.

        Args:
            pose: (POSE_SIZE,) measured pose.
            twist: (size,) measured twist.
            slope_tilt: (tilts,) angles to subtract from the tilts, in rad. See `State.lean`.

        Returns:
            The positions (size,) and the velocities (size,).
        """

    @abstractmethod
    def to_measured(
        self, positions: np.ndarray, velocities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Converts centred coordinates to a measured pose (POSE_SIZE,) and twist (size,)."""

    @abstractmethod
    def to_spatial(self, pose: np.ndarray, twist: np.ndarray) -> Spatial:
        """Converts a measured `pose` (POSE_SIZE,) and `twist` (size,) to three dimensions."""

    @abstractmethod
    def from_spatial(self, spatial: Spatial) -> tuple[np.ndarray, np.ndarray]:
        """Converts `spatial` to a measured pose (POSE_SIZE,) and twist (size,)."""

    @abstractmethod
    def compute_level_rotation(self, positions: np.ndarray) -> np.ndarray:
        """Returns the rotation (TRAVEL_SIZE, TRAVEL_SIZE) from the world to the level frame."""
