"""A mock of a stationary Go2 that publishes /lowstate at 500 Hz. Requires unitree_go."""

import importlib.util
import time

import numpy as np
import pytest

from mbmrl_ros.config import topics
from mbmrl_ros.hardware import unitree

needs_unitree_go = pytest.mark.skipif(
    not importlib.util.find_spec("unitree_go"), reason="needs unitree_go"
)


class MockGo2:
    def __init__(self, node, robot):
        self.state = unitree.import_message_types().LowState()
        self.tick_rate = 1000
        """Ticks per second. A lower rate emulates a state stream with growing latency."""
        slots = unitree.get_motor_slots(robot, list(robot.joints))
        unitree.fill_state(
            self.state, robot, slots, robot.make_rest_state(), np.array([0, 0, 9.81])
        )
        self._tick = 1.0
        self._last_publish_time = time.monotonic()
        self._publisher = node.create_publisher(type(self.state), topics.LOW_STATE, 10)
        node.create_timer(0.002, self.publish_state)

    def set_keys(self, keys):
        self.state.wireless_remote[2:4] = list(keys.to_bytes(2, "little"))

    def publish_state(self):
        now = time.monotonic()
        self._tick += self.tick_rate * (now - self._last_publish_time)
        self._last_publish_time = now
        self.state.tick = int(self._tick)
        self._publisher.publish(self.state)
