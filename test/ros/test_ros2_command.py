"""The real `ros2` command, against the installed package."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from support.ros_harness import parse_status_values

pytestmark = pytest.mark.skipif(
    not shutil.which("ros2"), reason="the ros2 command is not on PATH; source a built workspace"
)
LAUNCH = ("ros2", "launch", "mbmrl_ros")
PARENT_LAUNCH_XML = """<launch>
  <arg name="timeout" default="3.0"/>
  <set_parameter name="robot_description" value="none"/>
  <executable cmd="sh wait.sh"/>
  <include file="$(find-pkg-share mbmrl_ros)/launch/eval.launch.py">
    <arg name="namespace" value="a"/> <arg name="bag" value="a"/> <arg name="steps" value="20"/>
    <arg name="mode" value="hardware"/> <arg name="faults" value="bthigh=0"/>
  </include>
  <timer period="0.1">
    <push_ros_namespace namespace="lab"/>
    <include file="$(find-pkg-share mbmrl_ros)/launch/eval.launch.py">
      <arg name="namespace" value="b"/> <arg name="bag" value="b"/> <arg name="steps" value="30"/>
      <arg name="use_sim_time" value="false"/>
    </include>
  </timer>
  <arg name="noise" default="parent_value"/>
  <log message="noise is $(var noise)"/>
</launch>"""


def test_eval_launch_matches_eval(graph, mbmrl):
    run = graph.start_process(*LAUNCH, "eval.launch.py", "k:=1", "steps:=50", "namespace:=lab")
    assert run.wait_for_exit() == 0, run.output
    assert all(line in run.output for line in mbmrl("eval", "k:=1", "steps:=50").splitlines())


@pytest.mark.parametrize("argument", ["k:=2", "k:=nan", "kk:=1", "joint:=elbow", "checkpoint:=no"])
def test_invalid_argument_logs_one_error(graph, argument):
    run = graph.start_process(*LAUNCH, "eval.launch.py", argument)
    assert run.wait_for_exit() == 1
    assert run.output.count("ERROR") == 1


@pytest.mark.parametrize("shutdown_method", ["interrupt", "terminate", "crash"])
def test_sim_launch_accepts_commands_and_shuts_down(graph, shutdown_method):
    metrics = graph.collect_messages(DiagnosticArray, "simulator/metrics")
    run = graph.start_process(*LAUNCH, "sim.launch.py", "bag:=bag", "iterations:=0")
    graph.wait_until(lambda: metrics)
    if shutdown_method == "interrupt":
        graph.start_process(
            "ros2", "service", "call", "/disable_joint", "std_srvs/srv/Trigger"
        ).wait_for_exit()
        graph.wait_until(lambda: parse_status_values(metrics[-1])["faults"] == "bshin=0")
        set_process = graph.start_process(
            "ros2", "param", "set", "--no-daemon", "--spin-time", "3", "/controller", "k", "1"
        )
        assert (set_process.wait_for_exit(), set_process.output) == (
            0,
            "Set parameter successful\n",
        )
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait_for_exit() == 0, run.output
    elif shutdown_method == "terminate":
        run.terminate()
    else:
        os.kill(run.find_child_pid("controller"), signal.SIGKILL)
        assert run.wait_for_exit() == 1, run.output
    graph.wait_until(Path("bag/metadata.yaml").exists)
    assert "Traceback" not in run.output


def test_show_args_lists_the_effective_defaults(graph):
    run = graph.start_process(*LAUNCH, "sim.launch.py", "--show-args")
    assert run.wait_for_exit() == 0
    assert re.search(r"'mode':\n.*\n *\(default: 'realtime'\)", run.output)


def test_parameter_dump_loads_into_its_node_and_configures_another_run(graph):
    first = graph.start_process(
        *LAUNCH, "sim.launch.py", "config:=paper", "samples:=32", "namespace:=a"
    )
    graph.wait_until(lambda: "ready" in first.output)
    node = ("--no-daemon", "--spin-time", "3", "/a/controller")
    dump = graph.start_process("ros2", "param", "dump", *node)
    assert dump.wait_for_exit() == 0, dump.output
    Path("dump.yaml").write_text(dump.output.replace("k: 0.0625", "k: 0.5"))
    load = graph.start_process("ros2", "param", "load", *node, "dump.yaml")
    assert load.wait_for_exit() == 0
    assert "Set parameter k successful" in load.output
    assert re.findall(r"(\w+) failed", load.output) == ["start_type_description_service"]
    os.killpg(first.pid, signal.SIGINT)
    first.wait_for_exit()
    second = graph.start_process(*LAUNCH, "eval.launch.py", "params_file:=dump.yaml", "steps:=20")
    assert second.wait_for_exit() == 0, second.output
    assert "config=paper adapter=blend k=0.5" in second.output


def test_robot_launch_drives_a_robot_once_armed(graph):
    metrics = graph.collect_messages(DiagnosticArray, "simulator/metrics")
    graph.start_node("simulator", "mode:=hardware", "emulate_robot:=true")
    graph.start_process(
        *LAUNCH, "robot.launch.py", "timeout:=0.5", "iterations:=0", "torque_limit:=1"
    )
    graph.arm_guard()
    graph.wait_until(lambda: float(parse_status_values(metrics[-1])["reward"]) > 2)


def test_included_launch_is_isolated_from_its_parent(graph, mbmrl):
    Path("wait.sh").write_text("until [ -e done ]; do sleep 0.1; done; touch survived")
    Path("parent.launch.xml").write_text(PARENT_LAUNCH_XML)
    run = graph.start_process("ros2", "launch", "parent.launch.xml", "serial_port:=x", "k:=1")
    graph.wait_until(lambda: run.output.count("process has finished cleanly") == 7)
    Path("done").touch()
    assert run.wait_for_exit() == 0, run.output
    assert Path("survived").exists()
    assert "noise is parent_value" in run.output
    a, b = (mbmrl("analyze", bag, "--json")["runs"][0]["settings"] for bag in "ab")
    assert (a["timeout"], a["k"], a["faults"]) == ("auto", "auto", "bthigh=0")
    assert "[lab.b.controller]: ready" in run.output
    assert (b["mode"], b["faults"]) == ("lockstep", "")
