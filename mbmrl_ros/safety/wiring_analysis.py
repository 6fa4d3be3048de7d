"""Detects wiring errors from the robot's response to a perturbation of each joint.

A dead, weak or locked joint responds too little, which is not a wiring error. So each test
determines whether another wiring explains the response much better than the correct one does.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.safety.motion_generator import ProbeTrace, compute_foot_jacobians
from mbmrl_ros.safety.plausibility import GRAVITY
from mbmrl_ros.safety.state_check import compute_rotation_vector
from mbmrl_ros.safety.velocity_consistency import (
    ANGULAR_VELOCITY_HINT,
    compute_tolerance,
    describe_disagreement,
    estimate_noise_ratio,
)
from mbmrl_ros.sensors.state_assembly import get_base_topic

MIN_RESPONSE = 0.1
"""Minimum fraction of a perturbation that counts as a response."""
BASE_SUBJECT = ""
"""The subject of a finding about the base's sensor."""

type Correction = Callable[[np.ndarray], np.ndarray]
"""Undoes a wiring error in readings (samples, joints + 3): joint angles, then base rotation."""


@dataclass(frozen=True)
class WiringAnalysisConfig:
    """The time constants and the thresholds of `WiringAnalyzer`.

    Attributes:
        tracking_lag_seconds: Delay with which a joint follows its target.
        bin_seconds: Time over which readings are averaged.
        correction_error_ratio: A correction must reduce the error below this fraction.
        rotation_error_ratio: The same, for a freely fitted rotation of the base.
        max_corrections: Maximum number of corrections selected.
        min_motion_stds: Minimum motion, in standard deviations of the sensor noise.
        min_slip_speed: Minimum foot slip (m/s) that is attributed to the base's sensor.
        max_interval_ratio: A longer interval between states, in medians, has unknown motion.
    """

    tracking_lag_seconds: float = 0.04
    bin_seconds: float = 0.1
    correction_error_ratio: float = 0.8
    rotation_error_ratio: float = 0.5
    max_corrections: int = 4
    min_motion_stds: float = 4.5
    min_slip_speed: float = 0.015
    max_interval_ratio: float = 2.5


CONFIG = WiringAnalysisConfig()


class Finding(NamedTuple):
    """A detected error.

    Attributes:
        subjects: The affected joints, or `BASE_SUBJECT`; empty for a general error.
        aspect: name, order, direction, units or range; axes for the base; otherwise empty.
        text: The message for the operator.
    """

    subjects: tuple[str, ...]
    aspect: str
    text: str


class WiringAnalyzer:
    """Analyzes one `ProbeTrace` for swapped, reversed and wrongly scaled signals."""

    def __init__(self, kinematics: Kinematics, trace: ProbeTrace) -> None:
        self._kinematics = kinematics
        self._trace = trace
        self._robot = kinematics.robot
        self._joints = list(self._robot.joints)
        self._topic = get_base_topic(self._robot)
        self._angles = trace.states[:, self._robot.layout.angles]
        self._intervals = np.diff(trace.stamps)[:, None] / NANOSECONDS
        self._foot_positions, self._foot_jacobians = compute_foot_jacobians(
            kinematics, self._angles.mean(0)
        )
        bases = [self._robot.to_spatial(state) for state in trace.states]
        self._angular_velocities = np.array([base.angular for base in bases])
        rotations = [compute_rotation_vector(bases[0].orientation, b.orientation) for b in bases]
        self._readings = np.hstack([self._angles, rotations])

    def find_errors(self, check_feet: bool = True) -> list[Finding]:
        """Returns the findings of the first test that fails, since the later tests depend on it.

        Args:
            check_feet: Whether to test for foot slip, which needs the trunk to be off the floor.
        """
        tests = [
            self._find_command_errors,
            self._find_joint_velocity_errors,
            self._find_angular_velocity_errors,
        ]
        if check_feet:
            tests.append(self._find_foot_slip_errors)
        for test in tests:
            if findings := list(test()):
                return findings
        return []

    @cached_property
    def responses(self) -> np.ndarray:
        """The gain (joints + 3, joints) from each joint's perturbation (column) to each reading."""
        lag = self._robot.count_steps(CONFIG.tracking_lag_seconds)
        columns = []
        for perturbations in self._trace.perturbations.T:
            steps = np.flatnonzero(perturbations)
            displacements = self._readings[steps + lag] - self._readings[steps[0]]
            columns.append(perturbations[steps] @ displacements / (perturbations @ perturbations))
        return np.transpose(columns)

    @cached_property
    def is_standing(self) -> bool:
        """Whether the commanded torques indicate that the feet carry the robot's weight."""
        torques = self._trace.torques.mean(0)
        loads = [-np.linalg.lstsq(jacobian.T, torques)[0][2] for jacobian in self._foot_jacobians]
        weight = GRAVITY * self._kinematics.model.body_subtreemass[self._kinematics.trunk]
        return bool(not self._robot.base and np.median(loads) > 0.3 * weight / len(loads))

    def list_corrections(self) -> Iterator[tuple[Finding, Correction]]:
        """Yields each wiring error that affects commands and readings alike, with its inverse."""
        joints = self._joints
        for index, joint in enumerate(joints):
            finding = Finding((joint,), "direction", f"{joint} is reversed")
            yield finding, partial(_remap_columns, [index], [index], -1)

        limb_pairs = [
            (first, second)
            for first, second in combinations(self._kinematics.limbs, 2)
            if len(first) == len(second)
        ]
        joint_pairs = [([i], [j]) for pair in limb_pairs for i, j in zip(*pair, strict=True)]
        swaps = [[pair] for pair in limb_pairs + joint_pairs]
        swaps += [list(pairs) for pairs in combinations(limb_pairs, 2) if _is_disjoint(*pairs)]
        for swap in swaps:
            first = [index for indices, _ in swap for index in indices]
            second = [index for _, indices in swap for index in indices]
            names = [f"{joints[pair[0][0]]} and {joints[pair[1][0]]}" for pair in swap]
            prefix = "the legs of " if len(first) > 1 else ""
            text = f"{prefix}{', and of '.join(names)} are swapped"
            finding = Finding(tuple(joints[index] for index in first + second), "order", text)
            yield finding, partial(_remap_columns, first + second, second + first, 1)

        x_column = len(joints)
        for degrees, axes, signs in (
            (90, (1, 0), (-1, 1)),
            (180, (0, 1), -1),
            (-90, (1, 0), (1, -1)),
        ):
            text = f"the axes of {self._topic} are rotated by {degrees}° about z from the base's"
            sources = [x_column + axis for axis in axes]
            correction = partial(_remap_columns, [x_column, x_column + 1], sources, signs)
            yield Finding((BASE_SUBJECT,), "axes", text), correction

    def select_corrections(
        self,
        readings: np.ndarray,
        compute_error: Callable[[np.ndarray], float],
        apply_correction: Callable = lambda correction, readings: correction(readings),
    ) -> tuple[list[Finding], float]:
        """Greedily selects the corrections that each reduce an error substantially.

        Args:
            readings: Array (samples, joints + 3) to be corrected.
            compute_error: Maps such an array to its error.
            apply_correction: Maps a `Correction` and such an array to the corrected array.

        Returns:
            The findings of the selected corrections, and the remaining error.
        """
        findings: list[Finding] = []
        remaining_error = compute_error(readings)
        candidates = list(self.list_corrections())
        for _ in range(CONFIG.max_corrections):
            errors = [
                compute_error(apply_correction(correction, readings))
                for _, correction in candidates
            ]
            if min(errors) >= CONFIG.correction_error_ratio * remaining_error:
                break
            finding, correction = candidates[int(np.argmin(errors))]
            findings.append(finding)
            readings = apply_correction(correction, readings)
            remaining_error = min(errors)
        return findings, remaining_error

    def _find_command_errors(self) -> Iterator[Finding]:
        """Detects commands that move another joint's reading, or their own in reverse."""
        joints = self._joints
        responses = self.responses[: len(joints)]
        own_responses = responses.diagonal()
        max_responses = abs(responses).max(0)
        is_misrouted = (max_responses > MIN_RESPONSE) & (abs(own_responses) < max_responses / 2)
        for index, moved_index in enumerate(abs(responses).argmax(0)):
            joint = joints[index]
            if is_misrouted[index] and is_misrouted[moved_index]:
                text = f"a command to {joint} moves {joints[moved_index]} in joint_states"
                yield Finding((joint,), "order", f"{text}, by {max_responses[index]:.0%} of it")
            elif (response := own_responses[index]) < -MIN_RESPONSE:
                text = f"in joint_states, {joint} moves against its command"
                yield Finding((joint,), "direction", f"{text}, by {-response:.0%} of it")

    def _find_joint_velocity_errors(self) -> Iterator[Finding]:
        velocities = self._trace.states[:, self._robot.layout.rates]
        for index, text in self._find_disagreements(self._angles, velocities, ""):
            joint = self._joints[index]
            yield Finding((joint,), "units", f"joint_states gives {joint} a velocity that {text}")

    def _find_angular_velocity_errors(self) -> Iterator[Finding]:
        rotations = self._readings[:, -3:]
        disagreements = self._find_disagreements(rotations, self._angular_velocities, "base_")
        for axis, text in islice(disagreements, 1):
            text = f"{self._topic} gives an angular velocity about {'xyz'[axis]} that {text}"
            yield Finding((BASE_SUBJECT,), "axes", text + ANGULAR_VELOCITY_HINT)

    def _find_disagreements(
        self, positions: np.ndarray, velocities: np.ndarray, noise_key_prefix: str
    ) -> Iterator[tuple[int, str]]:
        """Yields each channel whose velocities (steps, channels) disagree with its positions."""
        robot = self._robot
        displacements = self._compute_bin_changes(np.diff(positions, axis=0)).T
        integrals = self._compute_bin_changes(self._integrate_velocities(velocities)).T
        bin_size = robot.count_steps(CONFIG.bin_seconds)
        position_std = robot.noise[f"{noise_key_prefix}position"]
        velocity_std = robot.noise[f"{noise_key_prefix}velocity"]
        bin_std = math.hypot(
            position_std * (2 / bin_size) ** 0.5, velocity_std * robot.dt * bin_size**0.5
        )
        noise_ratios = estimate_noise_ratio(velocities, velocity_std)
        min_motion = CONFIG.min_motion_stds * bin_std * noise_ratios[:, None]
        is_moving = np.maximum(abs(displacements), abs(integrals)) > min_motion
        max_ratio = compute_tolerance(robot, bool(self._trace.has_sensor_stamp.all()))
        for index, mask in enumerate(is_moving):
            text = describe_disagreement(
                displacements[index, mask], integrals[index, mask], max_ratio
            )
            if mask.sum() > 2 and text:
                yield index, text

    def _find_foot_slip_errors(self) -> Iterator[Finding]:
        """Detects readings by which the planted feet move relative to each other."""
        if not self.is_standing or self._robot.is_biped:  # A biped's probe is too small for it.
            return
        rotation_jacobians = np.cross(np.eye(3)[:, None], self._foot_positions).transpose(1, 2, 0)
        jacobians = np.concatenate([self._foot_jacobians, rotation_jacobians], 2)
        # Maps changes of the readings to each foot's motion relative to the feet's mean.
        slip_matrix = (jacobians - jacobians.mean(0)).reshape(-1, jacobians.shape[-1])
        # Over short times, the integrated gyro is less noisy than the orientation.
        rotations = self._integrate_velocities(self._angular_velocities)
        changes = self._compute_bin_changes(np.hstack([np.diff(self._angles, axis=0), rotations]))

        def compute_slip_speed(changes: np.ndarray) -> float:
            """Returns the mean slip (m/s), on which an occasional real slip has little effect."""
            slips = (changes @ slip_matrix.T).reshape(len(changes), -1, 3)
            return float(np.linalg.norm(slips, axis=2).mean() / CONFIG.bin_seconds)

        speed = compute_slip_speed(changes)
        suffix = f" (by joint_states and {self._topic}, planted feet move {1000 * speed:.0f} mm/s)"
        findings, _ = self.select_corrections(changes, compute_slip_speed)
        yield from (finding._replace(text=finding.text + suffix) for finding in findings)

        joint_changes = changes[:, :-3]
        required_slips = -slip_matrix[:, :-3] @ joint_changes.T
        fitted_rotations = np.linalg.lstsq(slip_matrix[:, -3:], required_slips)[0].T
        fitted_speed = compute_slip_speed(np.hstack([joint_changes, fitted_rotations]))
        is_explained = fitted_speed < CONFIG.rotation_error_ratio * speed
        if not findings and speed > CONFIG.min_slip_speed and is_explained:
            text = f"{self._topic} does not rotate as the legs rotate the base; check its axes"
            yield Finding((BASE_SUBJECT,), "axes", text + suffix)

    def _integrate_velocities(self, velocities: np.ndarray) -> np.ndarray:
        """Returns the trapezoidal integrals (steps - 1, channels) between consecutive states."""
        return self._intervals * (velocities[1:] + velocities[:-1]) / 2

    def _compute_bin_changes(self, increments: np.ndarray) -> np.ndarray:
        """Sums `increments`, except across gaps, and returns the changes between bin means."""
        is_known = self._intervals <= CONFIG.max_interval_ratio * np.median(self._intervals)
        values = np.where(is_known, increments, 0).cumsum(0)
        bin_size = self._robot.count_steps(CONFIG.bin_seconds)
        bins = values[: len(values) // bin_size * bin_size].reshape(-1, bin_size, values.shape[1])
        return np.diff(bins.mean(1), axis=0)


def _remap_columns(
    destinations: list[int], sources: list[int], signs: object, readings: np.ndarray
) -> np.ndarray:
    corrected = readings.copy()
    corrected[:, destinations] = readings[:, sources] * np.array(signs)
    return corrected


def _is_disjoint(first: tuple[list[int], ...], second: tuple[list[int], ...]) -> bool:
    return not any(limb in second for limb in first)
