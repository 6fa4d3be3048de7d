"""A node in the test's own process, which needs the fixture `ros_context`."""

import time

from mbmrl_ros.config.groups import Simulation
from mbmrl_ros.ros.nodes.base import BaseNode

ROBOT = {"mode": "hardware"}
SIMULATION = {"mode": "realtime", "link": "sim1"}


class LocalNode(BaseNode):
    SETTINGS_GROUP = Simulation

    def __init__(self, name, overrides):
        self._overrides = overrides
        super().__init__(name)

    def get_defaults(self, overrides):
        return self._overrides

    def wait_until(self, condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline
            self.wait_for_events(0.01)
