"""Scores each joint's fault hypotheses on one transition, by their likelihood in the model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mbmrl_ros.control.hypotheses import HEALTHY, LOCKED, list_hypotheses
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.dynamics import Transition
from mbmrl_ros.models.inference import DEGREES_OF_FREEDOM, Likelihood
from mbmrl_ros.models.prediction_error import get_error_evaluator
from mbmrl_ros.robot.kinematics import Kinematics


@dataclass(frozen=True)
class EvidenceConfig:
    """Tuning constants of `FaultEvidence`. A cost is a negative log-likelihood, per step.

    Attributes:
        common_strengths: Strengths of all motors at once, which are no joint's fault.
        disturbance_scale: Factor on the errors of a disturbed limb, or of a disturbed robot.
        disturbance_cost: Prior cost of a disturbance.
        cost_scale: Costs grow only logarithmically beyond this.
        resting_speeds: Joint speeds (rad/s) below which a robot rests, and above which it moves.
        resting_costs: Prior cost of a new fault, and of a recovery, while the robot rests. It then
            repeats the same error at every step, which is not new evidence.
        backlash: Peak-to-peak angle (rad) that a locked joint may have.
        backlash_duration: Time (s) within which exceeding `backlash` counts as motion.
        moving_cost: Cost of a lock on a joint that moves.
        stationary_range: Peak-to-peak angle (rad) of a joint that is rigidly stationary.
        stationary_duration: Time (s) for which it must be so.
        stationary_cost: Cost of a new motor fault on such a joint, in a robot that moves.
        lock_cost_reduction: Reduction of the cost of a lock on it.
        limit_margin: Distance (rad) from a limit, beyond `zero_error`, where any joint can rest.
        limit_cost: Prior cost of a lock there.
        history_duration: Time (s) for which the joint angles are kept.
    """

    common_strengths: tuple[float, ...] = (0.65, 0.35, 0.0)
    disturbance_scale: float = 4.0
    disturbance_cost: float = 2.0
    cost_scale: float = 5.0
    resting_speeds: tuple[float, float] = (0.25, 0.6)
    resting_costs: tuple[float, float] = (7.0, 3.0)
    backlash: float = 0.025
    backlash_duration: float = 0.06
    moving_cost: float = 8.0
    stationary_range: float = 0.008
    stationary_duration: float = 0.12
    stationary_cost: float = 3.0
    lock_cost_reduction: float = 1.4
    limit_margin: float = 0.01
    limit_cost: float = 5.0
    history_duration: float = 2.0


CONFIG = EvidenceConfig()


class Evidence(NamedTuple):
    """What one transition says about each joint.

    Attributes:
        costs: (joints, hypotheses) how poorly each hypothesis explains it; about 0 for the best.
        static_times: (joints,) time (s) for which each joint has stayed within a lock's backlash.
    """

    costs: np.ndarray
    static_times: np.ndarray


class FaultEvidence:
    """Evaluates the model once for each joint and hypothesis.

    A hypothesis is compared with the best explanation of the transition. That may be another
    joint's fault, a change of all motors, or a disturbance such as an obstacle, which affects a
    whole limb. So a fault gains most where it alone explains what happened.
    """

    def __init__(self, checkpoint: Checkpoint, kinematics: Kinematics, precision: str) -> None:
        robot = kinematics.robot
        dynamics = checkpoint.dynamics
        joint_count = len(robot.joints)
        self._robot = robot
        self._evaluator = get_error_evaluator(checkpoint, precision)
        self._parts = dynamics.context_space.parts

        hypotheses = list_hypotheses(robot)
        kinds = np.array([hypothesis.kind for hypothesis in hypotheses])
        self._strengths = np.array([hypothesis.strength for hypothesis in hypotheses])
        self._locks = kinds == LOCKED
        # These three have a row for each accepted hypothesis, and a column for each tested one.
        cost_rates = np.array([hypothesis.cost_rate for hypothesis in hypotheses])
        self._prior_costs = robot.dt * (cost_rates - cost_rates[:, None])
        is_new_kind = kinds != kinds[:, None]
        self._resting_costs = is_new_kind * np.where(kinds != HEALTHY, *CONFIG.resting_costs)
        self._is_new_motor_fault = is_new_kind & (kinds != HEALTHY) & ~self._locks

        # Row 0 changes nothing. The rows of the common strengths follow, then each joint's.
        self._first_joint_row = 1 + len(CONFIG.common_strengths)
        row_count = self._first_joint_row + joint_count * len(hypotheses)
        self._changes = np.full((row_count, dynamics.context_space.size), np.nan, np.float32)
        changes = dynamics.context_space.split(self._changes)
        changes.strength[1 : self._first_joint_row] = np.array(CONFIG.common_strengths)[:, None]
        rows = np.arange(self._first_joint_row, row_count).reshape(joint_count, -1)
        columns = np.arange(joint_count)[:, None]
        changes.strength[rows, columns] = self._strengths
        changes.lock[rows, columns] = self._locks
        self._is_unchanged = np.isnan(self._changes)

        # (disturbances, coordinates): each limb, and then the whole robot.
        joint_indices = np.arange(dynamics.size) - robot.body.size
        limb_masks = [np.isin(joint_indices, limb) for limb in kinematics.limbs]
        self._disturbance_masks = np.array([*limb_masks, np.ones(dynamics.size)], np.float32)

        margin = CONFIG.limit_margin + robot.plant.get("zero_error", 0)
        self._free_ranges = dynamics.contacts.joint_ranges + np.array([[margin], [-margin]])
        self._history_length = 1 + robot.count_steps(CONFIG.history_duration)
        self._angle_history = np.zeros((0, joint_count), np.float32)
        """Newest first, in rad."""

    def compute_evidence(
        self, transition: Transition, context: np.ndarray, accepted: np.ndarray
    ) -> Evidence:
        """Scores all hypotheses on `transition`.

        Args:
            transition: The newest transition.
            context: The adapted context (context size,), for its offsets and traits.
            accepted: (joints,) index of the hypothesis that holds while another joint is tested.
        """
        joints = self._robot.body.joints
        angles = transition.after.positions[0, joints]
        static_times, stationary_times = self._update_history(angles)
        is_moving = static_times < CONFIG.backlash_duration - self._robot.dt / 2
        is_at_limit = (angles < self._free_ranges[0]) | (angles > self._free_ranges[1])
        activity = _compute_activity(transition.after.velocities[0, joints])

        likelihood = self._compute_likelihood(transition, context, accepted)
        losses = likelihood.loss[self._first_joint_row :].reshape(len(accepted), -1)
        losses = losses + self._prior_costs[accepted]
        losses += (1 - activity)[:, None] * self._resting_costs[accepted]
        lock_losses = losses[:, -1]
        lock_losses += CONFIG.limit_cost * is_at_limit
        np.maximum(lock_losses, losses[:, :-1].min(1), out=lock_losses, where=is_moving)

        common_loss = likelihood.loss[: self._first_joint_row].min()
        best_loss = min(losses.min(), common_loss, self._compute_disturbance_loss(likelihood))
        costs = CONFIG.cost_scale * np.log1p((losses - best_loss) / CONFIG.cost_scale)

        # The model hardly tells a lock from a dead motor in one step, but the angles do in several.
        is_stationary = stationary_times > CONFIG.stationary_duration - self._robot.dt / 2
        stationarity = activity * (is_stationary & ~is_at_limit)
        costs += CONFIG.stationary_cost * stationarity[:, None] * self._is_new_motor_fault[accepted]
        costs[:, -1] += CONFIG.moving_cost * is_moving - CONFIG.lock_cost_reduction * stationarity
        return Evidence(costs, static_times)

    def _update_history(self, angles: np.ndarray) -> list[np.ndarray]:
        """Returns each joint's time (s) within `backlash`, and within `stationary_range`."""
        history = np.concatenate([angles[None], self._angle_history[: self._history_length - 1]])
        self._angle_history = history
        ranges = (np.maximum.accumulate(history) - np.minimum.accumulate(history))[1:]
        bounds = (CONFIG.backlash, CONFIG.stationary_range)
        return [self._robot.dt * (ranges < bound).sum(0) for bound in bounds]

    def _compute_likelihood(
        self, transition: Transition, context: np.ndarray, accepted: np.ndarray
    ) -> Likelihood:
        context = context.copy()
        context[self._parts.strength] = self._strengths[accepted]
        context[self._parts.lock] = self._locks[accepted]
        contexts = np.where(self._is_unchanged, context, self._changes)
        return self._evaluator.compute_likelihood(transition, contexts)

    def _compute_disturbance_loss(self, likelihood: Likelihood) -> float:
        """Returns the lowest loss of row 0 with larger errors in one limb, or everywhere."""
        scale = CONFIG.disturbance_scale
        log_terms = np.log1p((likelihood.errors[0] / scale) ** 2 / DEGREES_OF_FREEDOM)
        scaled_losses = np.log(scale) + (DEGREES_OF_FREEDOM + 1) / 2 * log_terms
        changes = self._disturbance_masks @ (scaled_losses - likelihood.coordinate_losses[0])
        return float(likelihood.loss[0] + changes.min() + CONFIG.disturbance_cost)


def _compute_activity(rates: np.ndarray) -> np.ndarray:
    """Returns (joints,): 0 while the robot and the joint both rest, up to 1 if either moves."""
    speeds = abs(rates)
    low, high = CONFIG.resting_speeds
    return np.asarray(((np.maximum(speeds.mean(), speeds / 2) - low) / (high - low)).clip(0, 1))
