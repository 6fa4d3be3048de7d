import base64
import json
import re
from pathlib import Path

import numpy as np
import pytest
from support.bag_files import TYPES, read_bag, write_bag

from mbmrl_ros.analysis.series import select_extremes
from mbmrl_ros.config import Settings
from mbmrl_ros.visualization.figure import FigureConfig

METRICS_TYPE = "diagnostic_msgs/msg/DiagnosticArray"


@pytest.fixture(scope="module")
def messages(recorded):
    return [(topic.removeprefix("/lab/one"), *rest) for topic, *rest in read_bag(recorded[0])]


def override_metrics(messages, topic, steps, **values):
    """Returns `messages` with the metrics `values` set in the slice `steps` of `topic`."""
    result = list(messages)
    for index in [i for i, message in enumerate(messages) if message[0] == topic][steps]:
        *metadata, payload = messages[index]
        message = TYPES.deserialize_cdr(payload, METRICS_TYPE)
        for pair in message.status[0].values:
            pair.value = values.get(pair.key, pair.value)
        result[index] = (*metadata, bytes(TYPES.serialize_cdr(message, METRICS_TYPE)))
    return result


def read_report_figure():
    """Returns the traces and the layout of the report's first figure."""
    body = Path("report.html").read_text("utf-8").partition("<body>")[2]
    decode = json.JSONDecoder().raw_decode
    text = body.partition("Plotly.newPlot(")[2]
    traces, end = decode(text, text.index("["))
    return traces, decode(text, text.index("{", end))[0]


def test_runs_are_overlaid_on_one_time_axis_and_named_in_every_table(mbmrl, messages):
    default_horizon = b'"horizon": %d' % Settings.horizon
    modified = [(*m[:3], m[3].replace(default_horizon, b'"horizon": 20')) for m in messages]
    stdout = mbmrl("analyze", write_bag("one", messages), write_bag("two", modified))
    traces, layout = read_report_figure()
    speeds = [trace for trace in traces if trace.get("yaxis") == "y2"]
    assert [trace["name"] for trace in speeds] == ["one", "two"]
    assert np.nanmax(np.frombuffer(base64.b64decode(speeds[0]["y"]["bdata"]), "f4")) > 5
    *upper_axes, bottom_axis = (
        layout[f"xaxis{row}"] for row in ["", *range(2, len(layout["annotations"]) + 1)]
    )
    assert {axis["matches"] for axis in upper_axes} == {bottom_axis["anchor"].replace("y", "x")}
    assert all(axis["showticklabels"] for axis in [*upper_axes, bottom_axis])
    for table in stdout.split("\n\n")[:-1]:
        assert re.search(r"^one +config=default  ", table, re.MULTILINE)
        assert re.search(r"^two +config=default horizon=20 ", table, re.MULTILINE)
    assert not re.search(
        r"<(script|link|img)[^>]* (src|href)=.http", Path("report.html").read_text()
    )


def test_joints_have_their_own_colours_and_runs_their_own_line_styles(mbmrl, messages, robot):
    mbmrl("analyze", write_bag("one", messages), write_bag("two", messages[:-30]))
    traces, layout = read_report_figure()
    titles = [annotation["text"] for annotation in layout["annotations"]]
    (row,) = [row for row, title in enumerate(titles, 1) if "<b>Commanded torque</b>" in title]
    legend = {t["name"]: t["line"] for t in traces if t.get("legend") == "legend3"}
    assert len({legend[joint]["color"] for joint in robot.joints}) == len(robot.joints)
    assert legend["one"]["dash"] != legend["two"]["dash"]
    torques = [trace for trace in traces if trace["yaxis"] == f"y{row}"]
    assert len(torques) == 2 * len(robot.joints)
    for trace in torques:
        run, joint = trace["meta"]
        assert trace["line"]["color"] == legend[joint]["color"]
        assert trace["line"]["dash"] == legend[run]["dash"]


@pytest.mark.parametrize("max_states", [50_000, 300])
def test_foot_contacts_are_plotted_with_a_gap_between_episodes(
    mbmrl, messages, monkeypatch, max_states
):
    monkeypatch.setattr("mbmrl_ros.visualization.contact_plot.MAX_EVALUATED_STATES", max_states)
    monkeypatch.setattr("mbmrl_ros.visualization.contact_plot.MAX_SAMPLED_BINS", 20)
    mbmrl("analyze", write_bag("bag", messages))
    traces, layout = read_report_figure()
    (trace,) = [trace for trace in traces if trace["type"] == "heatmap"]
    assert layout[trace["yaxis"].replace("y", "yaxis")]["ticktext"] == ["bfoot", "ffoot"]
    fractions = np.frombuffer(base64.b64decode(trace["z"]["bdata"]), "f4").reshape(2, -1)
    times = trace["x0"] + trace["dx"] * np.arange(fractions.shape[1])
    assert times[-1] == pytest.approx(7, abs=0.4)
    assert np.isnan(fractions[:, abs(times - 3.5) < 0.3]).all()
    assert 0.03 < np.nanmean(fractions) < 0.5


def test_single_step_events_are_counted_and_preserved_by_downsampling(mbmrl, messages, monkeypatch):
    config = FigureConfig(total_point_count=40, min_point_count=40)
    monkeypatch.setattr("mbmrl_ros.visualization.figure.CONFIG", config)
    alarm = {"diagnosis": "ffoot: locked", "latency_ms": "5000"}
    messages = override_metrics(messages, "/controller/metrics", slice(50, 51), **alarm)
    messages = override_metrics(messages, "/simulator/metrics", slice(69, 300), missed="1")
    (run,) = mbmrl("analyze", write_bag("bag", messages), "--json")["runs"]
    assert (run["false_alarms"], run["missed_deadlines"]) == ([{"time": 0.5, "joint": "ffoot"}], 1)
    traces, _ = read_report_figure()
    marker_times = {
        trace["name"]: trace["x"] for trace in traces if trace.get("legend") == "legend2"
    }
    assert (marker_times["false alarm"], marker_times["missed deadline"]) == ([0.5], [0.7])
    lines = [
        np.frombuffer(base64.b64decode(t["y"]["bdata"]), "f4")
        for t in traces
        if "line" in t and "meta" in t
    ]
    assert max(map(len, lines)) < 50
    assert any(5000 in line for line in lines)


def test_a_missed_deadline_in_an_episodes_first_step_is_counted(mbmrl, messages):
    messages = override_metrics(messages, "/simulator/metrics", slice(9, 300), missed="4")
    messages = override_metrics(messages, "/simulator/metrics", slice(300, None), missed="1")
    assert (
        mbmrl("analyze", write_bag("bag", messages), "--json")["runs"][0]["missed_deadlines"] == 5
    )


def test_the_samples_are_plotted(mbmrl, messages):
    reduced_samples = override_metrics(messages, "/controller/metrics", slice(20, 30), samples="16")
    mbmrl("analyze", write_bag("bag", reduced_samples))
    traces, layout = read_report_figure()
    assert layout["annotations"][-1]["text"].startswith("<b>Samples")
    samples = np.frombuffer(base64.b64decode(traces[-1]["y"]["bdata"]), "f4")
    assert samples[19:31].tolist() == [Settings.samples, *10 * [16], Settings.samples]


def test_falls_are_marked_at_their_times(mbmrl, messages):
    robot_messages = [m for m in messages if "simulator" not in m[0]]
    low_pitch_limit = [
        (*m[:3], m[3].replace(b'"pitch": 1.0', b'"pitch":1e-4')) for m in robot_messages
    ]
    (run,) = mbmrl("analyze", write_bag("bag", low_pitch_limit), "--json")["runs"]
    assert (run["falls"], run["fall_times"], run["false_alarms"]) == (2, [0, 4], None)
    assert [trace["x"] for trace in read_report_figure()[0] if trace["name"] == "fall"] == [[0, 4]]


def test_text_from_a_bag_is_escaped_in_tables_and_plots(mbmrl, messages):
    markup_messages = override_metrics(
        messages, "/simulator/metrics", slice(9, 20), faults="</script><u>"
    )
    mbmrl("analyze", write_bag("<u>%{x}", markup_messages))
    assert "<u>" not in Path("report.html").read_text("utf-8").partition("<body>")[2]
    figure = json.dumps(read_report_figure())
    assert "<u>" not in figure
    assert "&lt;/script&gt;&lt;u&gt;" in figure


@pytest.mark.parametrize("length", [0, 1, 100, 101, 1009])
def test_downsampling_keeps_the_endpoints_and_the_extremes(length):
    values = np.random.default_rng(0).standard_normal(length)
    rows = select_extremes(values, 100)
    assert len(rows) <= 102
    assert set(rows) >= ({0, length - 1, values.argmin(), values.argmax()} if length else set())
