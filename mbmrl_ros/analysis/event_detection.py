"""Finds a run's fault events and false alarms, and measures detection and recovery delays."""

import math
import re
from bisect import bisect_left
from itertools import pairwise

import numpy as np

from mbmrl_ros.analysis.clock import MAX_DROPOUT_NS
from mbmrl_ros.analysis.events import (
    Event,
    FalseAlarm,
    compute_recovery_time,
    find_modal_diagnosis,
    parse_faulty_joints,
    read_diagnosed_joints,
    read_true_faults,
)
from mbmrl_ros.analysis.gaps import Gaps, merge_gaps
from mbmrl_ros.analysis.run import Run
from mbmrl_ros.analysis.series import compute_moving_mean
from mbmrl_ros.analysis.statistics import VELOCITY_WINDOW
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.robot.faults import parse_fault_names


class EventDetector:
    """Compares a run's faults with its diagnosis and its motion.

    Attributes:
        alarm_changes: The changes of the diagnosed joints.
        fault_changes: The changes of the simulator's faults, or else `alarm_changes`.
        fault_gaps: The gaps in the source of `fault_changes`.
        motion_gaps: The gaps in the states and in the source of the base velocity.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._has_simulator = bool(run.simulator.get_series())
        self.alarm_changes = read_diagnosed_joints(run.controller)
        if self._has_simulator:
            episode_starts = run.states.stamps[[rows.start for rows in run.episode_slices]]
            self.fault_changes = read_true_faults(run.simulator, episode_starts)
            self.fault_gaps = run.gaps["simulator"]
            self.motion_gaps = merge_gaps(run.gaps["states"], run.gaps["simulator"])
        else:
            self.fault_changes = self.alarm_changes
            self.fault_gaps = run.gaps["controller"]
            self.motion_gaps = merge_gaps(run.gaps["states"], run.gaps["estimates"])

    def find_events(
        self,
        stamps: np.ndarray,
        speeds: np.ndarray,
        velocity_errors: np.ndarray,
        is_fallen: np.ndarray,
        diagnoses: np.ndarray,
    ) -> list[Event]:
        """Returns the fault changes within one episode.

        Args:
            stamps: (states,) stamps of the episode in ns.
            speeds: (states,) result of `Task.speed` in m/s.
            velocity_errors: (states, directions) planar velocity minus `cmd_vel`, in m/s and rad/s.
            is_fallen: (states,) whether the robot has fallen.
            diagnoses: (states,) diagnosis strings.
        """
        run = self._run
        robot = run.robot
        if run.clock.is_interleaved:  # Out-of-order messages produce spurious changes at any time.
            return []
        changes = [
            (stamp, faults, parse_faulty_joints(faults) != parse_faulty_joints(previous))
            for (_, previous), (stamp, faults) in pairwise([(0, ""), *self.fault_changes])
            # The first step's faults are the episode's initial condition, not a change.
            if stamps[0] + 1.5 * robot.period < stamp <= stamps[-1]
            and faults != re.sub(r",?push=[^,]*$", "", previous)  # Nor is the end of a push.
        ]
        end_stamps = [*(stamp for stamp, _, _ in changes), stamps[-1] + 1][1:]
        window = robot.count_steps(VELOCITY_WINDOW)
        mean_speeds = compute_moving_mean(speeds, window)
        mean_errors = [compute_moving_mean(errors, window) for errors in velocity_errors.T]

        events = []
        for (stamp, faults, is_diagnosable), end_stamp in zip(changes, end_stamps, strict=True):
            onset_stamp = stamp - robot.period  # A step's metrics are stamped with its end.
            detection_stamp = None
            if self._has_simulator and is_diagnosable:
                detection_stamp = self._find_detection_stamp(faults, stamp, end_stamp)
            unknown = self._list_unknown_fields(stamp, end_stamp, detection_stamp, is_diagnosable)
            detection_delay = None
            if detection_stamp is not None and "noticed_after" not in unknown:
                detection_delay = (detection_stamp - onset_stamp) / NANOSECONDS

            first_row, end_row = np.searchsorted(stamps, [stamp, end_stamp])
            rows = slice(first_row - 1, end_row)
            event_errors = np.transpose([errors[rows] for errors in mean_errors])
            is_tracking = run.task.keeps_up(mean_speeds[rows], event_errors)
            recovery_time = compute_recovery_time(is_tracking, is_fallen[rows], robot.dt)
            events.append(
                Event(
                    time=math.nan if "time" in unknown else run.get_time(onset_stamp),
                    faults=faults or "none",
                    noticed_after=detection_delay,
                    diagnosis=find_modal_diagnosis(diagnoses[first_row:end_row]),
                    recovered_after=None if "recovered_after" in unknown else recovery_time,
                    unknown=unknown,
                )
            )
        return events

    def find_false_alarms(self) -> list[FalseAlarm] | None:
        """Returns the false alarms; None without ground truth, or if a gap may contain one."""
        run = self._run
        gaps = merge_gaps(self.fault_gaps, run.gaps["controller"])
        if not (self._has_simulator and run.controller.get_series()) or gaps.has_overlap():
            return None
        false_alarms = []
        for (_, previous), (stamp, joints) in pairwise([(0, ""), *self.alarm_changes]):
            index = bisect_left(self.fault_changes, (stamp + 1,))
            faults = self.fault_changes[index - 1][1] if index else ""
            new_joints = parse_fault_names(joints) - parse_fault_names(previous)
            healthy_joints = sorted(new_joints - parse_faulty_joints(faults))
            false_alarms += [FalseAlarm(run.get_time(stamp), joint) for joint in healthy_joints]
        return false_alarms

    def _find_detection_stamp(self, faults: str, start_stamp: int, end_stamp: int) -> int | None:
        """Returns the first stamp (ns) at which the diagnosis names exactly the faulty joints."""
        faulty_joints = parse_faulty_joints(faults)
        start = bisect_left(self.alarm_changes, (start_stamp,))
        end = bisect_left(self.alarm_changes, (end_stamp,))
        for stamp, joints in self.alarm_changes[start:end]:
            if parse_fault_names(joints) == faulty_joints:
                return stamp
        return None

    def _list_unknown_fields(
        self, stamp: int, end_stamp: int, detection_stamp: int | None, is_diagnosable: bool
    ) -> tuple[str, ...]:
        """Returns the fields that depend on a gap, for the event from `stamp` to `end_stamp`."""
        run = self._run
        period = run.robot.period
        has_onset_gap = self.fault_gaps.has_overlap(stamp - period, stamp)
        search_end = end_stamp if detection_stamp is None else detection_stamp
        tolerance = MAX_DROPOUT_NS if detection_stamp is None else 5 * period // 2
        bounds = np.array([[stamp - period, search_end]])
        diagnosis_gaps = Gaps.from_stamps(run.controller.stamps, bounds, tolerance)
        has_detection_gap = (
            has_onset_gap
            or diagnosis_gaps.has_overlap()
            or self.fault_gaps.has_overlap(stamp, search_end)
        )
        recovery_gaps = merge_gaps(self.motion_gaps, self.fault_gaps)
        window_start = stamp - VELOCITY_WINDOW * NANOSECONDS
        is_unknown = {
            "time": has_onset_gap or math.isnan(run.get_time(stamp)),
            "noticed_after": not self._has_simulator or (is_diagnosable and has_detection_gap),
            "recovered_after": recovery_gaps.has_overlap(window_start, end_stamp),
        }
        return tuple(name for name, value in is_unknown.items() if value)
