"""Mutual exclusion between guards, so that only one commands a robot."""

import json
import secrets
import time
from contextlib import suppress

from rclpy.clock import Clock, ClockType
from std_msgs.msg import String

from mbmrl_ros.ros.messages import KEEP_LAST_QOS
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.ros.nodes.wait_set import take_pending_messages
from mbmrl_ros.utils.errors import MbmrlError
from mbmrl_ros.utils.process import acquire_host_lock

DISCOVERY_PERIOD = 3.5
"""Time (s) for which a new guard waits for announcements from other hosts. Discovery may need a
retry, which Fast DDS makes after 3 s."""
ANNOUNCEMENT_PERIOD = 0.1
"""Time (s) between two announcements."""
MAX_MESSAGE_LENGTH = 128
"""Limit in characters. It also bounds the JSON nesting depth and the digits of an integer."""
MAX_AGE = 1e9
"""Limit in seconds, about 30 years. An announcement with a larger age is malformed."""


class GuardLock:
    """Raises MbmrlError in the newer of two guards that command the same drive `topic`.

    A host lock arbitrates on one host. Between hosts, each guard publishes its age on
    `<topic>/_guards`.
    """

    def __init__(self, node: BaseNode, topic: str) -> None:
        domain_id = node.context.get_domain_id()
        self._conflict_message = (
            f"another guard already commands {topic} in domain {domain_id}; end it first"
        )
        self._host_lock = acquire_host_lock(f"{domain_id}{topic}")
        if not self._host_lock:
            raise MbmrlError(self._conflict_message)
        self._guard_id = secrets.token_hex(8)
        self._start_time = time.monotonic()
        self._discovery_period = 0 if node.settings.is_simulated else DISCOVERY_PERIOD
        self._is_held = False
        self._publisher = node.create_publisher(String, f"{topic}/_guards", KEEP_LAST_QOS)
        self._subscription = node.subscribe_topic(
            String, self._publisher.topic_name, self._on_announcement, KEEP_LAST_QOS
        )
        # With `use_sim_time`, the node's own clock may be paused.
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        node.create_timer(ANNOUNCEMENT_PERIOD, self._publish_announcement, clock=steady_clock)

    @property
    def is_held(self) -> bool:
        """Whether this guard may command the drives."""
        if not self._is_held:
            is_discovery_over = self._age >= self._discovery_period
            take_pending_messages([self._subscription])
            self._is_held = is_discovery_over
        return self._is_held

    @property
    def _age(self) -> float:
        return time.monotonic() - self._start_time

    def _publish_announcement(self) -> None:
        self._publisher.publish(String(data=json.dumps([self._guard_id, self._age])))

    def _on_announcement(self, message: String, _: int) -> None:
        match parse_announcement(message.data):
            case (guard_id, age) if guard_id != self._guard_id and age > self._age:
                raise MbmrlError(self._conflict_message)


def parse_announcement(text: str) -> tuple[str, float] | None:
    """Parses a message of the guards' topic.

    Args:
        text: JSON of the form `[guard_id, age]`.

    Returns:
        The guard's identifier and its age in seconds, or None if `text` is malformed.
    """
    if len(text) > MAX_MESSAGE_LENGTH:
        return None
    with suppress(ValueError):
        match json.loads(text):
            case [str(guard_id), age] if type(age) in (int, float) and 0 <= age < MAX_AGE:
                return guard_id, age
    return None
