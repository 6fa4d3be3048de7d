"""The controller node: subscribes to states and `cmd_vel`, and publishes joint commands."""

import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray, String

from mbmrl_ros.config import Settings, topics
from mbmrl_ros.config.groups import Control
from mbmrl_ros.control.loop import load_loop
from mbmrl_ros.control.message_scheduler import MessageScheduler
from mbmrl_ros.control.startup_log import format_startup_log
from mbmrl_ros.hardware.gamepad import Button
from mbmrl_ros.planning.limits import TorqueLimits
from mbmrl_ros.robot.description import ROBOT_KEYS
from mbmrl_ros.ros import messages
from mbmrl_ros.ros.components.cmd_vel import CmdVelInput
from mbmrl_ros.ros.components.state_input import StateInput
from mbmrl_ros.ros.components.status_reporter import LOG_THROTTLE_PERIOD, StatusReporter
from mbmrl_ros.ros.components.teleop import TeleopInput
from mbmrl_ros.ros.components.visualization_publisher import VisualizationPublisher
from mbmrl_ros.ros.messages import BEST_EFFORT_QOS, LATCHED_QOS, RELIABLE_QOS
from mbmrl_ros.ros.nodes.base import IDLE_TIMEOUT, BaseNode, RoutedPublisher
from mbmrl_ros.ros.nodes.wait_set import take_pending_messages
from mbmrl_ros.sensors.state_assembly import SensorSample, StampedState, get_stamp, read_setpoint
from mbmrl_ros.utils.errors import ActionError, StateError
from mbmrl_ros.utils.records import to_record

CPU_YIELD_TIME = 0.001
"""Time (s) to sleep after a command, so that its subscriber runs before the step is finished."""


class ControllerNode(BaseNode):
    """Runs one control step for each newest state, and publishes the command and its metrics."""

    SETTINGS_GROUP = Control
    DYNAMIC_PARAMETERS = ("k",)
    INFO_TOPIC = topics.CONTROLLER_INFO

    def __init__(self) -> None:
        super().__init__("controller")
        self._loop = load_loop(self.settings)
        startup_log = format_startup_log(self.settings, self.settings.is_on_robot)
        if not self.is_launched:  # Otherwise the launch prints it.
            print(startup_log, flush=True)
        self._loop.warm_up()
        self._scheduler = MessageScheduler(self._loop)
        self._state_input: StateInput | None = None
        self._status_reporter = StatusReporter(self, self._scheduler)
        self._last_command_time = 0.0

        self._command_publisher = RoutedPublisher(self, JointState, topics.COMMANDS)
        self._metrics_publisher = self.create_publisher(
            DiagnosticArray, topics.CONTROLLER_METRICS, RELIABLE_QOS
        )
        self._publish_controller_info(self.settings)
        self._visualization = VisualizationPublisher(self, self._scheduler)
        self._cmd_vel_input: CmdVelInput | None = None
        self._teleop_input: TeleopInput | None = None
        is_guarded = self.settings.mode == "hardware"
        if (ranges := self._loop.controller.task.ranges).any():
            # In a launched simulation the simulator announces, unless its `cmd_vel` is scripted.
            self._cmd_vel_input = CmdVelInput(
                self, self._scheduler.set_cmd_vel, ranges, announce=not self.settings.is_simulated
            )
            if is_guarded:
                self._cmd_vel_input.subscribe_sticks(self.resolve_route(topics.STICKS))
            else:
                self._teleop_input = TeleopInput(
                    self, _refuse_chord, on_sticks=self._cmd_vel_input.on_sticks
                )
        self._applied_subscription = self.subscribe_topic(
            JointState, self.resolve_route(topics.APPLIED), self._on_applied, BEST_EFFORT_QOS
        )
        self._is_waiting_for_limits = self.is_launched and is_guarded
        self.subscribe_topic(
            Float64MultiArray, self.resolve_route(topics.LIMITS), self._on_limits, LATCHED_QOS
        )
        if is_guarded:
            self.subscribe_topic(
                String, self.resolve_route(topics.PHASE), self._on_phase, LATCHED_QOS
            )
        self.add_trigger("controller/reset", self._reset_controller)

    def apply_settings(self, settings: Settings, changed_names: set[str]) -> None:
        self._loop.controller.set_k(settings.k)
        self._publish_controller_info(settings)

    def process_pending(self) -> float:
        if not self._state_input:
            self._subscribe_when_ready()
            return IDLE_TIMEOUT
        self._state_input.take_messages()
        if self._scheduler.pending_state:
            take_pending_messages([self._applied_subscription])
            if self._teleop_input:
                self._teleop_input.process_pending()
            if self._cmd_vel_input:
                self._cmd_vel_input.take_messages()
            self._run_control_step(*self._scheduler.pending_state)
            self._report_status()
            self.run_deferred_tasks()
        elif time.monotonic() - self._last_command_time > IDLE_TIMEOUT:
            # Only when idle, because a report between the messages of one state would delay it.
            self._report_status()
        self._state_input.check_timeout()
        return IDLE_TIMEOUT

    def _subscribe_when_ready(self) -> None:
        """Subscribes to states once the other nodes have matched, and a guard has sent limits."""
        commands = self._command_publisher
        publishers_by_node = {
            "simulator": [commands.routed],
            "guard": [commands.routed],
            "recorder": [commands.public, self._metrics_publisher, self.info_publisher],
        }
        if self.has_subscribers(publishers_by_node) and not self._is_waiting_for_limits:
            # Logged before subscribing, because the first log call takes several control periods.
            self.get_logger().info("ready")
            self._state_input = StateInput(self, self._on_state, self._on_state_error)

    def _reset_controller(self) -> str:
        self._scheduler.reset()
        self._status_reporter.reset()
        return "reset"

    def _on_state(self, sample: SensorSample, arrival_ns: int) -> None:
        self._scheduler.enqueue_state(StampedState(sample.stamp, sample.state), arrival_ns)

    def _on_state_error(self, reason: str) -> None:
        self._scheduler.pending_state = None
        self._status_reporter.state_error = reason
        self.get_logger().error(f"state refused: {reason}", throttle_duration_sec=1)

    def _on_limits(self, message: Float64MultiArray, _: int) -> None:
        self._loop.controller.planner.limits = TorqueLimits(*message.data)
        self._is_waiting_for_limits = False

    def _on_phase(self, message: String, _: int) -> None:
        self._scheduler.on_phase(message.data)

    def _on_applied(self, message: JointState, _: int) -> None:
        try:
            setpoint = read_setpoint(message, self.robot, self.message_names)
        except StateError as error:
            self.get_logger().error(f"{topics.APPLIED} ignored: {error}", throttle_duration_sec=1)
            return
        is_armed = message.header.frame_id == topics.ARMED_FRAME_ID
        self._scheduler.on_applied(get_stamp(message), setpoint, is_armed)

    def _run_control_step(self, stamped_state: StampedState, arrival_ns: int) -> None:
        """Publishes the command for one state, then finishes the step and publishes its metrics."""
        robot = self.robot
        stamp = stamped_state.stamp
        start_ns = time.time_ns()
        try:
            action = self._scheduler.compute_action(stamped_state, start_ns - arrival_ns)
            setpoint = robot.drive.to_setpoint(action)
            frame_id = self._scheduler.command_frame_id
            command = messages.make_command(stamp, robot, self.message_names, setpoint, frame_id)
            self._command_publisher.routed.publish(command)
            published_ns = time.time_ns()
            latency_ns = published_ns - arrival_ns
            if self.settings.mode != "lockstep" and latency_ns < robot.period / 2:
                time.sleep(CPU_YIELD_TIME)
            self._command_publisher.publish_public(command)
            resumed_ns = time.time_ns()
            self._scheduler.finish_step()
        except ActionError as error:
            if self.settings.mode != "hardware":
                raise
            self._stop_robot(stamp, error)
            return
        duration_ns = (published_ns - start_ns) + (time.time_ns() - resumed_ns)
        self._scheduler.record_command(stamp, action, latency_ns, duration_ns)
        self._status_reporter.state_error = ""
        self._last_command_time = time.monotonic()
        timing = {"step_ms": duration_ns / 1e6, "latency_ms": latency_ns / 1e6}
        metrics = self._scheduler.get_metrics() | timing
        self._metrics_publisher.publish(messages.make_diagnostics(stamp, "controller", metrics))
        self._visualization.publish_step(stamp)

    def _stop_robot(self, stamp: int, error: ActionError) -> None:
        """Sends a NaN command, on which the guard stops immediately and refuses to arm."""
        setpoint = self.robot.drive.to_setpoint(np.full(len(self.robot.joints), np.nan))
        self._command_publisher.routed.publish(
            messages.make_command(stamp, self.robot, self.message_names, setpoint)
        )
        self.get_logger().error(f"stopping the robot: {error}", throttle_duration_sec=1)
        self._loop.reset()
        self._status_reporter.state_error = str(error)

    def _report_status(self) -> None:
        cmd_vel = self._cmd_vel_input
        self._status_reporter.cmd_vel_conflict = cmd_vel.find_conflict() if cmd_vel else ""
        was_published = self._status_reporter.publish_status()
        if was_published and cmd_vel and (mismatch := cmd_vel.find_type_mismatch()):
            self.get_logger().error(mismatch, throttle_duration_sec=LOG_THROTTLE_PERIOD)

    def _publish_controller_info(self, settings: Settings) -> None:
        pd = self.robot.pd
        gains = {"drive": {"kp": pd["kp"], "kd": pd["kd"]}} if pd else {}
        self.publish_info(
            settings,
            robot=to_record(self.robot, ROBOT_KEYS),
            seed=settings.planner_seed,
            checkpoint_sha256=self._loop.controller.checkpoint.digest,
            **gains,
        )


def _refuse_chord(_: Button) -> str:
    raise StateError("only the sticks work without a guard; mode:=hardware has one")
