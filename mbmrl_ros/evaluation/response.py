"""Measures how the robot responds to an episode's first change of faults."""

import math
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import Any

import numpy as np

from mbmrl_ros.analysis.events import compute_recovery_time, parse_faulty_joints
from mbmrl_ros.analysis.series import compute_moving_mean
from mbmrl_ros.analysis.statistics import VELOCITY_WINDOW, compute_statistics
from mbmrl_ros.robot.faults import format_faults
from mbmrl_ros.sim.simulator import Simulator

RESPONSE_KEYS = {
    "has_change": "has_change",
    "has_joint_change": "has_joint_change",
    "noticed_after": "noticed_after",
    "recovered_after": "recovered_after",
    "speed": "speed",
    "energy": "energy",
}
"""Key map of a `FaultResponse` in sweeps and in JSON output."""
MEAN_KEYS = ("speed", "noticed_after", "recovered_after", "energy")
"""The keys of `summarise_responses` that hold a mean, an SD and an SE."""
FRACTION_KEYS = ("noticed_fraction", "recovered_fraction")


@dataclass(frozen=True)
class FaultResponse:
    """The response to the first change of faults after step 0, or else to the initial faults.

    The delays are those of a bag's `Event`. None means not before the next change.

    Attributes:
        has_change: Whether there is any fault to recover from.
        has_joint_change: Whether the set of faulty joints changes, so that there is one to name.
        noticed_after: Seconds until the diagnosis named exactly the faulty joints.
        recovered_after: Seconds until the robot tracked its target velocity again, without a fall.
        speed: The mean of `Task.speed` in m/s, from the change to the end of the episode.
        energy: The absolute mechanical work of all motors in J, over the same time.
    """

    has_change: bool
    has_joint_change: bool
    noticed_after: float | None
    recovered_after: float | None
    speed: float
    energy: float


class ResponseRecorder:
    """Computes the `FaultResponse` of one episode. Create it after `simulator.reset`."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        step_count = simulator.settings.steps
        schedule = simulator.schedule
        change_steps = sorted(step for step in schedule if schedule[step] and 0 < step < step_count)
        self._onset_step = change_steps[0] if change_steps else 0
        self._end_step = change_steps[1] if change_steps[1:] else step_count
        self._has_change = bool(schedule.get(self._onset_step))
        self._previous_joints: set[str] = set()
        self._faulty_joints: set[str] = set()
        self._noticed_after: float | None = None
        self._angles = self._get_angles()
        self._energy = 0.0
        self._speeds: list[float] = []
        self._velocity_errors: list[np.ndarray] = []
        self._fall_flags: list[bool] = []

    def add_step(self, diagnosed_joints: AbstractSet[str], has_fallen: bool) -> None:
        """Adds the step that the simulator has just run.

        Args:
            diagnosed_joints: The joints in the diagnosis of the state before that step.
            has_fallen: Whether the robot has fallen in this episode.
        """
        simulator = self._simulator
        plant = simulator.plant
        task = simulator.task
        step = len(self._speeds)
        if step in (self._onset_step - 1, self._onset_step):
            self._previous_joints = self._faulty_joints
            self._faulty_joints = parse_faulty_joints(format_faults(plant.faults))
        is_searching = self._noticed_after is None and self._onset_step < step <= self._end_step
        if is_searching and diagnosed_joints == self._faulty_joints:
            self._noticed_after = (step - self._onset_step) * plant.robot.dt
        angles = self._get_angles()
        if step >= self._onset_step:
            torques = plant.applied * plant.robot.limits
            self._energy += float(abs(torques * (angles - self._angles)).sum())
        self._angles = angles
        self._speeds.append(float(task.speed(simulator.positions, simulator.travel)))
        self._velocity_errors.append(simulator.travel - task.limit_command(simulator.cmd_vel))
        self._fall_flags.append(has_fallen)

    def make_response(self) -> FaultResponse:
        """Returns the response, once all steps are added."""
        has_joint_change = self._faulty_joints != self._previous_joints
        return FaultResponse(
            has_change=self._has_change,
            has_joint_change=has_joint_change,
            noticed_after=self._noticed_after if has_joint_change else None,
            recovered_after=self._compute_recovery_time() if self._has_change else None,
            speed=float(np.mean(self._speeds[self._onset_step :])),
            energy=self._energy,
        )

    def _get_angles(self) -> np.ndarray:
        return self._simulator.plant.state[self._simulator.robot.layout.angles]

    def _compute_recovery_time(self) -> float | None:
        robot = self._simulator.robot
        rows = slice(max(self._onset_step - 1, 0), self._end_step)
        columns = np.column_stack([self._speeds, self._velocity_errors]).T
        window = robot.count_steps(VELOCITY_WINDOW)
        means = np.transpose([compute_moving_mean(column, window)[rows] for column in columns])
        is_tracking = self._simulator.task.keeps_up(means[:, 0], means[:, 1:])
        return compute_recovery_time(is_tracking, np.array(self._fall_flags[rows]), robot.dt)


def summarise_responses(responses: Sequence[FaultResponse | None]) -> dict[str, Any]:
    """Returns the values of `MEAN_KEYS` and `FRACTION_KEYS`.

    A delay's statistics cover the episodes that have one. A value is None if no episode has it,
    and NaN if a response is None, as in a store of format version 1 or 2.
    """
    known = [response for response in responses if response is not None]
    if len(known) < len(responses):
        unknown_means = {key: compute_statistics([math.nan]) for key in MEAN_KEYS}
        return unknown_means | dict.fromkeys(FRACTION_KEYS, math.nan)
    summary: dict[str, Any] = {}
    for key in MEAN_KEYS:
        values = [getattr(response, RESPONSE_KEYS[key]) for response in known]
        values = [value for value in values if value is not None]
        summary[key] = compute_statistics(values) if values else dict.fromkeys(("mean", "sd", "se"))
    delays = (
        [response.noticed_after for response in known if response.has_joint_change],
        [response.recovered_after for response in known if response.has_change],
    )
    for key, values in zip(FRACTION_KEYS, delays, strict=True):
        summary[key] = 1 - values.count(None) / len(values) if values else None
    return summary
