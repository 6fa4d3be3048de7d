"""The precedence of a gamepad's sticks over `cmd_vel`."""

import numpy as np
import pytest

from mbmrl_ros.control.stick_override import StickOverride

RANGES = np.array([[-0.8, -0.5, -1.2], [1.6, 0.5, 1.2]])
FORWARD = np.array([1.0, 0, 0])


@pytest.mark.parametrize(
    ("ranges", "sticks", "expected"),
    [
        (RANGES, (1, -1, 0.5), (1.6, -0.5, 0.6)),
        (RANGES, (-0.5, 0, -1), (-0.4, 0, -1.2)),
        ([[-0.6], [2.0]], (0.5, 1, 1), (1, 0, 0)),
        ([[0.5], [2.0]], (-1, 0, 0), (0, 0, 0)),
    ],
)
def test_full_deflection_is_the_end_of_the_range(ranges, sticks, expected):
    velocity = StickOverride(np.array(ranges)).accept_sticks(np.array(sticks), 0)
    np.testing.assert_allclose(velocity, expected)


def test_cmd_vel_resumes_half_a_second_after_centring():
    override = StickOverride(RANGES)
    assert override.accept_cmd_vel(0)
    override.accept_sticks(FORWARD, 1)
    assert not override.accept_cmd_vel(1.1)
    override.accept_sticks(np.zeros(3), 1.2)
    assert [override.accept_cmd_vel(now) for now in (1.3, 1.6, 1.8)] == [False, False, True]


def test_cmd_vel_must_pause_after_deflected_sticks_go_silent():
    override = StickOverride(RANGES)
    override.accept_sticks(FORWARD, 0)
    assert not any(map(override.accept_cmd_vel, np.arange(0, 10, 0.1)))
    assert override.is_silent(10)
    assert override.accept_cmd_vel(10.6)
