"""Odometry: the base's pose and twist, and their covariances."""

import math
from dataclasses import dataclass

import numpy as np

from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.state import State
from mbmrl_ros.sensors.floor_tracker import FloorTracker


@dataclass(frozen=True)
class OdometryConfig:
    """Thresholds of `Odometry`, and its error model, which is fitted to the simulated Go2.

    Attributes:
        anchor_radius: A foot is stationary while it stays this close (m) to its anchor.
        anchor_duration: Time (s) for which most feet must be stationary for the robot to stand.
        anchor_time_constant: Time constant (s) with which the position follows those feet.
        standing_velocity_std: Error (m/s) of the linear velocity while the robot stands.
        walking_velocity_std: The same while it walks.
        height_std: Error (m) of the height.
        climbing_fraction: Height error per height climbed or descended.
        drift_fraction: Position error per distance walked.
        drift_speed: Position error (m) per second of walking, on the spot too.
        gyro_bias: In rad/s, for a robot whose `plant` gives none.
    """

    anchor_radius: float = 0.015
    anchor_duration: float = 0.2
    anchor_time_constant: float = 0.2
    standing_velocity_std: float = 0.012
    walking_velocity_std: float = 0.03
    height_std: float = 0.01
    climbing_fraction: float = 0.15
    drift_fraction: float = 0.008
    drift_speed: float = 0.002
    gyro_bias: float = 0.01


CONFIG = OdometryConfig()


def get_sensor_variances(robot: Robot) -> np.ndarray:
    """Returns the variances (2, 6) of a measured pose and twist, from the robot file.

    The columns are x, y, z and the rotations about them, as in nav_msgs/Odometry.
    """
    variances = np.square([[robot.noise["base_position"]], [robot.noise["base_velocity"]]])
    variances = variances.repeat(6, 1)
    variances[0, 3:5] += robot.plant.get("imu_tilt", 0) ** 2 / 2
    variances[1, 3:] += robot.plant.get("gyro_bias", 0) ** 2 / 3
    return variances


class Odometry:
    """Integrates the estimated velocity of a robot with only an IMU; else passes the state on.

    The estimator's velocity has a bias, which would move a standing robot. So while the feet are
    stationary, the velocity is corrected to keep them at the positions where they landed.

    Attributes:
        state: The last state in the measured layout, with unmeasured values estimated. With an
            IMU, its height is relative to the floor on which the robot started.
        is_tracking_floor: While false, `floor_height` is constant.
    """

    def __init__(self, kinematics: Kinematics) -> None:
        robot = kinematics.robot
        self._robot = robot
        self._kinematics = kinematics
        self.state = robot.make_rest_state()
        self._anchors = np.zeros((len(kinematics.feet), 3))
        self._anchor_ages = np.zeros(len(kinematics.feet))
        self._is_standing = False
        self._velocity_correction = np.zeros(2)
        """In the world frame, in m/s."""
        self.is_tracking_floor = True
        self._floor = FloorTracker(robot)
        self._position_std = 0.0
        self._elapsed_time = 0.0

    @property
    def floor_height(self) -> float:
        """The height of the floor under the robot, relative to that at the start, in m."""
        return self._floor.height

    def hold_position(self, measured: np.ndarray) -> None:
        """Sets `state` for a robot that lies on the floor, where the estimator is not valid."""
        state = measured.copy()
        if self._robot.senses == "imu":
            state[:2] = self.state[:2]
            state[2] += self.floor_height - self._kinematics.compute_lowest_height(measured)
            state[self._robot.layout.twist][:3] = 0
        self.state = state

    def update_state(self, measured: np.ndarray, centred: State, dt: float) -> None:
        """Sets `state` from one state in both layouts, `dt` (s) after the previous state."""
        robot = self._robot
        if robot.senses == "imu":
            velocities = centred.velocities.copy()
            level_rotation = robot.body.compute_level_rotation(centred.positions[0])
            velocities[0, :2] += level_rotation[:2, :2] @ self._velocity_correction
            corrected = centred._replace(velocities=velocities)
            measured = integrate_odometry(robot, self.state, corrected, dt)[0]
        if not math.isfinite(measured.sum()):  # The next step integrates from it.
            return
        if robot.senses == "imu":
            self._floor.update_height(centred, dt * self.is_tracking_floor)
            measured[2] += self.floor_height
            self._update_anchors(measured, dt)
            self._elapsed_time += dt
            if not self._is_standing:
                distance = math.dist(measured[:2], self.state[:2])
                self._position_std += CONFIG.drift_fraction * distance + CONFIG.drift_speed * dt
        self.state = measured

    def compute_variances(self, normalized_residual: float) -> np.ndarray:
        """Returns the variances (2, 6) of `state`, in the layout of `get_sensor_variances`.

        Args:
            normalized_residual: The model's recent error, in multiples of the expected error.
        """
        robot = self._robot
        variances = get_sensor_variances(robot)
        if robot.senses == "imu":
            is_standing = self._is_standing
            std = CONFIG.standing_velocity_std if is_standing else CONFIG.walking_velocity_std
            variances[1, :3] = (std * max(1, normalized_residual)) ** 2
            variances[0, :2] += self._position_std**2
            climbing_std = CONFIG.climbing_fraction * self._floor.total_change
            variances[0, 2] = CONFIG.height_std**2 + climbing_std**2
            # An IMU's heading is the integral of its gyro.
            gyro_bias = robot.plant.get("gyro_bias") or CONFIG.gyro_bias
            variances[0, 5] += min(gyro_bias * self._elapsed_time, math.pi) ** 2 / 3
        return variances

    def _update_anchors(self, measured: np.ndarray, dt: float) -> None:
        """Moves the anchor of each foot that has left it, and sets the next velocity correction."""
        kinematics = self._kinematics
        feet = kinematics.forward_kinematics(measured).geom_xpos[kinematics.feet]
        errors = self._anchors - feet
        has_moved = (errors * errors).sum(1) > CONFIG.anchor_radius**2
        self._anchors[has_moved] = feet[has_moved]
        self._anchor_ages = (self._anchor_ages + dt) * ~has_moved
        is_stationary = self._anchor_ages >= CONFIG.anchor_duration
        self._is_standing = bool(2 * np.count_nonzero(is_stationary) > len(feet))
        self._velocity_correction = np.zeros(2)
        if self._is_standing:  # The median ignores a faulty leg that slides.
            position_error = np.median(errors[is_stationary, :2], 0)
            self._velocity_correction = position_error / CONFIG.anchor_time_constant


def integrate_odometry(
    robot: Robot, start_state: np.ndarray, states: State, dt: float
) -> np.ndarray:
    """Converts centred states to measured states by integrating their planar velocity.

    Args:
        robot: The robot description.
        start_state: Measured state that gives the initial horizontal position.
        states: Centred states, with arrays of shape (steps, values).
        dt: Time between consecutive states, in seconds.

    Returns:
        Measured states of shape (steps, values), whose tilt is relative to gravity.
    """
    body = robot.body
    horizontal_indices = body.translation_indices[:-1]
    planar_pose = robot.to_centred(start_state)[0][body.travel]
    measured_states = []
    for centred_positions, velocities, slope_tilt, *_ in zip(*states, strict=True):
        positions = centred_positions.astype(float)
        displacement = dt * velocities[body.travel] @ body.compute_level_rotation(positions)
        planar_pose = planar_pose + displacement
        positions[horizontal_indices] = planar_pose[horizontal_indices]
        positions[body.tilts] += slope_tilt
        measured_states.append(robot.to_measured(positions, velocities))
    return np.array(measured_states)
