"""Receives and builds `cmd_vel` messages."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from geometry_msgs.msg import Twist, TwistStamped, Vector3

from mbmrl_ros.config import topics
from mbmrl_ros.config.topics import CMD_VEL_TIMEOUT_NS
from mbmrl_ros.control.stick_override import StickOverride
from mbmrl_ros.hardware.gamepad import Sticks
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.ros.components.role_conflict import RoleConflictDetector
from mbmrl_ros.ros.components.stamp_age import measure_stamp_age
from mbmrl_ros.ros.messages import KEEP_LAST_QOS, RELIABLE_QOS
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.ros.nodes.wait_set import take_pending_messages
from mbmrl_ros.utils.errors import StateError


class CmdVelInput:
    """Subscribes to `cmd_vel`, and replaces an invalid command with zero.

    A simulator's scripted command arrives on a private topic, to which no robot subscribes, and
    takes precedence over a gamepad's sticks, which take precedence over the public topic. That
    counts as zero while both a robot and a simulation subscribe to it.

    Args:
        node: The node that owns the subscriptions.
        on_command: Callback with the planar velocity, of shape (3,): forward (m/s), left (m/s) and
            yaw rate (rad/s); and with the command's age (ns).
        ranges: (2, directions) the minimum and the maximum command, which full sticks give.
        announce: See `RoleConflictDetector`.
    """

    def __init__(
        self,
        node: BaseNode,
        on_command: Callable[[np.ndarray, int], None],
        ranges: np.ndarray,
        announce: bool,
    ) -> None:
        self._node = node
        self._on_command = on_command
        self._is_scripted = False
        self._stick_override = StickOverride(ranges)
        message_type = TwistStamped if node.settings.stamped_cmd_vel else Twist
        public_subscription = node.subscribe_topic(
            message_type, topics.CMD_VEL, self._on_public_message, KEEP_LAST_QOS
        )
        self._subscriptions = [public_subscription]
        if not node.settings.is_on_robot:
            private_topic = topics.get_private_name(topics.CMD_VEL, node.settings)
            self._subscriptions.append(
                node.subscribe_topic(Twist, private_topic, self._on_scripted_message, RELIABLE_QOS)
            )
        self._public_topic = public_subscription.topic_name
        self._conflict_detector = RoleConflictDetector(node, self._public_topic, announce)
        self._last_conflict = ""
        self._conflict_deadline = -math.inf

    def subscribe_sticks(self, topic: str) -> None:
        """Follows the sticks that another node's `TeleopInput` publishes on `topic`."""
        self._subscriptions.append(
            self._node.subscribe_topic(Vector3, topic, self._on_sticks_message, RELIABLE_QOS)
        )

    def on_sticks(self, sticks: Sticks, age_ns: int = 0) -> None:
        """Commands the velocity for `sticks`, which are `age_ns` old, instead of `cmd_vel`."""
        if not self._is_scripted:
            velocity = self._stick_override.accept_sticks(np.array(sticks), time.monotonic())
            self._on_command(velocity, age_ns)

    def find_conflict(self) -> str:
        """Returns an error message if a robot and a simulation share the topic, or else ""."""
        if self._is_scripted:
            return ""
        if conflict := self._conflict_detector.find_conflict():
            self._last_conflict = conflict
            self._extend_conflict()
        return self._last_conflict if time.monotonic() < self._conflict_deadline else ""

    def take_messages(self) -> None:
        """Handles all queued messages without blocking."""
        take_pending_messages(self._subscriptions)

    def find_type_mismatch(self) -> str:
        """Returns an error message if a publisher's message type does not match, or else ""."""
        is_stamped = self._node.settings.stamped_cmd_vel
        topic = self._public_topic
        for info in self._node.get_publishers_info_by_topic(topic):
            if info.topic_type.endswith("Stamped") != is_stamped:
                argument = f"stamped_cmd_vel:={str(not is_stamped).lower()}"
                return f"{topic} is ignored, as it is a {info.topic_type}; start with {argument}"
        return ""

    def _extend_conflict(self) -> None:
        self._conflict_deadline = time.monotonic() + CMD_VEL_TIMEOUT_NS / NANOSECONDS

    def _on_sticks_message(self, message: Vector3, arrival_ns: int) -> None:
        self.on_sticks((message.x, message.y, message.z), max(0, time.time_ns() - arrival_ns))

    def _on_public_message(self, message: Any, _: int) -> None:
        if self._is_scripted:
            return
        if conflict := self.find_conflict():
            # A publisher that outlives the simulation must pause before the robot follows it.
            self._extend_conflict()
        now = time.monotonic()
        if not self._stick_override.accept_cmd_vel(now):
            if self._stick_override.is_silent(now):
                self._reject_command(
                    f"{topics.CMD_VEL} counts as zero, because the gamepad went silent while it "
                    f"was driving; reconnect it, or pause {topics.CMD_VEL}"
                )
        elif conflict:
            self._reject_command(conflict)
        elif self._node.settings.stamped_cmd_vel:
            self._handle_stamped_twist(message)
        else:
            self._handle_twist(message)

    def _on_scripted_message(self, message: Twist, _: int) -> None:
        self._is_scripted = True
        self._handle_twist(message)

    def _handle_stamped_twist(self, message: TwistStamped) -> None:
        try:
            age_ns = measure_stamp_age(self._node, message)
        except StateError as error:
            self._reject_command(f"{topics.CMD_VEL} counts as zero: {error}")
        else:
            self._handle_twist(message.twist, age_ns)

    def _handle_twist(self, twist: Twist, age_ns: int = 0) -> None:
        velocity = np.array([twist.linear.x, twist.linear.y, twist.angular.z])
        if np.isfinite(velocity).all():
            self._on_command(velocity, age_ns)
        else:
            self._reject_command(f"{topics.CMD_VEL} is not finite, and counts as zero")

    def _reject_command(self, reason: str) -> None:
        self._node.get_logger().error(reason, throttle_duration_sec=1)
        self._on_command(np.zeros(3), 0)


def make_twist(velocity: np.ndarray) -> Twist:
    """Converts `velocity`, of shape (3,), to a Twist: forward (m/s), left (m/s), yaw (rad/s)."""
    forward, left, yaw_rate = map(float, velocity)
    return Twist(linear=Vector3(x=forward, y=left), angular=Vector3(z=yaw_rate))
