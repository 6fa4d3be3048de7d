"""The guard node: the safety filter between controller and drives. It loads no learned model."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray, String

from mbmrl_ros.config import Settings, topics
from mbmrl_ros.config.groups import Safety
from mbmrl_ros.control.guard_phase import Phase
from mbmrl_ros.hardware.gamepad import Button
from mbmrl_ros.planning.limits import TorqueLimits
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.safe_command import make_safe_setpoint
from mbmrl_ros.ros import messages
from mbmrl_ros.ros.components.estop import EstopInput
from mbmrl_ros.ros.components.guard_lock import GuardLock
from mbmrl_ros.ros.components.teleop import TeleopInput
from mbmrl_ros.ros.interfaces import INTERFACES
from mbmrl_ros.ros.messages import KEEP_LAST_QOS, LATCHED_QOS
from mbmrl_ros.ros.nodes.base import BaseNode, RoutedPublisher
from mbmrl_ros.ros.nodes.wait_set import take_pending_messages
from mbmrl_ros.ros.nodes.watchdog import WatchdogClient
from mbmrl_ros.ros.transport import require_no_shared_memory
from mbmrl_ros.safety.button_requests import select_service
from mbmrl_ros.safety.guard import Guard
from mbmrl_ros.safety.safe_command_scheduler import GUARD_POLL_PERIOD, SafeCommandScheduler
from mbmrl_ros.sensors.state_assembly import SensorSample, get_stamp, read_setpoint
from mbmrl_ros.utils.errors import SettingError, StateError

STATUS_PERIOD = 0.25
"""Time (s) between two status messages while the phase is unchanged. Each one also checks for
conflicting publishers."""


class GuardNode(BaseNode):
    """Connects a `Guard` to the controller, the hardware interface and the watchdog.

    Attributes:
        guard: The state machine that makes the safety decisions.
        watchdog: The connection to the watchdog process.
        state_input: The subscriptions to the robot's states.
    """

    SETTINGS_GROUP = Safety
    DYNAMIC_PARAMETERS: ClassVar[tuple[str, ...]] = ("torque_limit", "torque_rate")
    INFO_TOPIC = topics.GUARD_INFO

    def __init__(self, name: str = "guard") -> None:
        super().__init__(name)
        if self.settings.mode != "hardware":
            raise SettingError(f"a guard's mode must be hardware, not {self.settings.mode!r}")
        require_no_shared_memory()
        interface_class = INTERFACES[self.settings.interface]
        drive_topic = self.resolve_topic_name(self.resolve_route(interface_class.COMMAND_TOPIC))
        self._guard_lock = GuardLock(self, drive_topic)
        self._interface = interface_class(self)
        self.guard = Guard(self.robot, self.settings)
        self.watchdog = WatchdogClient(self, self._interface)
        self._safe_command_scheduler = SafeCommandScheduler(self.robot.dt)
        self._last_status_time = 0.0
        self._published_phase: Phase | None = None
        self._published_limits: TorqueLimits | None = None
        self._logged_status_key: tuple[object, ...] = ()
        self._service_handlers: dict[str, Callable[[], str]] = {}

        self._limits_publisher = self.create_publisher(
            Float64MultiArray, self.resolve_route(topics.LIMITS), LATCHED_QOS
        )
        self._phase_publisher = RoutedPublisher(self, String, topics.PHASE, LATCHED_QOS)
        self._applied_publisher = RoutedPublisher(self, JointState, topics.APPLIED)
        self.publish_info(self.settings)

        guard = self.guard
        self._estop_input = EstopInput(self, guard.on_estop)
        self._teleop_input = TeleopInput(
            self, self._on_chord, guard.on_estop, is_armed=lambda: guard.phase == Phase.ARMED
        )
        self._interface.set_status_callbacks(
            guard.on_estop, guard.on_health, self._teleop_input.on_remote
        )
        self.state_input = self._interface.subscribe_states(self.on_state, guard.on_bad_state)
        guard.on_no_state(f"none received on {' and '.join(self.state_input.topics)}")
        self._command_subscription = self.subscribe_topic(
            JointState, self.resolve_route(topics.COMMANDS), self._on_command, KEEP_LAST_QOS
        )
        self._add_phase_service("guard/stop", partial(guard.stop, "guard/stop was called"))
        self.add_services()

    def add_services(self) -> None:
        """Adds the services that arm, disable and move the robot."""
        guard = self.guard
        self._add_phase_service(topics.ARM, partial(self._power_drives, guard.arm))
        self._add_phase_service("guard/limp", guard.disable_torque)
        if self.robot.pd:
            self._add_phase_service(topics.STAND_UP, partial(self._power_drives, guard.stand_up))
            self._add_phase_service(topics.LIE_DOWN, lambda: guard.lie_down(time.monotonic()))

    def get_defaults(self, overrides: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"mode": "hardware"}

    def apply_settings(self, settings: Settings, changed_names: set[str]) -> None:
        self.guard.configure(settings, time.monotonic())
        self.publish_info(settings)

    def process_pending(self) -> float:
        self._estop_input.take_messages()
        self.state_input.take_messages()
        self._teleop_input.process_pending()
        take_pending_messages([self._command_subscription])
        if not self._guard_lock.is_held:
            return GUARD_POLL_PERIOD
        guard = self.guard
        now = time.monotonic()
        guard.on_pause(self.watchdog.send_heartbeat(now, guard.is_engaged))
        self.state_input.check_timeout()
        safe_setpoint = guard.on_tick(now)
        has_phase_changed = guard.phase != self._published_phase
        if safe_setpoint and self._safe_command_scheduler.is_due(now, has_phase_changed):
            self._send_setpoint(guard.latest_sample.stamp, safe_setpoint, is_safe=True)
        self._interface.resend_command()
        self._publish_phase_and_limits(now)
        if has_phase_changed or now - self._last_status_time > STATUS_PERIOD:
            guard.set_interface_conflict(self._interface.find_conflict())
            self._estop_input.match_publishers()
            self._report_status(now)
        return GUARD_POLL_PERIOD

    def close(self) -> None:
        self.guard.stop("exiting")
        if self._safe_command_scheduler.has_sent_command:
            safe_setpoint = make_safe_setpoint(self.robot, self.settings)
            self._interface.send_final_commands()
            sample = self.guard.latest_sample
            applied = safe_setpoint._replace(position=sample.state[self.robot.layout.angles])
            self._publish_applied(sample.stamp, applied, is_armed=False)
        self.watchdog.close()

    def on_state(self, sample: SensorSample, arrival_ns: int) -> None:
        """Passes a state, which arrived at the system time `arrival_ns`, to the guard."""
        lag = (arrival_ns - sample.stamp) / NANOSECONDS
        if setpoint := self.guard.on_state(sample, time.monotonic(), lag):
            self._send_setpoint(sample.stamp, setpoint)

    def _add_phase_service(self, service: str, change_phase: Callable[[], None]) -> None:
        """Adds a service, on its public name and its route, that responds with the new phase."""

        def handle_request() -> str:
            change_phase()
            return self.guard.phase.value

        self._service_handlers[service] = handle_request
        for name in {service, self.resolve_route(service)}:
            self.add_trigger(name, handle_request)

    def _on_chord(self, chord: Button) -> str:
        """Calls the handler of the service that `chord` stands for, and describes the result."""
        service = select_service(chord, self.guard)
        if service not in self._service_handlers:
            raise StateError(f"the {self.get_name()} of {self.robot.name} has no {service}")
        return f"called {service}: {self._service_handlers[service]()}"

    def _power_drives(self, change_phase: Callable[[float], None]) -> None:
        """Checks the node's preconditions, and calls `change_phase` with the monotonic time (s)."""
        self._estop_input.take_messages()
        if not self.guard.is_powered:
            if not self._guard_lock.is_held:
                raise StateError("cannot arm: the guard is still listening for another guard")
            if not self.watchdog.is_ready:
                raise StateError("cannot arm: the watchdog does not reach the drives yet")
            self.guard.set_interface_conflict(self._interface.find_conflict())
        now = time.monotonic()
        change_phase(now)
        # The watchdog's first heartbeat must precede the drives' first setpoint.
        self.guard.on_pause(self.watchdog.send_heartbeat(now, self.guard.is_engaged))

    def _on_command(self, message: JointState, _: int) -> None:
        guard = self.guard
        stamp = get_stamp(message)
        try:
            requested = read_setpoint(message, self.robot, self.message_names)
        except StateError as error:
            guard.on_bad_command(str(error))
            return
        is_righting = message.header.frame_id == topics.GETTING_UP_FRAME_ID
        if setpoint := guard.on_command(stamp, requested, time.monotonic(), is_righting):
            period_ns = self.robot.period
            delay_steps = max(0, (guard.latest_sample.stamp - stamp) // period_ns)
            self._send_setpoint(stamp + delay_steps * period_ns, setpoint)

    def _send_setpoint(self, stamp: int, setpoint: Setpoint, is_safe: bool = False) -> None:
        self._interface.send_setpoint(setpoint)
        self._safe_command_scheduler.record_command(time.monotonic(), is_safe)
        self._publish_applied(stamp, setpoint, self.guard.is_armed and not is_safe)

    def _publish_applied(self, stamp: int, setpoint: Setpoint, is_armed: bool) -> None:
        frame_id = topics.ARMED_FRAME_ID if is_armed else "safe"
        self._applied_publisher.publish(
            messages.make_command(stamp, self.robot, self.message_names, setpoint, frame_id)
        )

    def _publish_phase_and_limits(self, now: float) -> None:
        """Publishes the phase and the torque limits for the controller, each only if it changed."""
        phase = self.guard.phase
        limits = self.guard.get_limits(now)
        if limits != self._published_limits:
            self._limits_publisher.publish(Float64MultiArray(data=list(limits)))
        if phase != self._published_phase:
            self._phase_publisher.publish(String(data=phase.value))
        self._published_phase = phase
        self._published_limits = limits

    def _report_status(self, now: float) -> None:
        """Publishes the status on /diagnostics, and logs it if it has changed."""
        guard = self.guard
        health = guard.health
        start_error = "" if guard.is_powered or guard.stop_reason else guard.start_error
        torque_warning = str(guard.sustained_torque)
        conditions = health.errors | health.warnings

        text = f"stopped: {guard.stop_reason}" if guard.stop_reason else guard.phase.value
        if start_error:
            text += f"; cannot arm: {start_error}"
        if torque_warning:
            text += f"; holding {torque_warning}"
        text = "; ".join([text, *conditions.values()])

        has_warning = bool(torque_warning or conditions)
        level = (
            DiagnosticStatus.OK if guard.is_powered and not has_warning else DiagnosticStatus.WARN
        )
        if guard.stop_reason or start_error or health.errors:
            level = DiagnosticStatus.ERROR

        status_key = (guard.phase, level, torque_warning, *conditions)
        if status_key != self._logged_status_key:
            self._logged_status_key = status_key
            logger = self.get_logger()
            if level == DiagnosticStatus.ERROR:
                logger.error(text)
            elif has_warning:
                logger.warning(text)
            else:
                logger.info(text)
        self.publish_status({"phase": guard.phase.value, **health.get_values()}, level, text)
        self._last_status_time = now
