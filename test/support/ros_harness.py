"""Runs node processes in a separate DDS domain, with a probe node that observes them."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import rclpy
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

from mbmrl_ros.ros.messages import BEST_EFFORT_QOS, make_header

TIMEOUT = 60
"""Timeout (s) of `Graph.wait_until`."""
WORKER_INDEX = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
DOMAIN_IDS = itertools.cycle(range(10 + 10 * (WORKER_INDEX % 9), 20 + 10 * (WORKER_INDEX % 9)))
MANUAL_LINK_PREFIX = "_link_manual"
"""Prefix of the private topics of a guard and a controller that were started without a launch."""
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
LOOPBACK_ONLY += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
"""Command prefix for new network and PID namespaces, whose processes all exit with the command."""
needs_namespaces = pytest.mark.skipif(
    not shutil.which("unshare")
    or subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode != 0,
    reason="needs unshare, ip and permission to create a network namespace",
)


class Process(subprocess.Popen):
    """A subprocess in its own process group, whose output goes to a log file."""

    def __init__(self, command, log_path, environment):
        self._log_path = log_path
        with log_path.open("w") as file:
            super().__init__(
                command,
                stdout=file,
                stderr=file,
                cwd=log_path.parent,
                env=environment,
                process_group=0,
            )

    @property
    def output(self):
        return self._log_path.read_text()

    def wait_for_exit(self):
        return self.wait(2 * TIMEOUT)

    def find_child_pid(self, node):
        """Returns the process id of the child process that runs `node`."""
        for children_file in Path(f"/proc/{self.pid}/task").glob("*/children"):
            for pid in children_file.read_text().split():
                if node.encode() in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
                    return int(pid)
        raise LookupError(node)


class Graph:
    """A ROS graph in a separate domain. Exiting the context kills the processes that it started."""

    def __init__(self, directory, discovery_range="LOCALHOST"):
        self._directory = directory
        self._processes = []
        domain_id = next(DOMAIN_IDS)
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = discovery_range
        self._environment = os.environ | {
            "ROS_DOMAIN_ID": str(domain_id),
            "ROS_LOG_DIR": str(directory / "log"),
        }
        self._context = rclpy.Context()
        self._context.init(args=[], domain_id=domain_id, initialize_logging=False)
        self.probe = rclpy.create_node("probe", context=self._context, enable_rosout=False)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.probe)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # The probe closes first: Fast DDS 3.2 has crashed while closing its shared-memory port
        # just after its peers were killed.
        try:
            self._executor.shutdown()
            self.probe.destroy_node()
            self._context.shutdown()
        finally:
            for process in self._processes:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def add_node(self, node):
        """Adds an in-process node to the executor. It shuts down with the ROS context."""
        self._executor.add_node(node)

    def start_process(self, *command):
        log_path = self._directory / f"process{len(self._processes)}.txt"
        self._processes.append(Process(command, log_path, self._environment))
        return self._processes[-1]

    def start_mbmrl(self, *arguments):
        return self.start_process(sys.executable, "-m", "mbmrl_ros", *arguments)

    def start_node(self, name, *parameters):
        flags = [argument for parameter in parameters for argument in ("-p", parameter)]
        return self.start_process(sys.executable, "-m", "mbmrl_ros.ros", name, "--ros-args", *flags)

    def collect_messages(self, message_type, topic, qos=BEST_EFFORT_QOS):
        """Subscribes to `topic`, and returns the list to which its messages are appended."""
        received = []
        self.probe.create_subscription(
            message_type, topic, lambda message: received.append(message), qos
        )
        return received

    def wait_until(self, condition):
        """Spins until `condition()` is truthy, and returns that value. Fails after `TIMEOUT`."""
        deadline = time.monotonic() + TIMEOUT
        while not (result := condition()):
            assert time.monotonic() < deadline, [process.output for process in self._processes]
            self._executor.spin_once(0.01)
        return result

    def spin_for(self, seconds, until=lambda: False):
        """Spins for `seconds`, or until `until()` is truthy. Returns its last result."""
        deadline = time.monotonic() + seconds
        self.wait_until(lambda: until() or time.monotonic() > deadline)
        return until()

    def call_service(self, service, service_type=Trigger, **fields):
        client = self.probe.create_client(service_type, service)
        self.wait_until(client.service_is_ready)
        self.spin_for(0.2)  # The reply is lost if the server has not yet matched this client.
        future = client.call_async(service_type.Request(**fields))
        self.wait_until(future.done)
        self.probe.destroy_client(client)
        return future.result()

    def set_parameter(self, node, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call_service(
            f"{node}/set_parameters", SetParameters, parameters=parameters
        ).results[0]

    def arm_guard(self):
        self.wait_until(lambda: self.call_service("guard/arm").success)


def make_effort_message(stamp, joints, torques, frame_id=""):
    return JointState(header=make_header(stamp, frame_id), name=joints, effort=torques.tolist())


def parse_status_values(message):
    """Returns the key-value pairs of a DiagnosticArray's first status."""
    return {pair.key: pair.value for pair in message.status[0].values}
