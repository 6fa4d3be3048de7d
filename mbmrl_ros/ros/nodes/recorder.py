"""The recorder node, which writes the run's topics to a bag."""

import importlib
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.qos import ReliabilityPolicy

from mbmrl_ros.bags.writer import BagWriter
from mbmrl_ros.config import topics
from mbmrl_ros.config.groups import Recording
from mbmrl_ros.ros.messages import BEST_EFFORT_QOS, LATCHED_QOS, RELIABLE_QOS
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.ros.nodes.wait_set import take_pending_messages
from mbmrl_ros.utils.errors import BagError

NICENESS = 10
"""Gives recording a lower CPU priority than control."""
FLUSH_PERIOD = 0.25
"""Time (s) between two flushes to disk. Each one also checks for new publishers."""
POLL_PERIOD = 0.05
"""Time (s) between two reads of the queued messages. Waking for each one would cost CPU time."""


class RecorderNode(BaseNode):
    """Records each topic in `topics.RECORDED` from the time that it has a publisher."""

    SETTINGS_GROUP = Recording

    def __init__(self) -> None:
        super().__init__("recorder")
        os.nice(NICENESS)
        self._writer = BagWriter(self.settings.bag)
        self._write_error: BagError | None = None
        self._subscriptions_by_topic: dict[str, Any] = {}
        self._next_flush_time = 0.0
        self._topics = list(topics.RECORDED_TOPICS)
        if self.robot.senses == "imu":  # `odom` then duplicates `controller/odom`.
            self._topics.remove(topics.ODOMETRY)
        self.get_logger().info(f"recording to {self._writer.path}")

    def process_pending(self) -> float:
        take_pending_messages(list(self._subscriptions_by_topic.values()))
        if time.monotonic() >= self._next_flush_time:
            self._next_flush_time = time.monotonic() + FLUSH_PERIOD
            self._call_writer(self._writer.flush)
            for topic in self._topics:
                self._update_subscription(topic)
        return POLL_PERIOD

    def close(self) -> None:
        time.sleep(FLUSH_PERIOD)  # Waits for the other nodes' final messages.
        take_pending_messages(list(self._subscriptions_by_topic.values()))
        self._call_writer(self._writer.close)
        if self._write_error:
            raise self._write_error
        print(f"bag: {self._writer.path}", flush=True)

    def _update_subscription(self, topic: str) -> None:
        """Subscribes once `topic` has publishers, with reliable QoS if they are all reliable."""
        publishers = self.get_publishers_info_by_topic(self.resolve_topic_name(topic))
        reliabilities = [info.qos_profile.reliability for info in publishers]
        if topic in topics.INFO_TOPICS:
            qos = LATCHED_QOS
        elif ReliabilityPolicy.BEST_EFFORT in reliabilities:
            qos = BEST_EFFORT_QOS
        else:
            qos = RELIABLE_QOS
        subscription = self._subscriptions_by_topic.get(topic)
        is_up_to_date = subscription and subscription.qos_profile.reliability == qos.reliability
        if not publishers or is_up_to_date:
            return
        if subscription:
            self.destroy_subscription(subscription)
        type_name = topics.MESSAGE_TYPES[topic]
        package, _, class_name = type_name.split("/")
        message_type = getattr(importlib.import_module(f"{package}.msg"), class_name)
        # A remapped topic is stored under its default name, which `analyze` and `train` expect.
        stored_topic = self.resolve_topic_name(topic, only_expand=True)
        on_message = partial(self._write_message, stored_topic, type_name)
        self._subscriptions_by_topic[topic] = self.subscribe_topic(
            message_type, topic, on_message, qos, raw=True, polled=True
        )

    def _write_message(self, topic: str, type_name: str, data: bytes, arrival_ns: int) -> None:
        self._call_writer(self._writer.write, topic, type_name, arrival_ns, data)

    def _call_writer(self, method: Callable[..., object], *arguments: object) -> None:
        """Calls a method of the writer, unless an earlier call has failed.

        A BagError ends the recording but not the node, whose exit would end the run.
        """
        if self._write_error is None:
            try:
                method(*arguments)
            except BagError as error:
                self._write_error = error
                self.get_logger().error(str(error))
