"""`mbmrl run`: starts the nodes of a launch file without ROS 2's launch system."""

import importlib.util
import os
import subprocess
import time
from argparse import Namespace

from mbmrl_ros.ros.launch_plan import NodeSpec, make_node_command, plan_launch
from mbmrl_ros.utils.errors import MbmrlError
from mbmrl_ros.utils.process import StopRequest

SHUTDOWN_TIMEOUT = 10
"""Time (s) between a node's SIGTERM and its SIGKILL."""


def run_command(args: Namespace) -> None:
    """Runs the nodes until an essential one exits or a stop is requested, and then stops all.

    Raises:
        MbmrlError: If rclpy is missing, or a node fails.
    """
    startup_log, specs = plan_launch(args.launch, args.overrides)
    if not importlib.util.find_spec("rclpy"):
        raise MbmrlError("rclpy is missing: source ROS 2, or install this package's `ros` extra")
    print(startup_log, flush=True)
    stop_request = StopRequest()
    nodes = [(spec, _start_node(spec)) for spec in specs]
    exited_nodes: list[tuple[NodeSpec, int]] = []
    while not (stop_request.is_requested or exited_nodes):
        time.sleep(0.02)
        exited_nodes = [
            (spec, process.returncode)
            for spec, process in nodes
            if spec.is_essential and process.poll() is not None
        ]
    failures = [
        spec.describe_failure(exit_code, stop_request.is_requested)
        for spec, exit_code in exited_nodes
    ]

    for _, process in nodes:
        process.terminate()
    for spec, process in nodes:
        try:
            process.wait(SHUTDOWN_TIMEOUT)
        except subprocess.TimeoutExpired:
            process.kill()
        failures.append(spec.describe_failure(process.wait(), is_stopping=True))
    if failure := next(filter(None, failures), None):
        raise MbmrlError(failure)


def _start_node(spec: NodeSpec) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        make_node_command(spec.name, spec.arguments), env=os.environ | spec.environment
    )
