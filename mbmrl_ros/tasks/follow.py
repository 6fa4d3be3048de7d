"""Velocity tracking: follow `cmd_vel` with a periodic gait, and stand still at a zero command."""

import math
from dataclasses import dataclass

import numpy as np

from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.state import Motion, State
from mbmrl_ros.tasks.base import Step, Task
from mbmrl_ros.tasks.history import StateHistory
from mbmrl_ros.utils.arrays import Array, as_float32, concatenate, library
from mbmrl_ros.utils.errors import SettingError


@dataclass(frozen=True)
class CommandConfig:
    """Thresholds and training probabilities of the velocity commands.

    Attributes:
        deadband: The robot stands if the command's L1 norm is below this, in m/s and rad/s.
        tracking_tolerance: Errors below this count as recovered, in m/s and rad/s.
        standing_probability: The probability that a training command is zero.
        zero_component_probability: The probability that a training command's left or yaw
            component is zero. The forward component's is 0.3 times this.
    """

    deadband: float = 0.02
    tracking_tolerance: float = 0.15
    standing_probability: float = 0.15
    zero_component_probability: float = 0.35


@dataclass(frozen=True)
class CostWeights:
    """The weights of the per-step reward and shaping terms.

    Attributes:
        alive: A constant bonus. It exceeds the typical total cost, so that a fall never gains.
        linear_error: On the norm of the linear velocity error, in m/s.
        yaw_error: On the magnitude of the yaw rate error, in rad/s.
        foot_height: On a foot's height error from the gait's reference, in units of `clearance`.
        foot_slip: On the speed of a foot in its stance phase, in m/s.
        fault_relaxation: The fraction by which `foot_height` and `foot_slip` are reduced for the
            working legs once any joint has failed.
        height: On the squared error of the base's height, as a fraction of `follow.height`.
        tilt: On the squared tilts, in rad².
        base_velocity: On the squared vertical velocity and tilt rates, in (m/s)² and (rad/s)².
        pose: On the squared joint deviations from the stance, in rad².
        effort: On the squared torques, as fractions of their limits.
        form_relaxation: The fraction of the costs on the feet, `height` and `tilt` that
            `relaxed_form` replaces on stairs, and with faults in several limbs.
        relaxed_form: A constant near those costs on flat ground, so that no ground is preferred.
    """

    alive: float = 4.5
    linear_error: float = 2.8
    yaw_error: float = 1.0
    foot_height: float = 1.6
    foot_slip: float = 0.3
    fault_relaxation: float = 0.75
    height: float = 12.0
    tilt: float = 3.0
    base_velocity: float = 0.03
    pose: float = 0.08
    effort: float = 0.05
    form_relaxation: float = 0.75
    relaxed_form: float = 0.3


COMMAND_CONFIG = CommandConfig()
COST_WEIGHTS = CostWeights()
ROUGHNESS_RAMP = (0.625, 0.9)
"""Differences in ground height, in units of `clearance`, between which ground becomes stairs."""


def _compute_smooth_norm(squared_norm: Array, epsilon: float) -> Array:
    """Returns the Charbonnier norm, whose gradient vanishes only for errors below `epsilon`."""
    return (squared_norm + epsilon**2) ** 0.5 - epsilon


class FollowTask(Task):
    """Tracks a velocity command, with the gait in the robot file's `follow` section.

    The memory is the command, the gait phase in rad, the previous action and, with
    `follow.history`, the values of a `StateHistory`.
    """

    def __init__(self, kinematics: Kinematics) -> None:
        super().__init__(kinematics)
        robot = self.robot
        if not robot.follow:
            raise SettingError(f"task is follow, but robot {robot.name} has no `follow` section")
        travel_size = self.body.TRAVEL_SIZE
        range_keys = ("forward", "left", "turn")[:travel_size]
        self.ranges = np.array([robot.follow[key] for key in range_keys]).T
        history_start = travel_size + 1 + len(robot.joints)
        self._history = StateHistory(robot) if robot.follow.get("history") else None
        self.memory_size = history_start + (self._history.size if self._history else 0)
        self._phase_slice = slice(travel_size, travel_size + 1)
        self._action_slice = slice(travel_size + 1, history_start)
        self._history_slice = slice(history_start, self.memory_size)
        self._phase_increment = math.tau * robot.follow["cadence"] * robot.dt
        # (points,): both contact points of a foot have its phase offset.
        self._phase_offsets = as_float32(math.tau * np.repeat(robot.follow["phases"], 2))
        self._stance_angles = as_float32(robot.stance_angles)
        # `torque_cost` weighs N·m alike at all joints, so that a geared one is not given the load.
        relative_limits = robot.limits / robot.limits.max()
        torque_weights = robot.follow.get("torque_cost", 0) * relative_limits**2
        self._torque_scales = as_float32(np.sqrt(COST_WEIGHTS.effort + torque_weights))

        # (points,): a spherical foot's second contact point is a joint anchor, and has no weight.
        sole_mask = np.ravel([(1, len(points) > 1) for points, _ in kinematics.soles])
        self._point_weights = as_float32(sole_mask / sole_mask.sum())

        # (joints, points): 1 where the joint is in the contact point's limb.
        joint_indices = range(len(robot.joints))
        limb_masks = as_float32([np.isin(joint_indices, limb) for limb in kinematics.limbs])
        self._joint_to_point = limb_masks.repeat(2, 0).T

    def reward(self, positions: Array, travel: Array, applied: Array, command: Array) -> Array:
        squared_errors = (travel - command) ** 2
        linear_error = _compute_smooth_norm(squared_errors[..., :2].sum(-1), 0.03)
        yaw_error = _compute_smooth_norm(squared_errors[..., 2:].sum(-1), 0.03)
        weights = COST_WEIGHTS
        return weights.alive - weights.linear_error * linear_error - weights.yaw_error * yaw_error

    def inputs(self, motion: Motion, memory: Array) -> list[Array]:
        """Returns the command, the tracking error, the gait phase, and the rest of `memory`."""
        xp = library(memory)
        is_moving = self._compute_moving_mask(memory)
        command = memory[..., self.body.travel]
        phase = memory[..., self._phase_slice]
        error = (3 * (command - motion.velocities[..., self.body.travel])).clip(-2, 2)
        phase_features = [is_moving * xp.sin(phase), is_moving * xp.cos(phase), is_moving]
        previous_action = 3 * memory[..., self._action_slice]
        return [command, error, *phase_features, previous_action, memory[..., self._history_slice]]

    def objective(self, step: Step, broken: Array) -> Array:
        body = self.body
        follow = self.robot.follow
        positions = step.motion.positions
        velocities = step.motion.velocities
        height_error = body.get_height(positions) / follow["height"] - 1
        tilts = positions[..., body.tilts]
        form_cost = COST_WEIGHTS.height * height_error**2 + self._compute_gait_cost(step, broken)
        form_cost = form_cost + COST_WEIGHTS.tilt * (tilts * tilts).sum(-1)
        faulty_limb_count = (broken @ self._joint_to_point).clip(0, 1).sum(-1) / 2
        has_faulty_limbs = (faulty_limb_count - 1).clip(0, 1)
        difficulty = library(tilts).maximum(self._compute_roughness(step.motion), has_faulty_limbs)
        relaxation = COST_WEIGHTS.form_relaxation * difficulty
        cost = form_cost + relaxation * (COST_WEIGHTS.relaxed_form - form_cost)
        for weight, values in (
            (COST_WEIGHTS.base_velocity, velocities[..., body.height_index : body.size]),
            (COST_WEIGHTS.pose, positions[..., body.joints] - self._stance_angles),
            (1, self._torque_scales * step.applied),
            (follow["smoothness"], step.action - step.memory[..., self._action_slice]),
        ):
            cost = cost + weight * (values * values).sum(-1)
        return super().objective(step, broken) - cost

    def remember(self, memory: Array, action: Array) -> Array:
        phase = (memory[..., self._phase_slice] + self._phase_increment) % math.tau
        history = memory[..., self._history_slice]
        return concatenate([memory[..., self.body.travel], phase, action, history])

    def record_state(self, memory: Array, state: State | Motion) -> Array:
        if not self._history:
            return memory
        history = self._history.filter_state(memory[..., self._history_slice], state)
        start = self._history_slice.start
        return concatenate([memory[..., :start], history, memory[..., self._history_slice.stop :]])

    def random_commands(self, count: int, rng: np.random.Generator) -> np.ndarray:
        commands = rng.uniform(self.ranges[0], self.ranges[1], (count, self.body.TRAVEL_SIZE))
        zero_probabilities = COMMAND_CONFIG.zero_component_probability * np.array([0.3, 1, 1])
        is_nonzero = rng.random(commands.shape) > zero_probabilities[self.body.travel]
        is_moving = rng.random((count, 1)) > COMMAND_CONFIG.standing_probability
        return commands * is_nonzero * is_moving

    def errors(self, excess: np.ndarray) -> dict[str, np.ndarray]:
        """Returns `speed_error` in m/s and, if the base can yaw, `yaw_error` in rad/s."""
        errors = {"speed_error": np.linalg.norm(excess[..., :2], axis=-1)}
        if self.body.HEADING_INDEX is not None:
            errors["yaw_error"] = abs(excess[..., 2])
        return errors

    def keeps_up(self, speed: np.ndarray, excess: np.ndarray) -> np.ndarray:
        return np.max(list(self.errors(excess).values()), 0) < COMMAND_CONFIG.tracking_tolerance

    def _compute_moving_mask(self, memory: Array) -> Array:
        """Returns (..., 1): 1 where the command is outside the deadband, otherwise 0."""
        magnitude = abs(memory[..., self.body.travel]).sum(-1)[..., None]
        return library(magnitude).sign((magnitude - COMMAND_CONFIG.deadband).clip(0))

    def _compute_roughness(self, motion: Motion) -> Array:
        """Returns (...,): 0 on ground that the gait's `clearance` suffices for, and 1 on stairs."""
        xp = library(motion.ground)
        ground_range = xp.amax(motion.ground, -1) - xp.amin(motion.ground, -1)
        low, high = (fraction * self.robot.follow["clearance"] for fraction in ROUGHNESS_RAMP)
        return ((ground_range - low) / (high - low)).clip(0, 1)

    def _compute_gait_cost(self, step: Step, broken: Array) -> Array:
        """Returns the cost (...,) of deviating from a gait with equal swing and stance phases."""
        xp = library(step.memory)
        motion = step.motion

        # (..., points), in units of `clearance`. The reference is 0 in the stance phase.
        phases = step.memory[..., self._phase_slice] + self._phase_offsets
        reference_heights = xp.sin(phases).clip(0) * self._compute_moving_mask(step.memory)
        heights = (motion.heights - motion.ground) / self.robot.follow["clearance"]
        height_errors = _compute_smooth_norm((heights - reference_heights) ** 2, 0.1)

        squared_velocities = (motion.speeds**2).reshape(*height_errors.shape[:-1], 3, -1)
        slip = _compute_smooth_norm(squared_velocities.sum(-2), 0.05) * (reference_heights == 0)

        # A failed limb has no gait cost, and reduces that of the other limbs.
        limb_severity = (broken @ self._joint_to_point).clip(0, 1)
        severity = xp.amax(limb_severity, -1)[..., None]
        weights = COST_WEIGHTS
        costs = weights.foot_height * height_errors + weights.foot_slip * slip
        costs = (1 - limb_severity) * (1 - weights.fault_relaxation * severity) * costs
        if clearance_cost := self.robot.follow.get("clearance_cost"):
            costs = costs + clearance_cost * (1 - severity) * height_errors
        return costs @ self._point_weights
