"""A gamepad on `joy` and a Go2's remote, over real DDS."""

import subprocess
import sys
from pathlib import Path

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from std_msgs.msg import String
from support.mock_gamepads import MockGamepad
from support.mock_go2 import needs_unitree_go
from support.ros_harness import parse_status_values

from mbmrl_ros import load_bag
from mbmrl_ros.ros.components.cmd_vel import make_twist
from mbmrl_ros.ros.messages import RELIABLE_QOS

REMOTE_SIMULATOR = Path(__file__).parents[1] / "support/remote_simulator.py"
GO2_SETTINGS = ("config:=go2", "timeout:=5", "iterations:=0")
STICK = 0.28
STICK_SPEED = pytest.approx(0.32)
"""`STICK` is a fifth of the way from the deadzone to the Go2's 1.6 m/s."""


def get_latest(metrics, key):
    return float(parse_status_values(metrics[-1])[key]) if metrics else None


@pytest.mark.parametrize("source", ["joy", pytest.param("remote", marks=needs_unitree_go)])
def test_a_go2_goes_from_lying_to_walking_to_lying(graph, source):
    phases = graph.collect_messages(String, "guard/phase", RELIABLE_QOS)
    metrics = graph.collect_messages(DiagnosticArray, "simulator/metrics")
    if source == "joy":
        run = graph.start_mbmrl("run", "sim", "mode:=hardware", "bag:=bag", *GO2_SETTINGS)
    else:
        settings = ("config:=go2", "mode:=hardware", "emulate_robot:=true")
        flags = [argument for setting in settings for argument in ("-p", setting)]
        graph.start_process(sys.executable, REMOTE_SIMULATOR, "--ros-args", *flags)
        run = graph.start_mbmrl("run", "robot", "bag:=bag", *GO2_SETTINGS)
    gamepad = MockGamepad(graph, source)
    graph.wait_until(lambda: "ready" in run.output and len(metrics) > 50)

    gamepad.press_chord("L2 + A", run)
    graph.wait_until(lambda: phases and phases[-1].data in ("standing", "stopped"))
    gamepad.press_chord("Start", run)
    gamepad.deflect_until(
        lambda: (
            get_latest(metrics, "cmd_vel/forward") == STICK_SPEED
            and get_latest(metrics, "velocity/forward") > 0.25
        ),
        forward=STICK,
    )
    gamepad.press_chord("L2 + A", run)
    graph.wait_until(lambda: phases[-1].data in ("lying", "stopped"))
    expected = ["standing_up", "standing", "armed", "halting", "lying_down", "lying"]
    assert [phase.data for phase in phases[-6:]] == expected, run.output

    gamepad.set_state(["L2", "B"])
    graph.wait_until(lambda: "stopped: emergency stop by L2 + B" in run.output)
    run.terminate()
    run.wait_for_exit()
    assert load_bag("bag").cmd_vel[:, 0].max() == STICK_SPEED


def test_the_guard_reads_gamepads_without_importing_the_controller():
    script = "import sys, mbmrl_ros.ros.nodes.guard; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_sticks_override_cmd_vel_in_a_simulation_without_a_guard(graph):
    streams = [
        graph.collect_messages(DiagnosticArray, f"{node}/metrics")
        for node in ("simulator", "controller")
    ]
    run = graph.start_mbmrl("run", "sim", "config:=go2", "iterations:=0", "bag:=none")
    navigation = graph.probe.create_publisher(Twist, "cmd_vel", 10)
    graph.probe.create_timer(0.05, lambda: navigation.publish(make_twist((-0.2, 0, 0))))
    gamepad = MockGamepad(graph, "joy")

    def is_following(speed):
        return all(get_latest(metrics, "cmd_vel/forward") == speed for metrics in streams)

    graph.wait_until(lambda: is_following(-0.2))
    gamepad.deflect_until(lambda: is_following(STICK_SPEED), forward=STICK)
    gamepad.timer.cancel()
    graph.wait_until(lambda: is_following(0) and "joy: silent for 0.5 s" in run.output)
    gamepad.set_state(["Start"])
    gamepad.timer.reset()
    graph.wait_until(lambda: is_following(-0.2) and "joy: Start ignored: it was held" in run.output)
