import numpy as np
import pytest
from support.simulation import load_kinematics

from mbmrl_ros.tasks import load_task


@pytest.fixture
def task():
    kinematics = load_kinematics("go2")
    return load_task("follow", kinematics.robot, kinematics)


def test_command_is_scaled_uniformly_to_its_limits(task):
    for command in np.random.default_rng(0).normal(0, 1, (300, 3)):
        limited = task.limit_command(command)
        assert (limited == limited.clip(*task.ranges)).all()
        np.testing.assert_allclose(limited / command, limited[0] / command[0])
        assert (limited == command).all() or np.isclose(limited, task.ranges).any()


@pytest.mark.parametrize(
    ("command", "expected"),
    [((2, 1, 1), (1, 0, 0.5)), ((-1, 0, 0.5), (0, 0, 0.5)), ((0, 0, 0), (0, 0, 0))],
)
def test_component_with_a_zero_limit_does_not_scale_the_others(task, command, expected):
    task.ranges = np.array([[0, 0, -1], [1, 0, 1]], float)
    assert task.limit_command(np.array(command, float)) == pytest.approx(expected)
