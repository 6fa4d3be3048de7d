"""Splits the simulator's recorded steps into episodes, and finds the steps that are missing."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mbmrl_ros.analysis.clock import MAX_DROPOUT_NS, ClockCorrection
from mbmrl_ros.analysis.gaps import Gaps, merge_gaps
from mbmrl_ros.analysis.metrics import Metrics
from mbmrl_ros.robot.description import EPISODE_GAP_NS


class MissingSteps(NamedTuple):
    """The simulator steps that a bag lacks.

    Attributes:
        gaps: The time intervals of the missing steps.
        is_truncated: For each recorded episode, whether its last steps are missing.
        has_missing_episodes: Whether a whole episode is missing.
    """

    gaps: Gaps
    is_truncated: list[bool]
    has_missing_episodes: bool


def group_simulator_steps(simulator: Metrics, clock: ClockCorrection) -> list[np.ndarray]:
    """Returns the rows of `simulator` for each episode, without repeated steps.

    Args:
        simulator: The simulator's metrics.
        clock: Provides the resets.
    """
    rows = np.flatnonzero(
        np.isfinite(simulator.get_column("episode") + simulator.get_column("seed"))
    )
    if not len(rows):
        return []
    episodes = simulator.get_column("episode")[rows]
    steps = simulator.get_column("step")[rows]
    if clock.is_interleaved:  # Only the counters order the steps.
        counters, indices = np.unique(np.c_[episodes, steps], axis=0, return_index=True)
        return np.split(rows[indices], np.flatnonzero(np.diff(counters[:, 0])) + 1)
    reset_counts = np.searchsorted(clock.reset_stamps, simulator.stamps[rows], "right")
    is_restart = (np.diff(reset_counts) > 0) & ~(np.diff(steps) > 0)
    is_episode_start = (np.diff(episodes) != 0) | is_restart
    groups = np.split(np.arange(len(rows)), np.flatnonzero(is_episode_start) + 1)

    # A counter that wraps to 0 within an episode does not repeat a step.
    steps = np.where(np.isnan(steps), rows, steps)
    wrap_counts = ((steps == 0) & (np.diff(steps, prepend=0) < 0)).cumsum()
    unwrapped_steps = steps + wrap_counts * (steps.max() + 1)
    episode_rows = []
    for group in groups:
        _, first_occurrences = np.unique(unwrapped_steps[group], return_index=True)
        episode_rows.append(rows[group[first_occurrences]])
    return episode_rows


def find_missing_steps(
    simulator: Metrics,
    episode_rows: list[np.ndarray],
    bounds: np.ndarray,
    period: int,
    settings: Mapping[str, Any],
) -> MissingSteps:
    """Finds missing steps by the step counter, which also reveals them at an episode's ends.

    Args:
        simulator: The simulator's metrics.
        episode_rows: The result of `group_simulator_steps`.
        bounds: (episodes, 2) stamps (ns) of each episode's first and last state.
        period: The control period in ns.
        settings: The recorded settings.
    """
    all_steps = simulator.get_column("step")
    all_episodes = simulator.get_column("episode")
    mode = settings.get("mode")
    gaps = []
    truncation_flags = []
    has_missing_episodes = False
    for index, rows in enumerate(episode_rows):
        stamps = simulator.stamps[rows]
        steps = all_steps[rows]
        is_after_gap = np.diff(steps, prepend=-1) > 1
        start_stamp = stamps[0] - period * (1 + int(np.nan_to_num(steps[0])))
        previous_stamps = np.append(start_stamp, stamps[:-1])
        gaps.append(Gaps(previous_stamps[is_after_gap], stamps[is_after_gap]))

        end_stamp = bounds[np.searchsorted(bounds[1:, 0], stamps[-1], side="right"), 1]
        is_last = index + 1 == len(episode_rows)
        is_next_missing = False
        if not is_last:
            next_row = episode_rows[index + 1][0]
            is_next_missing = all_episodes[next_row] > all_episodes[rows[0]] + 1
            if all_steps[next_row] > 0 or mode != "hardware":
                end_stamp = max(end_stamp, simulator.stamps[next_row] - EPISODE_GAP_NS - period)
        tolerance = MAX_DROPOUT_NS if is_last or mode != "lockstep" else 0
        is_complete = steps[-1] + 1 == settings.get("steps")
        is_truncated = not is_complete and end_stamp - stamps[-1] > tolerance
        truncation_flags.append(is_truncated)
        if is_truncated or is_next_missing:
            gaps.append(Gaps(stamps[-1:], np.array([max(end_stamp, stamps[-1]) + 1])))
        has_missing_episodes |= bool(is_next_missing)
    return MissingSteps(merge_gaps(*gaps), truncation_flags, has_missing_episodes)
