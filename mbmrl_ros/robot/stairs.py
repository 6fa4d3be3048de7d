"""The geometry of the fault `stairs`, for the simulator and for everything that draws it."""

import math
from typing import NamedTuple

import numpy as np

from mbmrl_ros.config import parse_pairs
from mbmrl_ros.robot.bases.floating import quaternion_to_euler
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.faults import Faults, get_fault_value
from mbmrl_ros.robot.kinematics import Kinematics

STEP_COUNT = 5
STEP_DEPTH = 0.3
"""In m."""
START_DISTANCE = 1.0
"""From the base to the first step, in m."""
STAIRS_KEYS = ("stairs", "stairs_heading")
"""The faults whose change starts a new flight."""


class Stairs(NamedTuple):
    """A straight flight between two landings. The first landing is at height 0.

    Attributes:
        step_height: In m; negative for a flight that descends.
        origin: (2,) the middle of the first step's edge in the world frame, in m.
        heading: The direction of the flight, in rad from the world's x axis.
    """

    step_height: float
    origin: np.ndarray
    heading: float

    @staticmethod
    def from_faults(faults: Faults, robot: Robot, state: np.ndarray) -> "Stairs | None":
        """Returns the flight that `faults` start when `robot` is in a measured `state`, if any."""
        if not (step_height := get_fault_value(faults, "stairs")):
            return None
        base = robot.to_spatial(state)
        yaw = 0 if robot.base else quaternion_to_euler(base.orientation)[2]
        heading = yaw + get_fault_value(faults, "stairs_heading")
        direction = np.array([math.cos(heading), math.sin(heading)])
        return Stairs(step_height, base.position[:2] + START_DISTANCE * direction, heading)

    @property
    def rotation(self) -> np.ndarray:
        """(3, 3) from the flight's frame, whose x axis is along it, to the world frame."""
        cosine = math.cos(self.heading)
        sine = math.sin(self.heading)
        return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])

    def compute_distances(self, points: np.ndarray) -> np.ndarray:
        """Returns how far (...,) each of `points` (..., 2 or 3) is beyond the first edge, in m."""
        return np.asarray((points[..., :2] - self.origin) @ self.rotation[:2, 0])

    def compute_heights(self, points: np.ndarray) -> np.ndarray:
        """Returns the surface's height (...,) at `points` (..., 2 or 3), in m."""
        step_indices = np.floor(self.compute_distances(points) / STEP_DEPTH) + 1
        return np.asarray(self.step_height * step_indices.clip(0, STEP_COUNT))

    def compute_centres(self, half_sizes: np.ndarray) -> np.ndarray:
        """Returns the world positions (treads, 3) of the boxes of `compute_half_sizes`, in m."""
        ends = 2 * half_sizes[:, 0].cumsum() - 2 * half_sizes[0, 0]
        tops = self.step_height * np.arange(STEP_COUNT + 1)
        centres = np.stack([ends - half_sizes[:, 0], 0 * ends, tops - half_sizes[:, 2]], 1)
        return np.asarray(centres @ self.rotation.T + (*self.origin, 0))


class StairsTracker:
    """Locates the stairs for a viewer, from a simulator's fault texts and the robot's poses."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._faults: Faults = {}
        self._stairs: Stairs | None = None
        self._position = np.zeros(2)

    def find_stairs(self, fault_text: str, state: np.ndarray) -> Stairs | None:
        """Returns the flight in the measured `state`. Call it for each state, in order."""
        pairs = parse_pairs(fault_text.split(","), "=") if "stairs" in fault_text else {}
        faults = {name: float(pairs[name]) for name in STAIRS_KEYS if name in pairs}
        position = self._robot.to_spatial(state).position[:2] if faults else self._position
        is_new_episode = math.dist(position, self._position) > START_DISTANCE / 2
        if faults != self._faults or is_new_episode:
            self._stairs = Stairs.from_faults(faults, self._robot, state)
        self._faults = faults
        self._position = position
        return self._stairs


def add_stairs_height(
    kinematics: Kinematics, state: np.ndarray, stairs: Stairs | None
) -> np.ndarray:
    """Converts the height in a measured `state` from above the treads under it to above 0."""
    if not stairs:
        return state
    points = kinematics.compute_contact_points(kinematics.forward_kinematics(state))
    heights = stairs.compute_heights(np.array([point for point, _ in points]))
    state = state.copy()
    state[1 if kinematics.robot.base else 2] += heights.mean()
    return state


def compute_half_sizes(landing_length: float, width: float, thickness: float) -> np.ndarray:
    """Returns the half sizes (treads, 3) of a box for each landing and tread, in order, in m."""
    lengths = [landing_length, *(STEP_COUNT - 1) * [STEP_DEPTH], landing_length]
    return np.array([(length, width, thickness) for length in lengths]) / 2
