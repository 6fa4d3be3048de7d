"""Connects the control loop to messages: selects the state to process, and tracks its command."""

import math
import statistics
from collections import deque

import numpy as np

from mbmrl_ros.config import topics
from mbmrl_ros.config.topics import CMD_VEL_TIMEOUT_NS
from mbmrl_ros.control.delay import MAX_DELAY
from mbmrl_ros.control.diagnosis import UNCERTAIN_PREFIX
from mbmrl_ros.control.guard_phase import Phase
from mbmrl_ros.control.loop import ControlLoop
from mbmrl_ros.control.sample_budget import SampleBudget
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.sensors.decimation import Decimator
from mbmrl_ros.sensors.state_assembly import StampedState

DIAGNOSIS_HOLDOFF = 2.0
"""Initial armed time (s) without fault reports, since the guard may still reject the states."""
TIMING_WINDOW_STEPS = 30
"""Number of recent steps from which the overrun error and the sample warning are computed."""


class MessageScheduler:
    """Runs a `ControlLoop` on the newest state, without depending on ROS.

    Call `enqueue_state` for each state, then `compute_action`, `finish_step` and `record_command`.
    All times are nanoseconds.

    Attributes:
        pending_state: The next state to process and its arrival time, or None.
        missed_count: Number of states that were dropped or whose command was late.
        fallen: Whether the robot had fallen in the last processed state.
    """

    def __init__(self, loop: ControlLoop) -> None:
        self.loop = loop
        self._robot = loop.controller.robot
        self._mode = loop.controller.settings.mode
        self._sample_budget = SampleBudget(self._robot, loop.controller.settings)
        self._phase: str = Phase.ARMED
        self._pending_cmd_vel: np.ndarray | None = None
        self._cmd_vel_age = 0
        self._has_planning_failed = False
        self._last_arrival_time = -math.inf
        self.reset()

    def reset(self) -> None:
        """Resets the control loop, the pending state and the timing statistics."""
        self.loop.reset()
        self.pending_state: tuple[StampedState, int] | None = None
        self.missed_count = 0
        self.fallen = False
        self._is_powered = False
        self._decimator = Decimator(self._robot.period)
        has_guard = self._mode == "hardware"
        self._armed_stamp: int | None = -1 if has_guard else None
        """Stamp of the last applied command; -1 if the guard was not armed; None without one."""
        self._holdoff_steps_left = has_guard * self._robot.count_steps(DIAGNOSIS_HOLDOFF)
        self._durations: deque[int] = deque(maxlen=TIMING_WINDOW_STEPS)
        self._sample_counts = deque([self._sample_budget.max_samples], TIMING_WINDOW_STEPS)

    def enqueue_state(self, stamped_state: StampedState, arrival_time: int) -> None:
        """Replaces `pending_state` with `stamped_state`, unless decimation drops it."""
        has_long_gap = arrival_time - self._last_arrival_time > CMD_VEL_TIMEOUT_NS
        if has_long_gap and self._mode != "lockstep":
            self._pending_cmd_vel = None  # It may have timed out while no state arrived.
        self._last_arrival_time = arrival_time
        if self._decimator.accept_stamp(stamped_state.stamp):
            self.missed_count += self.pending_state is not None
            self.pending_state = stamped_state, arrival_time

    def set_cmd_vel(self, cmd_vel: np.ndarray, age: int = 0) -> None:
        """Sets the commanded planar velocity, effective from the next state.

        Args:
            cmd_vel: Forward (m/s), left (m/s) and yaw (rad/s) velocity.
            age: Age of the command in nanoseconds, which counts towards its timeout.
        """
        self._pending_cmd_vel = cmd_vel
        self._cmd_vel_age = age

    def on_phase(self, phase: str) -> None:
        """Stores the guard's `phase`. A stop during the diagnosis holdoff resets the loop."""
        was_driving = self._phase == Phase.ARMED or self._is_powered
        if (
            phase == Phase.STOPPED
            and self._phase != phase
            and was_driving
            and self._holdoff_steps_left
        ):
            self.loop.reset()
        self._phase = phase

    def on_applied(self, stamp: int, setpoint: Setpoint, armed: bool) -> None:
        """Records the `setpoint` that the guard sent to the motors for the state at `stamp`."""
        self.loop.record_action(stamp, self._robot.drive.to_action(setpoint))
        self._armed_stamp = stamp if armed else -1

    def compute_action(self, stamped_state: StampedState, queue_time: int = 0) -> np.ndarray:
        """Computes the action for a state, and clears `pending_state`.

        Args:
            stamped_state: The state to process.
            queue_time: Time since the state arrived, in nanoseconds.

        Returns:
            The action, shape (joints,).
        """
        loop = self.loop
        robot = self._robot
        stamp = stamped_state.stamp
        if self._mode != "lockstep":
            sample_count = self._sample_budget.select_sample_count(queue_time)
            loop.controller.planner.cem.samples = sample_count
        if self._phase != Phase.ARMED:
            self._pending_cmd_vel = np.zeros(3)
        if self._pending_cmd_vel is not None:
            loop.set_cmd_vel(stamp - self._cmd_vel_age, self._pending_cmd_vel)
        self.pending_state = None
        self._pending_cmd_vel = None

        if loop.righting and self._mode == "hardware" and self._phase != Phase.GETTING_UP:
            loop.righting.reset()  # Its attempts start when the guard forwards its commands.
        armed_stamp = self._armed_stamp
        self._is_powered = (
            armed_stamp is None or 0 <= stamp - armed_stamp <= MAX_DELAY * robot.period
        )
        if not self._is_powered:
            loop.mark_unpowered(stamp)
        elif self._holdoff_steps_left > 0:
            self._holdoff_steps_left -= 1
        action = loop.compute_action(*stamped_state)
        if self._has_planning_failed:  # A valid command would let the guard arm before it fails.
            self.finish_step()
        return action

    def finish_step(self) -> None:
        """Adapts the model and plans for the next state. Call it once the command is published."""
        loop = self.loop
        previous_position = loop.estimate[:2]
        loop.odometry.is_tracking_floor = self._is_powered
        self._has_planning_failed = True
        loop.finish_step()
        self._has_planning_failed = False
        # The estimator is valid only while the controller is in command.
        if self._robot.senses == "imu" and not self._is_powered:
            loop.estimate[:2] = previous_position
            loop.estimate[self._robot.layout.twist][:3] = 0

    def record_command(self, stamp: int, action: np.ndarray, latency: int, duration: int) -> None:
        """Records a published command and its timing.

        Except in lockstep, a late command is recorded under the stamp of a later state.

        Args:
            stamp: Stamp of the state that the command was computed for, in nanoseconds.
            action: The action, shape (joints,).
            latency: Time from the state's arrival to the command, in nanoseconds.
            duration: Computation time of the step, including `finish_step`, in nanoseconds.
        """
        late_steps = 0 if self._mode == "lockstep" else max(0, latency // self._robot.period)
        if self._armed_stamp is None:  # With a guard, `on_applied` records the action.
            self.loop.record_action(stamp + late_steps * self._robot.period, action)
        self.missed_count += late_steps > 0
        self._durations.append(duration)
        self._sample_counts.append(self._sample_budget.samples)
        self._sample_budget.record_duration(duration)
        if self._phase == Phase.ARMED:
            self.fallen = self.loop.fallen
        else:  # A robot that lies down on request has not fallen, unless it overturns.
            is_down = self.loop.is_overturned or self.loop.is_getting_up
            self.fallen = is_down or (self.fallen and self._phase == Phase.STOPPED)

    @property
    def command_frame_id(self) -> str:
        """Tells the guard whether the last action is an attempt to get up."""
        is_attempt = self.loop.is_getting_up and not self.loop.righting_error
        return topics.GETTING_UP_FRAME_ID if is_attempt else ""

    @property
    def faults_by_joint(self) -> dict[str, str]:
        """The fault type of each faulty joint; empty during the diagnosis holdoff."""
        return {} if self._holdoff_steps_left else self.loop.controller.diagnosis.faults_by_joint

    @property
    def diagnosis(self) -> str:
        """The diagnosis text. During the holdoff, `UNCERTAIN_PREFIX` replaces a non-empty one."""
        text = str(self.loop.controller.diagnosis)
        return UNCERTAIN_PREFIX if text and self._holdoff_steps_left else text

    @property
    def sample_budget_warning(self) -> str:
        """A warning if the median sample count is below the configured one; otherwise empty."""
        median_count = statistics.median_high(self._sample_counts)
        max_count = self._sample_budget.max_samples
        if median_count == max_count:
            return ""
        return (
            f"the computer is busy: sampling {median_count} plans instead of {max_count}, "
            "to meet the deadline"
        )

    @property
    def overrun_error(self) -> str:
        """An error message if the median step duration reaches the period; otherwise empty."""
        if self._mode == "lockstep" or len(self._durations) < 3:
            return ""
        median_duration = statistics.median_low(self._durations)
        if median_duration < self._robot.period:
            return ""
        return (
            f"the controller is too slow: a step takes {median_duration / 1e6:.0f} ms, but the "
            f"control period is {self._robot.period / 1e6:.0f} ms; "
            "lower samples, horizon or iterations"
        )

    def get_metrics(self) -> dict[str, float | str]:
        """Returns the loop's metrics, with those of scheduling and the velocity command added."""
        metrics = self.loop.get_metrics()
        metrics.update(
            diagnosis=self.diagnosis, missed=self.missed_count, samples=self._sample_budget.samples
        )
        metrics["fallen"] = int(self.fallen)
        if self.loop.controller.task.ranges.any() and self._durations:
            metrics |= zip(topics.CMD_VEL_KEYS, self.loop.command.tolist(), strict=False)
        return metrics
