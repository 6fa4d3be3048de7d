"""Computes the evidence that each joint is locked.

The model was trained on rigid locks, but a real lock may have play. So a joint also counts as
locked if its angle stays within a narrow range while the model, with the joint unlocked, predicts
motion.
"""

from typing import NamedTuple

import numpy as np

from mbmrl_ros.jit.simd import compile_kernel
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.utils.arrays import as_float32


class LockEvidenceConfig(NamedTuple):
    """Tuning constants of `LockEvidence`.

    Evidence is the loss with the joint locked minus the loss with it unlocked, so a negative
    value indicates a lock.

    Attributes:
        stationary_range: A joint is stationary while its peak-to-peak angle (rad) is below this.
        detection_duration: Time (s) for which a joint must be stationary to indicate a lock.
        hold_duration: Time (s) for which a locked joint must be stationary to stay locked
            regardless of the model.
        joint_limit_margin: Distance (rad) within which a joint is at its limit. The robot's
            `zero_error` is added to it.
        joint_limit_penalty: Added to the evidence at a joint limit, where an unlocked joint can
            be as stationary as a locked one.
        min_evidence: Lower bound: the strongest evidence for a lock.
        max_evidence: Upper bound: the strongest evidence against a lock.
        hold_evidence: Upper bound for a locked joint that was stationary for `hold_duration`.
        neutral_loss: The loss on an unlocked joint's velocity that gives zero evidence.
    """

    stationary_range: float = 0.025
    detection_duration: float = 0.06
    hold_duration: float = 0.3
    joint_limit_margin: float = 0.005
    joint_limit_penalty: float = 5.0
    min_evidence: float = -6.0
    max_evidence: float = 2.2
    hold_evidence: float = -4.0
    neutral_loss: float = 6.0


CONFIG = LockEvidenceConfig()


class LockEvidence:
    """Combines the model's losses with the recent joint angles into evidence for each lock."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        zero_error = checkpoint.robot.plant.get("zero_error", 0)
        margins = as_float32([[zero_error], [-zero_error]])
        self._joint_ranges = checkpoint.dynamics.contacts.joint_ranges + margins
        self._detection_length = 1 + checkpoint.robot.count_steps(CONFIG.detection_duration)
        self._history_length = 1 + checkpoint.robot.count_steps(CONFIG.hold_duration)
        self._angle_history = self._joint_ranges[:0]
        """Joint angles (rad), newest first, shape (steps, joints). It is initially empty."""

    def update_evidence(
        self,
        angles: np.ndarray,
        is_locked: np.ndarray,
        model_evidence: np.ndarray,
        unlocked_losses: np.ndarray,
    ) -> np.ndarray:
        """Records the newest joint angles, and computes the newest transition's evidence.

        Args:
            angles: Joint angles (rad). Every argument has shape (joints,).
            is_locked: Whether each joint is currently estimated to be locked.
            model_evidence: The transition's loss with the joint locked, minus that with it
                unlocked.
            unlocked_losses: The loss on the joint's own velocity, with the joint unlocked.

        Returns:
            The evidence, shape (joints,). A negative value indicates a lock.
        """
        older_angles = self._angle_history[: self._history_length - 1]
        self._angle_history = np.concatenate([angles[None], older_angles])
        return _compute_evidence(
            self._angle_history,
            self._detection_length,
            self._joint_ranges,
            is_locked,
            model_evidence,
            unlocked_losses,
        )


@compile_kernel
def _compute_evidence(
    angle_history: np.ndarray,
    detection_length: int,
    joint_ranges: np.ndarray,
    is_locked: np.ndarray,
    model_evidence: np.ndarray,
    unlocked_losses: np.ndarray,
) -> np.ndarray:
    """The kernel of `LockEvidence.update_evidence`. A moving joint gets `max_evidence`."""
    joint_evidence = np.full(len(is_locked), CONFIG.max_evidence)
    for joint, angles in enumerate(angle_history.T):
        if len(angles) < detection_length:
            continue
        if np.ptp(angles[:detection_length]) >= CONFIG.stationary_range:
            continue
        evidence = min(model_evidence[joint], CONFIG.neutral_loss - unlocked_losses[joint])
        limit_distance = min(angles[0] - joint_ranges[0, joint], joint_ranges[1, joint] - angles[0])
        if limit_distance <= CONFIG.joint_limit_margin:
            evidence = model_evidence[joint] + CONFIG.joint_limit_penalty
        elif is_locked[joint] and np.ptp(angles) < CONFIG.stationary_range:
            evidence = min(evidence, CONFIG.hold_evidence)
        joint_evidence[joint] = min(max(evidence, CONFIG.min_evidence), CONFIG.max_evidence)
    return joint_evidence
