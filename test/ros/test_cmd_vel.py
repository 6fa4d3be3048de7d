"""`cmd_vel` input and declared parameters, on real nodes in the test's process."""

import time

import numpy as np
import pytest
from geometry_msgs.msg import TwistStamped
from support.local_node import ROBOT, SIMULATION, LocalNode

from mbmrl_ros.ros.components.cmd_vel import CmdVelInput
from mbmrl_ros.ros.messages import make_header
from mbmrl_ros.utils.errors import MbmrlError

pytestmark = pytest.mark.usefixtures("ros_context")


class CmdVelNode(LocalNode):
    def __init__(self, name, overrides):
        super().__init__(name, {"stamped_cmd_vel": True, **overrides})
        self.commands = []
        self.input = CmdVelInput(
            self, lambda *command: self.commands.append(command), np.zeros((2, 3)), announce=True
        )
        self.publisher = self.create_publisher(TwistStamped, "cmd_vel", 10)

    def send_command(self, stamp=0):
        """Publishes 0.5 m/s, and returns the accepted speed and its age in seconds."""
        message = TwistStamped(header=make_header(stamp))
        message.twist.linear.x = 0.5
        self.wait_until(self.publisher.get_subscription_count)
        self.input.take_messages()
        self.commands.clear()
        self.publisher.publish(message)
        self.wait_until(lambda: self.commands)
        velocity, age = self.commands[-1]
        return velocity[0], age / 1e9


def test_stamp_age_counts_towards_the_timeout():
    robot = CmdVelNode("robot", ROBOT)
    assert robot.send_command() == (0.5, 0)
    speed, age = robot.send_command(time.time_ns() - 10**8)
    assert speed == 0.5
    assert age >= 0.1
    for offset in (-10, -0.6, 10):
        assert robot.send_command(time.time_ns() + int(offset * 1e9))[0] == 0


@pytest.mark.parametrize("roles", [(ROBOT, SIMULATION), (SIMULATION, ROBOT)])
def test_robot_and_simulation_on_one_topic_conflict(roles):
    first = CmdVelNode("first", roles[0])
    assert first.send_command()[0] == 0.5
    second = CmdVelNode("second", roles[1])
    first.is_launched = second.is_launched = True
    with pytest.raises(MbmrlError, match="namespace:="):
        second.wait_until(lambda: False)
    first.wait_until(first.input.find_conflict)
    assert first.send_command()[0] == 0
    second.destroy_node()
    first.wait_until(lambda: not first.input.find_conflict())
    assert first.send_command()[0] == 0.5


@pytest.mark.parametrize("role", [ROBOT, SIMULATION])
def test_nodes_with_the_same_role_do_not_conflict(role):
    nodes = [CmdVelNode(name, role) for name in ("first", "second")]
    assert [node.send_command()[0] for node in nodes] == [0.5, 0.5]


def test_simulation_declares_no_parameter_that_is_invalid_for_a_robot():
    names = set(CmdVelNode("node", SIMULATION).get_parameters_by_prefix(""))
    assert "robot" in names
    assert not names & {"mode", "interface", "link", "arm", "emulate_robot"}
