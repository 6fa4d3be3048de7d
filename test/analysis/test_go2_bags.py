"""Bags of a robot that follows cmd_vel, and has only an IMU and encoders."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from support.bag_files import analyze_bag, read_bag, write_bag
from support.ros_harness import Graph
from support.simulation import collect_transitions

from mbmrl_ros.analysis.loading import load_bag, read_runs
from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.tasks import load_task
from mbmrl_ros.training.bag_dataset import make_bag_dataset
from mbmrl_ros.visualization.renderer import move_to_floor

SCENARIO = """
0: {dampers: 8}
110: {push: 0.8}
300: {RL_thigh_joint.lock: 1}
500: {RL_thigh_joint.lock: 0}
"""
RUN_ARGUMENTS = (
    "config:=go2",
    "cmd_vel:=0.5,0,0.3",
    "steps:=650",
    "noise:=1",
    "delay:=1",
    "iterations:=0",
)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    directory = tmp_path_factory.mktemp("go2")
    (directory / "scenario.yaml").write_text(SCENARIO)
    with Graph(directory) as graph:
        run = graph.start_mbmrl(
            "run", "eval", "bag:=bag", "scenario:=scenario.yaml", *RUN_ARGUMENTS
        )
        assert run.wait_for_exit() == 0, run.output
    return directory / "bag"


@pytest.fixture(scope="module")
def go2():
    return load_checkpoint("go2", load_robot("go2"))


@pytest.mark.slow
@pytest.mark.ros
def test_analysis_matches_a_sweep_and_times_each_fault_change(mbmrl, bag):
    run = analyze_bag(mbmrl, bag)
    sweep_arguments = (f"scenario:={bag.parent}/scenario.yaml", "episodes:=1", "k:=auto", "--json")
    (in_process,) = mbmrl("sweep", *RUN_ARGUMENTS, *sweep_arguments)
    assert (run["episodes"], run["notes"]) == (in_process["episodes"], [])
    push, lock, unlock = run["events"]
    assert [event["time"] for event in run["events"]] == [2.2, 6, 10]
    assert (push["noticed_after"], push["diagnosis"]) == (None, "")
    assert 0 < push["recovered_after"] < 2
    assert in_process["recovered_after"]["mean"] == pytest.approx(push["recovered_after"])
    assert lock["diagnosis"] == "RL_thigh_joint: locked"
    assert lock["noticed_after"] < 0.5
    assert unlock["noticed_after"] < 2
    assert "speed error (m/s)" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("removed_topics", [("simulator",), ("simulator", "controller/odom")])
@pytest.mark.ros
def test_estimates_approximate_the_ground_truth_statistics(mbmrl, bag, removed_topics):
    kept_messages = [m for m in read_bag(bag) if not any(topic in m[0] for topic in removed_topics)]
    expected = analyze_bag(mbmrl, bag)
    run = analyze_bag(mbmrl, write_bag("robot", kept_messages))
    assert run["mean_speed"] == pytest.approx(expected["mean_speed"], abs=0.05)
    assert run["total"]["mean"] == pytest.approx(expected["total"]["mean"], rel=0.05)
    assert run["errors"]["speed_error"]["mean"] < 0.15
    assert "RL_thigh_joint" in [event["faults"] for event in run["events"]]


@pytest.mark.ros
def test_vectorised_and_sequential_state_assembly_agree(bag, monkeypatch):
    kept_messages = [
        m for index, m in enumerate(read_bag(bag)) if index % 17 or m[0].endswith("/info")
    ]
    lossy = write_bag("lossy", kept_messages)
    vectorised = load_bag(lossy)
    monkeypatch.setattr("mbmrl_ros.analysis.state_assembly._assemble_vectorised", lambda *_: None)
    np.testing.assert_array_equal(vectorised.states, load_bag(lossy).states)
    assert 500 < len(vectorised.states) < 650
    np.testing.assert_allclose(vectorised.cmd_vel[-1], [0.5, 0, 0.3])


@pytest.mark.ros
def test_a_bag_without_cmd_vel_gives_a_warning(mbmrl, bag):
    no_metrics_bag = write_bag(
        "no_metrics", [m for m in read_bag(bag)[:300] if "metrics" not in m[0]]
    )
    assert "cmd_vel" in analyze_bag(mbmrl, no_metrics_bag)["notes"][0]


@pytest.mark.ros
def test_the_video_shows_the_locked_limb_in_red(mbmrl, bag):
    mbmrl("render", bag, "--start", 5.9, "--duration", 0.2, "--out", "a.gif")
    with Image.open("a.gif") as video:
        frames = [np.array(frame.convert("RGB"))[100:] for frame in ImageSequence.Iterator(video)]
    red_counts = [((frame[..., 0] > 180) & (frame[..., 1] < 100)).sum() for frame in frames]
    assert (red_counts[0], red_counts[-1] > 30) == (0, True)


def test_a_fallen_robot_is_drawn_on_the_floor(go2):
    state = go2.robot.make_rest_state()
    state[2:7] = 0.4, 0, 1, 0, 0  # On its back, in the air.
    assert move_to_floor(Kinematics(go2.robot), state)[2] == pytest.approx(0.057)


@pytest.mark.ros
def test_the_dataset_matches_the_simulated_transitions(bag, go2):
    dataset = make_bag_dataset(read_runs([bag], {}), load_task("follow", go2.robot), go2, True)
    settings = dict(argument.split(":=") for argument in RUN_ARGUMENTS)
    expected = collect_transitions(650, scenario=f"{bag.parent}/scenario.yaml", **settings)
    valid_rows = np.flatnonzero(dataset.age)
    assert (len(valid_rows) > 600, 111 in valid_rows) == (True, False)
    _, action, next_states = zip(*(expected[row - 2] for row in valid_rows), strict=True)
    np.testing.assert_allclose(dataset.action[valid_rows], np.concatenate(action), atol=1e-5)
    velocity_errors = dataset.velocities[valid_rows] - np.concatenate(
        [state.velocities for state in next_states]
    )
    assert abs(velocity_errors[:, :4]).mean() < 0.05
    assert go2.dynamics.context_space.split(dataset.context).lock.sum(0).tolist() == [
        *7 * [0],
        200,
        *4 * [0],
    ]


@pytest.mark.slow
@pytest.mark.ros
def test_fine_tuning_reduces_the_error_and_changes_only_the_dynamics_network(mbmrl, bag, go2):
    mbmrl("train", "config:=go2", "--bags", bag, "rounds:=2", "fit_updates:=100")
    tuned = load_checkpoint("runs/model.npz", go2.robot)
    for name, weights in go2.networks.items():
        assert all(map(np.array_equal, weights, tuned.networks[name])) == (name != "meta")

    def compute_mean_errors(faults, **unmodelled):
        steps = collect_transitions(
            100, {0: faults | unmodelled}, config="go2", cmd_vel="0.6", seed=5
        )
        context = go2.dynamics.context_space.encode_faults(faults)[None]
        size = go2.dynamics.size
        batches = [
            go2.dynamics.make_batch(step, go2.dynamics.context_space.split(context))
            for step in steps
        ]
        return [
            np.mean([abs(batch.compute_errors(model.meta)[:, :size]) for batch in batches])
            for model in (go2, tuned)
        ]

    for faults in ({}, {"FR_calf_joint": 0}):
        error_before, error_after = compute_mean_errors(faults, dampers=8)
        assert error_after < error_before


@pytest.mark.ros
def test_training_without_a_checkpoint_is_rejected(mbmrl, bag):
    error = mbmrl("train", "config:=go2", "checkpoint:=none", "--bags", bag, fails=True)
    assert "needs a checkpoint's estimator" in error
