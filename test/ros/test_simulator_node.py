"""The simulator node's handling of invalid commands."""

import math

import pytest
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_non_finite_command_ends_the_simulator_but_an_incomplete_one_does_not(graph, robot, value):
    joints = list(robot.joints)
    publisher = graph.probe.create_publisher(JointState, "joint_commands", 10)
    simulator = graph.start_node("simulator")

    def publish_and_check(message, condition):
        publisher.publish(message)
        return condition()

    incomplete = JointState(name=joints[1:], effort=[0.0] * 5)
    graph.wait_until(
        lambda: publish_and_check(incomplete, lambda: "command ignored" in simulator.output)
    )
    assert simulator.poll() is None
    publisher.publish(JointState(name=joints, effort=[value] + [0.0] * 5))
    assert simulator.wait_for_exit() == 1
    assert f"not finite: the command has no finite effort for {joints[0]}" in simulator.output


def test_non_finite_effort_ends_an_emulated_ros2_control_robot(graph):
    publisher = graph.probe.create_publisher(Float64MultiArray, "effort_controller/commands", 10)
    simulator = graph.start_node("simulator", "mode:=hardware", "emulate_robot:=true")

    def publish_and_poll():
        publisher.publish(Float64MultiArray(data=[math.nan] * 6))
        return simulator.poll() == 1

    graph.wait_until(publish_and_poll)
    assert "the action is not finite" in simulator.output
