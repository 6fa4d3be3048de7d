"""One robot's recorded run, assembled from a bag's streams."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from mbmrl_ros.analysis.clock import ClockCorrection
from mbmrl_ros.analysis.episodes import StepTable, mark_incomplete
from mbmrl_ros.analysis.gaps import Gaps, merge_gaps
from mbmrl_ros.analysis.metrics import Metrics
from mbmrl_ros.analysis.series import Series
from mbmrl_ros.analysis.simulator_steps import find_missing_steps, group_simulator_steps
from mbmrl_ros.analysis.state_assembly import assemble_states, read_actions
from mbmrl_ros.analysis.statistics import Episode
from mbmrl_ros.bags.streams import Stream
from mbmrl_ros.config import load_settings, topics
from mbmrl_ros.config.plugins import TASKS
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.mjcf import resolve_mjcf_path
from mbmrl_ros.robot.robot_file import load_robot, parse_robot
from mbmrl_ros.sensors.decimation import Decimator
from mbmrl_ros.sensors.state_assembly import get_base_topic
from mbmrl_ros.tasks import load_task
from mbmrl_ros.utils.errors import BagError

ACTION_TOPICS = (topics.APPLIED, topics.EFFORTS, topics.COMMANDS)
"""The sources of actions in order of preference, from the motors back to the controller."""
REQUIRED_STEP_KEYS = ("episode", "seed", "reward", "faults")
"""The keys that each message of the simulator's metrics must have."""


class Run:
    """The recorded data of one namespace.

    Its stamps have no clock steps. Between two episodes they jump by `EPISODE_GAP_NS` or more.
    `read_streams` sets the attributes from `clock` on, and those from `episode_slices` on only if
    there are states.

    Attributes:
        namespace: The robot's ROS namespace, without outer slashes.
        name: The bag's name, followed by `namespace`.
        settings: The recorded settings of the nodes.
        warnings: Descriptions of missing, invalid and corrected data.
        robot: The robot description.
        kinematics: The kinematics of `robot`.
        checkpoint: The checkpoint's name or path.
        task: The task that the run is evaluated on.
        clock: The correction that was applied to the stamps.
        states: (states, values) measured states at the control rate.
        state_error: The reason why `states` is empty, if it is.
        estimates: States with the base from `controller/odom`, for a robot with only an IMU.
            None for other robots, or without that topic.
        actions: (commands, joints) recorded actions from -1 to 1.
        controller: The controller's metrics.
        simulator: The simulator's metrics.
        episode_slices: The rows of `states` in each episode.
        gaps: The gaps by source: states, commands, estimates, controller and simulator.
        has_missing_episodes: Whether a gap covers a whole episode of the simulator.
        episodes: The simulator's episodes. Empty for a real robot.
    """

    def __init__(
        self,
        bag_name: str,
        namespace: str,
        infos: list[dict[str, Any]],
        overrides: Mapping[str, Any],
    ) -> None:
        """Loads the robot and the task.

        Args:
            bag_name: The name of the bag's directory or file.
            namespace: The robot's ROS namespace, without outer slashes.
            infos: The parsed messages of the nodes' info topics.
            overrides: Settings that take precedence over the recorded ones.
        """
        self.namespace = namespace
        self.name = f"{bag_name}/{namespace}".rstrip("/")
        self.settings = _merge_recorded_settings(infos)
        self.warnings: list[str] = []
        info = next((info for info in infos if "robot" in info), {})
        recorded = info.get("settings", {})
        inherited = {}
        if "config" not in overrides:
            inherited = {key: recorded[key] for key in ("task", "checkpoint") if key in recorded}
        if "task" in inherited and "task" not in overrides and inherited["task"] not in TASKS:
            self.warnings.append(
                f"its task {inherited.pop('task')} is a plugin, which a bag may not import; "
                "a bundled task is used instead, unless you give the task setting"
            )
            inherited["task"] = "follow" if info["robot"].get("follow") else "run"
        defaults = {"joint_names": recorded.get("joint_names", "")}
        settings = load_settings({**inherited, **overrides}, defaults)
        is_robot_recorded = info and not overrides.keys() & {"robot", "config"}
        robot = parse_robot(info["robot"]) if is_robot_recorded else load_robot(settings.robot)
        if is_robot_recorded and not resolve_mjcf_path(robot.mjcf).exists():
            raise BagError(
                f"{self.name} needs {robot.mjcf}; if that has moved, give the robot setting"
            )
        self.robot = robot
        self.kinematics = Kinematics(robot)
        self.checkpoint = settings.checkpoint
        self.task = load_task(settings.task, robot, self.kinematics)
        self._message_names = robot.resolve_message_names(settings.joint_names)
        self._is_hardware = self.settings.get("mode") == "hardware"

    def read_streams(self, streams: Mapping[str, Stream]) -> None:
        """Reads the run's data. `streams` must have each of `RELATIVE_TOPICS`."""
        joints = self._message_names[len(self.robot.base) :]
        self.clock = ClockCorrection(streams, joints, self.robot.period, self._is_hardware)
        self.warnings += self.clock.warnings
        for stream in streams.values():
            self.clock.correct_stream(stream)
        self._read_states(streams)
        self.estimates = self._read_estimates(streams)
        self.actions = self._read_actions(streams)
        self.controller = Metrics(streams[topics.CONTROLLER_METRICS])
        self.simulator = Metrics(streams[topics.SIMULATOR_METRICS], REQUIRED_STEP_KEYS)
        if len(self.states.stamps):
            self._split_episodes()
            self._add_gap_warnings()
        for topic, stream in streams.items():
            if stream.errors:
                full_name = f"/{self.namespace}/{topic}".replace("//", "/")
                _, first_error = min(stream.errors.items())
                self.warnings.append(
                    f"skipped {len(stream.errors)} unusable messages on {full_name} "
                    f"(first: {first_error})"
                )

    def get_time(self, stamp: int) -> float:
        """Returns the seconds from the first state to `stamp` (ns); NaN after an uncertain jump."""
        is_uncertain = stamp >= min(self.clock.uncertain_stamps, default=math.inf)
        return math.nan if is_uncertain else float(stamp - self.states.stamps[0]) / NANOSECONDS

    def _read_states(self, streams: Mapping[str, Stream]) -> None:
        """Sets `states` and `state_error`."""
        robot = self.robot
        states, self.state_error = assemble_states(
            robot, self._message_names, streams[topics.JOINT_STATES], streams[get_base_topic(robot)]
        )
        states = states.select_rows(self.clock.is_in_range(states.stamps))
        self._state_arrival_indices = states.arrival_indices
        self._latest_state_stamps = np.maximum.accumulate(np.append(0, states.stamps))
        states = states.select_rows(states.stamps.argsort(kind="stable"))
        decimator = Decimator(robot.period, check_rate=False)
        is_kept = np.fromiter(map(decimator.accept_stamp, states.stamps.tolist()), bool)
        self.states = Series(states.stamps[is_kept], states.values[is_kept])

    def _read_estimates(self, streams: Mapping[str, Stream]) -> Series | None:
        odometry = streams[topics.CONTROLLER_ODOMETRY]
        if self.robot.senses != "imu" or not odometry.batches:
            return None
        robot = replace(self.robot, senses="odometry")
        joint_states = streams[topics.JOINT_STATES]
        estimates, _ = assemble_states(robot, self._message_names, joint_states, odometry)
        if not len(estimates.stamps):
            return None
        return Series.from_unsorted(estimates.stamps, estimates.values)

    def _read_actions(self, streams: Mapping[str, Stream]) -> Series:
        for topic in ACTION_TOPICS:
            if topic == topics.EFFORTS and self.robot.pd:
                continue
            actions = read_actions(self.robot, self._message_names, topic, streams[topic])
            if len(actions.stamps):
                break
        if topic == topics.EFFORTS:  # These have no header, so they get the latest state's stamp.
            rows = np.searchsorted(self._state_arrival_indices, actions.arrival_indices, "right")
            return Series(self._latest_state_stamps[rows], actions.values)
        return Series.from_unsorted(actions.stamps, actions.values)

    def _split_episodes(self) -> None:
        """Sets `episode_slices`, `gaps`, `has_missing_episodes` and `episodes`."""
        episode_rows = group_simulator_steps(self.simulator, self.clock)
        self.episode_slices = self._find_episode_slices(episode_rows)
        stamps = self.states.stamps
        bounds = np.array([stamps[[rows.start, rows.stop - 1]] for rows in self.episode_slices])
        missing_steps = find_missing_steps(
            self.simulator, episode_rows, bounds, self.robot.period, self.settings
        )
        self.gaps = self._find_gaps(bounds, missing_steps.gaps)
        self.has_missing_episodes = missing_steps.has_missing_episodes
        self.episodes = self._make_episodes(episode_rows, missing_steps.is_truncated)

    def _find_episode_slices(self, episode_rows: list[np.ndarray]) -> list[slice]:
        stamps = self.states.stamps
        step_stamps = self.simulator.stamps
        half_period = self.robot.period // 2
        # The simulator's numbering overrides a reset that was inferred from the states.
        start_stamps = [
            stamp - half_period
            for stamp in self.clock.reset_stamps
            if not (episode_rows and step_stamps[0] < stamp < step_stamps[-1])
        ]
        for previous_rows, rows in pairwise(episode_rows):
            first, last = step_stamps[[previous_rows[-1], rows[0]]]
            edges = np.r_[first, stamps[slice(*np.searchsorted(stamps, [first, last]))], last]
            start_stamps.append(edges[np.diff(edges).argmax() + 1] - half_period)
        boundaries = np.union1d([0, len(stamps)], np.searchsorted(stamps, start_stamps))
        return [slice(start, stop) for start, stop in pairwise(boundaries.tolist())]

    def _find_gaps(self, bounds: np.ndarray, simulator_gaps: Gaps) -> dict[str, Gaps]:
        """Returns the gaps by source, within the (episodes, 2) first and last state stamps."""
        state_stamps = self.states.stamps
        stamps_by_source = {
            "commands": self.actions.stamps,
            "estimates": self.estimates.stamps if self.estimates else state_stamps[:0],
            "controller": self.controller.stamps,
        }
        gaps = {"states": Gaps.from_stamps(state_stamps, bounds)}
        for source, stamps in stamps_by_source.items():
            source_bounds = bounds if len(stamps) else bounds[:0]
            if self._is_hardware and len(stamps):  # A robot runs before and after its controller.
                source_bounds = bounds.clip(stamps[0], stamps[-1])
            gaps[source] = Gaps.from_stamps(stamps, source_bounds)
        gaps["simulator"] = simulator_gaps
        if self.clock.is_interleaved:
            interleaved = Gaps(*self.clock.interleaved_stamps[:, None])
            gaps = {source: merge_gaps(gaps[source], interleaved) for source in gaps}
        return gaps

    def _read_step_table(self) -> StepTable:
        simulator = self.simulator
        is_fallen = simulator.get_column("fell") == 1
        is_unrecorded = np.isnan(simulator.get_column("fell"))  # As in a bag of release 0.1.0.
        if is_unrecorded.any():
            states = self.states.sample_hold(simulator.stamps[is_unrecorded])
            positions = states[:, : len(self.robot.coordinates)]
            is_fallen[is_unrecorded] = self.task.compute_fall_margin(positions) == 0
        planar_velocities, cmd_vel = (
            np.transpose([simulator.get_column(key) for key in keys[self.robot.body.travel]])
            for keys in (topics.VELOCITY_KEYS, topics.CMD_VEL_KEYS)
        )
        rewards = np.nan_to_num(simulator.get_column("reward"))
        is_flipped = simulator.get_column("flipped") == 1
        return StepTable(
            rewards, simulator.texts, is_flipped, is_fallen, planar_velocities, cmd_vel
        )

    def _make_episodes(
        self, episode_rows: list[np.ndarray], truncation_flags: list[bool]
    ) -> list[Episode]:
        simulator = self.simulator
        table = self._read_step_table()
        episodes = []
        for rows, is_truncated in zip(episode_rows, truncation_flags, strict=True):
            seed = int(simulator.get_column("seed")[rows[0]])
            episode = table.make_episode(self.task, seed, rows)
            step_count = int(np.fmax(len(rows), simulator.get_column("step")[rows[-1]] + 1))
            if is_truncated or self.clock.is_interleaved or step_count > len(rows):
                # `fell` and `flipped` are latched, so the last step determines them.
                episode = mark_incomplete(episode, step_count, may_miss_fall=is_truncated)
            episodes.append(episode)
        return episodes

    def _add_gap_warnings(self) -> None:
        metrics = self.controller.get_series() | self.simulator.get_series()
        if "step" in metrics:
            steps = metrics["step"].values[np.isfinite(metrics["step"].values)]
            increments = np.diff(steps, prepend=-1)
            if missing_count := int(np.where(increments > 0, increments - 1, steps).sum()):
                self.warnings.append(f"the bag lacks {missing_count} of the simulator's steps")
        for source, gaps in self.gaps.items():
            if len(gaps.starts):
                total_duration = (gaps.ends - gaps.starts).sum() / NANOSECONDS
                first_time = (gaps.starts[0] - self.states.stamps[0]) / NANOSECONDS
                self.warnings.append(
                    f"gaps in the {source} messages: {len(gaps.starts)}, "
                    f"{total_duration:.2f} s in total, the first at {first_time:.2f} s; "
                    "statistics that depend on them are unknown"
                )
        if self.task.ranges.any() and topics.CMD_VEL_KEYS[0] not in metrics:
            self.warnings.append("its metrics do not include cmd_vel, which is assumed to be zero")
        lengths = {episode.steps for episode in self.episodes}
        if len(lengths) > 1:
            self.warnings.append(f"its episodes have from {min(lengths)} to {max(lengths)} steps")


def _merge_recorded_settings(infos: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the settings of all nodes. One that changed during the run becomes `0.0→0.25`."""
    histories: dict[str, list[Any]] = defaultdict(list)
    for info in infos:
        digest = {"checkpoint_sha256": info["checkpoint_sha256"][:12]} if "robot" in info else {}
        for key, value in (info["settings"] | digest).items():
            if value not in histories[key]:
                histories[key].append(value)
    return {
        key: "→".join(map(str, values)) if len(values) > 1 else values[0]
        for key, values in sorted(histories.items())
    }
