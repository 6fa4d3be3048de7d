"""`viewer:=web` with real nodes. Lockstep keeps the robot's behaviour independent of the load."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from PIL import Image
from rcl_interfaces.srv import SetParameters
from std_msgs.msg import String
from support.ros_harness import parse_status_values
from support.web_clients import CHROMIUM, ProtocolClient, open_page

from mbmrl_ros.ros.components.viewer_input import NEWEST_ONLY_QOS
from mbmrl_ros.ros.components.visualization_publisher import PlanSchedule
from mbmrl_ros.ros.launch_plan import plan_launch
from mbmrl_ros.ros.messages import LATCHED_QOS
from mbmrl_ros.utils.errors import SettingError

JOINT = "FR_calf_joint"
FORWARD = "forward (m/s)"


def wait_for_url(graph, process):
    return graph.wait_until(lambda: re.search(r"open (http\S+) .* ssh -L", process.output))[1]


def start_go2(graph):
    """Returns the run, its page's URL, and a function that waits for a simulator's metric."""
    metrics = graph.collect_messages(DiagnosticArray, "lab/simulator/metrics", NEWEST_ONLY_QOS)
    arguments = ("config:=go2", "mode:=lockstep", "iterations:=0", "bag:=none", "namespace:=lab")
    run = graph.start_mbmrl("run", "sim", "viewer:=web", *arguments)

    def wait_for_metric(key, expected):
        metrics.clear()
        graph.wait_until(lambda: metrics and parse_status_values(metrics[-1])[key] == expected)

    return run, wait_for_url(graph, run), wait_for_metric


def list_node_names(overrides):
    return [spec.name for spec in plan_launch("sim", {"bag": "none", **overrides})[1]]


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [("web", ["web_viewer"]), ("true", ["viewer"]), ("yes", ["viewer"]), ("false", [])],
)
def test_viewer_setting_selects_the_node(monkeypatch, text, expected_names):
    monkeypatch.setenv("DISPLAY", ":0")
    Path("a.yaml").write_text(f"/**:\n  ros__parameters: {{viewer: {text}}}\n")
    for overrides in ({"viewer": text}, {"params_file": "a.yaml"}):
        assert list_node_names(overrides) == ["simulator", "controller", *expected_names]


def test_only_the_window_needs_a_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert "web_viewer" in list_node_names({"viewer": "web"})
    with pytest.raises(SettingError, match="needs a display; viewer:=web"):
        list_node_names({"viewer": "true"})
    with pytest.raises(SettingError, match="viewer must be true or false or web, not 'browser'"):
        list_node_names({"viewer": "browser"})


@pytest.mark.parametrize(
    ("state_age_ms", "expected_interval"), [(5, 4), (7, 200), (15, 200), (1e9, 4)]
)
def test_plan_is_published_when_the_period_has_time_left(state_age_ms, expected_interval):
    schedule = PlanSchedule(period=10_000_000)
    schedule.record_message(0, duration=3_000_000)
    due_steps = (step for step in range(1000) if schedule.is_due(step, 1e6 * state_age_ms))
    assert next(due_steps) == expected_interval


@pytest.mark.slow
def test_client_drives_sets_k_and_injects_faults(graph):
    run, url, wait_for_metric = start_go2(graph)
    info = graph.collect_messages(String, "lab/controller/info", LATCHED_QOS)
    with ProtocolClient(url) as client:
        graph.wait_until(lambda: client.find_elements(name="/world/plan", visible=True))
        graph.wait_until(lambda: client.find_elements(label="Drive", visible=True))
        assert graph.set_parameter("lab/simulator", "faults", f"payload=1,{JOINT}=0.9").successful
        graph.wait_until(lambda: client.get_value(JOINT) == "other")

        client.set_value(FORWARD, 0.5)
        wait_for_metric("cmd_vel/forward", "0.5")
        assert graph.probe.count_publishers("/lab/cmd_vel") == 0
        client.set_value(JOINT, "dead")
        wait_for_metric("faults", f"payload=1,{JOINT}=0")
        graph.wait_until(lambda: f"{JOINT}: dead" in client.status_html)
        graph.wait_until(lambda: client.find_elements(text=JOINT))
        client.set_value(JOINT, "locked")
        client.set_value("RL_hip_joint", "weak")
        wait_for_metric("faults", f"payload=1,{JOINT}.lock=1,RL_hip_joint=0.3")
        client.set_value(JOINT, "healthy")
        wait_for_metric("faults", "payload=1,RL_hip_joint=0.3")
        client.set_value("Repair all joints", True)
        wait_for_metric("faults", "payload=1")

        for label, value, expected_k in (("k", 0.25, 0.25), ("automatic k", True, "auto")):
            client.set_value(label, value)
            graph.wait_until(
                lambda k=expected_k: info and json.loads(info[-1].data)["settings"]["k"] == k
            )
            graph.wait_until(lambda k=expected_k: client.get_value("automatic k") == (k == "auto"))

        assert graph.set_parameter("lab/simulator", "faults", "stairs=0.05").successful
        graph.wait_until(lambda: client.find_elements(type="BoxMessage"))
        client.set_value("Reset the episode", True)
        wait_for_metric("episode", "1")
        graph.wait_until(lambda: client.get_value(FORWARD) == 0)

        with ProtocolClient(url) as driver:
            graph.wait_until(lambda: driver.find_elements(label=FORWARD))
            driver.set_value(FORWARD, 0.3)
            wait_for_metric("cmd_vel/forward", "0.3")
        graph.wait_until(lambda: client.get_value(FORWARD) == 0)
        wait_for_metric("cmd_vel/forward", "0.0")
        run.terminate()
        assert run.wait_for_exit() == 0, run.output
    assert "Traceback" not in run.output


@pytest.mark.slow
def test_viewer_of_a_robot_has_no_controls_publishers_or_clients(graph):
    viewer = graph.start_node("web_viewer", "config:=go2", "mode:=hardware")
    with ProtocolClient(wait_for_url(graph, viewer)) as client:
        graph.wait_until(lambda: "waiting for joint_states" in client.status_html)
        graph.wait_until(lambda: graph.probe.count_subscribers("/controller/plan"))
        assert not client.find_elements(disabled=False)
    graph.wait_until(lambda: not graph.probe.count_subscribers("/controller/plan"))
    graph.wait_until(lambda: "web_viewer" in graph.probe.get_node_names())
    published = graph.probe.get_publisher_names_and_types_by_node("web_viewer", "/")
    assert {topic for topic, _ in published} <= {"/rosout", "/parameter_events"}
    assert graph.probe.get_client_names_and_types_by_node("web_viewer", "/") == []


@pytest.mark.slow
def test_viewer_started_as_a_simulation_does_not_set_a_robots_k(graph):
    requests = []

    def record_request(request, response):
        requests.append(request)
        return response

    graph.probe.create_service(SetParameters, "controller/set_parameters", record_request)
    publisher = graph.probe.create_publisher(String, "controller/info", LATCHED_QOS)
    settings = {"mode": "hardware", "link": "manual", "k": 0.5}
    publisher.publish(String(data=json.dumps({"settings": settings})))
    with ProtocolClient(wait_for_url(graph, graph.start_node("web_viewer"))) as client:
        graph.wait_until(lambda: client.get_value("k") == 0.5 and client.status_html)
        client.set_value("k", 1)
        graph.wait_until(lambda: "must have one controller, a simulation" in client.status_html)
        graph.wait_until(lambda: client.get_value("k") == 0.5)
    assert requests == []


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
def test_browser_drives_the_robot_and_shows_the_broken_joint(graph):
    _, url, wait_for_metric = start_go2(graph)
    with open_page(url, width=800) as page:
        page.get_by_role("status").get_by_text("no fault found").wait_for()
        page.get_by_role("button", name="Stop").wait_for()
        forward = page.get_by_role("textbox").first
        forward.fill("0.5")
        wait_for_metric("cmd_vel/forward", "0.5")
        page.get_by_role("combobox", name=JOINT).click()
        page.get_by_role("option", name="dead").click()
        page.get_by_role("status").get_by_text(f"{JOINT}: dead").wait_for()

        def has_red_pixels():
            canvas = page.screenshot(clip={"x": 0, "y": 150, "width": 400, "height": 350})
            red, green, blue = np.array(Image.open(io.BytesIO(canvas)).convert("RGB"), int).T
            return np.count_nonzero((red > green + 80) & (abs(green - blue) < 20)) > 10

        page.evaluate("window.isDrawing = true")
        graph.wait_until(has_red_pixels)
    wait_for_metric("cmd_vel/forward", "0.0")
