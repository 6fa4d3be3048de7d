"""Prevents a simulation and a robot from following the same `cmd_vel` or `joy` topic."""

import time

from std_msgs.msg import Int64

from mbmrl_ros.ros.messages import LATCHED_QOS
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.utils.errors import MbmrlError

STARTUP_PERIOD = 10.0
"""Time (s) in which a conflict may end a launch. Late discovery never ends a running robot."""


class RoleConflictDetector:
    """Announces a subscriber of a topic as a robot or a simulation, and detects the other role.

    Each side detects the other by its own discovery, so a robot needs no reply from a simulation.
    An announcement contains its system time (ns), which determines which side started second.

    Args:
        node: The subscribing node.
        topic: Resolved name of the topic.
        announce: If false, this node only detects the other role.
        can_end_launch: Whether the launch that started second ends with an error.
    """

    def __init__(
        self, node: BaseNode, topic: str, announce: bool, can_end_launch: bool = True
    ) -> None:
        own_role = "robot" if node.settings.is_on_robot else "simulation"
        other_role = "simulation" if node.settings.is_on_robot else "robot"
        self._node = node
        self._other_topic = f"{topic}/_{other_role}"
        self._conflict_message = (
            f"{topic} is refused, because a {other_role} also subscribes to it; "
            "end the simulation, or start it in its own namespace, as in namespace:=sim"
        )
        self._announcement_time = time.time_ns()
        self._startup_deadline = time.monotonic() + STARTUP_PERIOD
        if announce:
            publisher = node.create_publisher(Int64, f"{topic}/_{own_role}", LATCHED_QOS)
            publisher.publish(Int64(data=self._announcement_time))
        if announce and can_end_launch:
            node.subscribe_topic(Int64, self._other_topic, self._on_announcement, LATCHED_QOS)

    def find_conflict(self) -> str:
        """Returns the error message while the other side is discovered, or else an empty string."""
        return self._conflict_message if self._node.count_publishers(self._other_topic) else ""

    def _on_announcement(self, message: Int64, _: int) -> None:
        is_second = (
            message.data < self._announcement_time and time.monotonic() < self._startup_deadline
        )
        if is_second and self._node.is_launched:
            raise MbmrlError(self._conflict_message)
        self._node.get_logger().error(self._conflict_message)
