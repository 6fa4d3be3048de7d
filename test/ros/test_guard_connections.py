"""The guard's inputs: other guards' announcements, controller lifecycles and DDS profiles."""

import json
import sys
from pathlib import Path

import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from hypothesis import given
from hypothesis import strategies as st
from rclpy.lifecycle import LifecycleNode
from std_msgs.msg import String

from mbmrl_ros.config.topics import EFFORTS
from mbmrl_ros.ros.components.guard_lock import parse_announcement
from mbmrl_ros.ros.transport import FAST_DDS_2_PROFILE_VARIABLE, FAST_DDS_3_PROFILE_VARIABLE

MALFORMED_ANNOUNCEMENTS = [
    *("", "hello", "null", "7", '"ab"', "[]", '["a"]', '["a", 60, 1]', '{"a": 1, "b": 2}'),
    *("[1, 60]", '["a", "60"]', '["a", null]', '["a", true]', '["a", [60]]', '["a", -1]'),
    *('["a", NaN]', '["a", Infinity]', '["a", 1e999]', '["a", 1e300]', f'["a", {"9" * 5000}]'),
    "[" * 120,
    "[" * 20_000,
]


def test_only_a_well_formed_announcement_is_parsed():
    assert [text for text in MALFORMED_ANNOUNCEMENTS if parse_announcement(text)] == []
    assert parse_announcement('["a", 60.5]') == ("a", 60.5)


@given(st.recursive(st.none() | st.floats() | st.integers() | st.text(), st.lists), st.text())
def test_parsing_an_announcement_never_raises(value, text):
    for announcement in filter(None, map(parse_announcement, (json.dumps(value), text))):
        assert announcement[1] >= 0


def test_guard_survives_malformed_announcements(graph):
    publisher = graph.probe.create_publisher(String, f"{EFFORTS}/_guards", 10)
    guard = graph.start_node("guard")
    graph.wait_until(publisher.get_subscription_count)
    for text in MALFORMED_ANNOUNCEMENTS:
        publisher.publish(String(data=text))
        graph.spin_for(0.05)
    assert guard.poll() is None, guard.output
    graph.probe.create_timer(0.02, lambda: publisher.publish(String(data='["a", 600]')))
    graph.wait_until(lambda: guard.poll() == 1)
    assert "another guard" in guard.output


def test_guard_drives_only_an_active_forward_controller(graph):
    """Like ros2_control's, the controller has transition events and no lifecycle services."""
    controller = LifecycleNode(
        "effort_controller",
        context=graph.probe.context,
        enable_rosout=False,
        enable_communication_interface=False,
    )
    graph.add_node(controller)
    controller.trigger_configure()
    states = ["inactive"]
    publisher = graph.probe.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def publish_reports():
        """Publishes one diagnostics report for each controller manager in the domain."""
        for state in states:
            values = [KeyValue(key="effort_controller.state", value=state)]
            name = "controller_manager: Controllers Activity"
            publisher.publish(DiagnosticArray(status=[DiagnosticStatus(name=name, values=values)]))

    graph.probe.create_timer(0.5, publish_reports)
    simulator_settings = ("mode:=hardware", "emulate_robot:=true", "faults:=hanging=0.3")
    graph.start_node("simulator", *simulator_settings)
    graph.start_node("controller", "mode:=hardware")
    guard = graph.start_node("guard", "timeout:=3")
    graph.wait_until(
        lambda: "/effort_controller is inactive" in graph.call_service("guard/arm").message
    )

    states.append("active")  # Another robot's controller has the same name.
    graph.spin_for(2.5)
    assert not graph.call_service("guard/arm").success
    states.remove("inactive")
    graph.arm_guard()

    states[:] = ["inactive"]
    graph.spin_for(1)
    assert "stopped" not in guard.output
    controller.trigger_activate()
    controller.trigger_deactivate()
    graph.wait_until(lambda: "stopped: /effort_controller is inactive" in guard.output)
    controller.trigger_activate()
    graph.arm_guard()


@pytest.mark.parametrize("variable", [FAST_DDS_2_PROFILE_VARIABLE, FAST_DDS_3_PROFILE_VARIABLE])
def test_user_profile_applies_only_if_fast_dds_reads_its_variable(graph, variable):
    Path("user.xml").write_text('<profiles xmlns="http://www.eprosima.com"/>')
    announcements = graph.collect_messages(String, f"{EFFORTS}/_guards")
    command = (sys.executable, "-m", "mbmrl_ros.ros", "guard")
    guard = graph.start_process("env", f"{variable}=user.xml", *command)
    graph.wait_until(lambda: announcements or guard.poll() is not None)
    is_fast_dds_2 = "/libfastrtps" in Path("/proc/self/maps").read_text()
    if variable == FAST_DDS_3_PROFILE_VARIABLE and is_fast_dds_2:
        assert announcements, guard.output
    else:
        assert "uses shared memory" in guard.output
        assert variable in guard.output
