"""Checks for states that are physically impossible. No joint fault can fail them."""

import math
import statistics
from collections import deque
from dataclasses import dataclass

import numpy as np

from mbmrl_ros.config import topics
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.safety.state_check import StateCheck, quaternion_to_matrix
from mbmrl_ros.safety.velocity_consistency import (
    AngularVelocityCheck,
    JointVelocityCheck,
    LinearVelocityCheck,
)
from mbmrl_ros.sensors.state_assembly import MAX_SKEW_PERIODS, SensorSample, format_skew

GRAVITY = 9.81
"""Gravitational acceleration in m/s²."""


@dataclass(frozen=True)
class PlausibilityConfig:
    """The thresholds of the plausibility checks.

    Attributes:
        floor_sample_seconds: Interval between two samples of the robot's lowest point.
        floor_sample_count: Number of such samples kept.
        floor_margin: Tolerance of the floor's height, as a fraction of the leg length.
        max_gravity_angle: Maximum angle (rad) between measured gravity and the vertical.
        max_gravity_ratio: Factor by which measured gravity may differ from `GRAVITY`.
        max_skew_seconds: Maximum difference between the stamps of the joints and of the base.
        max_frozen_seconds: Time for which one reading may be repeated.
    """

    floor_sample_seconds: float = 0.06
    floor_sample_count: int = 16
    floor_margin: float = 0.07
    max_gravity_angle: float = 0.5
    max_gravity_ratio: float = 1.6
    max_skew_seconds: float = 0.025
    max_frozen_seconds: float = 0.5


CONFIG = PlausibilityConfig()


class FloorContactCheck(StateCheck):
    """Detects a foot that stays below the floor, and a moving robot that never touches it."""

    def initialize_state(self) -> None:
        self._history: deque[tuple[float, float]] = deque(maxlen=CONFIG.floor_sample_count)
        """The height (m) of the robot's lowest point, and the base's speed (m/s)."""
        self._step_count = 0
        self._violation = ""
        data = self.kinematics.forward_kinematics(self.robot.make_rest_state())
        foot_offsets = data.geom_xpos[self.kinematics.feet] - data.xpos[self.kinematics.trunk]
        self._margin = CONFIG.floor_margin * np.linalg.norm(foot_offsets, axis=1).max()

    def find_violation(self, sample: SensorSample) -> str:
        self._step_count += 1
        if (
            self.robot.senses != "imu"
            and self._step_count % self.robot.count_steps(CONFIG.floor_sample_seconds) == 0
        ):
            self._violation = self._evaluate_sample(sample)
        return self._violation

    def _evaluate_sample(self, sample: SensorSample) -> str:
        geoms = self.limb_geoms + self.kinematics.trunk_geoms
        geom_heights = self.compute_lowest_heights(sample, geoms)
        lowest_geom = min(geom_heights, key=geom_heights.__getitem__)
        speed = math.hypot(*self.get_base_state(sample).linear)
        self._history.append((geom_heights[lowest_geom], speed))
        heights, speeds = zip(*self._history, strict=True)
        hint = "z must be the base's height above the floor, and no joint swapped or reversed"
        if len(heights) > 2 and (depth := -statistics.median(heights)) > self._margin:
            name = self.kinematics.model.geom(lowest_geom).name or "a foot"
            return f"{self.topic} puts {name} {depth:.2f} m below the floor; {hint}"
        is_moving = statistics.median(speeds) > 10 * self.robot.noise["base_velocity"]
        is_history_full = len(heights) == CONFIG.floor_sample_count
        if is_history_full and is_moving and min(heights) > 0.7 * self._margin:
            return f"{self.topic} keeps the feet {min(heights):.2f} m above the floor; {hint}"
        return ""


class GravityCheck(StateCheck):
    """Requires the accelerometer's mean over one second, in the world frame, to be gravity."""

    def initialize_state(self) -> None:
        self._history: deque[np.ndarray] = deque(maxlen=self.robot.count_steps(1))

    def find_violation(self, sample: SensorSample) -> str:
        if sample.acceleration is None:
            return ""
        orientation = self.get_base_state(sample).orientation
        # The quaternion as given, and as it would be with wxyz and xyzw confused in either way.
        candidates = (orientation, np.roll(orientation, -1), np.roll(orientation, 1))
        # Impacts are clipped to 4 g.
        clipped = sample.acceleration / max(1, math.hypot(*sample.acceleration) / (4 * GRAVITY))
        self._history.append(
            np.array([quaternion_to_matrix(candidate) @ clipped for candidate in candidates])
        )
        if len(self._history) < self.robot.count_steps(0.5):
            return ""
        means = np.mean(self._history, 0)
        magnitude = math.hypot(*means[0])
        angles = np.arctan2(np.hypot(*means.T[:2]), means[:, 2])
        if not 1 / CONFIG.max_gravity_ratio < magnitude / GRAVITY < CONFIG.max_gravity_ratio:
            return f"{topics.IMU} measures gravity as {magnitude:.1f} m/s², and not {GRAVITY}"
        if angles[0] < CONFIG.max_gravity_angle:
            return ""
        hint = "are its axes the base's, and is it the right way up?"
        if angles.min() < CONFIG.max_gravity_angle:
            hint = "is wxyz taken for xyzw, or is it upside down?"
        return f"{topics.IMU} measures gravity {angles[0]:.2f} rad off its orientation; {hint}"


class StampSkewCheck(StateCheck):
    """Limits the median difference, over one second, between the joints' and the base's stamps."""

    def initialize_state(self) -> None:
        self._skews: deque[int] = deque(maxlen=self.robot.count_steps(1))
        self._max_skew_ns = max(
            CONFIG.max_skew_seconds * NANOSECONDS, MAX_SKEW_PERIODS * self.robot.period
        )

    def find_violation(self, sample: SensorSample) -> str:
        self._skews.append(sample.skew)
        skew = statistics.median_low(self._skews)
        return format_skew(self.topic, skew) if abs(skew) > self._max_skew_ns else ""


class FrozenReadingCheck(StateCheck):
    """Detects a stale reading under new stamps: identical values with a nonzero velocity."""

    ARMED_ONLY = True

    def initialize_state(self) -> None:
        self._previous_state = self.robot.make_rest_state()
        self._sensors = (
            (topics.JOINT_STATES, self.layout.angles, self.layout.rates),
            (self.topic, self.layout.pose, self.layout.twist),
        )
        self._repeat_counts = [0, 0]

    def find_violation(self, sample: SensorSample) -> str:
        is_unchanged = sample.state == self._previous_state
        self._previous_state = sample.state
        seconds = CONFIG.max_frozen_seconds
        for index, (topic, positions, velocities) in enumerate(self._sensors):
            is_repeated = is_unchanged[positions].all() and is_unchanged[velocities].all()
            is_frozen = is_repeated and sample.state[velocities].any()
            self._repeat_counts[index] = self._repeat_counts[index] + 1 if is_frozen else 0
            if self._repeat_counts[index] > self.robot.count_steps(seconds):
                return f"{topic} has repeated one reading for {seconds} s, under new stamps"
        return ""


PLAUSIBILITY_CHECKS = (
    StampSkewCheck,
    GravityCheck,
    FloorContactCheck,
    FrozenReadingCheck,
    JointVelocityCheck,
    AngularVelocityCheck,
    LinearVelocityCheck,
)
