"""Command history, and estimation of the command delay from the model's prediction errors."""

import math
from collections import deque

import numpy as np

from mbmrl_ros.robot.description import NANOSECONDS

MAX_DELAY = 4
"""Largest delay that is estimated, in steps."""
DELAYS = np.arange(0, MAX_DELAY + 0.5, 0.5)
"""Candidate delays, in steps. At a fractional delay, two commands act during one transition."""
ERROR_TIME_CONSTANT = 0.5
"""Time constant (s) of the exponentially weighted sum of each delay's errors."""
SWITCH_RATIO = 0.9
"""The estimate switches to a delay whose error is below this fraction of the current delay's.

Most of each error is noise common to all delays, so the true delay's is often only 20% lower.
"""


def get_delay_weights(delays: np.ndarray) -> np.ndarray:
    """Returns interpolation weights (delays, MAX_DELAY + 1) of the past commands, newest first."""
    return np.maximum(0, 1 - abs(delays[:, None] - np.arange(MAX_DELAY + 1))).astype(np.float32)


DELAY_WEIGHTS = get_delay_weights(DELAYS)


class CommandLog:
    """Stores the sent actions with the stamps of their states, and estimates their delay.

    Args:
        period: Control period, in nanoseconds.
        joint_count: Number of values in an action.

    Attributes:
        delay_index: Index in `DELAYS` of the current delay estimate.
    """

    def __init__(self, period: int, joint_count: int) -> None:
        self._period = period
        self._error_decay = math.exp(-period / NANOSECONDS / ERROR_TIME_CONSTANT)
        self._history: deque[tuple[int, np.ndarray]] = deque(maxlen=64)
        self._zero_action = np.zeros(joint_count, np.float32)
        self._error_sums = np.full(len(DELAYS), 0.1)
        self.delay_index = 0

    @property
    def delay(self) -> float:
        """Estimated number of steps from a state until its command takes effect."""
        return float(DELAYS[self.delay_index])

    def record_action(self, stamp: int, action: np.ndarray) -> None:
        """Stores the `action` (joints,) that was sent for the state at `stamp` (ns)."""
        self._history.append((stamp, action.astype(np.float32)))

    def get_pending_actions(self, stamp: int) -> tuple[np.ndarray, ...]:
        """Returns the actions that take effect before the one for `stamp` (ns), oldest first."""
        return tuple(self._get_past_actions(stamp - self._period, int(self.delay))[::-1])

    def get_candidate_actions(self, stamp: int) -> np.ndarray:
        """Returns the active action for each of `DELAYS`.

        Args:
            stamp: Start of the step, in nanoseconds.

        Returns:
            Actions of shape (delays, joints).
        """
        return DELAY_WEIGHTS @ np.array(self._get_past_actions(stamp, MAX_DELAY + 1))

    def update_delay_estimate(self, errors: np.ndarray) -> None:
        """Updates `delay` from the prediction `errors` (delays,) of the candidate actions."""
        self._error_sums = self._error_decay * self._error_sums + np.fmin(errors, 2)
        best_index = int(self._error_sums.argmin())
        if self._error_sums[best_index] < SWITCH_RATIO * self._error_sums[self.delay_index]:
            self.delay_index = best_index

    def _get_past_actions(self, stamp: int, count: int) -> list[np.ndarray]:
        """Samples the history with a zero-order hold at `count` steps backward from `stamp`."""
        actions: list[np.ndarray] = []
        cutoff = stamp + self._period // 2
        for action_stamp, action in reversed(self._history):
            while len(actions) < count and action_stamp < cutoff - len(actions) * self._period:
                actions.append(action)
            if len(actions) == count:
                break
        return actions + [self._zero_action] * (count - len(actions))
