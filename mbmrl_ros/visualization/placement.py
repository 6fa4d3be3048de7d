"""Places a robot on its terrain for a live view, since no measured state has a world height."""

import math

import numpy as np

from mbmrl_ros.robot.description import EPISODE_GAP_NS, NANOSECONDS
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.stairs import Stairs, add_stairs_height
from mbmrl_ros.visualization.renderer import move_to_floor

HEIGHT_TIME_CONSTANT = 0.15
"""Time constant (s) with which an estimated height is corrected until the robot touches ground."""
MAX_CLEARANCE = 0.03
"""Height (m) above the ground beyond which an estimate is corrected at once, as after a fall."""


class TerrainPlacer:
    """Converts the heights of consecutive measured states to the world frame."""

    def __init__(self, kinematics: Kinematics) -> None:
        self._kinematics = kinematics
        self._height_index = 1 if kinematics.robot.base else 2
        self._stamp: int | None = None
        self._ground_height = math.inf
        self._height_offset = 0.0

    def place_state(self, stamp: int, state: np.ndarray, stairs: Stairs | None) -> np.ndarray:
        """Returns `state` with its height in the world frame.

        Args:
            stamp: The state's stamp, in ns.
            state: (layout.size,) measured state. With `senses: imu`, its position is an estimate.
            stairs: The flight that replaces the floor, if any.
        """
        kinematics = self._kinematics
        index = self._height_index
        elapsed = math.inf if self._stamp is None else abs(stamp - self._stamp)
        self._stamp = stamp
        if elapsed >= EPISODE_GAP_NS:
            self._ground_height = math.inf
        if kinematics.robot.senses == "imu":
            above_ground = move_to_floor(kinematics, state, stairs)
            rate = -math.expm1(-elapsed / NANOSECONDS / HEIGHT_TIME_CONSTANT)
        else:
            above_ground = add_stairs_height(kinematics, state, stairs)
            rate = 1.0
        is_plane = stairs or kinematics.terrain.is_flat
        ground_height = (
            kinematics.terrain.plane_height if is_plane else self._find_ground_height(above_ground)
        )
        offset = above_ground[index] + ground_height - state[index]
        filtered_offset = self._height_offset + rate * (offset - self._height_offset)
        self._height_offset = min(filtered_offset, offset + MAX_CLEARANCE)
        placed = state.copy()
        placed[index] += self._height_offset
        return placed

    def _find_ground_height(self, state: np.ndarray) -> float:
        """Returns the mean height (m) under the feet of a `state` whose height is above ground."""
        kinematics = self._kinematics
        data = kinematics.forward_kinematics(state)
        points = np.array([point for point, _ in kinematics.compute_contact_points(data)])
        trunk_height = self._ground_height + data.xpos[kinematics.trunk, 2]
        heights = kinematics.terrain.find_heights(points, trunk_height)
        if np.isfinite(heights).any():
            self._ground_height = float(heights[np.isfinite(heights)].mean())
        return self._ground_height if math.isfinite(self._ground_height) else 0.0
