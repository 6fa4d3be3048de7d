"""ROS conventions: parameters, one clock, frames and launch arguments."""

import importlib.util
import sys
import time
from pathlib import Path

import mujoco
import numpy as np
import pytest
from geometry_msgs.msg import TwistStamped
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState

from mbmrl_ros.robot.bases import Spatial
from mbmrl_ros.robot.bases.floating import euler_to_quaternion, quaternion_to_euler
from mbmrl_ros.ros import messages
from mbmrl_ros.ros.launch_plan import get_launch_arguments, plan_launch
from mbmrl_ros.sensors.state_assembly import get_stamp


@pytest.mark.parametrize("arguments", [("--params-file", "a.yaml"), ("-p", "config:=a.yaml")])
def test_node_loads_a_wildcard_parameter_file_and_accepts_unchanged_values(graph, arguments):
    values = "k: 5e-2, top_speed: off, use_sim_time: true, robot_description: none"
    Path("a.yaml").write_text(f"/**:\n  ros__parameters: {{{values}}}\n")
    command = (sys.executable, "-m", "mbmrl_ros.ros", "controller", "--ros-args")
    node = graph.start_process(*command, *arguments)
    names = ["k", "top_speed", "use_sim_time"]
    response = graph.call_service("controller/get_parameters", GetParameters, names=names)
    assert list(map(parameter_value_to_python, response.values)) == [0.05, "off", True]
    assert "ignoring robot_description" in node.output
    assert graph.set_parameter("controller", "top_speed", False).successful
    assert "stays 'off'" in graph.set_parameter("controller", "top_speed", 3).reason


def test_simulations_in_two_namespaces_use_one_clock(graph):
    clock = graph.collect_messages(Clock, "/clock")
    start_time = time.time_ns()
    states = [graph.collect_messages(JointState, f"{name}/joint_states") for name in "ab"]
    arguments = ("run", "sim", "bag:=none", "iterations:=0", "use_sim_time:=true")
    runs = [graph.start_mbmrl(*arguments, f"namespace:={name}") for name in "ab"]
    graph.wait_until(lambda: min(map(len, states)) > 50)
    (clock_publisher,) = graph.probe.get_publishers_info_by_topic("/clock")
    assert all(start_time < get_stamp(received[-1]) < time.time_ns() + 1e9 for received in states)

    run = runs["ab".index(clock_publisher.node_namespace[1:])]
    run.terminate()
    graph.wait_until(lambda: run.poll() == 0)
    end_time = time.time()
    graph.wait_until(lambda: clock[-1].clock.sec > end_time)  # The other run publishes it now.
    times = [(message.clock.sec, message.clock.nanosec) for message in clock]
    assert times == sorted(times)


def test_go2_publishes_odom_and_reports_a_cmd_vel_type_mismatch(graph):
    odometry = graph.collect_messages(Odometry, "a/odom")
    run = graph.start_mbmrl("run", "sim", "config:=go2", "namespace:=a", "bag:=none")
    graph.wait_until(lambda: odometry)
    assert (odometry[-1].header.frame_id, odometry[-1].child_frame_id) == ("odom", "base_link")
    for covariance in (odometry[-1].pose.covariance, odometry[-1].twist.covariance):
        assert all(covariance[::7] > 0)
    if importlib.util.find_spec("tf2_msgs"):
        frames = graph.collect_messages(importlib.import_module("tf2_msgs.msg").TFMessage, "a/tf")
        graph.wait_until(lambda: frames)
        assert [transform.child_frame_id for transform in frames[0].transforms] == [
            "base_link",
            "base_footprint",
        ]
    graph.probe.create_publisher(TwistStamped, "a/cmd_vel", 10)
    graph.wait_until(lambda: "start with stamped_cmd_vel:=true" in run.output)


def test_footprint_is_level_on_the_floor_below_the_base():
    base_orientation = np.array(euler_to_quaternion(0.3, -0.4, 2.0))
    zero = np.zeros(3)
    poses = [
        (
            np.array([translation.x, translation.y, translation.z]),
            np.array([rotation.w, rotation.x, rotation.y, rotation.z]),
        )
        for stamped in messages.make_transforms(
            1, Spatial(np.array([1, 2, 0.3]), base_orientation, zero, zero)
        )
        for translation, rotation in [(stamped.transform.translation, stamped.transform.rotation)]
    ]
    position = np.empty(3)
    orientation = np.empty(4)
    mujoco.mju_mulPose(position, orientation, *poses[0], *poses[1])
    assert [*position, *quaternion_to_euler(orientation)] == pytest.approx(
        [1, 2, 0, 0, 0, 2], abs=1e-9
    )


def test_launch_declares_only_its_arguments_and_defaults():
    sim = get_launch_arguments("sim")
    robot = get_launch_arguments("robot")
    assert (sim["mode"].default, sim["steps"].default) == ("realtime", 0)
    assert (sim["torque_limit"].default, robot["torque_limit"].default) == ("auto", "auto")
    assert not {"faults", "mode", "rounds", "link"} & robot.keys()
    assert "ignoring faults" in plan_launch("robot", {"faults": "bshin=0"})[0]
