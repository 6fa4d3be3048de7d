"""The planner's objective: the predicted return of a plan, with a penalty on excess speed."""

import math

import numpy as np

from mbmrl_ros.config.groups import Control
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.planning.rollout import RolloutModel, RolloutState
from mbmrl_ros.tasks import Task
from mbmrl_ros.utils.arrays import Array

SPEED_LIMIT_STDS = 2.5
"""Standard deviations above the training data's mean speed beyond which the model is inaccurate."""
OVERSPEED_PENALTY = 1.2
"""Penalty on a small excess of speed, relative to the return that it would earn if sustained."""


def get_speed_limit(task: Task, dynamics: Dynamics) -> float:
    """Returns the highest speed (m/s) that the training data covers.

    The speed is in the direction that `task` rewards, which may be backward.
    """
    planar_velocities = np.array(
        [
            dynamics.get_planar_velocity(SPEED_LIMIT_STDS),
            dynamics.get_planar_velocity(-SPEED_LIMIT_STDS),
        ]
    )
    return float(task.speed(np.zeros((2, dynamics.size)), planar_velocities).max())


class PlanScorer:
    """Scores plans by rollout rewards plus terminal value, less a penalty above `top_speed`."""

    def __init__(self, task: Task, checkpoint: Checkpoint, settings: Control) -> None:
        auto_limit = math.inf if task.ranges.any() else get_speed_limit(task, checkpoint.dynamics)
        named_limits = {"auto": auto_limit, "off": math.inf}
        top_speed = settings.top_speed
        self._top_speed = named_limits[top_speed] if isinstance(top_speed, str) else top_speed
        forward_weight = task.robot.reward["forward"]
        self._penalty_weight = OVERSPEED_PENALTY * forward_weight / (1 - checkpoint.discount)

    def compute_returns(
        self, rollout_model: RolloutModel, start: RolloutState, plans: Array
    ) -> Array:
        """Returns the scores (samples,) of `plans` (samples, horizon, joints) from `start`."""
        _, end, rewards, terminal_discount = rollout_model.run_rollout(start, plans.swapaxes(0, 1))
        returns = rewards + terminal_discount * rollout_model.compute_value(end)
        if self._top_speed == math.inf:
            return returns
        task = rollout_model.task
        planar_velocity = end.motion.velocities[:, task.body.travel]
        excess_speed = (task.speed(end.motion.positions, planar_velocity) - self._top_speed).clip(0)
        return returns - self._penalty_weight * excess_speed * (1 + excess_speed)
