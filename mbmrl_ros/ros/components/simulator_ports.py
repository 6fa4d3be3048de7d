"""ROS interfaces of the simulator: native topics, ros2_control or Unitree."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from rclpy.publisher import Publisher
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from mbmrl_ros.config import topics
from mbmrl_ros.hardware import unitree
from mbmrl_ros.hardware.health import SERVO_MODE, Health
from mbmrl_ros.robot.drives import Setpoint
from mbmrl_ros.robot.safe_command import require_finite
from mbmrl_ros.ros import messages
from mbmrl_ros.ros.components.state_input import STATE_MESSAGE_TYPES
from mbmrl_ros.ros.messages import BEST_EFFORT_QOS, KEEP_LAST_QOS, RELIABLE_QOS
from mbmrl_ros.ros.nodes.base import BaseNode, RoutedPublisher
from mbmrl_ros.ros.nodes.wait_set import take_pending_messages
from mbmrl_ros.sensors.lag import TICK_MODULUS
from mbmrl_ros.sensors.state_assembly import (
    get_base_topic,
    get_stamp,
    read_setpoint,
    reorder_values,
)
from mbmrl_ros.utils.errors import SimulationError, StateError

type OnCommand = Callable[[int | None, Setpoint], None]
"""Callback with the stamp (ns) of the command's state, if the message has one, and the setpoint."""


class Port:
    """Base class of the simulator's state publishers and command subscriptions.

    For each state, call `prepare_state`, `send_state` and then `publish_public`. A malformed
    command is logged and ignored. One with a non-finite value raises SimulationError.
    """

    def __init__(self, node: BaseNode, on_command: OnCommand) -> None:
        self._node = node
        self._robot = node.robot
        self._on_command = on_command
        # A standalone simulator in hardware mode emulates a real robot, so its states are unmarked.
        self._frame_id = "" if node.settings.is_on_robot else topics.SIMULATED_FRAME_ID
        self._publishers: dict[str, RoutedPublisher] = {}
        self._state_messages: dict[str, Any] = {}

    def prepare_state(
        self, stamp: int, state: np.ndarray, acceleration: Any, efforts: np.ndarray
    ) -> None:
        """Builds the messages of one state, without publishing them.

        Args:
            stamp: Stamp (ns) of the state.
            state: Measured state, positions and then velocities, of shape (state size,).
            acceleration: Accelerometer reading (m/s²), of shape (3,). Used only with an IMU.
            efforts: Applied joint torques (N·m), of shape (joints,).
        """
        robot = self._robot
        frame_id = self._frame_id
        names = self._node.message_names
        if topics.IMU in self._publishers:
            imu = messages.make_imu(stamp, robot, state, acceleration, frame_id)
            self._state_messages[topics.IMU] = imu
        if topics.ODOMETRY in self._publishers:
            odometry = messages.make_odometry(stamp, robot, state, frame_id)
            self._state_messages[topics.ODOMETRY] = odometry
            names = names[len(robot.base) :]
        joint_states = messages.make_joint_states(stamp, robot, names, state, frame_id)
        joint_states.effort = [0.0] * (len(names) - len(efforts)) + efforts.tolist()
        self._state_messages[topics.JOINT_STATES] = joint_states

    def send_state(self) -> None:
        """Publishes the prepared state to the nodes of the control loop."""
        for topic, publisher in self._publishers.items():
            publisher.routed.publish(self._state_messages[topic])

    def publish_public(self) -> None:
        """Publishes the prepared state to passive subscribers."""
        for topic, publisher in self._publishers.items():
            publisher.publish_public(self._state_messages[topic])

    def get_required_subscriptions(self) -> dict[str, list[Publisher]]:
        """Returns, by node name, the publishers that it must match before the first state."""
        routed = [publisher.routed for publisher in self._publishers.values()]
        public = [publisher.public for publisher in self._publishers.values()]
        return {**dict.fromkeys(("controller", "guard", "checker"), routed), "recorder": public}

    @property
    def state_topic(self) -> str:
        """Resolved name of a state topic that a second robot or simulator would also publish."""
        return self._node.resolve_topic_name(topics.JOINT_STATES)

    def _add_publisher(self, topic: str) -> None:
        self._publishers[topic] = RoutedPublisher(self._node, STATE_MESSAGE_TYPES[topic], topic)

    def _reject_command(self, reason: object, values: Sequence[float] = ()) -> None:
        """Logs `reason`, or raises SimulationError if the command's `values` are not all finite."""
        if not np.isfinite(values).all():
            raise SimulationError(f"the action is not finite: {reason}")
        self._node.get_logger().error(f"command ignored: {reason}", throttle_duration_sec=1)


class NativePort(Port):
    """Native topics: `joint_states` includes a planar base, and commands are stamped."""

    def __init__(self, node: BaseNode, on_command: OnCommand) -> None:
        super().__init__(node, on_command)
        if not node.robot.base:
            self._add_publisher(get_base_topic(node.robot))
        self._add_publisher(topics.JOINT_STATES)
        node.subscribe_topic(
            JointState, node.resolve_route(topics.COMMANDS), self._on_message, RELIABLE_QOS
        )

    def _on_message(self, message: JointState, _: int) -> None:
        try:
            setpoint = read_setpoint(message, self._robot, self._node.message_names)
            self._on_command(get_stamp(message) or None, setpoint)
        except StateError as error:
            positions = message.position if self._robot.pd else ()
            self._reject_command(error, [*message.effort, *positions])


class Ros2ControlPort(Port):
    """ros2_control's topics: states have no efforts, and commands are arrays in joint order."""

    def __init__(self, node: BaseNode, on_command: OnCommand) -> None:
        super().__init__(node, on_command)
        self._add_publisher(get_base_topic(node.robot))
        self._add_publisher(topics.JOINT_STATES)
        self._setpoint = Setpoint.from_effort(0 * node.robot.limits)
        self._subscriptions = [
            node.subscribe_topic(
                Float64MultiArray,
                node.resolve_route(topic),
                partial(self._on_message, field),
                BEST_EFFORT_QOS,
            )
            for field, topic in topics.get_forward_topics(bool(node.robot.pd)).items()
        ]

    def prepare_state(
        self, stamp: int, state: np.ndarray, acceleration: Any, efforts: np.ndarray
    ) -> None:
        super().prepare_state(stamp, state, acceleration, np.nan * efforts)

    def _on_message(self, field: str, message: Float64MultiArray, _: int) -> None:
        """Updates one field. The effort is sent last, so it applies the setpoint atomically."""
        joints = list(self._robot.joints)
        try:
            values = reorder_values(joints, message.data, joints, field)
        except StateError as error:
            self._reject_command(error, message.data)
            return
        self._setpoint = self._setpoint._replace(**{field: values})
        if field == "effort":
            take_pending_messages(self._subscriptions[:-1])
            self._on_command(None, self._setpoint)


class UnitreePort(Port):
    """Unitree's LowState and LowCmd.

    A LowState has no field that could mark it as simulated, so passive subscribers receive none.
    """

    def __init__(self, node: BaseNode, on_command: OnCommand) -> None:
        super().__init__(node, on_command)
        self._motor_slots = unitree.get_motor_slots(node.robot, node.message_names)
        message_types = unitree.import_message_types()
        self._low_state = message_types.LowState()
        health = Health(
            temperatures=np.full(len(self._motor_slots), 35),
            modes=np.full(len(self._motor_slots), SERVO_MODE),
            charge=90,
            voltage=31.0,
            current=2.0,
        )
        unitree.fill_health(self._low_state, self._motor_slots, health)
        self._state_publisher = node.create_publisher(
            message_types.LowState, node.resolve_route(topics.LOW_STATE), 10
        )
        command_topic = node.resolve_route(topics.LOW_COMMAND)
        node.subscribe_topic(message_types.LowCmd, command_topic, self._on_message, KEEP_LAST_QOS)

    def get_required_subscriptions(self) -> dict[str, list[Publisher]]:
        return {"guard": [self._state_publisher], "checker": [self._state_publisher]}

    @property
    def state_topic(self) -> str:
        if self._node.settings.is_on_robot:
            return self._state_publisher.topic_name
        return super().state_topic

    def prepare_state(
        self, stamp: int, state: np.ndarray, acceleration: Any, efforts: np.ndarray
    ) -> None:
        unitree.fill_state(self._low_state, self._robot, self._motor_slots, state, acceleration)
        self._low_state.tick = time.monotonic_ns() // 1_000_000 % TICK_MODULUS

    def send_state(self) -> None:
        self._state_publisher.publish(self._low_state)

    def _on_message(self, message: Any, _: int) -> None:
        setpoint = unitree.read_command(message, self._motor_slots)
        if not setpoint:
            self._reject_command("its CRC is wrong")
            return
        try:
            require_finite(self._robot, setpoint, "the command")
        except StateError as error:
            self._reject_command(error, np.ravel(setpoint).tolist())
        else:
            self._on_command(None, setpoint)


HARDWARE_PORTS: dict[str, type[Port]] = {"ros2_control": Ros2ControlPort, "unitree": UnitreePort}
"""The port for each value of the `interface` setting, in hardware mode."""
