"""Files from earlier releases load completely, and reproduce those releases' results."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.simulation import load_kinematics

from mbmrl_ros.config import Settings
from mbmrl_ros.models.actor_critic import ContextFeatures
from mbmrl_ros.models.compatibility import find_mismatch
from mbmrl_ros.models.context import Context
from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.planning.planner import Model, Planner
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.tasks import load_task
from mbmrl_ros.utils.arrays import as_float32

RELEASE_0_1_0 = Path(__file__).parents[1] / "data/release_0_1_0"
RELEASE_0_2_0 = Path(__file__).parents[1] / "data/release_0_2_0"
PLANNER_SETTINGS = {
    "iterations": 1,
    "horizon": 10,
    "samples": 64,
    "elites": 1,
    "spread": 0.5,
    "correlation": 0.7,
}
SHORT_ARGUMENTS = (
    f"checkpoint:={RELEASE_0_1_0}/checkpoint.npz",
    "steps:=20",
    "fault_step:=10",
    "--json",
)


def assert_contains(actual, expected, tolerance=1e-9):
    """Asserts recursively that `actual` approximates `expected`. It may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, tolerance)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair, tolerance)
    else:
        assert actual == pytest.approx(expected, abs=tolerance)


def read_expected_output(name, release=RELEASE_0_1_0):
    return json.loads((release / f"printed/{name}.json").read_text())


def recompute_outputs(checkpoint, row):
    dynamics = checkpoint.dynamics
    kinematics = load_kinematics("half_cheetah")
    task = load_task("run", kinematics.robot, kinematics)
    memory = as_float32([[0]])
    vector = dynamics.context_space.to_vector(Context(row["strength"], 0, 0, 0))
    state = kinematics.to_centred(np.array(row["state"]))
    context = dynamics.context_space.split(vector[None])
    motion = dynamics.compute_motion(state)
    context_features = ContextFeatures.from_context(context)
    next_state = dynamics.step(checkpoint.meta, motion, as_float32([row["action"]]), context)
    inputs = context_features.compute_inputs(task, motion, memory)
    actor_critic = checkpoint.get_actor_critic()
    planner = Planner(task, checkpoint, Settings(precision="float32", **PLANNER_SETTINGS))
    return {
        "predicted": np.hstack(next_state[:2])[0, 1:],
        "policy": actor_critic.compute_action(inputs, context_features)[0],
        "value": actor_critic.compute_value(inputs),
        "planned": planner.plan(Model(checkpoint.meta, vector), state, memory)[0],
    }


def test_0_1_0_checkpoint_reproduces_predictions_and_actions(robot):
    checkpoint = load_checkpoint(f"{RELEASE_0_1_0}/checkpoint.npz", robot)
    for row, action in zip(
        read_expected_output("predictions"),
        read_expected_output("single_elite_actions"),
        strict=True,
    ):
        row["planned"] = action
        for name, values in recompute_outputs(checkpoint, row).items():
            np.testing.assert_allclose(values, row[name], atol=1e-3, err_msg=name)


def test_0_1_0_checkpoint_reproduces_rewards_before_the_fault(mbmrl):
    result = mbmrl("eval", *SHORT_ARGUMENTS, "precision:=float32", "iterations:=0", "adapter:=none")
    assert_contains(result["before"], read_expected_output("checkpoint")["before"], 0.01)
    assert "warning" not in mbmrl.warnings


@pytest.mark.slow
def test_0_1_0_checkpoint_can_be_fine_tuned(mbmrl, robot):
    training_arguments = (
        "rounds:=1",
        "round_episodes:=1",
        "fit_updates:=2",
        "guide_updates:=1",
        "meta_updates:=1",
    )
    mbmrl("train", SHORT_ARGUMENTS[0], *training_arguments, "planned_episodes:=0")
    assert len(load_checkpoint("runs/model.npz", robot).meta.second.matrix) == 8


def test_0_1_0_robot_file_loads_the_same_robot():
    robot = load_robot(f"{RELEASE_0_1_0}/robot.yaml")
    assert (robot.fall["height"], robot.senses, robot.pd) == (0.7, "odometry", {})
    np.testing.assert_allclose(Plant(robot).state, np.eye(18)[1] * 1.25, atol=0.02)


def test_0_1_0_bag_reproduces_statistics_and_falls(mbmrl):
    result = mbmrl("analyze", RELEASE_0_1_0 / "bag", "--json")
    assert_contains(result, read_expected_output("bag"))
    assert (result["runs"][0]["falls"], mbmrl.warnings) == (0, "")


@pytest.fixture
def run_sweep(mbmrl):
    """Runs `mbmrl sweep` on a copy of the 0.1.0 sweep, and checks that the copy is unmodified."""
    shutil.copytree(RELEASE_0_1_0 / "sweep", "sweep")
    yield lambda *arguments, **options: mbmrl("sweep", *arguments, "--out", "sweep", **options)
    for file in (RELEASE_0_1_0 / "sweep").iterdir():
        assert Path("sweep", file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize("arguments", [(*SHORT_ARGUMENTS, "episodes:=2", "k:=0,1"), ("--json",)])
def test_0_1_0_sweep_reproduces_statistics_and_names_its_release(mbmrl, run_sweep, arguments):
    results = run_sweep(*arguments)
    assert_contains(results, read_expected_output("sweep"))
    assert [cell["falls"] for cell in results] == [None, None]
    assert "results of release 0.1.0" in mbmrl.warnings


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["episodes:=3"], "whose controller differs"),
        (["k:=0,0.5"], "whose controller differs"),
        (["adapter:=none"], "whose controller differs"),
        (["joint:=ffoot"], "whose controller differs"),
        (["fault:=dead,weak"], "whose controller differs"),
        (["horizon:=5"], "horizon = 10, not 5"),
        (["config:=go2"], "choose another --out"),
    ],
)
def test_0_1_0_sweep_is_read_only(run_sweep, arguments, expected_error):
    assert expected_error in run_sweep(*arguments, fails=True)


def test_0_2_0_checkpoint_reproduces_rewards(mbmrl):
    path = RELEASE_0_2_0 / "checkpoint.npz"
    options = ("precision:=float32", "iterations:=0", "adapter:=none")
    result = mbmrl("eval", f"checkpoint:={path}", *SHORT_ARGUMENTS[1:], *options)
    assert_contains(
        result["episodes"], read_expected_output("checkpoint", RELEASE_0_2_0)["episodes"], 0.01
    )
    assert "warning" not in mbmrl.warnings


def test_0_2_0_bag_reproduces_statistics(mbmrl):
    result = mbmrl("analyze", RELEASE_0_2_0 / "bag", "--json")
    assert_contains(result, read_expected_output("bag", RELEASE_0_2_0))
    assert mbmrl.warnings == ""


def test_0_2_0_sweep_reproduces_statistics(mbmrl):
    shutil.copytree(RELEASE_0_2_0 / "sweep", "sweep")
    results = mbmrl("sweep", *SHORT_ARGUMENTS[1:], "episodes:=2", "k:=0,1", "--out", "sweep")
    assert_contains(results, read_expected_output("sweep", RELEASE_0_2_0))
    assert {(cell["joint"], cell["fault"], cell["up_fraction"]) for cell in results} == {
        ("bshin", "dead", 1)
    }
    assert re.search(r"energy \(J\) +unknown +unknown", Path("sweep/table.txt").read_text())


def test_0_2_0_robot_file_loads_the_same_robot():
    robot = load_robot(f"{RELEASE_0_2_0}/robot.yaml")
    assert (robot.senses, robot.dt, robot.fall["trunk"]) == ("imu", 0.02, 1)
    np.testing.assert_allclose(robot.drive.kp, 25)
    np.testing.assert_allclose(robot.make_rest_state()[robot.layout.angles], 4 * [0, 0.9, -1.8])
    assert load_checkpoint("go2", robot).has_actor_critic


@pytest.mark.parametrize("is_checkpoint_released", [True, False])
def test_go2_of_release_0_2_0_is_compatible_with_todays(go2, is_checkpoint_released):
    follow = {key: value for key, value in go2.follow.items() if not key.endswith("_cost")}
    released = replace(go2, follow=follow | {"height": 0.3}, plant={}, variation={})
    robots = (released, go2) if is_checkpoint_released else (go2, released)
    assert find_mismatch(*robots, "follow") == ""
    edited = replace(go2, follow=go2.follow | {"height": 0.32})
    assert "follow.height" in find_mismatch(robots[0], edited, "follow")
