"""Reduces a gamepad's readings to the inputs that its operator has made deliberately."""

import math
from collections.abc import Callable

from mbmrl_ros.control.stick_override import STICK_TIMEOUT
from mbmrl_ros.hardware.gamepad import (
    CENTRED,
    CHORD_NAMES,
    NO_BUTTONS,
    STOP_CHORD,
    Button,
    GamepadState,
    Sticks,
)

DEADZONE = 0.1
"""Deflection up to which an axis counts as zero."""
SETTLING_TIME = 0.2
"""Time (s) after connecting in which inputs count as held from before. A driver may publish a
neutral state before it has read the device."""
ERROR_LOG_PERIOD = 10.0
"""Minimum time (s) between two warnings about invalid readings."""


class GamepadFilter:
    """Detects button edges, and passes on sticks that have been deflected from their centre.

    A gamepad connects with its first valid reading, and disconnects with an invalid one or after
    `STICK_TIMEOUT` without any. Each `now` is the caller's monotonic time in seconds.

    Args:
        log_warning: Callback with the reason why an input is ignored.
    """

    def __init__(self, log_warning: Callable[[str], object]) -> None:
        self._log_warning = log_warning
        self._connection_time: float | None = None
        self._last_reading_time = -math.inf
        self._last_error_log_time = -math.inf
        self._buttons = NO_BUTTONS
        self._is_overriding = False
        self._are_sticks_enabled = False
        self._has_logged_sticks = False

    def is_overriding(self, now: float) -> bool:
        """Returns whether its sticks currently replace `cmd_vel`."""
        return self._is_overriding and not self.is_silent(now)

    def is_silent(self, now: float) -> bool:
        """Returns whether the last reading is older than `STICK_TIMEOUT`."""
        return now - self._last_reading_time > STICK_TIMEOUT

    def check_timeout(self, now: float) -> None:
        """Disconnects a silent gamepad."""
        if self._connection_time is not None and self.is_silent(now):
            self._connection_time = None
            if self._is_overriding:
                self._log_warning(f"silent for {STICK_TIMEOUT} s, so its sticks count as zero")

    def filter_state(
        self, state: GamepadState, now: float, is_armed: bool
    ) -> tuple[Sticks | None, Button | None]:
        """Processes one reading.

        Args:
            state: The reading.
            now: Monotonic time in s.
            is_armed: Whether the robot follows velocity commands. A stick that is deflected while
                it does not must be centred before it counts.

        Returns:
            The sticks, or None if they do not override `cmd_vel`; and the key of `CHORD_NAMES`
            that this reading presses, or None. An override ends with one `CENTRED`.
        """
        self.check_timeout(now)
        self._last_reading_time = now
        if state.error:
            self._connection_time = None
            if now - self._last_error_log_time >= ERROR_LOG_PERIOD:
                self._last_error_log_time = now
                self._log_warning(f"ignored: {state.error}")
            return CENTRED if self._is_overriding else None, None
        if self._connection_time is None:
            self._connection_time = now
            self._buttons = NO_BUTTONS
            self._are_sticks_enabled = False
        is_settled = now - self._connection_time >= SETTLING_TIME
        sticks = self._filter_sticks(state, is_settled, is_armed)
        return sticks, self._detect_chord(state.buttons, is_settled)

    def _filter_sticks(
        self, state: GamepadState, is_settled: bool, is_armed: bool
    ) -> Sticks | None:
        forward, left, turn = map(_apply_deadzone, state.sticks)
        is_stopping = STOP_CHORD in state.buttons
        was_overriding = self._is_overriding
        self._is_overriding = bool(forward or left or turn or is_stopping)
        if not self._is_overriding:
            self._are_sticks_enabled = is_settled
            self._has_logged_sticks = False
            return CENTRED if was_overriding else None
        self._are_sticks_enabled &= is_armed and not is_stopping
        if self._are_sticks_enabled:
            return forward, left, turn
        if not (self._has_logged_sticks or is_stopping):
            self._has_logged_sticks = True
            condition = "" if is_armed else "the robot is armed and "
            self._log_warning(f"the sticks count as zero until {condition}they have been centred")
        return CENTRED

    def _detect_chord(self, buttons: Button, is_settled: bool) -> Button | None:
        """Returns the chord that `buttons` equals, if its main button has just been pressed."""
        previous_buttons = self._buttons
        self._buttons = buttons
        if buttons == previous_buttons or buttons not in CHORD_NAMES:
            return None
        new_buttons = buttons & ~previous_buttons
        if not is_settled:
            reason = "it was held while connecting; press it again"
        elif new_buttons == Button.L2:  # An analogue trigger may chatter around its threshold.
            reason = "hold L2 first"
        else:
            return buttons if new_buttons else None
        self._log_warning(f"{CHORD_NAMES[buttons]} ignored: {reason}")
        return None


def _apply_deadzone(value: float) -> float:
    """Maps magnitudes from `DEADZONE` to 1 onto 0 to 1, and clips the others."""
    magnitude = (min(abs(value), 1.0) - DEADZONE) / (1 - DEADZONE)
    return math.copysign(magnitude, value) if magnitude > 0 else 0.0
