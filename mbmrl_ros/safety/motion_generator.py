"""The guard's own slow motions: standing up, lying down and probing the joints."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import mujoco
import numpy as np

from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.safety.self_collision import SelfCollisionChecker
from mbmrl_ros.sensors.state_assembly import SensorSample
from mbmrl_ros.utils.errors import StateError


@dataclass(frozen=True)
class MotionConfig:
    """The amplitudes, durations and gains of `MotionGenerator`.

    Attributes:
        mean_speed: Mean speed (rad/s) of the joint that moves furthest to a pose.
        settle_seconds: Time for which a pose is held, or a gain is ramped.
        max_drift: Distance (rad) that a joint may move from the lying pose while gains engage.
        perturbation_angle: Maximum offset (rad) of one joint's target during a probe.
        biped_perturbation_angle: The same for a biped, which a larger one would tip over.
        perturbation_seconds: Duration of that offset.
        rocking_amplitude: Vertical motion of the feet while rocking, in leg lengths.
        rocking_seconds: Duration of one rocking cycle.
        descent_seconds: Duration of the move to the lying pose. A robot with a failed joint has
            no static balance, so a slower descent gives it time to tip over.
        descent_foot_offset: Peak outward motion of each foot during that move, in leg lengths.
        pd_kp_scale: Factor on a PD drive's kp. At the gait's gains, a fixed pose sags and sways.
        pd_kd_scale: Factor on a PD drive's kd.
        torque_kp: Position gain for a torque drive, in rated torques per rad.
        torque_kd: Velocity gain for a torque drive, in rated torques per rad/s.
        torque_period: Control period (s) for which those gains are tuned. A longer one lowers
            `torque_kp` and lengthens the perturbations in proportion.
    """

    mean_speed: float = 0.6
    settle_seconds: float = 0.4
    max_drift: float = 0.3
    perturbation_angle: float = 0.17
    biped_perturbation_angle: float = 0.035
    perturbation_seconds: float = 0.32
    rocking_amplitude: float = 0.06
    rocking_seconds: float = 1.0
    descent_seconds: float = 1.2
    descent_foot_offset: float = 0.25
    pd_kp_scale: float = 2.0
    pd_kd_scale: float = 3.0
    torque_kp: float = 0.4
    torque_kd: float = 0.005
    torque_period: float = 0.01


CONFIG = MotionConfig()


class ProbeTrace(NamedTuple):
    """The recording of a probe, in which each joint is perturbed in turn.

    Attributes:
        stamps: State stamps (steps,) in ns.
        states: Measured states (steps, state size).
        perturbations: Offsets (steps, joints) in rad of single joints' targets.
        torques: Commanded torques (steps, joints) in N·m.
        has_sensor_stamp: Whether each stamp (steps,) is the robot's, and not an arrival time.
    """

    stamps: np.ndarray
    states: np.ndarray
    perturbations: np.ndarray
    torques: np.ndarray
    has_sensor_stamp: np.ndarray


class MotionGenerator:
    """Generates joint motions. Each motion is an iterator of one setpoint per state.

    Args:
        kinematics: The robot's kinematic model.
        get_latest_sample: Returns the latest measured state.

    Attributes:
        robot: The robot description.
        targets: Joint targets (joints,) in rad, from which the next motion starts.
    """

    def __init__(
        self, kinematics: Kinematics, get_latest_sample: Callable[[], SensorSample]
    ) -> None:
        robot = kinematics.robot
        self.robot = robot
        self._kinematics = kinematics
        self._get_latest_sample = get_latest_sample
        self.targets = self.angles
        self._time_scale = 1 if robot.pd else max(1, robot.dt / CONFIG.torque_period)
        self._perturbation_angle = (
            CONFIG.biped_perturbation_angle if robot.is_biped else CONFIG.perturbation_angle
        )
        self._lying_angles = (
            np.array(list(robot.lying.values())) if robot.lying else robot.stance_angles
        )

    @cached_property
    def _collision_checker(self) -> SelfCollisionChecker:
        return SelfCollisionChecker(self._kinematics)

    @property
    def angles(self) -> np.ndarray:
        """The measured joint angles (joints,) in rad."""
        return self._get_latest_sample().state[self.robot.layout.angles]

    @property
    def velocities(self) -> np.ndarray:
        """The measured joint velocities (joints,) in rad/s."""
        return self._get_latest_sample().state[self.robot.layout.rates]

    @property
    def tilt(self) -> float:
        """The base's measured angle from upright, in rad."""
        positions, _ = self.robot.to_centred(self._get_latest_sample().state)
        return float(self.robot.body.compute_tilt(positions))

    def make_setpoint(self, targets: np.ndarray) -> Setpoint:
        """Creates the setpoint for `targets` (joints,) in rad; for a torque drive, by a PD law."""
        if self.robot.pd:
            setpoint = self.robot.drive.to_setpoint(0 * targets)
            return setpoint._replace(
                position=targets,
                kp=CONFIG.pd_kp_scale * setpoint.kp,
                kd=CONFIG.pd_kd_scale * setpoint.kd,
            )
        kp = CONFIG.torque_kp / self._time_scale
        fractions = kp * (targets - self.angles) - CONFIG.torque_kd * self.velocities
        return Setpoint.from_effort(fractions * self.robot.limits)

    def hold_pose(self, seconds: float = CONFIG.settle_seconds) -> Iterator[Setpoint]:
        """Holds `targets` for `seconds`."""
        for _ in range(self.robot.count_steps(seconds)):
            yield self.make_setpoint(self.targets)

    def move_to_pose(
        self, goal: np.ndarray, speed: float = CONFIG.mean_speed
    ) -> Iterator[Setpoint]:
        """Interpolates `targets` to `goal` (joints,) in rad, at a mean `speed` in rad/s."""
        start = self.targets
        for fraction in self._make_ramp(abs(goal - start).max() / speed):
            self.targets = start + (goal - start) * math.sin(fraction * math.pi / 2) ** 2
            yield self.make_setpoint(self.targets)

    def engage_gains(self) -> Iterator[Setpoint]:
        """Ramps kp up from zero at rest, so that a miswired command cannot throw the robot.

        Raises:
            StateError: A joint moves more than `max_drift` away from the lying pose.
        """
        start = self.angles
        for fraction in self._make_ramp(CONFIG.settle_seconds):
            drift = abs(self.angles - self._lying_angles) - abs(start - self._lying_angles)
            index = drift.argmax()
            if drift[index] > CONFIG.max_drift:
                raise StateError(
                    f"in joint_states, {list(self.robot.joints)[index]} moves {drift[index]:.2f} "
                    "rad under a constant target; its command is reversed, offset or another "
                    "joint's"
                )
            setpoint = self.make_setpoint(self.targets)
            yield setpoint._replace(kp=fraction**2 * setpoint.kp)

    def separate_limbs(self) -> Iterator[Setpoint]:
        """Separates parts that are in contact, as the feet of an unpowered hanging robot can be."""
        goal = self._collision_checker.plan_separation(self.targets, self._perturbation_angle)
        if (goal != self.targets).any():
            yield from self.move_to_pose(goal)
            yield from self.hold_pose()

    def stand_up(self) -> Iterator[Setpoint]:
        """Moves to the stance. A lying robot first retracts its legs, while they are unloaded."""
        stance = self.robot.stance_angles
        if abs(self.angles - self._lying_angles).sum() < abs(self.angles - stance).sum():
            yield from self.engage_gains()
            yield from self._move_without_collision(self._lying_angles)
        yield from self._move_without_collision(stance)
        yield from self.hold_pose()

    def lie_down(self) -> Iterator[Setpoint]:
        """Moves to the lying pose with the feet apart, and then ramps kp down to 1%.

        It starts at the measured angles: at the higher gains of these motions, a gait's last
        targets would push the base up. A failed joint makes its leg shorter or longer than the
        others, which rolls the base, so the feet move outward to widen the support polygon.
        """
        start = self.angles
        outward_offsets = self._compute_outward_offsets(start)
        for fraction in self._make_ramp(CONFIG.descent_seconds):
            pose = start + (self._lying_angles - start) * math.sin(fraction * math.pi / 2) ** 2
            # The exponent moves the peak to 37% of the descent, while the base is still high.
            self.targets = pose + outward_offsets * math.sin(math.pi * fraction**0.7)
            yield self.make_setpoint(self.targets)
        setpoint = self.make_setpoint(self.targets)
        seconds = CONFIG.settle_seconds if self.robot.lying else 5 * CONFIG.settle_seconds
        for fraction in self._make_ramp(seconds):
            yield setpoint._replace(kp=(1.01 - fraction) * setpoint.kp)

    def probe_joints(
        self,
        seconds: float = CONFIG.perturbation_seconds,
        signs: Iterable[int] = (1,),
        rock_base: bool = False,
    ) -> Generator[Setpoint, None, ProbeTrace]:
        """Perturbs one joint at a time, and records the response.

        Args:
            seconds: Duration of each perturbation.
            signs: The directions in which each joint is perturbed.
            rock_base: Whether to rock the base on its feet afterwards. A biped never does.

        Returns:
            The recording, as the generator's return value.
        """
        rows = []
        for offsets, perturbation in self._generate_probe_offsets(seconds, tuple(signs), rock_base):
            setpoint = self.make_setpoint(self.targets + offsets)
            sample = self._get_latest_sample()
            torques = setpoint.compute_torques(self.angles, self.velocities)
            rows.append(
                (sample.stamp, sample.state, perturbation, torques, sample.has_source_stamp)
            )
            yield setpoint
        return ProbeTrace(*map(np.array, zip(*rows, strict=True)))

    def plan_perturbations(self, index: int, signs: tuple[int, ...] = (1,)) -> list[np.ndarray]:
        """Plans collision-free offsets of one joint's target, of up to `perturbation_angle`.

        Args:
            index: The joint's index.
            signs: The directions. A single one is reversed if that allows a larger offset.

        Returns:
            Offsets (joints,) in rad from `targets`, one for each of `signs`.

        Raises:
            StateError: The joint collides in both directions.
        """
        full_offset = self._perturbation_angle * np.eye(len(self.targets))[index]
        offsets = {sign: self._limit_offsets(sign * full_offset) for sign in (signs[0], -signs[0])}
        largest = max(offsets.values(), key=lambda offset: abs(offset[index]))
        if not largest.any():
            raise StateError(
                f"{list(self.robot.joints)[index]} cannot move without a self-collision; "
                "move the legs apart"
            )
        return [offsets[sign] for sign in signs] if len(signs) > 1 else [largest]

    def _generate_probe_offsets(
        self, seconds: float, signs: tuple[int, ...], rock_base: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields each step's target offsets, and their single-joint part (zero while rocking).

        Each motion is planned as it starts, so that no control step tests all paths.
        """
        zeros = np.zeros(len(self.targets))
        pause = [(zeros, zeros)] * self.robot.count_steps(CONFIG.settle_seconds / 2)
        for index in range(len(zeros)):
            for peak in self.plan_perturbations(index, signs):
                pulse = self._make_pulse(self._time_scale * seconds) * peak
                yield from ((offsets, offsets) for offsets in pulse)
        yield from pause
        patterns = self._compute_rocking_offsets() if rock_base and not self.robot.is_biped else ()
        for pattern, sign in product(patterns, (1, -1)):
            peak = self._limit_offsets(sign * pattern)
            pulse = self._make_pulse(CONFIG.rocking_seconds / 2) * peak
            yield from ((offsets, zeros) for offsets in pulse)
        yield from pause

    def _limit_offsets(self, offsets: np.ndarray) -> np.ndarray:
        """Scales `offsets` from `targets` down to their collision-free part."""
        goal = self.targets + offsets
        return offsets * self._collision_checker.compute_free_fraction(self.targets, goal)

    def _move_without_collision(self, goal: np.ndarray) -> Iterator[Setpoint]:
        if self._collision_checker.compute_free_fraction(self.targets, goal, clearance=0) < 1:
            raise StateError(
                "by joint_states, the path to the stance has a self-collision; move the legs "
                "apart, or check the joints' order, directions and offsets"
            )
        yield from self.move_to_pose(goal)

    def _compute_rocking_offsets(self) -> np.ndarray:
        """Returns joint offsets (4, joints) in rad that roll, pitch, twist and sway the base."""
        positions, jacobians = compute_foot_jacobians(self._kinematics, self.targets)
        x_signs, y_signs = np.sign(positions[:, :2] - positions[:, :2].mean(0)).T
        # Joint offsets (feet, joints) that move each foot by 1 m along an axis.
        _, lateral, vertical = np.linalg.pinv(jacobians, 0.1).transpose(2, 0, 1)
        lift_patterns = np.array([y_signs, x_signs, x_signs * y_signs])
        offsets = np.vstack([lift_patterns @ vertical, 1.5 * lateral.sum(0)])
        leg_length = abs(positions[:, 2]).mean()
        return CONFIG.rocking_amplitude * leg_length * offsets

    def _compute_outward_offsets(self, angles: np.ndarray) -> np.ndarray:
        """Returns joint offsets (joints,) in rad that move each foot away from the sagittal plane.

        They decrease to zero as `angles` (joints,) go from the stance to the lying pose.
        """
        stance = self.robot.stance_angles
        stance_distance = abs(stance - self._lying_angles).sum()
        if not stance_distance:
            return np.zeros(len(angles))
        scale = min(1, abs(angles - self._lying_angles).sum() / stance_distance)
        positions, jacobians = compute_foot_jacobians(self._kinematics, stance)
        lateral = np.linalg.pinv(jacobians, 0.1)[..., 1]
        leg_length = abs(positions[:, 2]).mean()
        return scale * CONFIG.descent_foot_offset * leg_length * np.sign(positions[:, 1]) @ lateral

    def _make_pulse(self, seconds: float) -> np.ndarray:
        """Returns a smooth profile (steps, 1) from 0 to 1 and back."""
        return np.sin(math.pi * self._make_ramp(seconds)).round(9)[:, None] ** 2

    def _make_ramp(self, seconds: float) -> np.ndarray:
        """Returns a linear profile (steps,) in (0, 1]."""
        return np.linspace(0, 1, self.robot.count_steps(seconds) + 1)[1:]


def compute_foot_jacobians(
    kinematics: Kinematics, angles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Computes the feet's positions and Jacobians in the base frame.

    Args:
        kinematics: The robot's kinematic model.
        angles: Joint angles (joints,) in rad.

    Returns:
        Positions (feet, 3) in m, and Jacobians (feet, 3, joints) in m/rad.
    """
    state = kinematics.robot.make_rest_state()
    state[kinematics.robot.layout.angles] = angles
    model = kinematics.model
    data = kinematics.forward_kinematics(state)
    mujoco.mj_comPos(model, data)
    jacobians = np.zeros((len(kinematics.feet), 3, model.nv))
    for foot, jacobian in zip(kinematics.feet, jacobians, strict=True):
        mujoco.mj_jacGeom(model, data, jacobian, None, foot)
    positions = data.geom_xpos[kinematics.feet] - data.xpos[kinematics.trunk]
    return positions, jacobians[..., kinematics.dofs[-len(angles) :]]
