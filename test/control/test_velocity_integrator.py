import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mbmrl_ros.control.velocity_integrator import VelocityIntegrator

RANGES = np.array([(-0.8, -0.5, -1.2), (1.6, 0.5, 1.2)])


def test_a_constant_speed_error_is_removed():
    integrator = VelocityIntegrator(RANGES, 0.02)
    command = np.array([0.5, 0, 0.3])
    for _ in range(200):
        velocity = 0.9 * integrator.correct_command(command) + (0, 0.03, 0)
        integrator.integrate_error(command - velocity)
    assert velocity == pytest.approx(command, abs=1e-3)


@given(
    errors=arrays(float, (30, 3), elements=st.floats()),
    fractions=arrays(float, 3, elements=st.floats(0, 1)),
)
def test_correction_is_bounded_and_never_moves_a_standing_robot(errors, fractions):
    integrator = VelocityIntegrator(RANGES, 0.02)
    for error in errors:
        integrator.integrate_error(error)
    command = RANGES[0] + fractions * (RANGES[1] - RANGES[0])
    corrected = integrator.correct_command(command)
    assert np.linalg.norm(corrected - command) <= min(0.2, 0.4 * np.linalg.norm(command)) + 1e-9
    assert ((RANGES[0] <= corrected) & (corrected <= RANGES[1])).all()
    assert not integrator.correct_command(np.zeros(3)).any()
