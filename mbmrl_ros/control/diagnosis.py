"""Fault diagnosis: accumulates each joint's evidence, and decides which fault to report."""

import re
from dataclasses import dataclass

import numpy as np

from mbmrl_ros.control.fault_evidence import Evidence
from mbmrl_ros.control.hypotheses import DEAD, HEALTHY, LOCKED, list_hypotheses
from mbmrl_ros.models.context import Context
from mbmrl_ros.robot.description import Robot

UNCERTAIN_PREFIX = "cannot tell"
"""Prefix of the diagnosis text while the model does not fit the measurements."""
OFFSET = "encoder offset"


@dataclass(frozen=True)
class Thresholds:
    """Alarm thresholds. A score is a hypothesis's summed advantage in cost over the reported kind.

    Attributes:
        raise_score: Score from which a motor fault is reported on a healthy joint.
        lock_score: The same for a lock, which must also pass a test of the joint's angles.
        clear_score: Score from which a faulty joint is reported healthy.
        change_score: Score from which one kind of fault replaces another.
        kind_margin: Lead over all other kinds with which the best is reported before the timeout.
        kind_timeout: Time (s) after which the best kind is reported regardless of `kind_margin`.
        min_duration: Time (s) for which the evidence must last, so that a stumble is no fault.
        lock_stride_fraction: Fraction of a gait's stride for which a joint must be still to be
            reported locked. Friction can hold a dead joint for a whole swing phase.
        dead_to_locked_time: The same in seconds for a joint reported dead, which often rests.
        offset: Absolute encoder offset (rad) that raises its alarm, and that which clears it.
        offset_time: Debounce time (s) of that alarm.
        uncertain_time: Hold time (s) of the uncertain state.
        max_residual: Normalized residual above which the diagnosis is uncertain.
        residual_time: Time (s) for which it must be exceeded.
        max_mean_residual: The limit for the residual's moving average.
        residual_time_constant: Time constant (s) of that moving average.
        max_faulty_fraction: Fraction of faulty joints above which a model error is more likely.
    """

    raise_score: float = 22.0
    lock_score: float = 15.0
    clear_score: float = 20.0
    change_score: float = 40.0
    kind_margin: float = 6.0
    min_duration: float = 0.2
    kind_timeout: float = 0.42
    lock_stride_fraction: float = 0.68
    dead_to_locked_time: float = 1.9
    offset: tuple[float, float] = (0.12, 0.08)
    offset_time: float = 0.5
    uncertain_time: float = 0.5
    max_residual: float = 3.0
    residual_time: float = 0.18
    max_mean_residual: float = 1.7
    residual_time_constant: float = 1.5
    max_faulty_fraction: float = 0.4


THRESHOLDS = Thresholds()


def parse_diagnosed_joints(diagnosis: str) -> list[str]:
    """Returns the joint names in the text of a `Diagnosis`."""
    return re.findall(r"(?:^|, )([^,:]+): ", diagnosis)


class Diagnosis:
    """A sequential test (CUSUM) between the hypotheses of each joint, and an offset alarm.

    `str()` gives the diagnosis text, such as `bshin: dead (3% effective)`.

    Attributes:
        joints: Joint names.
        accepted: (joints,) index in `list_hypotheses` of each joint's reported state.
        faults_by_joint: The kind of fault of each faulty joint, by joint name.
    """

    def __init__(self, robot: Robot) -> None:
        self.joints = tuple(robot.joints)
        joint_count = len(self.joints)
        self.accepted = np.zeros(joint_count, int)
        self.faults_by_joint: dict[str, str] = {}
        self._dt = robot.dt
        self._hypotheses = list_hypotheses(robot)
        kinds = np.array([hypothesis.kind for hypothesis in self._hypotheses])
        self._is_same_kind = kinds == kinds[:, None]
        self._is_dead = kinds == DEAD
        self._scores = np.zeros((joint_count, len(kinds)))
        self._durations = np.zeros((joint_count, len(kinds)))
        """Time (s) since each score was last 0."""
        # (accepted hypothesis, new hypothesis)
        is_healthy = kinds == HEALTHY
        if_faulty = np.where(is_healthy, THRESHOLDS.clear_score, THRESHOLDS.change_score)
        if_healthy = np.where(kinds == LOCKED, THRESHOLDS.lock_score, THRESHOLDS.raise_score)
        self._required_scores = np.where(is_healthy[:, None], if_healthy, if_faulty)
        cadence = robot.follow.get("cadence", np.inf)
        self._lock_time = THRESHOLDS.lock_stride_fraction / cadence
        self._offset_times = np.zeros(joint_count)
        self._has_offset = np.zeros(joint_count, bool)
        self._max_faulty_count = max(3, THRESHOLDS.max_faulty_fraction * joint_count)
        self._mean_residual = 1.0
        self._exceeded_time = 0.0
        self._uncertain_time_left = 0.0

    @property
    def is_uncertain(self) -> bool:
        """Whether the model fits poorly. Then only a dead motor or a recovery is reported."""
        return self._uncertain_time_left > 0

    @property
    def dead_mask(self) -> np.ndarray:
        """(joints,) whether each motor is reported dead."""
        return np.asarray(self._is_dead[self.accepted])

    def update_alarms(
        self, evidence: Evidence, context: Context, normalized_residual: float
    ) -> None:
        """Advances the tests by one control step.

        Args:
            evidence: That of the newest transition.
            context: The adapted context.
            normalized_residual: The adapted model's error, in multiples of the expected error.
        """
        self._context = context
        self._update_uncertainty(context, normalized_residual)
        self._update_tests(evidence)
        if not self.is_uncertain:
            self._update_offset_alarms(context.offset)
        self.faults_by_joint = {
            self.joints[index]: self._hypotheses[self.accepted[index]].kind or OFFSET
            for index in np.flatnonzero(self.accepted + self._has_offset)
        }

    def __str__(self) -> str:
        prefix = [UNCERTAIN_PREFIX] if self.is_uncertain else []
        return ", ".join(prefix + [self._format_fault(joint) for joint in self.faults_by_joint])

    def _update_uncertainty(self, context: Context, residual: float) -> None:
        rate = self._dt / THRESHOLDS.residual_time_constant
        self._mean_residual += rate * (min(residual, THRESHOLDS.max_residual) - self._mean_residual)
        low, high = self._hypotheses[0].strength_range
        is_abnormal = (context.strength < low) | (context.strength > high) | (context.lock > 0.5)
        has_too_many_faults = np.count_nonzero(is_abnormal) > self._max_faulty_count
        is_exceeded = residual > THRESHOLDS.max_residual
        self._exceeded_time = (self._exceeded_time + self._dt) * is_exceeded
        # A fault raises the residual too, until the context has adapted.
        self._is_model_invalid = bool(
            has_too_many_faults or self._exceeded_time > THRESHOLDS.residual_time
        )
        self._uncertain_time_left -= self._dt
        if self._is_model_invalid or self._mean_residual > THRESHOLDS.max_mean_residual:
            self._uncertain_time_left = THRESHOLDS.uncertain_time

    def _update_tests(self, evidence: Evidence) -> None:
        """Adds `evidence` to the scores, and changes the state of at most one joint."""
        costs = evidence.costs
        is_reported = self._is_same_kind[self.accepted]
        reported_costs = np.where(is_reported, costs, np.inf).min(1, keepdims=True)
        self._scores = np.maximum(self._scores + reported_costs - costs, 0)
        if self.is_uncertain:
            self._scores *= self._is_same_kind[0] | self._is_dead & (not self._is_model_invalid)
        self._durations = (self._durations + self._dt) * (self._scores > 0)
        has_moved = evidence.static_times < THRESHOLDS.dead_to_locked_time
        self._scores[self.dead_mask & has_moved, -1] = 0

        progress = (self._scores / self._required_scores[self.accepted]).max(1)
        for joint in np.argsort(-progress)[: np.count_nonzero(progress >= 1)]:
            best = int(self._scores[joint].argmax())
            if self._is_decided(joint, best, evidence):
                self.accepted[joint] = 0 if self._hypotheses[best].kind == HEALTHY else best
                # The other joints' scores were gained while this one's state was wrong.
                self._scores.fill(0)
                self._durations.fill(0)
                return
            if not self.accepted[joint]:
                return  # Its fault may be the cause of the other joints' scores.

    def _is_decided(self, joint: int, best: int, evidence: Evidence) -> bool:
        """Whether the evidence suffices to report the hypothesis `best` for `joint`."""
        scores = self._scores[joint]
        duration = self._durations[joint].max() + self._dt / 2
        if scores[best] < self._required_scores[self.accepted[joint], best]:
            return False
        kind = self._hypotheses[best].kind
        if kind == LOCKED and evidence.static_times[joint] < self._lock_time:
            return False
        margin = scores[best] - scores[~self._is_same_kind[best]].max()
        # The impact at the onset of a lock looks like a faulty motor, and later steps do not.
        is_lock_more_likely = evidence.costs[joint, -1] < evidence.costs[joint, best]
        has_margin = margin >= THRESHOLDS.kind_margin and not is_lock_more_likely
        return bool(
            duration >= (THRESHOLDS.min_duration if has_margin else THRESHOLDS.kind_timeout)
        )

    def _update_offset_alarms(self, offsets: np.ndarray) -> None:
        is_exceeded = abs(offsets) > np.where(self._has_offset, *THRESHOLDS.offset[::-1])
        self._offset_times = (self._offset_times + self._dt) * (is_exceeded != self._has_offset)
        self._has_offset ^= self._offset_times >= THRESHOLDS.offset_time

    def _format_fault(self, joint: str) -> str:
        """Returns the name, the kind of fault and its magnitude for a faulty `joint`."""
        kind = self.faults_by_joint[joint]
        index = self.joints.index(joint)
        if kind == LOCKED:
            return f"{joint}: {kind}"
        if kind == OFFSET:
            return f"{joint}: {kind} ({self._context.offset[index]:.2f} rad)"
        low, high = self._hypotheses[self.accepted[index]].strength_range
        strength = min(max(self._context.strength[index], low), high)
        return f"{joint}: {kind} ({round(100 * strength)}% effective)"
