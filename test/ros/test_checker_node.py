"""`mbmrl check` as a process: the operator's confirmation, the report and the exit code."""

import os
import pty
import sys
from pathlib import Path

import pytest
from std_msgs.msg import Float64MultiArray

from mbmrl_ros.cli import run
from mbmrl_ros.config.topics import EFFORTS
from mbmrl_ros.utils.files import DATA_DIRECTORY

EMULATED_ROBOT = ("mode:=hardware", "emulate_robot:=true", "faults:=hanging=0.3")


def write_slow_robot():
    """Returns the argument for a HalfCheetah at 50 Hz, a rate that a busy computer sustains."""
    path = Path("slow.yaml").resolve()
    description = (DATA_DIRECTORY / "robots/half_cheetah.yaml").read_text()
    path.write_text(description.replace("dt: 0.01", "dt: 0.02"))
    return f"robot:={path}"


def wait_for_exit(graph, process):
    graph.wait_until(lambda: process.poll() is not None)
    return process.returncode


@pytest.fixture
def type_on_terminal(monkeypatch):
    """Makes a pseudo-terminal the standard input, and returns a function that types on it."""
    master, slave = pty.openpty()
    with os.fdopen(slave) as terminal:
        monkeypatch.setattr(sys, "stdin", terminal)
        yield lambda text: os.write(master, text.encode())
    os.close(master)


@pytest.fixture
def launch_overrides(monkeypatch):
    """Replaces the launch with a mock, and collects the overrides that `mbmrl check` passes."""
    overrides = []
    monkeypatch.setattr(run, "run_command", lambda args: overrides.append(args.overrides))
    return overrides


@pytest.mark.parametrize("answer", ["no\n", "\n", "yesterday\n", "\x04"])
def test_any_answer_except_yes_starts_no_node(mbmrl, type_on_terminal, launch_overrides, answer):
    type_on_terminal(answer)
    assert "not confirmed" in mbmrl("check", fails=True)
    assert not launch_overrides


def test_yes_confirms_the_check(mbmrl, type_on_terminal, launch_overrides):
    type_on_terminal("Yes\n")
    mbmrl("check")
    assert launch_overrides == [{"check": True, "confirmed": True}]


def test_check_sends_nothing_until_confirmed_and_then_passes(graph):
    commands = graph.collect_messages(Float64MultiArray, EFFORTS)
    robot = write_slow_robot()
    graph.start_node("simulator", *EMULATED_ROBOT, robot)
    check = graph.start_node("checker", robot, "timeout:=3")
    graph.wait_until(lambda: "ros2 service call /checker/confirm" in check.output)
    graph.spin_for(7)  # Longer than a confirmed check takes to start moving.
    assert not commands
    assert graph.call_service("checker/confirm").success
    assert wait_for_exit(graph, check) == 0, check.output
    assert any(any(command.data) for command in commands)
    for text in ("rates: ", "clock skew", "delay: a", "all that was tried agrees with the model"):
        assert text in check.output


def test_stop_service_cancels_a_pending_check(graph):
    check = graph.start_node("checker")
    assert graph.call_service("guard/stop").success
    assert wait_for_exit(graph, check) == 1
    assert "cut short: guard/stop was called" in check.output


def test_confirmed_check_fails_on_a_wrong_joint_name(graph):
    graph.start_node("simulator", *EMULATED_ROBOT)
    check = graph.start_mbmrl("check", "confirmed:=true", "joint_names:=bshin=knee")
    assert wait_for_exit(graph, check) == 1
    assert ["bshin", "WRONG"] in [line.split()[:2] for line in check.output.splitlines()]


def test_simulated_check_needs_no_confirmation(graph):
    check = graph.start_mbmrl("run", "sim", "check:=true", "timeout:=3", write_slow_robot())
    assert wait_for_exit(graph, check) == 0, check.output
    assert "agrees with the model" in check.output
