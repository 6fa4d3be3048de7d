"""Only a robot's own guard commands its drives, and only with its own controller's commands."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from rosbags.rosbag2 import Reader
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray, String
from support.ros_harness import LOOPBACK_ONLY, TIMEOUT, make_effort_message, needs_namespaces

from mbmrl_ros.ros.messages import KEEP_LAST_QOS, make_header
from mbmrl_ros.ros.nodes.simulator import CONFLICT_CHECK_DURATION
from mbmrl_ros.ros.transport import (
    FAST_DDS_2_PROFILE_VARIABLE,
    FAST_DDS_3_PROFILE_VARIABLE,
    disable_type_propagation,
)
from mbmrl_ros.sensors.state_assembly import get_stamp
from mbmrl_ros.utils.errors import MbmrlError

DRIVE_TOPIC = "effort_controller/commands"
BUILTIN_ENDPOINT_SET_HEADER = struct.pack("<HH", 0x58, 4)
"""The id and length of the RTPS parameter that lists a participant's built-in endpoints."""
TYPE_LOOKUP_ENDPOINTS = 0xF000
"""That parameter's bits for the XTypes service that sends type objects."""
USER_PROFILE_TEMPLATE = """<dds xmlns="http://www.eprosima.com"><profiles>
  <participant profile_name="user" is_default_profile="true"><rtps>
    <propertiesPolicy><properties>
      <property><name>{}</name><value>enabled</value></property>
    </properties></propertiesPolicy>
  </rtps></participant>
</profiles></dds>"""


@needs_namespaces
def test_simulations_send_nothing_to_a_robot_in_their_subnet():
    script = Path(__file__).parents[2] / "benchmarks/stray_torque.py"
    command = [*LOOPBACK_ONLY, sys.executable, script, "--runs", "1"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert process.returncode == 0, process.stderr
    assert list(map(json.loads, process.stdout.splitlines())) == [
        {"mode": mode, "runs": 1, "saw_the_robot": 1, "commands": 0, "answers": 0, "armings": 0}
        for mode in ("hardware", "lockstep", "realtime")
    ]


def test_robot_launch_limits_torque_and_ignores_external_messages(graph, robot):
    drive_commands = graph.collect_messages(Float64MultiArray, DRIVE_TOPIC)
    planned_commands = graph.collect_messages(JointState, "joint_commands")
    states = graph.collect_messages(JointState, "joint_states")
    # Without motors it cannot fall.
    graph.start_node("simulator", "mode:=hardware", "emulate_robot:=true", "faults:=motors=0")
    # On a loaded machine the simulator falls behind the wall clock, and stays behind.
    run = graph.start_mbmrl("run", "robot", "timeout:=5", "bag:=bag")

    def normalize_torques(torques):
        return np.array(torques) / robot.limits

    graph.arm_guard()
    graph.wait_until(
        lambda: (
            planned_commands
            and drive_commands
            and abs(normalize_torques(drive_commands[-1].data)).max() > 0.19
        )
    )
    for torques in (
        [message.data for message in drive_commands],
        [message.effort for message in planned_commands],
    ):
        assert abs(normalize_torques(torques)).max() < 0.2001
    assert (
        abs(np.diff(normalize_torques([message.data for message in drive_commands]), axis=0)).max()
        < 0.1001
    )

    assert graph.set_parameter("guard", "torque_limit", 0.5).successful
    graph.wait_until(lambda: abs(normalize_torques(drive_commands[-1].data)).max() > 0.49)
    graph.wait_until(lambda: abs(normalize_torques(planned_commands[-1].effort)).max() > 0.49)
    assert abs(normalize_torques([message.effort for message in planned_commands])).max() < 0.5001

    second_run = graph.start_mbmrl("run", "robot", "bag:=none")
    graph.wait_until(lambda: second_run.poll() == 1)
    assert "another guard already commands /effort_controller/commands" in second_run.output

    graph.wait_until(
        lambda: get_stamp(states[-1]) - get_stamp(states[0]) > CONFLICT_CHECK_DURATION * 1e9
    )
    # A guard that accepted either message would stop.
    commands = graph.probe.create_publisher(JointState, "joint_commands", 10)
    state_publisher = graph.probe.create_publisher(JointState, "joint_states", 10)
    nan = np.full(6, np.nan)
    stamp = get_stamp(states[-1])
    simulated_state = JointState(header=make_header(stamp, "simulation"), name=list(robot.joints))
    graph.wait_until(lambda: state_publisher.get_subscription_count() >= 4)
    for _ in range(20):
        commands.publish(make_effort_message(stamp, list(robot.joints), nan))
        state_publisher.publish(simulated_state)
        graph.spin_for(0.01)
    assert "stopped" not in run.output
    assert "state refused" not in run.output

    os.kill(run.find_child_pid("guard"), signal.SIGKILL)
    graph.wait_until(lambda: run.poll() == 1)
    graph.spin_for(0.2)
    assert not any(drive_commands[-1].data)
    with Reader("bag") as bag:
        assert "/guard/applied" in bag.topics
        assert f"/{DRIVE_TOPIC}" not in bag.topics


def test_guard_exits_when_an_older_guard_runs_on_another_host(graph):
    drive_commands = graph.collect_messages(Float64MultiArray, DRIVE_TOPIC)
    announcements = graph.probe.create_publisher(String, f"{DRIVE_TOPIC}/_guards", KEEP_LAST_QOS)
    graph.probe.create_timer(0.02, lambda: announcements.publish(String(data='["elsewhere", 60]')))
    guard = graph.start_node("guard")
    graph.wait_until(lambda: guard.poll() == 1)
    assert "another guard" in guard.output
    assert not drive_commands


def test_guard_announces_itself_while_ros_time_is_paused(graph):
    announcements = graph.collect_messages(String, f"{DRIVE_TOPIC}/_guards")
    graph.start_node("guard", "use_sim_time:=true")
    graph.wait_until(lambda: len(announcements) > 2)
    first, *_, last = (json.loads(announcement.data)[1] for announcement in announcements)
    assert 0 < first < last


def test_guard_uses_local_transport_without_shared_memory_and_exits_with_its_watchdog(graph):
    diagnostics = graph.collect_messages(DiagnosticArray, "/diagnostics")
    guard = graph.start_node("guard")
    graph.wait_until(lambda: diagnostics)
    assert "/dev/shm/fastrtps" not in Path(f"/proc/{guard.pid}/maps").read_text()
    multicast_port = 7400 + 250 * graph.probe.context.get_domain_id()
    assert f":{multicast_port:04X} " not in Path("/proc/net/udp").read_text()  # It is still local.
    assert "Error" not in guard.output
    os.kill(guard.find_child_pid("watchdog"), signal.SIGKILL)
    assert guard.wait_for_exit() == 1
    assert "the watchdog has ended" in guard.output


def test_guard_rejects_a_shared_memory_profile(graph):
    Path("user.xml").write_text('<profiles xmlns="http://www.eprosima.com"/>')
    node = (sys.executable, "-m", "mbmrl_ros.ros", "guard")
    guard = graph.start_process("env", "FASTRTPS_DEFAULT_PROFILES_FILE=user.xml", *node)
    assert guard.wait_for_exit() == 1
    assert "uses shared memory" in guard.output


def receive_builtin_endpoints(graph, process):
    """Returns the built-in endpoint bits of the participant that `process` announces."""
    participant_index = 25  # Unused, and among the 32 that the range LOCALHOST announces to.
    port = 7410 + 250 * graph.probe.context.get_domain_id() + 2 * participant_index
    deadline = time.monotonic() + TIMEOUT
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", port))
        receiver.settimeout(TIMEOUT)
        while time.monotonic() < deadline:
            packet = receiver.recv(65536)
            # Fast DDS puts the low 16 bits of the process id in its GUID prefix.
            is_from_process = packet[12:14] == struct.pack("<H", process.pid & 0xFFFF)
            _, header, remainder = packet[20:].partition(BUILTIN_ENDPOINT_SET_HEADER)
            if is_from_process and header:
                return struct.unpack_from("<I", remainder)[0]
    raise TimeoutError(process.output)


@pytest.mark.parametrize("user_property", [None, "user.property", "fastdds.type_propagation"])
def test_type_propagation_is_disabled_unless_the_user_enables_it(graph, user_property):
    script = (
        "import rclpy; from mbmrl_ros.ros.transport import disable_type_propagation;"
        "disable_type_propagation(); rclpy.init(); rclpy.spin(rclpy.create_node('node'))"
    )
    Path("user.xml").write_text(USER_PROFILE_TEMPLATE.format(user_property))
    variables = [f"{FAST_DDS_2_PROFILE_VARIABLE}=user.xml"] if user_property else []
    process = graph.start_process("env", *variables, sys.executable, "-c", script)
    is_fast_dds_3 = "/libfastdds" in Path("/proc/self/maps").read_text()
    expected = is_fast_dds_3 and user_property == "fastdds.type_propagation"
    assert bool(receive_builtin_endpoints(graph, process) & TYPE_LOOKUP_ENDPOINTS) == expected
    assert "Error" not in process.output


@pytest.mark.parametrize("name", ["guard", "controller"])
def test_a_node_does_not_propagate_types(graph, name):
    assert not receive_builtin_endpoints(graph, graph.start_node(name)) & TYPE_LOOKUP_ENDPOINTS


def test_a_user_profile_is_copied_with_its_settings_and_must_be_readable(monkeypatch, tmp_path):
    path = tmp_path / "user.xml"
    monkeypatch.delenv(FAST_DDS_3_PROFILE_VARIABLE, raising=False)
    monkeypatch.setenv(FAST_DDS_2_PROFILE_VARIABLE, str(path))
    with pytest.raises(MbmrlError, match=r"user\.xml: .*No such file"):
        disable_type_propagation()
    path.write_text("<profiles>")
    with pytest.raises(MbmrlError, match=r"user\.xml: no element found"):
        disable_type_propagation()
    path.write_text(USER_PROFILE_TEMPLATE.format("user.property"))
    disable_type_propagation()
    profile = Path(os.environ[FAST_DDS_2_PROFILE_VARIABLE]).read_text()
    assert profile.count("<participant") == 1
    assert "user.property" in profile
    assert "fastdds.type_propagation" in profile
    assert "fastdds.type_propagation" not in path.read_text()


def test_non_finite_action_ends_a_run_with_its_cause(graph):
    Path("nan_task.py").write_text(
        "from mbmrl_ros.tasks.run import RunTask\n"
        "class NanTask(RunTask):\n"
        "    def objective(self, step, broken):\n"
        "        return super().objective(step, broken) * float('nan')\n"
    )
    run = graph.start_mbmrl("run", "sim", "task:=nan_task:NanTask", "guide:=false", "bag:=none")
    assert run.wait_for_exit() == 1
    assert "not finite" in run.output


def test_standalone_simulator_emulates_a_robot_only_on_request(graph):
    simulator = graph.start_node("simulator", "mode:=hardware")
    assert simulator.wait_for_exit() == 1
    assert "emulate_robot:=true" in simulator.output


def test_standalone_simulator_cannot_arm_a_guard(graph):
    simulator = graph.start_node("simulator", "mode:=hardware", "arm:=true")
    assert simulator.wait_for_exit() == 1
    assert "arm is for a launch" in simulator.output


def test_non_finite_action_stops_an_armed_guard(graph):
    Path("nan_adapter.py").write_text(
        "from pathlib import Path\n"
        "from mbmrl_ros.adaptation import BlendAdapter\n"
        "class NanAdapter(BlendAdapter):\n"
        "    def adapt(self, newest):\n"
        "        if Path('corrupt').exists():\n"
        "            self.checkpoint.networks['policy'].last.bias[:] = float('nan')\n"
    )
    settings = ["mode:=hardware", "timeout:=5", "faults:=motors=0", "bag:=none", "iterations:=0"]
    run = graph.start_mbmrl("run", "sim", "adapter:=nan_adapter:NanAdapter", *settings)
    graph.arm_guard()
    Path("corrupt").touch()
    graph.wait_until(lambda: "stopped: the command has no finite effort" in run.output)
    graph.wait_until(lambda: "stopping the robot: the action is not finite" in run.output)
    assert run.poll() is None
