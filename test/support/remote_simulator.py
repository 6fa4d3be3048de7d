"""Runs the simulator node with a remote, whose bytes it takes from a topic. Requires unitree_go."""

import sys

from mock_gamepads import REMOTE_TOPIC
from std_msgs.msg import UInt8MultiArray

from mbmrl_ros.ros.__main__ import main
from mbmrl_ros.ros.components.simulator_ports import HARDWARE_PORTS, UnitreePort
from mbmrl_ros.ros.messages import KEEP_LAST_QOS


class RemotePort(UnitreePort):
    def __init__(self, node, on_command):
        super().__init__(node, on_command)
        node.subscribe_topic(UInt8MultiArray, REMOTE_TOPIC, self._on_remote, KEEP_LAST_QOS)

    def _on_remote(self, message, _):
        self._low_state.wireless_remote[:] = message.data


if __name__ == "__main__":
    HARDWARE_PORTS["unitree"] = RemotePort
    sys.exit(main("simulator", sys.argv[1:]))
