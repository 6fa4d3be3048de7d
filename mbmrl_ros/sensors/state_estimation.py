"""Online estimation of the state values that the sensors do not measure."""

import numpy as np

from mbmrl_ros.jit.program import Program
from mbmrl_ros.jit.symbols import wrap_opaque
from mbmrl_ros.models.checkpoint import Checkpoint
from mbmrl_ros.models.estimator import FRAME_COUNT, Estimator
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.state import State
from mbmrl_ros.utils.arrays import Array


class StateEstimator:
    """Runs the learned estimator, for robots that have only an IMU and joint encoders.

    For other robots it returns the measured state, and assumes a flat floor.
    """

    def __init__(self, robot: Robot, checkpoint: Checkpoint) -> None:
        self._program = None
        if robot.senses == "imu":
            self._weights = checkpoint.get_network("estimator")
            self._estimator = Estimator(checkpoint.dynamics)
            self._program = Program(self._complete_state)
        self._frame_history: np.ndarray | None = None

    def estimate_state(self, state: State, action: np.ndarray, is_first: np.ndarray) -> State:
        """Estimates the unmeasured values of one step, for a batch of robots.

        Args:
            state: Centred states, with arrays of shape (robots, values).
            action: The actions that led to `state`, shape (robots, joints).
            is_first: Whether each robot's history is discarded, shape (robots,).

        Returns:
            The completed states.
        """
        state = state._replace(action=action)
        if not self._program:
            return state.with_flat_floor()
        self._is_first = is_first
        return State(*self._program(*state))

    def _complete_state(self, *state: Array) -> State:
        estimator = self._estimator
        network = wrap_opaque(self._run_network, self._weights.output_count)
        masked_state = estimator.mask_unmeasured(State(*state))
        outputs = network(estimator.compute_frame(masked_state))
        return estimator.complete_state(masked_state, outputs)

    def _run_network(self, frame: np.ndarray) -> np.ndarray:
        """Adds `frame` (robots, features) to the history, and evaluates the network on that."""
        frame_size = frame.shape[1]
        history = np.concatenate(FRAME_COUNT * [frame], 1)
        if self._frame_history is not None:
            older_frames = self._frame_history[:, :-frame_size]
            np.copyto(history[:, frame_size:], older_frames, where=~self._is_first[:, None])
        self._frame_history = history
        return self._weights(history)
