"""The paper's task: maximise the velocity along the world's x axis."""

from mbmrl_ros.robot.state import Motion
from mbmrl_ros.tasks.base import Task
from mbmrl_ros.utils.arrays import Array


class RunTask(Task):
    """Rewards speed and penalises squared torque, with the robot file's `reward` weights."""

    def reward(self, positions: Array, travel: Array, applied: Array, command: Array) -> Array:
        weights = self.robot.reward
        speed = self.speed(positions, travel)
        effort = (applied * applied).sum(-1)
        return weights["forward"] * speed - weights["action"] * effort + weights["alive"]

    def speed(self, positions: Array, travel: Array) -> Array:
        """Returns the velocity (...,) along the world's x axis, in m/s."""
        return (self.body.compute_world_forward(positions) * travel).sum(-1)

    def inputs(self, motion: Motion, memory: Array) -> list[Array]:
        """Returns the world's x axis in the level frame, if the base can yaw."""
        if self.body.HEADING_INDEX is None:
            return []
        return [self.body.compute_world_forward(motion.positions)]
