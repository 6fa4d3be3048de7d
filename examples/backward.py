"""An example task that rewards backward speed.

From this directory: mbmrl eval config:=paper task:=backward:BackwardTask
"""

from mbmrl_ros import Array, Motion, Task


class BackwardTask(Task):
    def reward(self, positions: Array, travel: Array, applied: Array, command: Array) -> Array:
        return self.speed(positions, travel) - 0.05 * (applied * applied).sum(-1)

    def inputs(self, motion: Motion, memory: Array) -> list[Array]:
        return []

    def speed(self, positions: Array, travel: Array) -> Array:
        return -travel[..., 0]
