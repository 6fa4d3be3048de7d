"""Computes episode statistics from recorded steps, with the simulator's accumulator."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mbmrl_ros.analysis.statistics import Episode, EpisodeAccumulator
from mbmrl_ros.tasks import Task


class StepTable(NamedTuple):
    """The recorded steps of a run.

    Attributes:
        rewards: (steps,) rewards.
        faults: (steps,) fault strings.
        is_flipped: (steps,) whether the robot is upside down.
        is_fallen: (steps,) whether the robot has fallen.
        planar_velocities: (steps, directions) base velocity in m/s and rad/s.
        cmd_vel: (steps, directions) commanded velocity; NaN in a task that takes none.
    """

    rewards: np.ndarray
    faults: np.ndarray
    is_flipped: np.ndarray
    is_fallen: np.ndarray
    planar_velocities: np.ndarray
    cmd_vel: np.ndarray

    def make_episode(self, task: Task, seed: int, rows: np.ndarray | slice) -> Episode:
        """Accumulates the steps at `rows` into an episode."""
        accumulator = EpisodeAccumulator(seed)
        *step_columns, planar_velocities, cmd_vel = (column[rows] for column in self)
        has_cmd_vel = np.isfinite(cmd_vel).all(1).tolist()
        steps = zip(*(column.tolist() for column in step_columns), strict=True)
        for row, step in enumerate(steps):
            accumulator.add_step(*step)
            if has_cmd_vel[row]:
                accumulator.add_tracking_error(task, planar_velocities[row], cmd_vel[row])
        return accumulator.make_episode()


def mark_incomplete(episode: Episode, step_count: int, may_miss_fall: bool) -> Episode:
    """Returns `episode` with NaN for its rewards and errors, since some of its steps are missing.

    Args:
        episode: The statistics of the recorded steps.
        step_count: The number of steps, including the missing ones.
        may_miss_fall: Whether to set `fell` and `flipped` to None unless they were observed.
    """
    if may_miss_fall:
        episode = replace(episode, fell=episode.fell or None, flipped=episode.flipped or None)
    errors = dict.fromkeys(episode.errors, math.nan)
    return replace(episode, steps=step_count, before=math.nan, after=math.nan, errors=errors)
