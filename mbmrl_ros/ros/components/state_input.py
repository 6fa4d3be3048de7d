"""Subscribes to the robot's sensor topics, and assembles their messages into states."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

from nav_msgs.msg import Odometry
from sensor_msgs.msg import Imu, JointState

from mbmrl_ros.config import topics
from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.ros.messages import BEST_EFFORT_QOS
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.ros.nodes.wait_set import OnMessage, take_pending_messages
from mbmrl_ros.sensors.state_assembly import SensorSample, StateAssembler
from mbmrl_ros.utils.errors import StateError

ASSEMBLY_TIMEOUT = 1.0
"""Time (s) for which messages may arrive without completing a state."""
RATE_WINDOW_SIZE = 100
"""Number of recent messages over which a topic's rate is measured."""
STATE_MESSAGE_TYPES = {topics.JOINT_STATES: JointState, topics.ODOMETRY: Odometry, topics.IMU: Imu}

type OnState = Callable[[SensorSample, int], None]
"""Callback with a complete state, and the system time (ns) of its arrival."""
type OnError = Callable[[str], object]
"""Callback with an error message."""


class StateInput:
    """Calls `on_state` for each complete state, and `on_error` for invalid or incomplete input.

    Args:
        node: The node that owns the subscriptions.
        on_state: See `OnState`.
        on_error: See `OnError`.
        subscribe: If false, the caller stamps the messages and passes them to `handle_message`.

    Attributes:
        assembler: Combines the messages of several topics into one state.
        topics: Names of the subscribed topics, before routing.
    """

    def __init__(
        self, node: BaseNode, on_state: OnState, on_error: OnError, subscribe: bool = True
    ) -> None:
        self._node = node
        self._on_state = on_state
        self._on_error = on_error
        self.assembler = StateAssembler(node.robot, node.message_names)
        self._assembly_start_time: float | None = None
        self._has_sensor_stamps = subscribe
        self._is_on_robot = node.settings.is_on_robot
        self._subscriptions: list[Any] = []
        self._arrival_times: dict[str, deque[int]] = defaultdict(
            partial(deque, maxlen=RATE_WINDOW_SIZE)
        )
        self.topics: list[str] = []
        if subscribe:
            for topic in self.assembler.readers:
                on_message = partial(self.handle_message, topic)
                self.subscribe_topic(STATE_MESSAGE_TYPES[topic], topic, on_message)

    def subscribe_topic(
        self, message_type: type, topic: str, on_message: OnMessage, raw: bool = False
    ) -> None:
        """Adds a subscription to `topic`, which `take_messages` and `get_rates` then include."""
        route = self._node.resolve_route(topic)
        callback = partial(self._record_arrival, topic, on_message)
        self.topics.append(topic)
        self._subscriptions.append(
            self._node.subscribe_topic(message_type, route, callback, BEST_EFFORT_QOS, raw=raw)
        )

    def take_messages(self) -> None:
        """Handles all queued messages without blocking."""
        take_pending_messages(self._subscriptions)

    def check_timeout(self) -> None:
        """Calls `on_error` if a state has been incomplete for `ASSEMBLY_TIMEOUT`."""
        start_time = self._assembly_start_time
        if start_time and time.monotonic() - start_time > ASSEMBLY_TIMEOUT:
            self._assembly_start_time = None
            self._on_error(self.assembler.describe_missing_input())

    def get_rates(self) -> dict[str, float]:
        """Returns the recent message rate (Hz) of each topic that has received a message."""
        return {
            topic: (len(times) - 1) * NANOSECONDS / max(1, times[-1] - times[0])
            for topic, times in self._arrival_times.items()
        }

    def handle_message(self, topic: str, message: Any, arrival_ns: int) -> None:
        """Adds `message` to the current state. A real robot ignores a simulation's messages.

        Args:
            topic: A key of `STATE_MESSAGE_TYPES`.
            message: A message of that topic.
            arrival_ns: System time (ns) of its arrival.
        """
        if self._is_on_robot and message.header.frame_id == topics.SIMULATED_FRAME_ID:
            return
        assembler = self.assembler
        try:
            if stamped_state := assembler.readers[topic](message):
                self._assembly_start_time = None
                sample = SensorSample(
                    *stamped_state, assembler.acceleration, assembler.skew, self._has_sensor_stamps
                )
                self._on_state(sample, arrival_ns)
            elif not self._assembly_start_time:
                self._assembly_start_time = time.monotonic()
        except StateError as error:
            self._on_error(str(error))

    def _record_arrival(
        self, topic: str, on_message: OnMessage, message: Any, arrival_ns: int
    ) -> None:
        self._arrival_times[topic].append(arrival_ns)
        on_message(message, arrival_ns)
