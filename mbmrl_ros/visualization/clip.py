"""What a video shows of one run, which may be recorded or simulated."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mbmrl_ros.analysis.run_analysis import Analysis
from mbmrl_ros.config import topics
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.stairs import Stairs, StairsTracker, add_stairs_height
from mbmrl_ros.visualization.renderer import move_to_floor

MAX_HEIGHT_ERROR = 0.03
"""Distance (m) from the floor beyond which an estimated height is corrected for drawing."""


class Clip(NamedTuple):
    """The states of one run, with their captions.

    Attributes:
        name: The run's title.
        label: Its settings.
        kinematics: The robot's kinematics.
        times: (states,) seconds since the first state.
        get_state: Maps an index to the measured state to draw.
        speeds: (states,) in the task's direction, in m/s.
        commanded_speeds: (states,) in m/s, or None if the task takes no `cmd_vel`.
        faults: (states,) fault strings.
        is_fallen: (states,) whether the robot has fallen.
        stairs: For each state, the flight that replaces the floor, or None.
        get_gap_mask: Maps times (s) to whether the run has no data then.
    """

    name: str
    label: str
    kinematics: Kinematics
    times: np.ndarray
    get_state: Callable[[int], np.ndarray]
    speeds: np.ndarray
    commanded_speeds: np.ndarray | None
    faults: np.ndarray
    is_fallen: np.ndarray
    stairs: Sequence[Stairs | None]
    get_gap_mask: Callable[[np.ndarray], np.ndarray] = np.zeros_like

    @staticmethod
    def from_analysis(analysis: Analysis, label: str) -> "Clip":
        """Returns the clip of a recorded run."""
        run = analysis.run

        tracker = StairsTracker(run.robot)
        stairs = list(map(tracker.find_stairs, analysis.faults, analysis.states))

        def get_state(row: int) -> np.ndarray:
            state = analysis.states[row]
            if run.robot.senses != "imu":  # Its height is relative to the floor.
                return add_stairs_height(run.kinematics, state, stairs[row])
            # A fall invalidates the height estimate.
            tolerance = 0 if analysis.is_fallen[row] else MAX_HEIGHT_ERROR
            return move_to_floor(run.kinematics, state, stairs[row], tolerance)

        def get_gap_mask(times: np.ndarray) -> np.ndarray:
            stamps = run.states.stamps[0] + (times * NANOSECONDS).astype(int)
            return run.gaps["states"].get_mask(stamps)

        return Clip(
            run.name,
            label,
            run.kinematics,
            analysis.columns["time"],
            get_state,
            analysis.columns["speed"],
            analysis.columns.get(topics.CMD_VEL_KEYS[0]),
            analysis.faults,
            analysis.is_fallen,
            stairs,
            get_gap_mask,
        )
