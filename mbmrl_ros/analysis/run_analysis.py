"""The analysis of one run: per-state values, episodes, fault events and summary statistics."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from mbmrl_ros.analysis.clock import MAX_DROPOUT_NS
from mbmrl_ros.analysis.episodes import StepTable, mark_incomplete
from mbmrl_ros.analysis.event_detection import EventDetector
from mbmrl_ros.analysis.events import Event, parse_faulty_joints
from mbmrl_ros.analysis.gaps import merge_gaps
from mbmrl_ros.analysis.motion import compute_base_motion, compute_full_states
from mbmrl_ros.analysis.run import Run
from mbmrl_ros.analysis.series import Series, sample_texts
from mbmrl_ros.analysis.statistics import UNKNOWN, Episode, summarise_episodes
from mbmrl_ros.config import topics
from mbmrl_ros.robot.description import EPISODE_GAP_NS, NANOSECONDS

TILT_NAMES = ("roll", "pitch")
"""Column names by rotation axis."""
MAX_HOLD_NS = EPISODE_GAP_NS - 1
"""Maximum age of a held command, so that none is held into the next episode."""


class Analysis:
    """Per-state values, events and statistics of a run.

    Without the simulator's topics, the rewards are computed from the states and the faults are
    the diagnosed ones. Values within a gap are NaN, or `UNKNOWN` for strings.

    Attributes:
        run: The recorded run.
        states: (states, values) measured states, with an estimated base if there is only an IMU.
        actions: (states, joints) action computed from each state, from -1 to 1.
        metrics: A (states,) array for each numeric metric of the controller.
        planar_velocities: (states, directions) base velocity in m/s and rad/s.
        cmd_vel: (states, directions) commanded velocity in m/s and rad/s.
        is_fallen: (states,) whether the robot has fallen.
        columns: The (states,) columns of the CSV output, by name.
        faults: (states,) fault strings.
        diagnoses: (states,) diagnosis strings.
        alarms: (states,) comma-separated names of the diagnosed joints.
        suspect_joints: The joints that were faulty or diagnosed at any time.
        episodes: The simulator's episodes, or else episodes computed from the states.
        events: The fault changes.
        missed_counts: (states,) cumulative count of missed deadlines; None if not recorded.
        false_alarms: None without the simulator's ground truth, or if a gap may contain one.
        fall_times: Time (s) of the first fall in each episode that has one; NaN if unknown.
        unknown_keys: The keys of `make_summary` that the bag does not determine, or whose lists
            are incomplete.
    """

    def __init__(self, run: Run) -> None:
        stamps = run.states.stamps
        detector = EventDetector(run)
        self.run = run
        self._stamps = stamps
        self._detector = detector
        self._simulator_series = run.simulator.get_series()
        self._controller_series = run.controller.get_series()
        self._reward_gaps = merge_gaps(*run.gaps.values())

        self.states = compute_full_states(run)
        self.actions = run.actions.sample_hold(stamps, MAX_HOLD_NS)
        self.metrics = {
            key: self._sample_at_states(series) for key, series in self._controller_series.items()
        }
        self._read_motion()
        self.columns = self._compute_columns()

        self.faults = sample_texts(detector.fault_changes, stamps)
        self.diagnoses = sample_texts(run.controller.changes, stamps)
        self.alarms = sample_texts(detector.alarm_changes, stamps)
        fault_texts = {text for _, text in detector.fault_changes + detector.alarm_changes}
        faulty_names = set().union(*map(parse_faulty_joints, fault_texts))
        self.suspect_joints = faulty_names & run.robot.joints.keys()

        self.episodes = run.episodes or self._derive_episodes()
        self.events = [event for rows in run.episode_slices for event in self._find_events(rows)]
        self.missed_counts = self._count_missed_deadlines()
        self.false_alarms = detector.find_false_alarms()
        fall_times = map(self._find_fall_time, run.episode_slices)
        self.fall_times = [time for time in fall_times if time is not None]
        self._mask_gaps()
        self.unknown_keys = self._list_unknown_keys()

    def make_summary(self) -> dict[str, Any]:
        """Returns the run's entry in `mbmrl analyze --json`."""
        mean_speed = math.nan
        if "mean_speed" not in self.unknown_keys:
            mean_speed = float(self.columns["speed"].mean())
        missed_count = None
        if self.missed_counts is not None and "missed_deadlines" not in self.unknown_keys:
            missed_count = int(self.missed_counts[-1])
        false_alarms = None if self.false_alarms is None else list(map(asdict, self.false_alarms))
        return {
            "bag": self.run.name,
            "settings": self.run.settings,
            "states": len(self._stamps),
            **summarise_runs([self]),
            "mean_speed": mean_speed,
            "events": list(map(asdict, self.events)),
            "fall_times": self.fall_times,
            "false_alarms": false_alarms,
            "missed_deadlines": missed_count,
            "latency_ms": _compute_percentiles(self._controller_series.get("latency_ms")),
            "round_trip_ms": _compute_percentiles(self._simulator_series.get("round_trip_ms")),
            "notes": self.run.warnings,
            "unknown": self.unknown_keys,
        }

    def _sample_at_states(self, series: Series) -> np.ndarray:
        return series.sample_hold(self._stamps, self.run.robot.period / 2)[:, 0]

    def _read_motion(self) -> None:
        """Sets `planar_velocities`, `cmd_vel` and `is_fallen`."""
        robot = self.run.robot
        simulator = self._simulator_series
        self._positions, self.planar_velocities = compute_base_motion(self.run, self.states)
        self.cmd_vel = 0 * self.planar_velocities
        self.is_fallen = self.run.task.compute_fall_margin(self._positions) == 0
        for metrics in (self._controller_series, simulator):
            self._overwrite_columns(self.cmd_vel, metrics, topics.CMD_VEL_KEYS, MAX_HOLD_NS)
        if robot.senses == "imu":
            self._overwrite_columns(
                self.planar_velocities, simulator, topics.VELOCITY_KEYS, robot.period / 2
            )
        if robot.fall["trunk"] and "fell" in simulator:  # Only a simulator detects trunk contact.
            self.is_fallen |= self._sample_at_states(simulator["fell"]) == 1

    def _overwrite_columns(
        self, table: np.ndarray, metrics: dict[str, Series], keys: tuple[str, ...], max_age: float
    ) -> None:
        """Copies the metrics `keys` into `table`'s columns, where at most `max_age` ns old."""
        for column, key in zip(table.T, keys, strict=False):
            if key in metrics:
                values = metrics[key].sample_hold(self._stamps, max_age)[:, 0]
                np.copyto(column, values, where=np.isfinite(values))

    def _compute_columns(self) -> dict[str, np.ndarray]:
        robot = self.run.robot
        task = self.run.task
        stamps = self._stamps
        angles = self.states[:, robot.layout.angles]
        rates = self.states[:, robot.layout.rates]
        torques = robot.drive.compute_torques(self.actions, angles, rates)
        previous_actions = self.run.actions.sample_hold(stamps - robot.period // 2, MAX_HOLD_NS)
        previous_torques = np.nan_to_num(
            robot.drive.compute_torques(previous_actions, angles, rates)
        )
        rewards = task.reward(
            self._positions, self.planar_velocities, previous_torques, self.cmd_vel
        )
        if self._simulator_series:
            rewards = self._sample_at_states(self._simulator_series["reward"])
        tilt_names = [TILT_NAMES[axis] for axis in robot.body.TILT_AXES]
        torque_columns = {
            f"torque/{joint}": torque_limit * torques[:, index]
            for index, (joint, torque_limit) in enumerate(robot.joints.items())
        }
        cmd_vel_keys = topics.CMD_VEL_KEYS if task.ranges.any() else ()
        return {
            "time": (stamps - stamps[0]) / NANOSECONDS,
            "speed": task.speed(self._positions, self.planar_velocities),
            **dict(zip(tilt_names, self._positions[:, robot.body.tilts].T, strict=True)),
            "reward": rewards,
            **torque_columns,
            **self.metrics,
            **dict(zip(topics.VELOCITY_KEYS[1:], self.planar_velocities.T[1:], strict=False)),
            **dict(zip(cmd_vel_keys, self.cmd_vel.T, strict=False)),
        }

    def _derive_episodes(self) -> list[Episode]:
        """Computes the episodes from the states, for a run without simulator metrics."""
        task = self.run.task
        table = StepTable(
            rewards=self.columns["reward"],
            faults=self.faults,
            is_flipped=task.body.compute_tilt(self._positions) > task.robot.fall["flip"],
            is_fallen=self.is_fallen,
            planar_velocities=self.planar_velocities,
            cmd_vel=np.where(task.ranges.any(), self.cmd_vel, np.nan),
        )
        episodes = []
        for index, rows in enumerate(self.run.episode_slices):
            stamps = self._stamps[rows]
            intervals = np.diff(stamps)
            step_counts = np.rint(intervals / task.robot.period).astype(int).clip(1)
            # The state after a short dropout is repeated for each lost step.
            repeat_counts = np.where(intervals > MAX_DROPOUT_NS, 1, step_counts)
            step_rows = np.arange(rows.start + 1, rows.stop).repeat(repeat_counts)
            episode = table.make_episode(task, index, step_rows)
            if self._reward_gaps.has_overlap(stamps[0], stamps[-1]):
                may_miss_fall = self._detector.motion_gaps.has_overlap(stamps[0], stamps[-1])
                episode = mark_incomplete(episode, int(step_counts.sum()), may_miss_fall)
            episodes.append(episode)
        # An isolated state has no steps, and does not count as an episode.
        return [episode for episode in episodes if episode.steps] or episodes

    def _find_events(self, rows: slice) -> list[Event]:
        return self._detector.find_events(
            stamps=self._stamps[rows],
            speeds=self.columns["speed"][rows],
            velocity_errors=self.planar_velocities[rows] - self.cmd_vel[rows],
            is_fallen=self.is_fallen[rows],
            diagnoses=self.diagnoses[rows],
        )

    def _count_missed_deadlines(self) -> np.ndarray | None:
        """Accumulates the simulator's counter, or else the controller's, across episode resets."""
        series = self._simulator_series.get("missed") or self._controller_series.get("missed")
        if series is None:
            return None
        counts = series.values[:, 0]
        increments = np.diff(counts, prepend=counts[0])
        totals = np.append(0, np.nancumsum(np.where(increments < 0, counts, increments)))
        sample_stamps = np.append(self._stamps[:-1], series.stamps[-1])
        return totals[np.searchsorted(series.stamps, sample_stamps, side="right")]

    def _find_fall_time(self, rows: slice) -> float | None:
        """Returns the time (s) of the first fall in `rows`; NaN if unknown, None without a fall."""
        motion_gaps = self._detector.motion_gaps
        stamps = self._stamps[rows]
        fallen_stamps = stamps[self.is_fallen[rows]]
        if len(fallen_stamps):
            has_earlier_gap = motion_gaps.has_overlap(stamps[0], fallen_stamps[0])
            return math.nan if has_earlier_gap else self.run.get_time(fallen_stamps[0])
        fall_flags = self._simulator_series.get("fell")
        if fall_flags and motion_gaps.has_overlap(stamps[0], stamps[-1]):
            return math.nan if fall_flags.sample_hold(stamps[-1:])[0, 0] == 1 else None
        return None

    def _mask_gaps(self) -> None:
        """Replaces the values that were held across a gap with NaN, and strings with `UNKNOWN`."""
        masks = {source: gaps.get_mask(self._stamps) for source, gaps in self.run.gaps.items()}
        self.actions[masks["commands"]] = np.nan
        for joint in self.run.robot.joints:
            self.columns[f"torque/{joint}"][masks["commands"]] = np.nan
        self.diagnoses[masks["controller"]] = UNKNOWN
        for start, end in zip(*self._detector.fault_gaps, strict=True):
            before, after = sample_texts(self._detector.fault_changes, np.array([start, end]))
            if before != after:
                first_row, end_row = np.searchsorted(self._stamps, [start + 1, end])
                self.faults[first_row:end_row] = UNKNOWN
        if not self._simulator_series:
            self.columns["reward"][self._reward_gaps.get_mask(self._stamps)] = np.nan
            self.columns["speed"][masks["estimates"]] = np.nan
            self.planar_velocities[masks["estimates"]] = np.nan
            if self.run.task.ranges.any():
                self.cmd_vel[masks["controller"]] = np.nan

    def _list_unknown_keys(self) -> list[str]:
        run = self.run
        summary = summarise_runs([self])
        fault_gaps = self._detector.fault_gaps
        has_fault_gaps = fault_gaps.has_overlap()
        # The deadline counter is cumulative, so only a gap at an episode's end loses counts.
        may_lose_counts = has_fault_gaps and (
            len(run.episode_slices) > 1
            or fault_gaps.starts.min() <= self._stamps[0]
            or fault_gaps.ends.max() >= self._stamps[-1]
        )
        is_unknown = {
            **dict.fromkeys(("before", "after", "total"), math.isnan(summary["total"]["mean"])),
            "errors": any(math.isnan(error["mean"]) for error in summary["errors"].values()),
            "falls": summary["falls"] is None,
            "flips": summary["flips"] is None,
            "episodes": run.has_missing_episodes or run.clock.is_interleaved,
            "times": bool(run.clock.uncertain_stamps),
            "mean_speed": self._detector.motion_gaps.has_overlap(),
            "events": has_fault_gaps,
            "fall_times": summary["falls"] is None or np.isnan(self.fall_times).any(),
            "false_alarms": self.false_alarms is None,
            "missed_deadlines": self.missed_counts is None or may_lose_counts,
        }
        return [key for key, value in is_unknown.items() if value]


def summarise_runs(analyses: list[Analysis]) -> dict[str, Any]:
    """Returns the statistics of all episodes in `analyses`; unknown if an episode is missing."""
    episodes = [episode for analysis in analyses for episode in analysis.episodes]
    summary = summarise_episodes(episodes)
    if any(analysis.run.has_missing_episodes for analysis in analyses):
        errors = dict.fromkeys(summary["errors"], math.nan)
        placeholder = Episode(0, 0, math.nan, math.nan, None, None, errors)
        summary = summarise_episodes([*episodes, placeholder]) | {"episodes": summary["episodes"]}
    return summary


def _compute_percentiles(series: Series | None) -> dict[str, float]:
    """Returns the median, 99th percentile and maximum; empty if there is no finite value."""
    values = series.values[np.isfinite(series.values)] if series else ()
    levels = {"median": 50, "p99": 99, "max": 100} if len(values) else {}
    return {name: float(np.percentile(values, level)) for name, level in levels.items()}
