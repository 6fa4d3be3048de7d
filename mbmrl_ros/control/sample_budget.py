"""Selects the CEM sample count so that a step finishes within 70% of the control period."""

import statistics
from collections import deque
from dataclasses import dataclass

from mbmrl_ros.config.groups import Control
from mbmrl_ros.jit.simd import LANES
from mbmrl_ros.robot.description import Robot


@dataclass(frozen=True)
class SampleBudgetConfig:
    """Tuning of `SampleBudget`.

    Attributes:
        deadline_fraction: Time from a state's arrival to its step's end, in periods.
        history_length: Number of step durations kept for each sample count.
        retry_interval: Time (s) after which the next larger sample count is tried again.
    """

    deadline_fraction: float = 0.7
    history_length: int = 5
    retry_interval: float = 2.0


CONFIG = SampleBudgetConfig()


class SampleBudget:
    """Lowers the sample count under CPU load, to meet the control deadline.

    Each candidate count is about half the previous one. With an actor-critic the last is 0, which
    runs the policy alone.

    Attributes:
        max_samples: The configured sample count.
        samples: The most recently selected sample count.
    """

    def __init__(self, robot: Robot, settings: Control) -> None:
        self.max_samples = settings.samples if settings.iterations else 0
        self.samples = self.max_samples
        sample_counts = [self.max_samples]
        while sample_counts[-1] > LANES:
            sample_counts.append(max(1, sample_counts[-1] // 2 // LANES) * LANES)
        if settings.guide:
            sample_counts.append(0)
        self._durations: dict[int, deque[int]] = {
            count: deque(maxlen=CONFIG.history_length) for count in sample_counts
        }
        self._deadline = CONFIG.deadline_fraction * robot.period
        self._retry_steps = robot.count_steps(CONFIG.retry_interval)
        self._step_count = 0

    def select_sample_count(self, queue_time: int) -> int:
        """Returns the largest sample count that meets the deadline, or else the smallest.

        A count without a measured duration is assumed to meet it.

        Args:
            queue_time: Time since the state arrived, in nanoseconds.
        """
        self._step_count += 1
        median_durations = {
            count: statistics.median_low(durations or [0])
            for count, durations in self._durations.items()
        }
        feasible_counts = (
            count
            for count, duration in median_durations.items()
            if queue_time + duration < self._deadline
        )
        self.samples = max(feasible_counts, default=min(median_durations))
        return self.samples

    def record_duration(self, duration: int) -> None:
        """Stores the `duration` (ns) of a step that used the selected sample count."""
        self._durations[self.samples].append(duration)
        if self.samples < self.max_samples and self._step_count % self._retry_steps == 0:
            next_count = min(count for count in self._durations if count > self.samples)
            self._durations[next_count].clear()
