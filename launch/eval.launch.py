"""Runs the evaluation protocol of the paper in lockstep, prints the result and exits."""

from launch import LaunchDescription
from mbmrl_ros.ros.launch_description import make_launch_description


def generate_launch_description() -> LaunchDescription:
    return make_launch_description("eval")
