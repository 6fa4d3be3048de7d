"""The hardware interface for Unitree's low-level topics."""

import time
from collections import deque

from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import Imu, JointState

from mbmrl_ros.config import topics
from mbmrl_ros.hardware import unitree
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.safe_command import make_safe_setpoint, resolve_timeout
from mbmrl_ros.ros import messages
from mbmrl_ros.ros.components.state_input import OnError, OnState, StateInput
from mbmrl_ros.ros.interfaces.base import Interface
from mbmrl_ros.ros.messages import BEST_EFFORT_QOS
from mbmrl_ros.ros.nodes.base import BaseNode, RoutedPublisher
from mbmrl_ros.ros.nodes.wait_set import take_pending_messages
from mbmrl_ros.sensors.decimation import Decimator
from mbmrl_ros.sensors.lag import TickClock
from mbmrl_ros.utils.errors import StateError

RESEND_PERIOD = 0.003
"""Time (s) after which a command is sent again. The robot expects a rate of 200 Hz or more."""
CONFLICT_DURATION = 1.0
"""Time (s) for which a conflict persists after the last command of a conflicting publisher."""
STALE_REPORT_MARGIN = 0.2
"""Age (s) beyond `timeout` from which a stale state is reported as well as dropped."""


class Unitree(Interface):
    """Sends LowCmd, and republishes each accepted LowState as `joint_states` and `imu`."""

    COMMAND_TOPIC = topics.LOW_COMMAND

    def __init__(self, node: BaseNode) -> None:
        super().__init__(node)
        self._motor_slots = unitree.get_motor_slots(node.robot, node.message_names)
        self._message_types = unitree.import_message_types()
        self._command_publisher = self.add_publisher(self._message_types.LowCmd, self.COMMAND_TOPIC)
        self._command = self._message_types.LowCmd()
        self._serialized_command = b""
        self._last_send_time = -RESEND_PERIOD
        self._last_conflict_time = -CONFLICT_DURATION
        self._sent_crcs: deque[int] = deque(maxlen=256)
        """CRCs of recent commands, which distinguish them from a conflicting publisher's."""

    def send_setpoint(self, setpoint: Setpoint) -> None:
        motor_commands = unitree.make_motor_commands(setpoint, self._motor_slots)
        unitree.fill_command(self._command, motor_commands)
        self._sent_crcs.append(self._command.crc)
        self._serialized_command = serialize_message(self._command)
        self._last_send_time = -RESEND_PERIOD  # A new command is sent immediately.
        self.resend_command()

    def resend_command(self) -> None:
        if self._serialized_command and time.monotonic() - self._last_send_time >= RESEND_PERIOD:
            self._command_publisher.publish(self._serialized_command)
            self._last_send_time = time.monotonic()

    def subscribe_states(self, on_state: OnState, on_error: OnError) -> StateInput:
        node = self.node
        self._on_error = on_error
        self._decimator = Decimator(node.robot.period)
        self._timeout = resolve_timeout(node.robot, node.settings)
        self._tick_clock = TickClock(self._timeout)
        self._imu_publisher = RoutedPublisher(node, Imu, topics.IMU)
        self._joint_state_publisher = RoutedPublisher(node, JointState, topics.JOINT_STATES)
        self._state_input = StateInput(node, on_state, on_error, subscribe=False)
        # Raw, because deserializing every LowState would take a large fraction of a core.
        self._state_input.subscribe_topic(
            self._message_types.LowState, topics.LOW_STATE, self._on_low_state, raw=True
        )
        self._command_subscription = node.subscribe_topic(
            self._message_types.LowCmd,
            node.resolve_route(self.COMMAND_TOPIC),
            self._on_low_command,
            BEST_EFFORT_QOS,
            raw=True,
            polled=True,
        )
        safe_setpoint = make_safe_setpoint(node.robot, node.settings)
        safe_commands = unitree.make_motor_commands(safe_setpoint, self._motor_slots)
        self._watchdog_crc = unitree.compute_crc(unitree.pack_command(safe_commands))
        return self._state_input

    def find_conflict(self) -> str:
        """Checks messages, not publishers: the robot's own publisher may persist while inactive."""
        take_pending_messages([self._command_subscription])
        if time.monotonic() - self._last_conflict_time > CONFLICT_DURATION:
            return ""
        return (
            f"something else commands {self._command_publisher.topic_name}; "
            "release the robot's sport mode, and end other controllers"
        )

    def _on_low_command(self, data: bytes, _: int) -> None:
        crc = int.from_bytes(data[-4:], "little")
        if crc != self._watchdog_crc and crc not in reversed(self._sent_crcs):
            self._last_conflict_time = time.monotonic()

    def _on_low_state(self, data: bytes, _: int) -> None:
        """Stamps a LowState by its `tick`, because Cyclone DDS reports no true arrival time."""
        node = self.node
        self._on_estop(unitree.ESTOP_SOURCE, unitree.is_estop_pressed(data))
        now = time.monotonic()
        arrival_ns = time.time_ns()
        if (age := self._tick_clock.measure_age(unitree.read_tick(data), now)) is None:
            return
        if age > self._timeout + STALE_REPORT_MARGIN:
            self._on_error(
                f"{topics.LOW_STATE} is {1000 * age:.0f} ms old by its tick; "
                "check the network and the CPU load"
            )
        if age > self._timeout:
            return
        stamp = arrival_ns - round(age * NANOSECONDS)
        try:
            if not self._decimator.accept_stamp(stamp):
                return
        except StateError as error:
            self._on_error(str(error))
            return
        message = deserialize_message(data, self._message_types.LowState)
        self._on_health(unitree.read_health(message, self._motor_slots), now)
        state, acceleration = unitree.read_state(message, self._motor_slots)
        frame_id = topics.SIMULATED_FRAME_ID if node.settings.is_simulated else ""
        imu = messages.make_imu(stamp, node.robot, state, acceleration, frame_id)
        joint_states = messages.make_joint_states(
            stamp, node.robot, node.message_names, state, frame_id
        )
        self._imu_publisher.publish(imu)
        self._joint_state_publisher.publish(joint_states)
        self._state_input.handle_message(topics.IMU, imu, arrival_ns)
        self._state_input.handle_message(topics.JOINT_STATES, joint_states, arrival_ns)
        self._on_remote(unitree.read_remote(data))
