"""Episode statistics, used by the simulator node, `mbmrl eval` and `mbmrl analyze`."""

import json
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mbmrl_ros.config import topics
from mbmrl_ros.robot.faults import filter_active_faults, format_faults
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.tasks import Task
from mbmrl_ros.utils.records import to_record
from mbmrl_ros.utils.text import format_table

REWARD_PARTS = {"before": "before fault", "after": "after fault", "total": "total"}
"""Table label of each reward attribute of `Episode`."""
FAILURE_COUNT_KEYS = ("falls", "flips")
"""The keys of a summary that count failed episodes."""
ERROR_LABELS = {"speed_error": "speed error (m/s)", "yaw_error": "yaw-rate error (rad/s)"}
"""Table label of each tracking error."""
UNKNOWN = "unknown"
"""The text for a statistic that is NaN because data are missing."""
VELOCITY_WINDOW = 0.5
"""Seconds over which the velocity is averaged: about one stride."""
WARMUP_DURATION = 2.0
"""Seconds at the start of an episode in which a robot accelerates, and errors are not counted."""
EPISODE_KEYS = {
    "seed": "seed",
    "steps": "steps",
    "before": "before",
    "after": "after",
    "flipped": "flipped",
    "fell": "fell",
    "errors": "errors",
}
"""Key map of an `Episode` in sweeps and in JSON output."""


@dataclass(frozen=True)
class Episode:
    """The statistics of one episode.

    Attributes:
        seed: The simulator's seed.
        steps: The number of steps.
        before: The sum of the rewards before the first fault change.
        after: The sum of the rewards from the first fault change on.
        flipped: Whether the robot turned upside down. None if a bag has a gap.
        fell: Whether the robot fell. None if a bag has a gap, and in a sweep of release 0.1.0,
            which did not store it.
        errors: The RMS of each of `Task.errors`, by name.
    """

    seed: int
    steps: int
    before: float
    after: float
    flipped: bool | None
    fell: bool | None = None
    errors: dict[str, float] = field(default_factory=dict)

    @property
    def total(self) -> float:
        """The sum of all rewards."""
        return self.before + self.after


class EpisodeAccumulator:
    """Sums an episode's rewards before and after the first fault change, and its tracking errors.

    If the faults never change, all rewards count as `before` for a healthy robot and as `after`
    otherwise. Tracking errors count from the change on, or else from `WARMUP_DURATION` on.

    Attributes:
        steps: The number of steps added.
        fell: Whether the robot has fallen or flipped in any step.
        last_metrics: The simulator metrics of the last call of `step_simulator`.
    """

    def __init__(self, seed: int) -> None:
        self.steps = 0
        self.fell = False
        self.last_metrics: dict[str, Any] = {}
        self._seed = seed
        self._initial_faults: str | None = None
        self._has_fault_change = False
        self._has_flipped = False
        self._reward_sums = [0.0, 0.0]  # Before and after the fault change.
        self._velocity_errors: deque[np.ndarray] = deque()
        self._squared_error_sums: dict[str, float] = defaultdict(float)
        self._error_count = 0
        self._phase = (False, False)  # Whether the faults have changed, and the warm-up has ended.

    def add_step(self, reward: float, faults: str, flipped: bool, fell: bool) -> None:
        """Adds a step's reward, its fault string, and whether the robot has flipped or fallen."""
        if self._initial_faults is None:
            self._initial_faults = faults
        self._has_fault_change |= faults != self._initial_faults
        self._reward_sums[self._has_fault_change] += reward
        self._has_flipped |= flipped
        self.fell |= fell or flipped
        self.steps += 1

    def add_tracking_error(
        self, task: Task, planar_velocity: np.ndarray, cmd_vel: np.ndarray
    ) -> None:
        """Adds the tracking error of the step that was added last.

        Args:
            task: Defines the errors.
            planar_velocity: (directions,) velocity in m/s and rad/s. It counts as 0 after a fall.
            cmd_vel: (directions,) commanded velocity in m/s and rad/s.
        """
        robot = task.robot
        self._velocity_errors.append(planar_velocity * (not self.fell) - cmd_vel)
        if len(self._velocity_errors) > robot.count_steps(VELOCITY_WINDOW):
            self._velocity_errors.popleft()
        is_warmed_up = self._has_fault_change or self.steps > robot.count_steps(WARMUP_DURATION)
        phase = (self._has_fault_change, is_warmed_up)
        if phase != self._phase:
            self._phase = phase
            self._squared_error_sums = defaultdict(float)
            self._error_count = 0
        for name, error in task.errors(np.mean(self._velocity_errors, 0)).items():
            self._squared_error_sums[name] += float(error) ** 2
        self._error_count += 1

    def step_simulator(self, simulator: Simulator) -> float:
        """Steps `simulator`, adds the step, updates `last_metrics`, and returns the reward."""
        reward = simulator.step()
        plant = simulator.plant
        task = simulator.task
        faults = format_faults(plant.faults | filter_active_faults({"push": plant.push_velocity}))
        self.add_step(reward, faults, task.is_flipped(simulator.positions), simulator.fallen)
        self.last_metrics = {
            "seed": self._seed,
            "reward": reward,
            "faults": faults,
            "flipped": int(self._has_flipped),
            "fell": int(self.fell),
        }
        self.last_metrics |= zip(topics.VELOCITY_KEYS, simulator.travel.tolist(), strict=False)
        if task.ranges.any():
            cmd_vel = task.limit_command(simulator.cmd_vel)
            self.add_tracking_error(task, simulator.travel, cmd_vel)
            self.last_metrics |= zip(topics.CMD_VEL_KEYS, cmd_vel.tolist(), strict=False)
        return reward

    def make_episode(self) -> Episode:
        """Returns the statistics of the steps added so far."""
        if self._initial_faults and not self._has_fault_change:
            after, before = self._reward_sums
        else:
            before, after = self._reward_sums
        errors = {
            name: (squared_sum / self._error_count) ** 0.5
            for name, squared_sum in self._squared_error_sums.items()
        }
        return Episode(self._seed, self.steps, before, after, self._has_flipped, self.fell, errors)


def compute_statistics(values: Sequence[float]) -> dict[str, float | None]:
    """Returns the `mean`, sample standard deviation `sd` and standard error `se` of `values`.

    For a single value, `sd` and `se` are None.
    """
    std = float(np.std(values, ddof=1)) if len(values) > 1 else None
    standard_error = None if std is None else std / math.sqrt(len(values))
    return {"mean": float(np.mean(values)), "sd": std, "se": standard_error}


def compute_confidence_margin(standard_error: float | None, sample_count: int) -> float | None:
    """Returns the half-width of a mean's 95% confidence interval, by Student's t.

    Args:
        standard_error: The standard error of the mean. None for a single sample, which has no
            interval.
        sample_count: The number of samples in the mean.
    """
    from scipy.special import stdtrit  # The import is too slow for the nodes' start-up.

    if standard_error is None:
        return None
    return float(stdtrit(sample_count - 1, 0.975)) * standard_error


def summarise_episodes(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Returns the reward and error statistics, failure counts and records of `episodes`."""
    fall_flags = [episode.fell for episode in episodes]
    flip_flags = [episode.flipped for episode in episodes]
    errors = defaultdict(list)
    for episode in episodes:
        for name, error in episode.errors.items():
            errors[name].append(error)
    return {
        **{
            part: compute_statistics([getattr(episode, part) for episode in episodes])
            for part in REWARD_PARTS
        },
        "errors": {name: compute_statistics(values) for name, values in errors.items()},
        "falls": None if None in fall_flags else fall_flags.count(True),
        "flips": None if None in flip_flags else flip_flags.count(True),
        "episodes": [
            to_record(episode, EPISODE_KEYS) | {"total": episode.total} for episode in episodes
        ],
    }


def replace_nan(data: Any) -> Any:
    """Returns a copy of the JSON `data` with None for each NaN, which JSON cannot represent."""
    return json.loads(json.dumps(data), parse_constant=lambda _: None)


def format_number(value: float | None, digits: int = 1) -> str:
    """Formats `value` with `digits` decimals, None as `-`, and NaN as `UNKNOWN`."""
    if value is None:
        return "-"
    return UNKNOWN if math.isnan(value) else f"{value:.{digits}f}"


def format_mean(statistics: dict[str, float | None], digits: int) -> str:
    """Formats the result of `compute_statistics` as `mean ± standard error`."""
    if math.isnan(statistics["mean"] or 0):
        return UNKNOWN
    values = (statistics[key] for key in ("mean", "se") if statistics.get(key) is not None)
    return " ± ".join(format_number(value, digits) for value in values)


def format_summary(summary: dict[str, Any]) -> str:
    """Formats the result of `summarise_episodes` as a text table."""
    rows = [["reward", "mean", "SD", "SE"]]
    for part, label in REWARD_PARTS.items():
        rows.append([label, *map(format_number, summary[part].values())])
    for name, statistics in summary["errors"].items():
        cells = [format_number(value, 3) for value in statistics.values()]
        rows.append([ERROR_LABELS.get(name, name), *cells])
    counts = ", ".join(f"{name}: {summary[name]}" for name in FAILURE_COUNT_KEYS)
    return f"{format_table(rows)}\nepisodes: {len(summary['episodes'])}, {counts}"
