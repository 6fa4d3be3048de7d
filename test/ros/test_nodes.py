"""The simulator, controller and recorder as separate processes over real DDS."""

import json
import os
import re
import resource
import signal
from pathlib import Path

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Path as PathMessage
from rosgraph_msgs.msg import Clock
from std_msgs.msg import String
from support.ros_harness import parse_status_values
from visualization_msgs.msg import MarkerArray

from mbmrl_ros.ros.launch_plan import plan_launch
from mbmrl_ros.ros.messages import LATCHED_QOS


def start_simulation(graph, *arguments):
    """Starts a simulation and waits for 50 steps. Returns its process and its metrics messages."""
    metrics = graph.collect_messages(DiagnosticArray, "simulator/metrics")
    run = graph.start_mbmrl("run", "sim", "bag:=bag", "iterations:=0", *arguments)
    graph.wait_until(lambda: len(metrics) > 50)
    return run, metrics


def test_default_nodes_provide_services_parameters_and_visualization(graph):
    simulator_metrics = graph.collect_messages(DiagnosticArray, "simulator/metrics")
    controller_metrics = graph.collect_messages(DiagnosticArray, "controller/metrics")
    diagnostics = graph.collect_messages(DiagnosticArray, "/diagnostics")
    clock = graph.collect_messages(Clock, "/clock")
    info = graph.collect_messages(String, "controller/info", LATCHED_QOS)
    nodes = graph.start_node("simulator"), graph.start_node("controller")
    graph.wait_until(lambda: simulator_metrics and controller_metrics)

    assert graph.call_service("disable_joint").message == "faults: bshin=0"
    graph.wait_until(
        lambda: any(message.status[0].message.startswith("bshin: ") for message in diagnostics[-3:])
    )
    shape = graph.collect_messages(MarkerArray, "controller/shape")
    plan = graph.collect_messages(PathMessage, "controller/plan")
    graph.wait_until(lambda: shape and plan)
    assert sum(marker.color.g < 0.2 for marker in shape[-1].markers) == 1
    assert len(plan[-1].poses) == json.loads(info[0].data)["settings"]["horizon"]

    assert graph.call_service("disable_joint/ffoot").message == "faults: bshin=0,ffoot=0"
    assert graph.call_service("enable_joints").message == "faults: none"
    graph.wait_until(lambda: "the fault of bshin has cleared" in nodes[1].output)
    assert re.search(r"\[WARN\].*bshin: ", nodes[1].output)
    assert not graph.set_parameter("simulator", "joint", "elbow").successful
    assert graph.set_parameter("simulator", "joint", 3).successful
    assert graph.set_parameter("simulator", "faults", "payload=2").successful
    assert graph.call_service("disable_joint").message == "faults: payload=2,fthigh=0"

    assert "k must be" in graph.set_parameter("controller", "k", 2).reason
    assert not graph.set_parameter("controller", "horizon", 5).successful
    assert graph.set_parameter("controller", "k", 0).successful
    graph.wait_until(lambda: parse_status_values(controller_metrics[-1])["k"] == "0.0")
    assert graph.call_service("controller/reset").success
    assert graph.call_service("simulator/reset").success
    graph.wait_until(lambda: parse_status_values(simulator_metrics[-1])["episode"] == "1")
    times = [(message.clock.sec, message.clock.nanosec) for message in clock]
    assert times == sorted(times)

    for node in nodes:
        node.terminate()
    assert [node.wait_for_exit() for node in nodes] == [0, 0]


@pytest.mark.parametrize(
    ("parameter", "expected_error"), [("k:=2", "k must be"), ("kk:=1", "nearest is 'k'")]
)
def test_node_rejects_an_invalid_parameter_in_one_line(graph, parameter, expected_error):
    node = graph.start_node("controller", parameter)
    assert node.wait_for_exit() == 1
    (line,) = node.output.splitlines()
    assert expected_error in line


@pytest.mark.parametrize(
    ("send_signal", "signal_number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_signal_ends_a_run_cleanly_with_a_complete_bag(graph, mbmrl, send_signal, signal_number):
    run, metrics = start_simulation(graph)
    graph.call_service("simulator/reset")
    graph.wait_until(lambda: parse_status_values(metrics[-1])["episode"] == "1")
    send_signal(run.pid, signal_number)
    assert run.wait_for_exit() == 0, run.output
    assert "Traceback" not in run.output
    assert Path("bag/metadata.yaml").exists()
    (summary,) = mbmrl("analyze", "bag", "--json")["runs"]
    assert len(summary["episodes"]) == 2
    assert all(warning.startswith("its episodes have") for warning in summary["notes"])
    assert f"{summary['total']['mean']:.1f}" in run.output


def test_run_fails_when_a_node_is_killed(graph):
    run, _ = start_simulation(graph, "mode:=lockstep")
    os.kill(run.find_child_pid("controller"), signal.SIGKILL)
    assert run.wait_for_exit() == 1
    assert "the controller ended unexpectedly" in run.output


def test_simulation_exits_when_another_robot_appears(graph):
    run, _ = start_simulation(graph)
    graph.start_node("simulator", "mode:=hardware", "emulate_robot:=true")
    assert run.wait_for_exit() == 1
    assert "another robot or simulator is publishing /joint_states" in run.output


def test_nodes_exit_when_their_launcher_is_killed(graph):
    run, _ = start_simulation(graph)
    run.kill()
    graph.wait_until(Path("bag/metadata.yaml").exists)
    graph.wait_until(lambda: graph.probe.count_publishers("joint_commands") == 0)


def test_killed_recorder_loses_at_most_one_second(graph, mbmrl):
    run, metrics = start_simulation(graph)
    graph.wait_until(lambda: len(metrics) > 250)
    os.kill(run.find_child_pid("recorder"), signal.SIGKILL)
    published_step = int(parse_status_values(metrics[-1])["step"])
    assert run.wait_for_exit() == 1
    assert Path("bag/bag_0.db3").exists()  # The name that `ros2 bag reindex` looks for.
    assert mbmrl("analyze", "bag", "--json")["runs"][0]["states"] > published_step - 100


def test_full_disk_stops_the_recording_but_not_the_controller(graph, mbmrl):
    run, _ = start_simulation(graph)
    graph.spin_for(0.5)
    size = Path("bag/bag_0.db3").stat().st_size
    resource.prlimit(run.find_child_pid("recorder"), resource.RLIMIT_FSIZE, (size, size))
    graph.wait_until(lambda: "recording to bag has stopped" in run.output)
    controller_metrics = graph.collect_messages(DiagnosticArray, "controller/metrics")
    graph.wait_until(lambda: len(controller_metrics) > 50)
    run.terminate()
    assert run.wait_for_exit() == 1
    assert mbmrl("analyze", "bag", "--json")["runs"][0]["states"] > 25


@pytest.mark.parametrize(
    ("launch", "is_localhost_only"), [("eval", True), ("sim", True), ("robot", False)]
)
def test_simulations_default_to_localhost_discovery(monkeypatch, launch, is_localhost_only):
    variable = "ROS_AUTOMATIC_DISCOVERY_RANGE"
    assert not any(variable in spec.environment for spec in plan_launch(launch, {})[1])
    monkeypatch.delenv(variable)
    assert {spec.environment.get(variable) for spec in plan_launch(launch, {})[1]} == {
        "LOCALHOST" if is_localhost_only else None
    }
