"""A Go2 over real DDS: in simulation, with an external simulator, and behind the guard."""

import json

import numpy as np
import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist, TwistStamped
from nav_msgs.msg import Odometry
from rclpy.parameter import Parameter
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import Float64MultiArray, String
from support.mock_go2 import MockGo2, needs_unitree_go
from support.ros_harness import parse_status_values
from visualization_msgs.msg import MarkerArray

from mbmrl_ros.config import load_settings
from mbmrl_ros.hardware import unitree
from mbmrl_ros.ros import messages
from mbmrl_ros.ros.components.cmd_vel import make_twist
from mbmrl_ros.ros.launch_plan import plan_launch
from mbmrl_ros.ros.messages import LATCHED_QOS
from mbmrl_ros.sensors.state_assembly import get_stamp, read_setpoint
from mbmrl_ros.sim.hardware_emulator import HardwareEmulator

UNITREE = pytest.param("unitree", marks=needs_unitree_go)


def test_eval_over_ros_matches_eval_and_ignores_teleop(graph, mbmrl):
    arguments = ("config:=go2", "steps:=60", "fault_step:=30", "episodes:=2")
    teleop = graph.probe.create_publisher(Twist, "cmd_vel", 10)
    public_commands = graph.collect_messages(Twist, "cmd_vel")
    graph.probe.create_timer(0.05, lambda: teleop.publish(make_twist((-1, 0, 0))))
    run = graph.start_mbmrl("run", "eval", "bag:=none", *arguments)
    graph.wait_until(lambda: run.poll() == 0)
    assert all(line in run.output for line in mbmrl("eval", *arguments).splitlines())
    # The simulator's own command is not on the public topic, where a robot could receive it.
    assert {message.linear.x for message in public_commands} == {-1}


def test_simulated_go2_stands_until_it_receives_cmd_vel(graph):
    metrics = graph.collect_messages(DiagnosticArray, "simulator/metrics")
    odometry = graph.collect_messages(Odometry, "controller/odom")
    markers = graph.collect_messages(MarkerArray, "controller/shape")
    run = graph.start_mbmrl(
        "run", "sim", "config:=go2", "mode:=lockstep", "stamped_cmd_vel:=true", "bag:=none"
    )
    graph.wait_until(lambda: len(metrics) > 50 and markers)
    assert abs(odometry[-1].pose.pose.position.x) < 0.1

    teleop = graph.probe.create_publisher(TwistStamped, "cmd_vel", 10)
    timer = graph.probe.create_timer(
        0.02, lambda: teleop.publish(TwistStamped(twist=make_twist((0.6, 0, 0))))
    )
    graph.wait_until(lambda: odometry[-1].pose.pose.position.x > 1)
    # A lockstep simulation outruns the wall clock, so the command can time out between messages.
    assert {float(parse_status_values(row)["cmd_vel/forward"]) for row in metrics} == {0, 0.6}
    timer.cancel()
    graph.wait_until(lambda: float(parse_status_values(metrics[-1])["cmd_vel/forward"]) == 0)
    assert graph.call_service("lock_joint/RL_calf_joint").message == "faults: RL_calf_joint.lock=1"
    assert graph.call_service("offset_encoder").message.endswith("FR_calf_joint.offset=0.25")
    assert run.poll() is None


def test_standalone_controller_drives_an_external_simulator(graph, go2):
    simulator = HardwareEmulator(go2, load_settings({"config": "go2"}))
    names = list(go2.joints)
    simulator.reset(0)
    commands = graph.collect_messages(JointState, "joint_commands")
    info = graph.collect_messages(String, "controller/info", LATCHED_QOS)
    publishers = [
        graph.probe.create_publisher(message_type, topic, 10)
        for message_type, topic in ((Twist, "cmd_vel"), (JointState, "joint_states"), (Imu, "imu"))
    ]
    graph.start_node("controller", "config:=go2")
    graph.wait_until(
        lambda: info and all(publisher.get_subscription_count() for publisher in publishers)
    )
    graph.spin_for(0.5)
    for _ in range(100):
        stamp = simulator.clock
        state = simulator.read_sensors()
        publishers[0].publish(make_twist((0.5, 0, 0)))
        publishers[1].publish(messages.make_joint_states(stamp, go2, names, state))
        publishers[2].publish(messages.make_imu(stamp, go2, state, simulator.read_accelerometer()))
        graph.wait_until(lambda stamp=stamp: commands and get_stamp(commands[-1]) == stamp)
        simulator.set_setpoint(read_setpoint(commands[-1], go2, names))
        simulator.step()
        assert not simulator.fallen
    assert simulator.positions[0] > 0.5
    assert not commands[-1].effort
    assert json.loads(info[0].data)["drive"]["kp"]["RR_hip_joint"] == 25


@pytest.mark.parametrize("interface", ["ros2_control", UNITREE])
def test_services_start_and_stop_the_go2(graph, interface):
    phases = graph.collect_messages(String, "guard/phase", LATCHED_QOS)
    metrics = graph.collect_messages(DiagnosticArray, "simulator/metrics")
    common_settings = ("config:=go2", f"interface:={interface}")
    graph.start_node(
        "simulator", "mode:=hardware", "emulate_robot:=true", "noise:=1", *common_settings
    )
    run = graph.start_mbmrl(
        "run", "robot", "timeout:=3", "iterations:=0", "bag:=none", *common_settings
    )
    graph.wait_until(lambda: "ready" in run.output and phases and len(metrics) > 50)
    graph.wait_until(lambda: "call guard/stand_up first" in graph.call_service("guard/arm").message)
    graph.wait_until(lambda: graph.call_service("guard/stand_up").success)
    graph.wait_until(lambda: phases[-1].data in ("standing", "stopped"))
    assert graph.call_service("guard/arm").success, run.output
    assert graph.call_service("guard/lie_down").message == "halting"
    graph.wait_until(lambda: phases[-1].data in ("lying", "stopped"))
    assert graph.call_service("guard/limp").success
    graph.wait_until(lambda: phases[-1].data == "disarmed")
    expected = ["standing_up", "standing", "armed", "halting", "lying_down", "lying"]
    assert [phase.data for phase in phases[1:-1]] == expected, run.output


@needs_unitree_go
def test_guard_reacts_to_remote_estop_low_battery_and_tick_lag(graph, go2):
    mock = MockGo2(graph.probe, go2)
    commands = graph.collect_messages(unitree.import_message_types().LowCmd, "/lowcmd")
    diagnostics = graph.collect_messages(DiagnosticArray, "/diagnostics")
    guard = graph.start_node("guard", "config:=go2", "timeout:=1")

    def wait_for_refusal(text):
        graph.wait_until(lambda: text in graph.call_service("guard/stand_up").message)

    def stand_up():
        graph.wait_until(lambda: graph.call_service("guard/stand_up").success)
        graph.wait_until(lambda: commands and commands[-1].motor_cmd[0].kp > 0)

    mock.set_keys(unitree.ESTOP_KEYS)
    wait_for_refusal("release the emergency stop by L2 + B")
    assert not commands
    mock.set_keys(0)
    stand_up()
    mock.set_keys(unitree.ESTOP_KEYS)
    mock.publish_state()  # One message, which decimation would usually drop.
    mock.set_keys(0)
    graph.wait_until(lambda: commands[-1].motor_cmd[0].kp == 0)
    assert commands[-1].motor_cmd[0].kd > 0
    graph.wait_until(lambda: "stopped: emergency stop by L2" in diagnostics[-1].status[0].message)

    stand_up()
    mock.state.bms_state.soc = 5
    graph.wait_until(lambda: "lying; the battery charge is 5%" in guard.output)
    assert parse_status_values(diagnostics[-1])["battery/charge"] == "5"
    wait_for_refusal("charge it above")

    mock.state.bms_state.soc = 90
    stand_up()
    mock.tick_rate = 500
    graph.wait_until(lambda: "stopped: no fresh state" in guard.output)
    wait_for_refusal("ms old by its tick")


def test_guard_checks_joint_order_and_publisher_conflicts_and_damps_on_exit(graph, go2):
    joints = list(go2.joints)
    topic = "position_controller/commands"
    gains = [
        graph.collect_messages(Float64MultiArray, f"{gain}_controller/commands")
        for gain in ("kp", "kd")
    ]
    forward_controller = rclpy.create_node(
        "position_controller", context=graph.probe.context, enable_rosout=False
    )
    forward_controller.declare_parameter("joints", joints[::-1])
    graph.add_node(forward_controller)
    common_settings = ("config:=go2", "interface:=ros2_control", "timeout:=3")
    graph.start_node("simulator", "mode:=hardware", "emulate_robot:=true", *common_settings)
    guard = graph.start_node("guard", *common_settings)

    def wait_for_refusal(text):
        return graph.wait_until(lambda: text in graph.call_service("guard/stand_up").message)

    assert wait_for_refusal("/position_controller has the joints RR_calf_joint, ")
    conflicting_publisher = graph.probe.create_publisher(Float64MultiArray, topic, 10)
    forward_controller.set_parameters([Parameter("joints", value=joints)])
    assert wait_for_refusal(f"probe also publishes /{topic}")
    assert gains == [[], []]
    graph.probe.destroy_publisher(conflicting_publisher)

    graph.wait_until(lambda: graph.call_service("guard/stand_up").success)
    graph.wait_until(lambda: gains[0] and all(gains[0][-1].data))
    guard.kill()
    graph.wait_until(lambda: not any(gains[0][-1].data))
    graph.spin_for(0.2)
    np.testing.assert_allclose(gains[1][-1].data, 0.06 * go2.limits)


def test_sim_launch_overrides_steps_and_cmd_vel_of_a_bundled_config():
    simulator = plan_launch("sim", {"config": "go2"})[1][0]
    assert {'cmd_vel:=""', 'steps:="0"', 'interface:="ros2_control"'} <= set(simulator.arguments)
