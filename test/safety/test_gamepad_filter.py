"""Only an operator's deliberate input passes the gamepad's filter."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbmrl_ros.hardware.gamepad import (
    ARM_CHORD,
    CENTRED,
    CHORD_NAMES,
    NO_BUTTONS,
    POSTURE_CHORD,
    STOP_CHORD,
    Button,
    GamepadState,
)
from mbmrl_ros.safety.gamepad_filter import DEADZONE, GamepadFilter

FORWARD = (1.0, 0.0, 0.0)
BUTTONS = st.sampled_from([NO_BUTTONS, *Button, *CHORD_NAMES, STOP_CHORD, STOP_CHORD | Button.A])
STICKS = st.sampled_from([CENTRED, FORWARD]) | st.tuples(*[st.floats(-1.1, 1.1)] * 3)
INTERVALS = st.sampled_from([0.01, 0.05, 0.3, 0.3, 0.6])


class FilterHarness:
    def __init__(self):
        self.warnings = []
        self.filter = GamepadFilter(self.warnings.append)
        self.now = 0.0

    def send_state(self, buttons=NO_BUTTONS, sticks=CENTRED, error="", interval=0.3, is_armed=True):
        self.now += interval
        return self.filter.filter_state(GamepadState(buttons, sticks, error), self.now, is_armed)


@pytest.fixture
def gamepad():
    """A gamepad that has connected and settled."""
    harness = FilterHarness()
    assert [harness.send_state(), harness.send_state()] == [(None, None)] * 2
    return harness


@pytest.mark.parametrize("chord", CHORD_NAMES)
def test_a_chord_acts_once_per_press(gamepad, chord):
    presses = [chord, chord, NO_BUTTONS, chord]
    assert [gamepad.send_state(buttons)[1] for buttons in presses] == [chord, None, None, chord]
    assert not gamepad.warnings


def test_a_chattering_trigger_or_a_released_stop_presses_nothing(gamepad):
    for buttons in [Button.A, POSTURE_CHORD] * 2 + [STOP_CHORD | Button.A, POSTURE_CHORD]:
        assert gamepad.send_state(buttons)[1] is None
    assert gamepad.warnings == ["L2 + A ignored: hold L2 first"] * 2


@pytest.mark.parametrize("disconnection", [{"interval": 0.6}, {"error": "invalid"}])
def test_inputs_that_are_held_on_reconnection_must_be_released(gamepad, disconnection):
    gamepad.send_state(**disconnection)
    gamepad.send_state(interval=0.01)  # The driver has not read the device yet.
    for interval in (0.01, 0.3, 0.3):
        assert gamepad.send_state(ARM_CHORD, FORWARD, interval=interval) == (CENTRED, None)
    assert gamepad.warnings[-2:] == [
        "the sticks count as zero until they have been centred",
        "Start ignored: it was held while connecting; press it again",
    ]
    gamepad.send_state()
    assert gamepad.send_state(ARM_CHORD, FORWARD) == (FORWARD, ARM_CHORD)


@pytest.mark.parametrize("interruption", [{"is_armed": False}, {"buttons": STOP_CHORD}])
def test_sticks_must_be_centred_after_arming_or_a_stop(gamepad, interruption):
    assert gamepad.send_state(sticks=FORWARD, **interruption)[0] == CENTRED
    assert gamepad.send_state(sticks=FORWARD)[0] == CENTRED
    gamepad.send_state()
    assert gamepad.send_state(sticks=FORWARD)[0] == FORWARD


def test_sticks_override_only_beyond_the_deadzone_and_end_with_one_zero(gamepad):
    drift = (0.09, -0.09, 0.05)
    assert gamepad.send_state(sticks=drift)[0] is None
    assert gamepad.send_state(sticks=(0.55, 0.05, -1.05))[0] == pytest.approx((0.5, 0, -1))
    assert [gamepad.send_state(sticks=drift)[0] for _ in range(2)] == [CENTRED, None]


def test_an_invalid_reading_zeroes_an_override_but_starts_none(gamepad):
    gamepad.send_state(sticks=FORWARD)
    assert gamepad.send_state(ARM_CHORD, FORWARD, "invalid") == (CENTRED, None)
    gamepad.send_state()
    assert gamepad.send_state(ARM_CHORD, FORWARD, "invalid") == (None, None)
    assert gamepad.warnings == ["ignored: invalid"]


def test_silence_ends_an_override_and_is_logged_once(gamepad):
    gamepad.send_state(sticks=FORWARD)
    assert gamepad.filter.is_overriding(gamepad.now + 0.4)
    for delay in (0.6, 0.7):
        gamepad.filter.check_timeout(gamepad.now + delay)
        assert not gamepad.filter.is_overriding(gamepad.now + delay)
    assert gamepad.warnings == ["silent for 0.5 s, so its sticks count as zero"]


@given(BUTTONS, STICKS, st.lists(st.tuples(st.sampled_from(["", "", "invalid"]), INTERVALS)))
def test_a_constant_input_never_moves_the_robot(buttons, sticks, readings):
    gamepad = FilterHarness()
    for error, interval in readings:
        assert gamepad.send_state(buttons, sticks, error, interval) in [
            (None, None),
            (CENTRED, None),
        ]


@given(
    st.lists(
        st.tuples(
            BUTTONS,
            STICKS,
            st.sampled_from(["", "", "", "invalid"]),
            INTERVALS,
            st.sampled_from([True, True, False]),
        ),
        min_size=20,
    )
)
def test_every_motion_follows_a_neutral_input_of_the_same_connection(readings):
    gamepad = FilterHarness()
    connection = []
    for buttons, sticks, error, interval, is_armed in readings:
        output, chord = gamepad.send_state(buttons, sticks, error, interval, is_armed)
        if error or interval > 0.5:
            connection = []
        if chord:
            assert buttons == chord
            assert (chord & ~Button.L2) not in connection[-1]["buttons"]
        can_drive = is_armed and STOP_CHORD not in buttons
        if output not in (None, CENTRED):
            assert can_drive
            assert max(map(abs, output)) <= 1
            earlier = itertools.dropwhile(lambda entry: entry["is_driving"], reversed(connection))
            assert next(earlier)["is_centred"]
        if not error:
            is_centred = max(map(abs, sticks)) <= DEADZONE
            is_driving = can_drive and not is_centred
            connection.append(
                {"buttons": buttons, "is_centred": is_centred, "is_driving": is_driving}
            )
