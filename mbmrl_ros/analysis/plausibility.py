"""Checks that a run's velocities are consistent with its positions."""

import math
from dataclasses import dataclass

import numpy as np

from mbmrl_ros.analysis.run import Run
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.utils.errors import BagError

FLOATING_BASE_LABELS = ("the heading", "the height", "the roll", "the pitch")
"""The names in error messages of a floating base's last centred coordinates."""


@dataclass(frozen=True)
class VelocityCheckConfig:
    """Thresholds of `check_velocities`.

    Attributes:
        window: Seconds over which displacements are compared: long enough to exceed sensor noise.
        min_displacement: Displacement (rad or m) above which a window is evaluated.
        min_window_count: Evaluated windows that are needed to reject a coordinate.
        max_relative_error: Fraction of a coordinate's displacement by which the integral of its
            velocity may differ, at the median.
    """

    window: float = 0.1
    min_displacement: float = 0.05
    min_window_count: int = 20
    max_relative_error: float = 0.4


VELOCITY_CHECK = VelocityCheckConfig()


def check_velocities(run: Run) -> None:
    """Raises `BagError` if velocities are zero, reversed or in other units than their positions."""
    config = VELOCITY_CHECK
    robot = run.robot
    stamps, states = run.states
    names = robot.coordinates if robot.base else (*FLOATING_BASE_LABELS, *robot.joints)
    centred_states = np.array([robot.to_centred(state) for state in states])
    positions, velocities = centred_states[..., -len(names) :].swapaxes(0, 1)
    times = (stamps - stamps[0]) / NANOSECONDS
    midpoint_velocities = (velocities + np.roll(velocities, 1, 0)) / 2
    integrals = (midpoint_velocities * np.diff(times, prepend=0)[:, None]).cumsum(0)

    step_count = robot.count_steps(config.window)
    durations, measured, integrated = (
        values[step_count:] - values[:-step_count] for values in (times, positions, integrals)
    )
    measured = (measured + math.pi) % math.tau - math.pi  # An angle may wrap.
    displacements = np.maximum(abs(measured), abs(integrated))
    is_contiguous = durations < 2 * config.window
    is_evaluated = (displacements > config.min_displacement) & is_contiguous[:, None]
    errors = abs(measured - integrated) / np.maximum(displacements, config.min_displacement)
    invalid_names = [
        name
        for name, error, mask in zip(names, errors.T, is_evaluated.T, strict=True)
        if mask.sum() >= config.min_window_count
        and np.median(error[mask]) > config.max_relative_error
    ]
    if invalid_names:
        raise BagError(
            f"in {run.name}, the velocities of {', '.join(invalid_names)} disagree with how the "
            "positions change; are they zero, reversed or in other units?"
        )
