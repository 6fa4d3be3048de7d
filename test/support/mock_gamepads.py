"""Encodes buttons and sticks as ROS 2's joy drivers and a Go2's remote do, and publishes them."""

import struct

from sensor_msgs.msg import Joy
from std_msgs.msg import UInt8MultiArray

REMOTE_TOPIC = "mock_remote"
"""The topic from which `remote_simulator.py` takes `wireless_remote`."""
REMOTE_KEYS = ["R1", "L1", "Start", "Select", "R2", "L2", "F1", "F3", "A", "B", "X", "Y"]
GAME_CONTROLLER_BUTTONS = ["A", "B", "X", "Y", "Select", "Guide", "Start", *[None] * 14]
XBOX_BUTTONS = ["A", "B", "X", "Y", "L1", "R1", "Select", "Start", *[None] * 3]


def encode_remote(buttons=(), forward=0.0, left=0.0, turn=0.0):
    """Returns the 40 bytes of `wireless_remote`."""
    data = bytearray(40)
    struct.pack_into("<H", data, 2, sum(1 << REMOTE_KEYS.index(name) for name in buttons))
    for offset, value in ((4, -left), (8, -turn), (20, forward)):
        struct.pack_into("<f", data, offset, value)
    return bytes(data)


def encode_game_controller(buttons=(), forward=0.0, left=0.0, turn=0.0):
    """Returns the message of `game_controller_node`."""
    axes = [left, forward, turn, 0.0, -1.0 if "L2" in buttons else 0.0, 0.0]
    return Joy(axes=axes, buttons=[int(name in buttons) for name in GAME_CONTROLLER_BUTTONS])


def encode_xbox(buttons=(), forward=0.0, left=0.0, turn=0.0):
    """Returns the message of `joy_node` for an Xbox gamepad, whose triggers rest at 1."""
    axes = [left, forward, -1.0 if "L2" in buttons else 1.0, turn, 0.0, 1.0, 0.0, 0.0]
    return Joy(axes=axes, buttons=[int(name in buttons) for name in XBOX_BUTTONS])


class MockGamepad:
    """Repeats its state at 20 Hz while `graph` spins. Its `source` is "joy" or "remote"."""

    def __init__(self, graph, source):
        self._graph = graph
        self._source = source
        message_type, topic = (Joy, "joy") if source == "joy" else (UInt8MultiArray, REMOTE_TOPIC)
        publisher = graph.probe.create_publisher(message_type, topic, 10)
        self.set_state()
        self.timer = graph.probe.create_timer(0.05, lambda: publisher.publish(self._message))

    def set_state(self, buttons=(), **sticks):
        if self._source == "joy":
            self._message = encode_game_controller(buttons, **sticks)
        else:
            self._message = UInt8MultiArray(data=encode_remote(buttons, **sticks))

    def press_chord(self, chord, process):
        """Presses `chord`, such as "L2 + A", until the log of `process` shows that it has acted."""

        def list_results():
            return process.output.split(f"{self._source}: {chord} ")[1:]

        def press_once():
            result_count = len(list_results())
            self.set_state()
            self._graph.spin_for(0.5)
            self.set_state(chord.split(" + "))
            self._graph.wait_until(lambda: len(list_results()) > result_count)
            self.set_state()
            return list_results()[-1].startswith("called")

        self._graph.wait_until(press_once)

    def deflect_until(self, condition, **sticks):
        """Deflects the sticks until `condition()`. It recentres them, in case of a reconnection."""

        def deflect_once():
            self.set_state()
            self._graph.spin_for(0.4)
            self.set_state(**sticks)
            return self._graph.spin_for(2, until=condition)

        self._graph.wait_until(deflect_once)
