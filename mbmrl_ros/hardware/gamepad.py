"""A gamepad's state, and the layouts of the sensor_msgs/Joy messages that carry it."""

from collections.abc import Sequence
from enum import IntFlag
from typing import NamedTuple

type Sticks = tuple[float, float, float]
"""Forward, left and counterclockwise deflection, each from -1 to 1."""

CENTRED: Sticks = (0.0, 0.0, 0.0)
MAX_AXIS_MAGNITUDE = 1.1
"""Magnitude above which an axis is invalid. It exceeds 1 to allow for calibration errors."""
TRIGGER_THRESHOLD = -0.25
"""Value below which a trigger is pressed. It rests at 0 or 1, by driver, and ends at -1."""


class Button(IntFlag):
    """The buttons that have a function, with their bits in a Unitree remote's key field."""

    START = 1 << 2
    L2 = 1 << 5
    A = 1 << 8
    B = 1 << 9
    X = 1 << 10


NO_BUTTONS = Button(0)
STOP_CHORD = Button.L2 | Button.B
POSTURE_CHORD = Button.L2 | Button.A
RECOVERY_CHORD = Button.L2 | Button.X
ARM_CHORD = Button.START
CHORD_NAMES = {POSTURE_CHORD: "L2 + A", RECOVERY_CHORD: "L2 + X", ARM_CHORD: "Start"}
"""The chords that request a motion. They are those of a Go2's built-in controller."""


class GamepadState(NamedTuple):
    """One reading of a gamepad or a remote.

    Attributes:
        buttons: The pressed buttons.
        sticks: The raw deflections.
        error: Why the reading is invalid, or "". Only `STOP_CHORD` counts in an invalid reading.
    """

    buttons: Button = NO_BUTTONS
    sticks: Sticks = CENTRED
    error: str = ""


class JoyLayout(NamedTuple):
    """Indices in a Joy message. In every layout, axis 0 is left and axis 1 is forward."""

    turn_axis: int
    trigger_axis: int
    start_button: int


JOY_LAYOUTS = {
    (6, 21): JoyLayout(turn_axis=2, trigger_axis=4, start_button=6),
    (8, 11): JoyLayout(turn_axis=3, trigger_axis=2, start_button=7),
}
"""By axis count and button count: `game_controller_node`, and `joy_node` with an Xbox gamepad.

Other layouts are refused, because a trigger that is read as a stick rests at full deflection.
"""


def find_axis_error(axes: Sequence[float]) -> str:
    """Returns an error message if a value in `axes` is NaN or out of range, or else ""."""
    for value in axes:
        if not abs(value) <= MAX_AXIS_MAGNITUDE:
            return f"an axis is {value:g}, but must be from -1 to 1"
    return ""


def read_joy(axes: Sequence[float], buttons: Sequence[int]) -> GamepadState:
    """Converts the arrays of a Joy message. It reports invalid ones in the result's `error`."""
    layout = JOY_LAYOUTS.get((len(axes), len(buttons)))
    if not layout:
        return GamepadState(
            error=f"its layout of {len(axes)} axes and {len(buttons)} buttons is unknown, so "
            "not even L2 + B works; publish it with `ros2 run joy game_controller_node`"
        )
    values = {
        Button.A: buttons[0],
        Button.B: buttons[1],
        Button.X: buttons[2],
        Button.START: buttons[layout.start_button],
        Button.L2: not axes[layout.trigger_axis] >= TRIGGER_THRESHOLD,  # With NaN, B alone stops.
    }
    pressed = Button(sum(button for button, value in values.items() if value))
    error = find_axis_error(axes)
    if invalid_values := set(buttons) - {0, 1}:
        error = f"a button is {min(invalid_values)}, but must be 0 or 1"
    return GamepadState(pressed, (axes[1], axes[0], axes[layout.turn_axis]), error)
