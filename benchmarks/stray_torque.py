"""Counts the messages that simulations send to a mock robot, with the discovery range SUBNET.

It must run in a network namespace with only loopback:

unshare --map-root-user --net sh -c 'ip link set lo up && python benchmarks/stray_torque.py'
"""

import argparse
import json
import socket
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from std_srvs.srv import Trigger

from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.ros import messages
from mbmrl_ros.sensors.state_assembly import get_stamp

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support.ros_harness import Graph

ROBOT = load_robot("half_cheetah")
MODES = ("hardware", "lockstep", "realtime")


def run_trial(graph: Graph, mode: str, publishes_late: bool) -> Counter:
    """Runs one simulation in the mock robot's domain, and counts what the robot receives.

    The robot subscribes from the start. With `publishes_late`, it publishes its states only once
    the simulation is running.
    """
    commands = graph.collect_messages(Float64MultiArray, "effort_controller/commands")
    joint_commands = graph.collect_messages(JointState, "joint_commands")
    metrics = graph.collect_messages(DiagnosticArray, "simulator/metrics")
    stamps = set()
    arm_requests = []

    def record_arm_request(request, response):
        arm_requests.append(request)
        return response

    graph.probe.create_service(Trigger, "guard/arm", record_arm_request)
    run = graph.start_mbmrl(
        "run", "eval", f"mode:={mode}", "steps:=0", "bag:=none", "iterations:=0"
    )
    graph.wait_until(lambda: not publishes_late or len(metrics) > 100)
    joints = graph.probe.create_publisher(JointState, "joint_states", 10)
    odometry = graph.probe.create_publisher(Odometry, "odom", 10)

    def publish_state() -> None:
        stamp = time.time_ns()
        stamps.add(stamp)
        header = messages.make_header(stamp)
        zeros = [0.0] * len(ROBOT.joints)
        odometry.publish(messages.make_odometry(stamp, ROBOT, np.zeros(2 * len(ROBOT.coordinates))))
        joints.publish(
            JointState(header=header, name=list(ROBOT.joints), position=zeros, velocity=zeros)
        )

    graph.probe.create_timer(ROBOT.dt, publish_state)
    graph.wait_until(lambda: run.poll() is not None)
    return Counter(
        runs=1,
        saw_the_robot=int("another robot" in run.output),
        commands=len(commands),
        answers=sum(get_stamp(command) in stamps for command in joint_commands),
        armings=len(arm_requests),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help="number of runs per mode")
    runs = parser.parse_args().runs
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit(__doc__)
    for mode in MODES:
        total = Counter()
        for index in range(runs):
            with tempfile.TemporaryDirectory() as path, Graph(Path(path), "SUBNET") as graph:
                total.update(run_trial(graph, mode, publishes_late=index % 2 == 0))
        print(json.dumps({"mode": mode, **total}), flush=True)


if __name__ == "__main__":
    main()
