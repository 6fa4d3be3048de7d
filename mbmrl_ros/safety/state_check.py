"""The base class of the guard's state checks, and rotation utilities."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar

import mujoco
import numpy as np

from mbmrl_ros.config import topics
from mbmrl_ros.robot.bases import Spatial
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.sensors.state_assembly import SensorSample, get_base_topic


class StateCheck(ABC):
    """A check that receives one state per control period.

    The guard replaces it with a new instance after a long gap in the stamps.

    Attributes:
        kinematics: The robot's kinematic model.
        robot: The robot description.
        layout: The slices of a state vector.
        topic: The topic of the base's sensor.
    """

    ARMED_ONLY: ClassVar[bool] = False
    """Whether a violation counts only while armed, since an idle robot may fail the check."""

    def __init__(self, kinematics: Kinematics) -> None:
        self.kinematics = kinematics
        self.robot = kinematics.robot
        self.layout = self.robot.layout
        self.topic = get_base_topic(self.robot)
        self.initialize_state()

    def initialize_state(self) -> None:  # noqa: B027
        """Initializes the attributes of a subclass."""

    @abstractmethod
    def find_violation(self, sample: SensorSample) -> str:
        """Returns a message with the topic, joint and value in violation; empty if none."""

    def get_base_state(self, sample: SensorSample) -> Spatial:
        """Returns the base's 3D pose and twist."""
        return self.robot.to_spatial(sample.state)

    def compute_lowest_heights(
        self, sample: SensorSample, geoms: Iterable[int]
    ) -> dict[int, float]:
        """Returns the height (m) of each geom's lowest point, by geom ID."""
        data = self.kinematics.forward_kinematics(sample.state)
        hulls = {geom: self.kinematics.compute_hull(data, geom) for geom in geoms}
        return {geom: points[:, 2].min() - radius for geom, (points, radius) in hulls.items()}

    @cached_property
    def limb_geoms(self) -> list[int]:
        """The IDs of the collision geoms that are not part of the trunk."""
        return sorted({*self.kinematics.solid_geoms} - {*self.kinematics.trunk_geoms})

    def format_joint(self, index: int) -> str:
        """Returns the prefix of a message about the reading of joint `index`."""
        return f"{topics.JOINT_STATES} gives {list(self.robot.joints)[index]}"


def quaternion_to_matrix(quaternion: np.ndarray) -> np.ndarray:
    """Converts a quaternion (4,), in wxyz order, to the base-to-world rotation matrix (3, 3)."""
    matrix = np.empty(9)
    mujoco.mju_quat2Mat(matrix, quaternion)
    return matrix.reshape(3, 3)


def compute_rotation_vector(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Computes the rotation between two orientations.

    Args:
        start: Quaternion (4,), in wxyz order.
        end: Quaternion (4,), in wxyz order.

    Returns:
        The rotation vector (3,) in rad from `start` to `end`, in the base frame.
    """
    vector = np.empty(3)
    mujoco.mju_subQuat(vector, end, start)
    return vector
