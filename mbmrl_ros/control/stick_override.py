"""Gives a gamepad's sticks precedence over `cmd_vel`."""

import math

import numpy as np

from mbmrl_ros.config.topics import CMD_VEL_TIMEOUT_NS
from mbmrl_ros.robot.description import NANOSECONDS

STICK_TIMEOUT = CMD_VEL_TIMEOUT_NS / NANOSECONDS
"""Time (s) without a reading after which a gamepad counts as zero."""


class StickOverride:
    """Scales stick deflections to velocities, and decides when `cmd_vel` counts again.

    After the sticks are centred that takes `STICK_TIMEOUT`, so that a stick can cross its centre.
    If they go silent while deflected, the operator has not handed control back: `cmd_vel` must
    then also pause for that long. Each `now` is the caller's monotonic time in seconds.

    Args:
        ranges: (2, directions) the minimum and the maximum command, in m/s and rad/s.
    """

    def __init__(self, ranges: np.ndarray) -> None:
        minimum, maximum = np.pad(ranges, ((0, 0), (0, 3 - ranges.shape[1])))
        self._negative_scales = -minimum.clip(max=0)
        self._positive_scales = maximum.clip(min=0)
        self._is_deflected = False
        self._last_sticks_time = -math.inf
        self._deadline = -math.inf

    def accept_sticks(self, sticks: np.ndarray, now: float) -> np.ndarray:
        """Starts or extends the override, and returns the velocity (3,) for `sticks` (3,)."""
        self._is_deflected = bool(sticks.any())
        self._last_sticks_time = now
        self._deadline = now + STICK_TIMEOUT
        return sticks * np.where(sticks > 0, self._positive_scales, self._negative_scales)

    def accept_cmd_vel(self, now: float) -> bool:
        """Records a `cmd_vel` message, and returns whether the robot should follow it."""
        if now > self._deadline:
            return True
        if self._is_deflected:
            self._deadline = now + STICK_TIMEOUT
        return False

    def is_silent(self, now: float) -> bool:
        """Returns whether the last sticks are older than `STICK_TIMEOUT`."""
        return now - self._last_sticks_time > STICK_TIMEOUT
