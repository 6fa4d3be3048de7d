"""The systematic errors of a simulated IMU."""

import numpy as np

from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.faults import Faults, get_plant_value


class ImuErrors:
    """A mounting tilt and a gyro bias, whose axes are drawn once for each episode."""

    def __init__(self, robot: Robot, rng: np.random.Generator) -> None:
        self._robot = robot
        self._tilt_axis = _sample_unit_vector(len(robot.body.TILT_AXES), rng)
        self._rotation_indices = robot.body.rotation_indices
        self._bias_axis = _sample_unit_vector(len(self._rotation_indices), rng)

    def get_tilt(self, faults: Faults) -> np.ndarray:
        """Returns the error (tilts,) of the measured tilts, in rad."""
        return get_plant_value(self._robot, faults, "imu_tilt") * self._tilt_axis

    def add_errors(self, positions: np.ndarray, velocities: np.ndarray, faults: Faults) -> None:
        """Adds the errors, in place, to centred `positions` and `velocities` (coordinates,)."""
        bias = get_plant_value(self._robot, faults, "gyro_bias") * self._bias_axis
        positions[self._robot.body.tilts] += self.get_tilt(faults)
        velocities[self._rotation_indices] += bias


def _sample_unit_vector(size: int, rng: np.random.Generator) -> np.ndarray:
    vector = rng.standard_normal(size)
    return vector / np.linalg.norm(vector)
