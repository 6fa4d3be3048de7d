"""Simulates the robot in real time, with no scheduled fault, until Ctrl-C."""

from launch import LaunchDescription
from mbmrl_ros.ros.launch_description import make_launch_description


def generate_launch_description() -> LaunchDescription:
    return make_launch_description("sim")
