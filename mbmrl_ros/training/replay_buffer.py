"""The replay buffer."""

import ctypes
import gc
from typing import NamedTuple

import numpy as np

from mbmrl_ros.models.dynamics import Transition
from mbmrl_ros.robot.state import State
from mbmrl_ros.utils.arrays import Array


class ReplayBuffer(NamedTuple):
    """Centred states in time order, one per row. The first five fields are those of `State`.

    Attributes:
        context: (rows, context size) true context. Only training knows it, never the controller.
        memory: (rows, memory size) task memory from which the next action was chosen.
        age: (rows,) number of consecutive transitions that lead up to the state.
        is_hanging: (rows,) nonzero while the base hangs, which the dynamics model excludes.
    """

    positions: Array
    velocities: Array
    lean: Array
    ground: Array
    action: Array
    context: Array
    memory: Array
    age: Array
    is_hanging: Array

    @property
    def states(self) -> State:
        """The states of all rows."""
        return State(self.positions, self.velocities, self.lean, self.ground, self.action)

    @property
    def transition_count(self) -> int:
        """The number of rows that end a transition."""
        return int((self.age > 0).sum())

    def get_transitions(self, rows: Array) -> Transition:
        """Returns the transitions that end in `rows`, whose `age` must be positive."""
        return Transition(
            self.states.select_rows(rows - 1), self.action[rows], self.states.select_rows(rows)
        )

    @staticmethod
    def from_parts(parts: list["ReplayBuffer"]) -> "ReplayBuffer":
        """Concatenates `parts` into one buffer of float32 arrays."""
        columns = zip(*parts, strict=True)
        return ReplayBuffer(*(np.concatenate(column, dtype=np.float32) for column in columns))


def release_memory() -> None:
    """Returns free heap memory to the operating system.

    A growing replay buffer fragments the heap, which would double the memory use of training.
    """
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
