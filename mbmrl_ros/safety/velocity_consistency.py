"""Checks that measured velocities integrate to the measured changes of position."""

import math
from abc import abstractmethod
from collections import deque
from dataclasses import dataclass

import numpy as np

from mbmrl_ros.robot.description import NANOSECONDS, Robot
from mbmrl_ros.safety.state_check import StateCheck, compute_rotation_vector, quaternion_to_matrix
from mbmrl_ros.sensors.state_assembly import SensorSample

ANGULAR_VELOCITY_HINT = "; check its units and axes, and whether wxyz is taken for xyzw"


@dataclass(frozen=True)
class VelocityCheckConfig:
    """The windows and the thresholds of the velocity checks.

    Attributes:
        window_seconds: Time over which a velocity is integrated.
        window_count: Number of windows kept.
        min_moving_windows: Number of windows with motion that an evaluation needs.
        outlier_count: Number of windows that may contain a position jump.
        min_motion_stds: Minimum motion in a window, in standard deviations of the sensor noise.
        max_noise_ratio: Maximum ratio of the sensor noise to that in the robot description.
        min_correlation: Minimum correlation of integrated velocity and displacement.
        fine_period: Sampling period (s) from which the states miss impacts.
        coarse_period: Sampling period (s) above which they miss much of all motion.
    """

    window_seconds: float = 0.06
    window_count: int = 16
    min_moving_windows: int = 6
    outlier_count: int = 2
    min_motion_stds: float = 6
    max_noise_ratio: float = 5.0
    min_correlation: float = 0.3
    fine_period: float = 0.0125
    coarse_period: float = 0.025


CONFIG = VelocityCheckConfig()


def compute_tolerance(robot: Robot, is_exact: bool) -> float:
    """Returns the factor by which a correct velocity may differ from the change of position.

    Args:
        robot: The robot description.
        is_exact: Whether the states have accurate stamps and miss no motion.
    """
    if robot.dt > CONFIG.coarse_period:
        return 5.0
    return 1.7 if is_exact else 3.0


def describe_disagreement(
    displacements: np.ndarray, integrals: np.ndarray, max_ratio: float
) -> str:
    """Describes how a velocity disagrees with its position, beyond the effect of filtering.

    Args:
        displacements: Changes of position (windows,), in m or rad.
        integrals: Integrals of the velocity over the same windows (windows,).
        max_ratio: Factor by which their norms may differ.

    Returns:
        The end of a sentence whose subject is the velocity; empty if they agree.
    """
    displacement_norm = max(math.hypot(*displacements), 1e-9)
    integral_norm = max(math.hypot(*integrals), 1e-9)
    ratio = integral_norm / displacement_norm
    correlation = displacements @ integrals / (displacement_norm * integral_norm)
    if ratio > 100:
        return "is not zero, but the position is constant"
    if ratio < 0.01:
        return "is zero, though the position changes"
    if not 1 / max_ratio < ratio < max_ratio:
        return f"is {ratio:.2f} times the rate at which the position changes"
    if correlation < CONFIG.min_correlation:
        relation = "the opposite sign to" if correlation < -0.5 else "no relation to"
        return f"has {relation} the change of position (correlation {correlation:.2f})"
    return ""


def estimate_noise_ratio(velocities: np.ndarray, noise_std: float) -> np.ndarray:
    """Estimates an upper bound of each channel's noise, relative to the nominal noise.

    Args:
        velocities: Consecutive readings (samples, channels), in m/s or rad/s.
        noise_std: Their nominal standard deviation, in the same unit.

    Returns:
        Ratios (channels,) from 1 to `max_noise_ratio`.
    """
    jitter = np.median(abs(np.diff(velocities, axis=0)), 0)
    return (jitter / max(noise_std, 1e-9)).clip(1, CONFIG.max_noise_ratio)


class VelocityCheck(StateCheck):
    """Requires each channel's velocity to integrate to its displacement.

    Attributes:
        message_prefixes: The start of a violation's message, for each channel.
        position_std: Nominal noise of a position, in m or rad.
        velocity_std: Nominal noise of a velocity, in m/s or rad/s.
    """

    message_prefixes: list[str]
    position_std: float
    velocity_std: float

    _integral: np.ndarray
    _previous_stamp: int
    _previous_velocities: np.ndarray

    def initialize_state(self) -> None:
        self._windows: deque[np.ndarray] = deque(maxlen=CONFIG.window_count)
        self._velocity_history: deque[np.ndarray] = deque(maxlen=2 * CONFIG.window_count)
        self._noise_ratios = np.array([CONFIG.max_noise_ratio])
        """The minimum of the estimates so far, since motion only increases an estimate."""
        self._window_start: SensorSample | None = None
        self._violations: dict[int, str] = {}

    @abstractmethod
    def get_velocities(self, sample: SensorSample) -> np.ndarray:
        """Returns the measured velocities (channels,), in m/s or rad/s."""

    @abstractmethod
    def compute_displacement(self, start: SensorSample, end: SensorSample) -> np.ndarray:
        """Returns the change of position (channels,) from `start` to `end`, in m or rad."""

    def find_violation(self, sample: SensorSample) -> str:
        period = self.robot.dt
        is_exact = sample.has_source_stamp and period < CONFIG.fine_period
        self._max_ratio = compute_tolerance(self.robot, is_exact)
        velocities = self.get_velocities(sample)
        self._velocity_history.append(velocities)
        if start := self._window_start:
            interval = (sample.stamp - self._previous_stamp) / NANOSECONDS
            self._integral += interval * (self._previous_velocities + velocities) / 2
            if interval > 2.5 * period:  # The motion during a gap is unknown.
                self._window_start = None
            elif sample.stamp - start.stamp > (CONFIG.window_seconds - period / 2) * NANOSECONDS:
                displacement = self.compute_displacement(start, sample)
                self._windows.append(np.array([displacement, self._integral]))
                self._window_start = None
                self._evaluate_windows(*np.transpose(self._windows, (1, 2, 0)))
        if not self._window_start:
            self._window_start = sample
            self._integral = 0 * velocities
        self._previous_stamp = sample.stamp
        self._previous_velocities = velocities
        return self._format_violation()

    def _format_violation(self) -> str:
        for index, message in self._violations.items():
            if message:
                return f"{self.message_prefixes[index]} {message}"
        return ""

    def _evaluate_windows(self, displacements: np.ndarray, integrals: np.ndarray) -> None:
        """Updates the result of each channel that moved. Both arrays are (channels, windows)."""
        window_std = math.hypot(
            2**0.5 * self.position_std,
            (CONFIG.window_seconds * self.robot.dt) ** 0.5 * self.velocity_std,
        )
        if len(self._velocity_history) > CONFIG.window_count:
            history = np.array(self._velocity_history)[:, : len(displacements)]
            estimates = estimate_noise_ratio(history, self.velocity_std)
            self._noise_ratios = np.minimum(self._noise_ratios, 1.5 * estimates - 0.5)
        min_motion = CONFIG.min_motion_stds * window_std * self._noise_ratios[:, None]
        is_moving = np.maximum(abs(displacements), abs(integrals)) > min_motion
        for index in np.flatnonzero(is_moving.sum(1) >= CONFIG.min_moving_windows).tolist():
            displacement = displacements[index, is_moving[index]]
            integral = integrals[index, is_moving[index]]
            inliers = abs(displacement - integral).argsort()[: -CONFIG.outlier_count]
            # A violation must show both with and without the outliers.
            message = describe_disagreement(displacement, integral, self._max_ratio)
            self._violations[index] = message and describe_disagreement(
                displacement[inliers], integral[inliers], self._max_ratio
            )


class JointVelocityCheck(VelocityCheck):
    """Compares the joint velocities with the joint angles."""

    def initialize_state(self) -> None:
        super().initialize_state()
        self.message_prefixes = [
            f"{self.format_joint(index)} a velocity that" for index in range(len(self.robot.joints))
        ]
        self.position_std = self.robot.noise["position"]
        self.velocity_std = self.robot.noise["velocity"]

    def get_velocities(self, sample: SensorSample) -> np.ndarray:
        return sample.state[self.layout.rates]

    def compute_displacement(self, start: SensorSample, end: SensorSample) -> np.ndarray:
        return (end.state - start.state)[self.layout.angles]


class AngularVelocityCheck(VelocityCheck):
    """Compares the base's angular velocity with its orientation."""

    def initialize_state(self) -> None:
        super().initialize_state()
        self.message_prefixes = [
            f"{self.topic} gives an angular velocity about {axis} that" for axis in "xyz"
        ]
        self.position_std = self.robot.noise["base_position"]
        self.velocity_std = self.robot.noise["base_velocity"]

    def get_velocities(self, sample: SensorSample) -> np.ndarray:
        return self.get_base_state(sample).angular

    def compute_displacement(self, start: SensorSample, end: SensorSample) -> np.ndarray:
        return compute_rotation_vector(
            self.get_base_state(start).orientation, self.get_base_state(end).orientation
        )

    def _format_violation(self) -> str:
        message = super()._format_violation()
        return message and message + ANGULAR_VELOCITY_HINT


class LinearVelocityCheck(VelocityCheck):
    """Compares the base's linear velocity with its position.

    Channels 0 to 2 interpret the twist in the base frame, as required. Channels 3 to 5 interpret
    it in the world frame, to detect that error.
    """

    def initialize_state(self) -> None:
        super().initialize_state()
        self.message_prefixes = [
            f"{self.topic} gives a twist whose part along {axis}" for axis in "xyz"
        ]
        self.position_std = self.robot.noise["base_position"]
        self.velocity_std = self.robot.noise["base_velocity"]
        self._frame_violation = ""

    def find_violation(self, sample: SensorSample) -> str:
        return "" if self.robot.senses == "imu" else super().find_violation(sample)

    def get_velocities(self, sample: SensorSample) -> np.ndarray:
        _, orientation, linear, _ = self.get_base_state(sample)
        return np.concatenate([quaternion_to_matrix(orientation) @ linear, linear])

    def compute_displacement(self, start: SensorSample, end: SensorSample) -> np.ndarray:
        return np.tile(self.get_base_state(end).position - self.get_base_state(start).position, 2)

    def _format_violation(self) -> str:
        return self._frame_violation or super()._format_violation()

    def _evaluate_windows(self, displacements: np.ndarray, integrals: np.ndarray) -> None:
        super()._evaluate_windows(displacements[:3], integrals[:3])
        residuals = (displacements - integrals).reshape(2, 3, -1)
        base_frame_errors, world_frame_errors = np.linalg.norm(residuals, axis=1)
        frame_differences = np.linalg.norm(integrals[:3] - integrals[3:], axis=0)
        is_informative = frame_differences > 2 * self.position_std
        if is_informative.sum() >= CONFIG.min_moving_windows:
            base_error = np.median(base_frame_errors[is_informative]) / CONFIG.window_seconds
            world_error = np.median(world_frame_errors[is_informative]) / CONFIG.window_seconds
            message = (
                f"{self.topic} gives its twist in the world frame, and not in the base's: "
                f"it is {base_error:.2f} m/s off the change of its pose"
            )
            self._frame_violation = message if world_error < 0.5 * base_error else ""
