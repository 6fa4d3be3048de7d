"""Measures the time from each kind of failure until the drives have the safe command.

python benchmarks/guard_reaction.py [--trials 10] [--range SUBNET]
python benchmarks/guard_reaction.py --config go2 --interface unitree
python benchmarks/guard_reaction.py --mock-go2    # Emergency stops, at 500 Hz. Needs unitree_go.

With SUBNET, run it in a network namespace with only loopback, as stray_torque.py shows.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64MultiArray, String

from mbmrl_ros.config import load_settings, topics
from mbmrl_ros.hardware import unitree
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.ros.messages import KEEP_LAST_QOS, LATCHED_QOS

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support.mock_go2 import MockGo2
from support.ros_harness import MANUAL_LINK_PREFIX, Graph


class GuardTestbed:
    """The nodes, and a subscriber to the drives' topic. A PD robot is suspended and cannot fall."""

    def __init__(self, graph: Graph, config: str, interface: str, mock: bool = False) -> None:
        self.graph = graph
        self.nodes = {}
        self.drive_commands = []
        self.pd = bool(load_robot(load_settings({"config": config}).robot).pd)
        # With no damping, a torque drive's safe command is zero, from guard or watchdog.
        drive_setting = "faults:=hanging=0.3" if self.pd else "damping:=0"
        self.settings = (
            "mode:=hardware",
            f"config:={config}",
            f"interface:={interface}",
            drive_setting,
        )
        self.command_type = Float64MultiArray
        topic = topics.FORWARD_TOPICS["kp" if self.pd else "effort"]
        if interface == "unitree":
            self.command_type = unitree.import_message_types().LowCmd
            topic = topics.LOW_COMMAND
        graph.probe.create_subscription(
            self.command_type,
            topic,
            lambda message: self.drive_commands.append(message),
            KEEP_LAST_QOS,
            raw=True,
        )
        self.phases = graph.collect_messages(String, topics.PHASE, LATCHED_QOS)
        for name in ("guard",) if mock else ("simulator", "controller", "guard"):
            self.start_node(name)

    def start_node(self, name: str) -> None:
        emulation = ["emulate_robot:=true"] if name == "simulator" else []
        self.nodes[name] = self.graph.start_node(name, *self.settings, *emulation)

    def is_driven(self) -> bool:
        """Returns whether the drives' last command was not the safe command."""
        if not self.drive_commands:
            return False
        message = deserialize_message(self.drive_commands[-1], self.command_type)
        return (
            any(message.data)
            if self.command_type is Float64MultiArray
            else message.motor_cmd[0].kp > 0
        )

    def power_drives(self, requires_arming: bool) -> None:
        """Arms the guard. A PD robot is powered sooner by standing up, and armed only if needed."""
        graph = self.graph
        if not self.pd:
            graph.arm_guard()
            return
        graph.wait_until(lambda: graph.call_service(topics.STAND_UP).success)
        graph.spin_for(0.2)
        if requires_arming:
            graph.wait_until(lambda: self.phases[-1].data != "standing_up")
            graph.call_service(topics.ARM)

    def make_kill_actions(self, name: str):
        """Returns a function that kills the node, and one that restarts it."""

        def restart_node() -> None:
            self.nodes[name].wait()
            self.graph.spin_for(0.5)
            self.start_node(name)
            self.graph.spin_for(3)

        return lambda: self.nodes[name].kill(), restart_node

    def make_suspend_actions(self, name: str):
        """Returns a function that suspends the node, and one that resumes it."""

        def resume_node() -> None:
            self.graph.spin_for(0.1)
            self.nodes[name].send_signal(signal.SIGCONT)

        return lambda: self.nodes[name].send_signal(signal.SIGSTOP), resume_node


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--range", choices=["LOCALHOST", "SUBNET"], default="LOCALHOST")
    parser.add_argument("--config", default="default")
    parser.add_argument("--interface", default="ros2_control")
    parser.add_argument("--mock-go2", action="store_true")
    args = parser.parse_args()
    if args.mock_go2:
        args.config = "go2"
        args.interface = "unitree"
    with tempfile.TemporaryDirectory() as directory, Graph(Path(directory), args.range) as graph:
        testbed = GuardTestbed(graph, args.config, args.interface, args.mock_go2)
        invalid_publisher = graph.probe.create_publisher(
            JointState, f"{MANUAL_LINK_PREFIX}/joint_commands", 10
        )
        nan_command = JointState(name=["any"], effort=[np.nan])
        failures = {
            "SIGKILL of the controller": (True, *testbed.make_kill_actions("controller")),
            "SIGSTOP of the controller": (True, *testbed.make_suspend_actions("controller")),
            "no states from the robot": (False, *testbed.make_suspend_actions("simulator")),
            "a NaN command": (True, lambda: invalid_publisher.publish(nan_command), lambda: None),
            "SIGSTOP of the guard": (False, *testbed.make_suspend_actions("guard")),
            "SIGKILL of the guard": (False, *testbed.make_kill_actions("guard")),
        }
        if args.mock_go2:
            mock = MockGo2(graph.probe, load_robot("go2"))
            press = partial(mock.set_keys, unitree.ESTOP_KEYS)
            failures = {"L2 + B": (False, press, partial(mock.set_keys, 0))}
        estop = graph.probe.create_publisher(Bool, topics.ESTOP, 10)
        press, release = (partial(estop.publish, Bool(data=value)) for value in (True, False))
        failures = {topics.ESTOP: (False, press, release)} | failures
        rng = np.random.default_rng(0)
        for name, (requires_arming, inject_failure, recover) in failures.items():
            reaction_times_ms = []
            while len(reaction_times_ms) < args.trials:
                testbed.power_drives(requires_arming)
                graph.spin_for(0.2 + rng.uniform(0, 0.02))
                if testbed.is_driven() and (
                    testbed.phases[-1].data == topics.ARMED_FRAME_ID or not requires_arming
                ):
                    start_time = time.monotonic()
                    inject_failure()
                    graph.wait_until(lambda: not testbed.is_driven())
                    reaction_times_ms.append(1000 * (time.monotonic() - start_time))
                    recover()
            range_text = f"{min(reaction_times_ms):.0f} to {max(reaction_times_ms):.0f}"
            print(f"{name}: median {np.median(reaction_times_ms):.0f} ms, {range_text}", flush=True)
        print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
