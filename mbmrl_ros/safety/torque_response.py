"""Checks that each joint of a torque robot responds to its own command after arming."""

from dataclasses import dataclass

import numpy as np

from mbmrl_ros.control.delay import MAX_DELAY
from mbmrl_ros.safety.state_check import StateCheck
from mbmrl_ros.sensors.state_assembly import SensorSample

LAG_COUNT = 2 * MAX_DELAY + 1
"""Number of command delays, from 0 steps upwards, that are fitted."""


@dataclass(frozen=True)
class TorqueResponseConfig:
    """The duration and the thresholds of `TorqueResponseCheck`. A score is a t-statistic.

    Attributes:
        observation_seconds: Minimum time for which states are collected.
        extension_seconds: Time added while a swap is suspected.
        max_extensions: Maximum number of such extensions.
        significant_score: Score above which a joint's response to its own torque is significant.
        swap_score: Margin by which two joints' responses to each other's torques must both exceed
            those to their own, for a swap to be reported.
        suspected_swap_score: The same margin, for a swap to be suspected.
    """

    observation_seconds: float = 1.3
    extension_seconds: float = 0.15
    max_extensions: int = 4
    significant_score: float = 6.0
    swap_score: float = 4.0
    suspected_swap_score: float = 1.0


CONFIG = TorqueResponseConfig()


class TorqueResponseCheck(StateCheck):
    """Detects swapped, reversed and delayed joints by regressing accelerations on torques.

    Once passed it is disabled, since a later change is a fault and not a wiring error. A dead or
    locked joint responds to no torque, so it passes.
    """

    ARMED_ONLY = True

    def initialize_state(self) -> None:
        self._history: list[np.ndarray] = []
        step_count = self.robot.count_steps(CONFIG.observation_seconds)
        self._required_count = LAG_COUNT + max(step_count, 6 * len(self.robot.joints))
        self._has_passed = False
        self._is_swap_suspected = False
        self._remaining_extensions = CONFIG.max_extensions

    def find_violation(self, sample: SensorSample) -> str:
        if self.robot.pd or self._has_passed:
            return ""
        if sample.torques is None:
            self._history = []
            return ""
        angles = sample.state[self.layout.angles]
        velocities = sample.state[self.layout.rates]
        self._history.append(np.array([sample.torques, angles, velocities]))
        if len(self._history) < self._required_count:
            return ""
        if violation := self._evaluate_history():
            return violation
        if self._is_swap_suspected and self._remaining_extensions:
            self._remaining_extensions -= 1
            self._required_count += self.robot.count_steps(CONFIG.extension_seconds)
        else:
            self._has_passed = True
        return ""

    def _evaluate_history(self) -> str:
        """Returns the violation that the fit with the best lag shows, or ""."""
        fits = [self._fit_response(lag) for lag in range(LAG_COUNT)]
        best_lag = min(range(LAG_COUNT), key=lambda lag: fits[lag][0])
        scores = fits[best_lag][1]
        joints = list(self.robot.joints)
        own_scores = scores.diagonal()
        swap_scores = np.minimum(scores, scores.T) - np.maximum(own_scores[:, None], own_scores)
        self._is_swap_suspected = swap_scores.max() > CONFIG.suspected_swap_score
        if swap_scores.max() > CONFIG.swap_score:
            first, second = np.unravel_index(swap_scores.argmax(), swap_scores.shape)
            return (
                f"in joint_states, {joints[first]} responds to the commands of {joints[second]}; "
                "they are swapped"
            )
        if own_scores.min() < -CONFIG.significant_score:
            joint = joints[own_scores.argmin()]
            return f"in joint_states, {joint} moves against its torque; it is reversed"
        if best_lag > MAX_DELAY + 1 and np.median(own_scores) > CONFIG.significant_score:
            period_ms = 1000 * self.robot.dt
            return (
                f"joint_states responds to commands with a delay of {period_ms * best_lag:.0f} ms, "
                f"over the limit of {period_ms * MAX_DELAY:.0f}"
            )
        return ""

    def _fit_response(self, lag: int) -> tuple[float, np.ndarray]:
        """Fits each joint's velocity change to the state and the torques of `lag` steps before.

        Returns:
            The sum of the log residual variances, and the t-statistics (joints, joints) of each
            joint's (row) response to each torque (column).
        """
        torques, angles, velocities = np.transpose(self._history, (1, 0, 2))
        steps = np.arange(LAG_COUNT, len(velocities) - 1)
        joint_count = len(self.robot.joints)
        inputs = np.c_[torques[steps - lag], angles[steps], velocities[steps], np.ones(len(steps))]
        velocity_changes = velocities[steps + 1] - velocities[steps]
        inverse_gram = np.linalg.inv(inputs.T @ inputs + 1e-6 * np.eye(inputs.shape[1]))
        coefficients = inverse_gram @ inputs.T @ velocity_changes
        residuals = velocity_changes - inputs @ coefficients
        degrees_of_freedom = len(steps) - len(inverse_gram)
        variances = np.square(residuals).sum(0) / degrees_of_freedom + 1e-9
        standard_errors = np.sqrt(np.outer(variances, abs(inverse_gram.diagonal()[:joint_count])))
        return float(np.log(variances).sum()), coefficients[:joint_count].T / standard_errors
