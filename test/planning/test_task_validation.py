import numpy as np
import pytest

from mbmrl_ros.config import load_settings
from mbmrl_ros.control.loop import load_loop
from mbmrl_ros.planning.task_validation import validate_task
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.tasks.run import RunTask
from mbmrl_ros.utils.errors import TracingError


@pytest.mark.parametrize("config", ["ant", "go2"])
def test_bundled_tasks_pass_validation(config):
    controller = load_loop(load_settings({"config": config})).controller
    assert validate_task(controller.task, controller.checkpoint.dynamics) is None


@pytest.mark.parametrize(
    "compute_reward",
    [
        lambda travel, applied: travel[..., 0] - np.sum(applied**2),
        lambda travel, applied: travel[0],
        lambda travel, applied: travel[..., 0] + np.random.default_rng().random(),
        lambda travel, applied: 1.0 * ((travel[..., 0] > 0) + (applied[..., 0] > 0)),
    ],
)
def test_reward_that_differs_when_traced_is_rejected(robot, checkpoint, compute_reward):
    class CustomTask(RunTask):
        def reward(self, positions, travel, applied, command):
            return compute_reward(travel, applied)

    with pytest.raises(TracingError, match=r"CustomTask\.reward gives other values"):
        validate_task(CustomTask(Kinematics(robot)), checkpoint.dynamics)
