"""The guard between the controller and a robot, over real DDS.

A loaded test machine can stall any process, so the guard's timeout is long here.
benchmarks/guard_reaction.py measures how fast it reacts at its default.
"""

import math
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.qos import QoSProfile
from rclpy.task import Future
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64MultiArray
from std_srvs.srv import Trigger
from support.ros_harness import MANUAL_LINK_PREFIX, make_effort_message, parse_status_values

from mbmrl_ros.control.diagnosis import parse_diagnosed_joints
from mbmrl_ros.ros.messages import KEEP_LAST_QOS, LATCHED_QOS, make_header
from mbmrl_ros.sim.plant import Plant

LOW_LOAD_SETTINGS = ("mode:=hardware", "iterations:=0", "timeout:=2", "torque_limit:=0.3")
EMULATED_ROBOT = ("mode:=hardware", "emulate_robot:=true")
FULL_TORQUE = ("torque_limit:=1", "torque_rate:=200")


@pytest.fixture
def armed_robot(graph):
    """A simulator, a controller and an armed guard, with the messages that they publish."""
    armed_robot = SimpleNamespace(
        drive_commands=graph.collect_messages(Float64MultiArray, "effort_controller/commands"),
        applied=graph.collect_messages(JointState, "guard/applied"),
        metrics=graph.collect_messages(DiagnosticArray, "controller/metrics"),
        simulator=graph.start_node("simulator", *EMULATED_ROBOT),
        **{name: graph.start_node(name, *LOW_LOAD_SETTINGS) for name in ("controller", "guard")},
    )
    graph.wait_until(
        lambda: len(armed_robot.metrics) > 50 and "disarmed" in armed_robot.guard.output
    )
    assert not armed_robot.drive_commands
    assert parse_status_values(armed_robot.metrics[-1])["effectiveness/bshin"] == "1.0"
    arm_robot(graph, armed_robot)
    return armed_robot


def arm_robot(graph, armed_robot):
    graph.arm_guard()
    graph.wait_until(lambda: armed_robot.applied and armed_robot.drive_commands)
    graph.wait_until(
        lambda: (
            armed_robot.applied[-1].header.frame_id == "armed"
            and any(armed_robot.drive_commands[-1].data)
        )
    )


def is_safe_command_latched(graph, armed_robot):
    graph.wait_until(lambda: armed_robot.applied[-1].header.frame_id == "safe")
    message_count = len(armed_robot.applied)
    graph.wait_until(lambda: len(armed_robot.applied) > message_count + 30)
    return all(message.header.frame_id == "safe" for message in armed_robot.applied[message_count:])


def test_each_failure_latches_the_safe_command(graph, armed_robot, robot):
    graph.spin_for(2.5)
    # The guard limits the torque to 30%, which must not be diagnosed as a fault.
    assert not parse_diagnosed_joints(parse_status_values(armed_robot.metrics[-1])["diagnosis"])
    graph.call_service("guard/stop")
    assert is_safe_command_latched(graph, armed_robot)

    arm_robot(graph, armed_robot)
    armed_robot.controller.send_signal(signal.SIGSTOP)
    assert is_safe_command_latched(graph, armed_robot)
    armed_robot.controller.send_signal(signal.SIGCONT)
    assert is_safe_command_latched(graph, armed_robot)

    arm_robot(graph, armed_robot)
    invalid_publisher = graph.probe.create_publisher(
        JointState, f"{MANUAL_LINK_PREFIX}/joint_commands", 10
    )
    graph.wait_until(invalid_publisher.get_subscription_count)
    graph.spin_for(0.3)
    invalid_publisher.publish(make_effort_message(0, list(robot.joints), np.full(6, math.nan)))
    assert is_safe_command_latched(graph, armed_robot)
    assert "no finite effort" in armed_robot.guard.output

    arm_robot(graph, armed_robot)
    armed_robot.guard.send_signal(signal.SIGSTOP)
    graph.wait_until(lambda: not any(armed_robot.drive_commands[-1].data))  # From the watchdog.
    armed_robot.guard.send_signal(signal.SIGCONT)
    assert is_safe_command_latched(graph, armed_robot)

    arm_robot(graph, armed_robot)
    armed_robot.simulator.send_signal(signal.SIGSTOP)
    assert is_safe_command_latched(graph, armed_robot)
    assert not any(armed_robot.drive_commands[-1].data)


def test_estop_of_any_qos_latches_and_blocks_arming(graph, armed_robot):
    for qos in (KEEP_LAST_QOS, QoSProfile(depth=1), LATCHED_QOS):
        estop = graph.probe.create_publisher(Bool, "guard/estop", qos)
        graph.wait_until(estop.get_subscription_count)
        graph.spin_for(0.5)
        estop.publish(Bool(data=True))
        assert is_safe_command_latched(graph, armed_robot)
        assert (
            "release the emergency stop by guard/estop" in graph.call_service("guard/arm").message
        )
        estop.publish(Bool(data=False))
        assert is_safe_command_latched(graph, armed_robot)
        arm_robot(graph, armed_robot)
        graph.probe.destroy_publisher(estop)


def test_unarmed_guard_sends_nothing_and_receives_a_latched_estop(graph):
    drive_commands = graph.collect_messages(Float64MultiArray, "effort_controller/commands")
    graph.probe.create_publisher(Bool, "guard/estop", LATCHED_QOS).publish(Bool(data=True))
    guard = graph.start_node("guard")
    graph.wait_until(lambda: "stopped: emergency stop by guard/estop" in guard.output)
    graph.wait_until(lambda: "emergency stop" in graph.call_service("guard/arm").message)
    assert graph.call_service("guard/stop").success
    assert not graph.call_service("guard/limp").success
    guard.terminate()
    graph.wait_until(lambda: guard.poll() == 0)
    graph.spin_for(0.3)
    assert not drive_commands


def test_controller_restart_does_not_rearm_and_guard_exits_with_zero_torque(graph, armed_robot):
    armed_robot.controller.kill()
    assert is_safe_command_latched(graph, armed_robot)
    armed_robot.metrics.clear()
    graph.start_node("controller", *LOW_LOAD_SETTINGS)
    graph.wait_until(lambda: len(armed_robot.metrics) > 20)
    assert is_safe_command_latched(graph, armed_robot)

    arm_robot(graph, armed_robot)
    armed_robot.guard.send_signal(signal.SIGTSTP)
    graph.wait_until(lambda: armed_robot.guard.poll() == 0)
    graph.spin_for(0.3)
    assert list(armed_robot.drive_commands[-1].data) == [0] * 6


def test_delayed_torque_limiting_is_not_diagnosed_as_a_fault(graph, robot):
    """The test emulates the robot, and a guard whose commands apply one period late."""
    plant = Plant(robot)
    joints = list(robot.joints)
    commands = graph.collect_messages(JointState, "joint_commands")
    metrics = graph.collect_messages(DiagnosticArray, "controller/metrics")
    states = graph.probe.create_publisher(JointState, "joint_states", 10)
    applied = graph.probe.create_publisher(JointState, f"{MANUAL_LINK_PREFIX}/guard/applied", 10)
    graph.start_node("controller", *LOW_LOAD_SETTINGS)
    graph.wait_until(states.get_subscription_count)
    graph.spin_for(1)
    torques = np.zeros(6)
    for step in range(1, 260):
        stamp = step * robot.period
        position, velocity = plant.state.reshape(2, -1).tolist()
        applied.publish(make_effort_message(stamp, joints, torques, "armed"))
        states.publish(
            JointState(
                header=make_header(stamp),
                name=robot.coordinates,
                position=position,
                velocity=velocity,
            )
        )
        graph.wait_until(lambda step=step: len(commands) == step)
        plant.step(robot.drive.to_setpoint(torques / robot.limits))
        torques = np.clip(commands[-1].effort, -0.2 * robot.limits, 0.2 * robot.limits)
    assert not math.isnan(float(parse_status_values(metrics[-1])["error_meta"]))
    assert {parse_status_values(message)["diagnosis"] for message in metrics} == {""}


def test_guard_output_stays_within_limits_for_invalid_messages(graph, robot):
    rng = np.random.default_rng(0)
    drive_commands = graph.collect_messages(Float64MultiArray, "effort_controller/commands")
    states = graph.probe.create_publisher(JointState, "joint_states", 10)
    commands = graph.probe.create_publisher(JointState, f"{MANUAL_LINK_PREFIX}/joint_commands", 10)
    guard = graph.start_node("guard", "timeout:=2", "ramp:=0", "torque_limit:=1")
    stamps = iter(range(0, 10**15, 10**6))

    def sample_values(size, is_invalid):
        invalid_size = rng.choice([size, size, 0, 11])
        invalid_values = rng.choice([math.nan, math.inf, -1e308, 1e5, 0], invalid_size)
        return (invalid_values if is_invalid else rng.uniform(-0.002, 0.002, size)).tolist()

    def publish_messages(invalid_probability):
        header = make_header(next(stamps))
        invalid_position, invalid_velocity, invalid_effort = rng.random(3) < invalid_probability
        joints = rng.permutation(list(robot.joints)).tolist()
        position = sample_values(9, invalid_position)
        velocity = sample_values(9, invalid_velocity)
        states.publish(
            JointState(header=header, name=robot.coordinates, position=position, velocity=velocity)
        )
        effort = [999_999 * value for value in sample_values(6, invalid_effort)]
        commands.publish(JointState(header=header, name=joints, effort=effort))

    graph.wait_until(states.get_subscription_count)
    graph.probe.create_timer(0.005, lambda: publish_messages(0))
    for _ in range(8):
        graph.arm_guard()
        for _ in range(30):
            publish_messages(0.15)
            graph.spin_for(0.005)
    torques = np.array([message.data for message in drive_commands])
    assert torques.shape[1] == 6
    assert (abs(torques) <= robot.limits).all()
    assert (abs(torques) > robot.limits / 2).any()
    assert guard.poll() is None


def test_controller_reports_why_states_are_unusable(graph):
    diagnostics = graph.collect_messages(DiagnosticArray, "/diagnostics")
    graph.start_node("simulator", *EMULATED_ROBOT, "joint_names:=bshin=knee")
    graph.start_node("controller", "iterations:=0")
    graph.wait_until(lambda: diagnostics and "lacks bshin" in diagnostics[-1].status[0].message)


def test_default_planner_runs_behind_the_guard_and_records_a_readable_bag(graph, mbmrl):
    hardware_settings = (
        "noise:=1",
        "loss:=0.01",
        "joint_names:=bshin=knee",
        "steps:=400",
        "bag:=bag",
    )
    run = graph.start_mbmrl(
        "run", "eval", "mode:=hardware", "timeout:=2", *FULL_TORQUE, *hardware_settings
    )
    assert run.wait_for_exit() == 0, run.output
    (summary,) = mbmrl("analyze", "bag", "--json")["runs"]
    assert summary["states"] > 350
    assert summary["total"]["mean"] > 200


def test_auto_operator_retries_when_the_guard_does_not_respond(graph):
    requests = []
    retry_received = Future()

    async def respond_after_retry(request, response):
        requests.append(request)
        if len(requests) == 1:
            await retry_received
        return response

    group = ReentrantCallbackGroup()
    graph.probe.create_service(
        Trigger, "_link_sim/guard/arm", respond_after_retry, callback_group=group
    )
    simulator = graph.start_node("simulator", "mode:=hardware", "arm:=true", "link:=sim")
    graph.wait_until(lambda: len(requests) > 1)
    retry_received.set_result(None)
    assert simulator.poll() is None


def test_guard_and_controller_do_not_import_torch():
    script = (
        "import sys, mbmrl_ros.ros.nodes.guard; assert not {'torch', 'numba'} & set(sys.modules);"
        "import mbmrl_ros.ros.nodes.controller; assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
