"""The control loop: computes actions from stamped states, and handles gaps and delay."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mbmrl_ros.config.groups import Control
from mbmrl_ros.config.topics import CMD_VEL_TIMEOUT_NS
from mbmrl_ros.control.controller import Controller, PredictionErrors
from mbmrl_ros.control.delay import MAX_DELAY, CommandLog
from mbmrl_ros.control.righting import load_righting
from mbmrl_ros.models.dynamics import Transition
from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.robot.description import EPISODE_GAP_NS, NANOSECONDS, compute_action_scale
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.robot.state import State
from mbmrl_ros.sensors.decimation import is_one_step
from mbmrl_ros.sensors.odometry import Odometry, integrate_odometry

REST_VELOCITY_THRESHOLD = 1.0
"""Joint speed (rad/s) that no joint exceeds at the start of an episode."""
MIN_TRUNK_CLEARANCE = 0.02
"""Height (m) above the lowest foot below which the trunk counts as touching the floor."""
MAX_GAP_PERIODS = 3
"""Longest gap between two states across which the state estimator keeps its history."""


class Observation(NamedTuple):
    """A centred state, its stamp (ns), and the action (delays, joints) that led to it, by delay."""

    stamp: int
    state: State
    candidate_actions: np.ndarray


class ControlLoop:
    """Runs a `Controller` on a stream of stamped states.

    Call `step` for each state, then `record_action` with the action that was actually sent. To send
    the action sooner, replace `step` with `compute_action` before sending and `finish_step` after.
    Stamps are nanoseconds on the states' clock. Actions are those of the robot's own drive.

    Attributes:
        command_log: The sent actions and the delay estimate.
        errors: The prediction errors on the last transition; NaN if it was not adapted on.
        odometry: Estimates the base's pose and twist.
        righting: Takes over while the robot is overturned; None if the checkpoint cannot get up.
        command: The last step's planar velocity command, after limits and timeout.
    """

    def __init__(self, controller: Controller) -> None:
        self.controller = controller
        self._robot = controller.robot
        self.righting = load_righting(controller.checkpoint, self._robot)
        self._action_scale = compute_action_scale(controller.checkpoint.robot, self._robot)
        self._cmd_vel = np.zeros(3)
        self._cmd_vel_stamp = 0
        self.reset()

    def reset(self) -> None:
        """Resets the controller, and clears the history of states and actions."""
        self.controller.reset()
        self.command_log = CommandLog(self._robot.period, len(self._robot.joints))
        if self.righting:
            self.righting.reset()
        self.errors = PredictionErrors()
        self.odometry = Odometry(self.controller.kinematics)
        self._last_observation: Observation | None = None
        self._adaptation_paused_until = -1
        self._cached_fallen: bool | None = None
        self._deferred_tasks: list[Callable[[], None]] = []

    def warm_up(self) -> None:
        """Runs every code path once, so that no real step has to load or compile code."""
        controller = self.controller
        rest_state = self._robot.make_rest_state()
        for step in range(controller.checkpoint.window + 2):
            action = self.step(step * self._robot.period, rest_state)
        controller.act(controller.planner.start_state, self.command, pending_actions=(0 * action,))
        self.reset()

    def set_cmd_vel(self, stamp: int, cmd_vel: np.ndarray) -> None:
        """Sets the commanded planar velocity.

        Args:
            stamp: Time of the command, in nanoseconds.
            cmd_vel: Forward (m/s), left (m/s) and yaw (rad/s) velocity.
        """
        self._cmd_vel = cmd_vel
        self._cmd_vel_stamp = stamp

    def step(self, stamp: int, measured: np.ndarray) -> np.ndarray:
        """Calls `compute_action` and `finish_step`, and returns the action."""
        action = self.compute_action(stamp, measured)
        self.finish_step()
        return action

    @np.errstate(all="ignore")
    def compute_action(self, stamp: int, measured: np.ndarray) -> np.ndarray:
        """Does only the work that the action needs.

        With a policy, that is to estimate the state, and to add the policy's action in it to the
        plan from the last step. Without one, it also adapts the model and plans.

        Args:
            stamp: Time of the state, in nanoseconds.
            measured: Measured state, laid out by `Robot.layout`.

        Returns:
            The action, shape (joints,).
        """
        if self._is_new_episode(stamp, measured):
            self.reset()
        self.finish_step()
        controller = self.controller
        previous = self._last_observation
        period = self._robot.period
        elapsed = stamp - previous.stamp if previous else 0
        if elapsed < 0:
            self.command_log = CommandLog(period, len(self._robot.joints))
            self.mark_unpowered(stamp)

        was_getting_up = self.is_getting_up
        righting_action = self.righting.compute_action(measured) if self.righting else None
        if was_getting_up or self.is_getting_up:  # The model does not cover a fallen robot.
            self.mark_unpowered(stamp)
            controller.restart_gait()

        candidate_actions = self.command_log.get_candidate_actions(stamp - period)
        active_action = candidate_actions[self.command_log.delay_index, None]
        is_first = was_getting_up or not 0 < elapsed <= MAX_GAP_PERIODS * period
        if is_first:  # The last plan was for another state.
            controller.planner.cem.reset()
        state = controller.estimate_state(measured, active_action, is_first)
        self._last_observation = Observation(stamp, state, candidate_actions)
        self.errors = PredictionErrors()
        self._cached_fallen = None
        dt = 0 if is_first else elapsed / NANOSECONDS
        is_cmd_vel_valid = abs(stamp - self._cmd_vel_stamp) <= CMD_VEL_TIMEOUT_NS
        self.command = controller.task.limit_command(self._cmd_vel * is_cmd_vel_valid)
        if righting_action is not None:
            self._deferred_tasks = [partial(self.odometry.hold_position, measured)]
            return righting_action

        deferred_tasks: list[Callable[[], None]] = [
            partial(self.odometry.update_state, measured, state, dt)
        ]
        has_policy = controller.settings.guide
        if (
            previous
            and is_one_step(elapsed, period)
            and previous.stamp > self._adaptation_paused_until
        ):
            before = previous.state._replace(action=previous.candidate_actions)
            transition = Transition(before, candidate_actions, state)
            adapt_model = partial(self._adapt_on_transition, transition, period / elapsed)
            if has_policy:
                deferred_tasks.append(adapt_model)
            else:
                adapt_model()

        action = controller.act(state, self.command, self.command_log.get_pending_actions(stamp))
        self._deferred_tasks = deferred_tasks + has_policy * [controller.plan_ahead]
        return self._convert_action(action)

    @np.errstate(all="ignore")
    def finish_step(self) -> None:
        """Does the rest of the step: odometry, adaptation, and planning for the next state."""
        tasks = self._deferred_tasks
        self._deferred_tasks = []
        for task in tasks:
            task()

    def record_action(self, stamp: int, action: np.ndarray) -> None:
        """Stores the `action` (joints,) that was sent for the state at `stamp` (ns)."""
        self.command_log.record_action(stamp, action / self._action_scale)

    def mark_unpowered(self, stamp: int) -> None:
        """Pauses adaptation, because the controller's commands were not applied at `stamp` (ns)."""
        self._adaptation_paused_until = stamp + MAX_DELAY * self._robot.period

    @property
    def estimate(self) -> np.ndarray:
        """The last state in the measured layout, with unmeasured values estimated."""
        return self.odometry.state

    @property
    def fallen(self) -> bool:
        """Whether the last state exceeds a limit in the robot's `fall` section.

        It is computed on first use, so that it does not delay the action.
        """
        if self._cached_fallen is None:
            observation = self._last_observation
            self._cached_fallen = observation is not None and self._is_fallen(observation.state)
        return self._cached_fallen

    @property
    def is_getting_up(self) -> bool:
        """Whether `righting` has computed the last action, even if it has given up."""
        return bool(self.righting and self.righting.is_active)

    @property
    def righting_error(self) -> str:
        """Why the robot stays down, once `righting` has given up; otherwise empty."""
        return self.righting.error if self.righting else ""

    @property
    def is_overturned(self) -> bool:
        """Whether the last state's tilt exceeds `fall.pitch`."""
        if self._last_observation is None:
            return False
        tilt = self._robot.body.compute_tilt(self._last_observation.state.positions[0])
        return bool(tilt >= self._robot.fall["pitch"])

    def predict_path(self) -> np.ndarray:
        """Predicts the last plan's trajectory, as measured states of shape (horizon, values)."""
        states = self.controller.planner.predict_path()
        states.positions[:, self._robot.body.height_index] += self.odometry.floor_height
        return integrate_odometry(self._robot, self.estimate, states, self._robot.dt)

    def get_metrics(self) -> dict[str, float | str]:
        """Returns the adaptation and diagnosis metrics of the last step, by metric name."""
        controller = self.controller
        context = controller.context
        joint_metrics = {
            "effectiveness": context.strength,
            "lock": context.lock,
            "offset": context.offset,
        }
        return {
            "k": controller.adapter.k,
            "error_adapted": self.errors.adapted,
            "error_meta": self.errors.meta,
            "misfit": controller.normalized_residual,
            "delay": self.command_log.delay,
            "fallbacks": controller.fallback_count,
            "fallen": int(self.fallen),
            "diagnosis": str(controller.diagnosis),
            **{
                f"{name}/{joint}": value
                for name, values in joint_metrics.items()
                for joint, value in zip(self._robot.joints, values.tolist(), strict=True)
            },
        }

    def _convert_action(self, action: np.ndarray) -> np.ndarray:
        """Scales an action of the checkpoint's drive, and limits it to a narrower reach."""
        scale = self._action_scale
        return np.where(scale > 1, (scale * action).clip(-1, 1), scale * action)

    def _is_fallen(self, state: State) -> bool:
        if self.is_getting_up or self.controller.task.compute_fall_margin(state.positions[0]) == 0:
            return True
        if not self._robot.fall["trunk"]:
            return False
        # Relative to the feet, because the estimated height is unreliable after a fall.
        motion = self.controller.checkpoint.dynamics.compute_motion(state)
        trunk_clearance = motion.trunk.min(initial=np.inf) - motion.heights.min()
        return bool(trunk_clearance < MIN_TRUNK_CLEARANCE)

    def _is_new_episode(self, stamp: int, measured: np.ndarray) -> bool:
        """Whether the clock has restarted, or a simulation's clock has jumped forward.

        In real time a stall also causes a forward jump, so there the robot must also be at rest.
        """
        jump = stamp - self._last_observation.stamp if self._last_observation else 0
        if jump < EPISODE_GAP_NS:
            return jump <= -EPISODE_GAP_NS
        if self.controller.settings.mode == "lockstep":
            return True
        is_at_rest = abs(measured[self._robot.layout.rates]).max() < REST_VELOCITY_THRESHOLD
        return bool(is_at_rest and not self.controller.settings.is_on_robot)

    def _adapt_on_transition(self, transition: Transition, time_scale: float) -> None:
        """Updates the delay estimate, then adapts the model on the action for that delay.

        Args:
            transition: As in `Controller.evaluate_predictions`.
            time_scale: The control period divided by the transition's duration.
        """
        before, candidate_actions, after = transition
        if time_scale != 1:
            scaled = after.map(lambda end, start: start + time_scale * (end - start), before)
            after = scaled._replace(action=after.action)
        command_log = self.command_log
        delay_errors, self.errors = self.controller.evaluate_predictions(
            Transition(before, candidate_actions, after), command_log.delay_index
        )
        command_log.update_delay_estimate(delay_errors)
        row = np.s_[command_log.delay_index, None]
        before = before._replace(action=before.action[row])
        self.controller.adapt_model(Transition(before, candidate_actions[row], after), self.errors)


def load_loop(settings: Control) -> ControlLoop:
    """Loads the robot and the checkpoint that `settings` name, and builds their control loop."""
    robot = load_robot(settings.robot)
    return ControlLoop(Controller(robot, load_checkpoint(settings.checkpoint, robot), settings))
