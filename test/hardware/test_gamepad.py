"""The layouts of Joy messages."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.mock_gamepads import encode_game_controller, encode_xbox

from mbmrl_ros.hardware.gamepad import STOP_CHORD, Button, GamepadState, read_joy

ENCODERS = [encode_game_controller, encode_xbox]


def read_message(message):
    return read_joy(message.axes, message.buttons)


@pytest.mark.parametrize("encode", ENCODERS)
def test_buttons_and_sticks_are_read_in_each_layout(encode):
    assert read_message(encode(["Y", "Select"])) == GamepadState()
    for name in ("A", "B", "X", "L2", "Start"):
        assert read_message(encode([name])) == GamepadState(Button[name.upper()])
    assert read_message(encode(forward=1.0, left=0.5, turn=-0.25)).sticks == (1, 0.5, -0.25)


@pytest.mark.parametrize("encode", ENCODERS)
@pytest.mark.parametrize("value", [math.nan, -math.inf, -2.0, -32768.0])
def test_an_invalid_axis_is_reported_and_does_not_hide_the_stop_chord(encode, value):
    for index in range(len(encode().axes)):
        message = encode(["L2", "B"])
        axes = list(message.axes)
        axes[index] = value
        state = read_joy(axes, message.buttons)
        assert state.error == f"an axis is {value:g}, but must be from -1 to 1"
        assert state.buttons == STOP_CHORD


def test_an_invalid_button_is_reported():
    assert read_joy([0] * 6, [255] + [0] * 20).error == "a button is 255, but must be 0 or 1"


@given(st.integers(0, 30), st.integers(0, 30))
def test_an_unknown_layout_has_no_input_and_names_the_remedy(axis_count, button_count):
    state = read_joy([-1.0] * axis_count, [1] * button_count)
    if (axis_count, button_count) in [(6, 21), (8, 11)]:
        assert not state.error
    else:
        assert "game_controller_node" in state.error
        assert state._replace(error="") == GamepadState()
