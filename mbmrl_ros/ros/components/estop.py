"""Subscribes to the emergency stop topic, `guard/estop`."""

from collections.abc import Callable
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from std_msgs.msg import Bool

from mbmrl_ros.config import topics
from mbmrl_ros.ros.nodes.wait_set import WaitSetNode, take_pending_messages

QUEUE_DEPTH = 100

type OnEstop = Callable[[str, bool], None]
"""Callback with the name of an emergency stop's source, and whether the stop is active."""


class EstopInput:
    """Calls `on_estop` for each message on `guard/estop`, with any publisher QoS.

    A best-effort subscription matches every publisher, and a reliable one receives retransmissions;
    both exist from the start. A transient local publisher gets an additional subscription, which
    receives a message that was latched before the guard started.
    """

    def __init__(self, node: WaitSetNode, on_estop: OnEstop) -> None:
        self._node = node
        self._on_estop = on_estop
        self._topic = node.resolve_topic_name(topics.ESTOP)
        self._subscriptions: dict[tuple[ReliabilityPolicy, DurabilityPolicy], Any] = {}
        for reliability in (ReliabilityPolicy.BEST_EFFORT, ReliabilityPolicy.RELIABLE):
            self._add_subscription(reliability, DurabilityPolicy.VOLATILE)

    def match_publishers(self) -> None:
        """Adds a subscription for each new QoS among the discovered publishers."""
        for info in self._node.get_publishers_info_by_topic(self._topic):
            self._add_subscription(info.qos_profile.reliability, info.qos_profile.durability)

    def take_messages(self) -> None:
        """Handles all queued messages without blocking."""
        take_pending_messages(self._subscriptions.values())

    def _add_subscription(
        self, reliability: ReliabilityPolicy, durability: DurabilityPolicy
    ) -> None:
        if durability != DurabilityPolicy.TRANSIENT_LOCAL:
            durability = DurabilityPolicy.VOLATILE
        if (reliability, durability) not in self._subscriptions:
            qos = QoSProfile(depth=QUEUE_DEPTH, reliability=reliability, durability=durability)
            subscription = self._node.subscribe_topic(Bool, topics.ESTOP, self._on_message, qos)
            self._subscriptions[reliability, durability] = subscription

    def _on_message(self, message: Bool, _: int) -> None:
        self._on_estop(topics.ESTOP, message.data)
