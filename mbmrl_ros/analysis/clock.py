"""Removes clock steps from a run's header stamps, and finds the resets between episodes.

A jump in the stamps of `joint_states` is a clock step, a gap or a reset. It is classified by the
simulator's step counter or, without one, by the receive times and the joint angles' continuity.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mbmrl_ros.bags.streams import MessageTable, Stream
from mbmrl_ros.config import topics
from mbmrl_ros.control.loop import REST_VELOCITY_THRESHOLD
from mbmrl_ros.robot.description import EPISODE_GAP_NS, NANOSECONDS
from mbmrl_ros.sensors.state_assembly import get_stamp

MAX_DROPOUT_NS = NANOSECONDS // 10
"""Longest interval between two messages of a topic that does not count as a gap."""
MAX_WARNING_COUNT = 3
"""Clock steps that are reported individually."""
MAX_CLUSTER_LENGTH = 30
"""Messages within which three discontinuities mean that two clocks are interleaved."""
ANGLE_TOLERANCE = 0.05
"""Radians by which a joint angle may differ from the integral of its velocity over one message."""


class StampJump(NamedTuple):
    """The classification of a discontinuity between two consecutive stamps.

    Attributes:
        elapsed: The true elapsed time in ns.
        is_reset: Whether an episode starts after the jump.
        is_uncertain: Whether `elapsed` is an assumption that the bag cannot confirm.
    """

    elapsed: int
    is_reset: bool = False
    is_uncertain: bool = False


class ClockCorrection:
    """Maps a run's recorded stamps to a time axis that has no clock steps.

    Attributes:
        reset_stamps: Corrected stamp (ns) of the first state after each reset.
        uncertain_stamps: Corrected stamp (ns) of the first state after each interval of
            uncertain length.
        interleaved_stamps: First and last corrected stamp (ns) of the interval in which messages
            from both sides of a clock step alternate; empty if there is none.
        warnings: Descriptions of the clock steps and of the first uncertain interval.
    """

    def __init__(
        self, streams: Mapping[str, Stream], joints: tuple[str, ...], period: int, is_hardware: bool
    ) -> None:
        """Analyses the stamps of `joint_states`.

        Args:
            streams: The run's topics by relative name.
            joints: The joint names in the messages.
            period: The control period in ns.
            is_hardware: Whether the run is of a real robot, which is never reset during a gap.
        """
        self._period = period
        self._is_hardware = is_hardware
        self._receive_times = streams[topics.JOINT_STATES].receive_times
        self._step_counters = _read_step_counters(streams[topics.SIMULATOR_METRICS])
        states = _read_joint_states(streams[topics.JOINT_STATES], joints)
        intervals = np.diff(states.stamps)
        positive_intervals = intervals[intervals > 0]
        self._stamp_interval = int(np.median(positive_intervals)) if len(positive_intervals) else 1
        interleaved_indices = self._find_interleaved_messages(states)
        states = _remove_outliers(states, self._stamp_interval)
        self._joint_states = states
        receive_intervals = np.diff(self._receive_times[states.arrival_indices])
        self._receive_interval = np.median(receive_intervals) if len(receive_intervals) else 0

        intervals = np.diff(states.stamps)
        is_jump = (intervals <= 0) | (intervals > 1.5 * max(period, self._stamp_interval))
        jumps = {row + 1: self._classify_jump(row) for row in np.flatnonzero(is_jump).tolist()}
        corrections = np.zeros_like(states.stamps)
        for row, jump in jumps.items():
            corrections[row] = jump.elapsed - intervals[row - 1]
        self._offsets = corrections.cumsum()
        stamps = states.stamps + self._offsets
        self._stamps = stamps
        self._segment_starts = np.append(0, np.flatnonzero(corrections))

        self.reset_stamps = [int(stamps[row]) for row in jumps if jumps[row].is_reset]
        self.uncertain_stamps = [int(stamps[row]) for row in jumps if jumps[row].is_uncertain]
        self.interleaved_stamps = self._find_enclosing_stamps(interleaved_indices)
        if self.is_interleaved:
            first, last = self.interleaved_stamps.tolist()
            self.uncertain_stamps = sorted([*self.uncertain_stamps, first])
            self.reset_stamps = [stamp for stamp in self.reset_stamps if not first <= stamp <= last]
        self.warnings = self._format_warnings(jumps, corrections)

    @property
    def is_interleaved(self) -> bool:
        """Whether messages from both sides of a clock step alternate, so that order is lost."""
        return bool(len(self.interleaved_stamps))

    def correct_stream(self, stream: Stream) -> None:
        """Rewrites the header stamps of `stream` in place. A stamp of 0 stays 0."""
        if len(self._segment_starts) == 1:
            return
        for arrival_indices, message in stream.batches:
            if hasattr(message, "header"):
                stamps = get_stamp(message)
                offsets = self._find_offsets(arrival_indices, stamps)
                stamps = np.where(stamps == 0, 0, stamps + offsets)
                message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamps, NANOSECONDS)

    def is_in_range(self, stamps: np.ndarray) -> np.ndarray:
        """Whether each corrected stamp (ns) lies within the run, unlike a corrupt one."""
        if not len(self._stamps):
            return np.ones(len(stamps), bool)
        lower_bound = self._stamps.min() - EPISODE_GAP_NS
        upper_bound = self._stamps.max() + EPISODE_GAP_NS
        return (stamps > lower_bound) & (stamps < upper_bound)

    def _format_warnings(self, jumps: dict[int, StampJump], corrections: np.ndarray) -> list[str]:
        """Describes `jumps`. They and `corrections` (ns) are indexed by the row after the jump."""
        stamps = self._stamps
        warnings = [
            f"the stamps jump by {-corrections[row] / NANOSECONDS:+.2f} s at "
            f"{(stamps[row] - stamps[0]) / NANOSECONDS:.2f} s; the clock step is removed"
            for row, jump in jumps.items()
            if abs(corrections[row]) > MAX_DROPOUT_NS and not (jump.is_reset or jump.is_uncertain)
        ]
        if len(warnings) > MAX_WARNING_COUNT:
            warnings[MAX_WARNING_COUNT:] = [f"{len(warnings)} clock steps are removed in total"]
        if self.uncertain_stamps:
            time = (self.uncertain_stamps[0] - stamps[0]) / NANOSECONDS
            warnings.append(
                f"the jump in the stamps before {time:.2f} s may be a gap or a clock step; "
                "later times are unknown"
            )
        return warnings

    def _find_offsets(self, arrival_indices: np.ndarray, stamps: np.ndarray) -> np.ndarray:
        """Returns the offset (ns) of the clock segment that each message belongs to.

        Topics are delivered independently, so a message may arrive in a neighbouring segment. The
        segment that contains its stamp is preferred, and the arrival index breaks ties.
        """
        state_indices = self._joint_states.arrival_indices
        last_row = len(self._stamps) - 1
        starts = self._segment_starts
        ends = np.append(starts[1:] - 1, last_row)
        previous_rows = (np.searchsorted(state_indices, arrival_indices, side="right") - 1).clip(0)
        is_other_message = state_indices[previous_rows] != arrival_indices
        next_rows = np.minimum(previous_rows + is_other_message, last_row)

        # The candidates are (3, messages): the segment of arrival and its two neighbours.
        arrival_segments = np.searchsorted(starts, previous_rows, side="right") - 1
        segments = (arrival_segments + np.array([[0], [-1], [1]])).clip(0, len(starts) - 1)
        offsets = self._offsets[starts[segments]]
        corrected = stamps + offsets
        clipped = corrected.clip(self._stamps[starts[segments]], self._stamps[ends[segments]])
        is_outside = abs(corrected - clipped) > self._period // 2
        distances = np.minimum(
            abs(corrected - self._stamps[previous_rows]), abs(corrected - self._stamps[next_rows])
        )
        best_candidates = np.lexsort((distances, is_outside), axis=0)[0]
        return offsets[best_candidates, np.arange(len(stamps))]

    def _find_interleaved_messages(self, states: MessageTable) -> np.ndarray:
        """Returns the arrival indices of the states that a sort mixed across a clock step."""
        rows = np.flatnonzero(np.diff(states.stamps) < 0.75 * self._stamp_interval)
        rows = rows[~self._is_continuous(states.values[rows], states.values[rows + 1])]
        is_cluster = rows[2:] - rows[:-2] < MAX_CLUSTER_LENGTH
        return states.arrival_indices[np.append(rows[:-2][is_cluster], rows[2:][is_cluster] + 1)]

    def _find_enclosing_stamps(self, arrival_indices: np.ndarray) -> np.ndarray:
        """Returns two stamps (ns) that enclose the messages on either clock; none without any."""
        if not len(arrival_indices):
            return arrival_indices
        bounds = [arrival_indices.min(), arrival_indices.max()]
        first, last = np.searchsorted(self._joint_states.arrival_indices, bounds)
        rows = slice(max(0, first - 1), last + 1)
        stamps = self._stamps[rows]
        margin = np.ptp(stamps) + np.ptp(self._offsets[rows])
        return np.array([max(self._stamps[0], stamps.min() - margin), stamps.max() + margin])

    def _is_continuous(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Whether joint states (..., angles and rates) can be one message interval apart."""
        angles, rates = np.split(np.stack([before, after]), 2, axis=-1)
        dt = self._stamp_interval / NANOSECONDS
        residuals = abs(angles[1] - angles[0] - dt * rates.mean(0))
        return (residuals < ANGLE_TOLERANCE + dt * abs(rates).max(0) / 2).all(-1)

    def _classify_jump(self, row: int) -> StampJump:
        """Classifies the interval between the joint states at `row` and `row + 1`."""
        arrival_indices, stamps, values = self._joint_states.select_rows(np.array([row, row + 1]))
        elapsed = int(stamps[1] - stamps[0])
        reset = StampJump(max(elapsed, EPISODE_GAP_NS), is_reset=True)
        receive_elapsed = int(np.diff(self._receive_times[arrival_indices])[0])
        counter_before, counter_after = map(self._find_step_counter, arrival_indices, stamps)
        if counter_before is not None and counter_after is not None:
            episode_count, step_count = counter_after - counter_before
            may_be_restart = counter_after[1] <= 0 or receive_elapsed > EPISODE_GAP_NS
            if episode_count or (step_count < 0 and may_be_restart):
                return reset
            if step_count or elapsed == 0:
                return StampJump(int(step_count) * self._period)

        is_continuous = self._is_continuous(*values)
        _, rates_after = np.split(values[1], 2)
        is_at_rest = abs(rates_after).max() < REST_VELOCITY_THRESHOLD
        if elapsed <= 0:
            if elapsed == 0 and self._stamp_interval < self._period / 2:  # A low-resolution clock.
                return StampJump(0)
            if is_continuous and receive_elapsed < EPISODE_GAP_NS:
                return StampJump(self._stamp_interval)
            if is_at_rest:
                return reset
            return StampJump(max(receive_elapsed, 2 * MAX_DROPOUT_NS), is_uncertain=True)
        may_be_reset = is_at_rest and elapsed >= EPISODE_GAP_NS and not self._is_hardware
        if may_be_reset and (elapsed == EPISODE_GAP_NS or not is_continuous):
            return reset
        if not is_continuous or elapsed <= MAX_DROPOUT_NS:
            return StampJump(elapsed)
        expected_receive_elapsed = self._receive_interval * elapsed / self._stamp_interval
        if 0 <= receive_elapsed < expected_receive_elapsed / 4:
            return StampJump(self._stamp_interval)
        return StampJump(elapsed, is_uncertain=True)

    def _find_step_counter(self, arrival_index: int, stamp: int) -> np.ndarray | None:
        """Returns the simulator's (episode, step) for a joint state, or None if it has none."""
        counters = self._step_counters
        # The first state of an episode has no metrics, and precedes step 0 by one period.
        for step_offset in (0, 1):
            bounds = stamp + step_offset * self._period + np.array([0, 1])
            rows = np.arange(*np.searchsorted(counters.stamps, bounds))
            receive_times = self._receive_times[counters.arrival_indices[rows]]
            is_near = abs(receive_times - self._receive_times[arrival_index]) < EPISODE_GAP_NS
            rows = rows[is_near & (step_offset * counters.values[rows, 1] == 0)]
            if len(rows):
                nearest_row = rows[abs(counters.arrival_indices[rows] - arrival_index).argmin()]
                return counters.values[nearest_row] - (0, step_offset)
        return None


def _read_step_counters(stream: Stream) -> MessageTable:
    """Returns the (episode, step) of each of the simulator's metrics, sorted by stamp."""

    def extract_counters(message: Any) -> np.ndarray:
        missing = np.full(len(message.header.frame_id), np.nan)
        return np.transpose([message.values.get(key, missing) for key in ("episode", "step")])

    counters = stream.read_rows(extract_counters, 2)
    counters = counters.select_rows(np.isfinite(counters.values).all(1))
    return counters.select_rows(counters.stamps.argsort(kind="stable"))


def _read_joint_states(stream: Stream, joints: tuple[str, ...]) -> MessageTable:
    """Returns angles and rates from the publisher of the last joint; 0 for joints that it lacks."""

    def extract_joints(message: Any) -> np.ndarray:
        values = np.zeros((len(message.position), 2, len(joints)))
        for index, joint in enumerate(joints):
            if joint in message.name:
                values[:, 0, index] = message.position[:, message.name.index(joint)]
                values[:, 1, index] = message.velocity[:, message.name.index(joint)]
        return values.reshape(len(values), -1)

    reference = Stream()
    reference.batches = [
        batch
        for batch in stream.batches
        if joints[-1] in (names := batch.message.name)
        and batch.message.position.shape[1] == batch.message.velocity.shape[1] == len(names)
    ]
    states = reference.read_rows(extract_joints, 2 * len(joints))
    return states.select_rows((states.stamps != 0) & np.isfinite(states.values).all(1))


def _remove_outliers(states: MessageTable, interval: int) -> MessageTable:
    """Drops each message that is out of sequence while its two neighbours are in sequence."""
    before = states.stamps[:-2]
    stamps = states.stamps[1:-1]
    after = states.stamps[2:]
    is_late = (stamps < before) & (after > before) & (after - stamps > 1.5 * interval)
    is_early = (stamps > after) & (after > before) & (stamps - before > 1.5 * interval)
    is_kept = np.ones(len(states.stamps), bool)
    is_kept[1:-1] = ~(is_late | is_early)
    return states.select_rows(is_kept)
