"""The sources from which `TeleopInput` accepts input, on real nodes in the test's process."""

import math
import time

import pytest
from sensor_msgs.msg import Joy
from support.local_node import ROBOT, SIMULATION, LocalNode
from support.mock_gamepads import encode_game_controller

from mbmrl_ros.hardware.gamepad import ARM_CHORD, CENTRED, GamepadState
from mbmrl_ros.ros.components.teleop import TeleopInput
from mbmrl_ros.ros.messages import make_header

pytestmark = pytest.mark.usefixtures("ros_context")


class TeleopNode(LocalNode):
    def __init__(self, name, overrides):
        super().__init__(name, overrides)
        self.chords = []
        self.estops = []
        self.sticks = []
        self.input = TeleopInput(
            self,
            self.chords.append,
            lambda _, is_active: self.estops.append(is_active),
            self.sticks.append,
        )

    def connect_gamepad(self):
        self.publisher = self.create_publisher(Joy, "joy", 10)
        self.wait_until(self.publisher.get_subscription_count)

    def send_joy(self, buttons=(), stamp=0, **sticks):
        """Publishes one message, and returns whether it was an emergency stop."""
        message = encode_game_controller(buttons, **sticks)
        message.header = make_header(stamp)
        self.estops.clear()

        def has_received():
            self.publisher.publish(message)
            self.wait_for_events(0.1)
            return self.estops

        self.wait_until(has_received)
        self.input.process_pending()
        return any(self.estops)

    def press_start_and_drive(self, **fields):
        """Connects with neutral inputs, and returns whether Start or a stick then has an effect."""
        for _ in range(4):
            self.send_joy(**fields)
            time.sleep(0.08)
        self.send_joy(["Start"], forward=1.0, **fields)
        return bool(self.chords or set(self.sticks) - {CENTRED})


@pytest.mark.parametrize("roles", [(ROBOT, SIMULATION), (SIMULATION, ROBOT)])
def test_a_robot_and_a_simulation_take_only_the_stop_chord_from_a_shared_topic(roles):
    node = TeleopNode("first", roles[0])
    other_node = TeleopNode("second", roles[1])
    node.is_launched = other_node.is_launched = True
    node.connect_gamepad()
    node.wait_until(
        lambda: all(node.count_publishers(f"joy/_{role}") for role in ("robot", "simulation"))
    )
    assert not node.press_start_and_drive()
    assert node.send_joy(["L2", "B"])
    other_node.destroy_node()
    node.wait_until(node.press_start_and_drive)
    assert set(node.chords) == {ARM_CHORD}


@pytest.mark.parametrize("fields", [{}, {"stamp": 10**9}, {"turn": math.nan}], ids=str)
def test_only_the_stop_chord_counts_from_two_publishers_a_replay_or_invalid_axes(fields):
    node = TeleopNode("robot", ROBOT)
    node.connect_gamepad()
    if not fields:
        node.create_publisher(Joy, "joy", 10)
        node.wait_until(lambda: node.count_publishers("joy") == 2)
    assert not node.press_start_and_drive(**fields)
    assert node.send_joy(["L2", "B"], **fields)


def test_a_silent_gamepad_releases_its_emergency_stop():
    node = TeleopNode("robot", ROBOT)
    node.connect_gamepad()
    assert node.send_joy(["L2", "B"])
    node.wait_until(lambda: node.input.process_pending() or not node.estops[-1])


def test_the_remote_takes_precedence_over_joy():
    node = TeleopNode("robot", ROBOT)
    node.connect_gamepad()

    def deflect_both():
        for _ in range(4):
            node.input.on_remote(GamepadState())
            node.send_joy()
            time.sleep(0.08)
        node.sticks.clear()
        node.input.on_remote(GamepadState(sticks=(-1.0, 0.0, 0.0)))
        node.send_joy(forward=1.0)
        node.input.on_remote(GamepadState())
        node.send_joy(forward=1.0)
        return node.sticks[:3] == [(-1, 0, 0), CENTRED, (1, 0, 0)]

    node.wait_until(deflect_both)
