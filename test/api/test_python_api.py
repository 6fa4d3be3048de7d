"""The interface that docs/python.md describes."""

import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from support.training import TINY_ARGUMENTS, TINY_SETTINGS

import mbmrl_ros
from mbmrl_ros import Controller, MbmrlError
from mbmrl_ros.config import load_settings
from mbmrl_ros.evaluation.protocol import evaluate_episodes
from mbmrl_ros.robot.mjcf import resolve_mjcf_path

PYTHON_DOCS = (Path(__file__).parents[2] / "docs/python.md").read_text("utf-8")
ENVIRONMENT_ID = "mbmrl/DisabledJoint-v0"


def run_python(code):
    process = subprocess.run(
        [sys.executable, "-W", "error", "-c", code], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_episode(
    controller, environment, step_count, seed=0, transform=lambda observation: observation
):
    observation, _ = environment.reset(seed=seed)
    total = 0
    for _ in range(step_count):
        action = controller.act(transform(observation))
        assert action in environment.action_space
        observation, reward, terminated, *_ = environment.step(action)
        assert not terminated
        total += reward
    return total


@pytest.mark.slow
def test_documented_example_runs_unmodified():
    total, diagnosis = run_python(
        re.search("```python\n(.*?)```", PYTHON_DOCS, re.DOTALL)[1]
    ).split(" ", 1)
    assert int(total) > 8800
    assert diagnosis.startswith("bshin: dead")


@pytest.mark.slow
def test_import_registers_environments_without_loading_torch_or_rclpy():
    output = run_python(
        "import sys, mbmrl_ros, mbmrl_ros.cli\n"
        "print({'mujoco', 'numba'} & sys.modules.keys())\n"
        "import gymnasium\n"
        f"mbmrl_ros.Controller().act(gymnasium.make('{ENVIRONMENT_ID}').reset()[0])\n"
        "print({'torch', 'rclpy'} & sys.modules.keys())"
    )
    assert output.split() == ["set()", "set()"]


def test_every_export_resolves_and_is_documented():
    for name in mbmrl_ros.__all__:
        assert getattr(mbmrl_ros, name) is not None
        assert re.search(rf"[`.]{name}\b", PYTHON_DOCS), name
    assert not hasattr(mbmrl_ros, "Controler")


@pytest.mark.parametrize("config", ["default", "paper", "walker2d", "ant", "go2", "g1"])
@pytest.mark.slow
def test_rewards_match_eval_without_explicit_resets(config):
    settings = {"config": config, "steps": 60, "fault_step": 20, "episodes": 2, "noise": 1}
    controller = Controller(**settings)
    environment = gymnasium.make(ENVIRONMENT_ID, **settings)
    totals = [run_episode(controller, environment, 60, seed) for seed in range(2)]
    assert totals == pytest.approx(
        [episode.total for episode in evaluate_episodes(load_settings(settings))]
    )


def test_fault_is_diagnosed_until_reset():
    controller = Controller()
    run_episode(controller, gymnasium.make(ENVIRONMENT_ID, faults={"fthigh": 0}), 100)
    assert controller.faults == {"fthigh": "dead"}
    assert controller.metrics["effectiveness/fthigh"] < 0.2
    controller.reset()
    assert (controller.diagnosis, controller.faults) == ("", {})


def test_encoder_offset_at_rest_is_not_an_episode_reset():
    Path("jump.yaml").write_text("0: {FR_calf_joint: 0}\n60: {RL_calf_joint.offset: 0.25}")
    controller = Controller(config="go2")
    effectiveness_history = []

    def record_effectiveness(observation):
        effectiveness_history.append(controller.metrics["effectiveness/FR_calf_joint"])
        return observation

    environment = gymnasium.make(ENVIRONMENT_ID, config="go2", cmd_vel=0, scenario="jump.yaml")
    run_episode(controller, environment, 70, transform=record_effectiveness)
    assert 1 not in effectiveness_history[55:]


@pytest.mark.slow
def test_go2_ignores_unmeasured_observation_entries():
    def corrupt_unmeasured(observation):
        observation = observation.copy()
        observation[np.r_[0, 17:20, 35:38]] = 7  # Height, linear velocity and centre of mass.
        return observation

    environment = gymnasium.make(ENVIRONMENT_ID, config="go2")
    expected_reward = run_episode(Controller(config="go2"), environment, 20)
    assert run_episode(
        Controller(config="go2"), environment, 20, transform=corrupt_unmeasured
    ) == pytest.approx(expected_reward)


def test_cmd_vel_property_overrides_observed_command():
    controller = Controller(config="go2", cmd_vel=np.array([-0.4, 0, 0]))
    environment = gymnasium.make(ENVIRONMENT_ID, config="go2", cmd_vel=[0.8], fault_step=-1)
    speeds = []
    for cmd_vel in (controller.cmd_vel, 0.3, None):
        controller.cmd_vel = cmd_vel
        run_episode(controller, environment, 60)
        speeds.append(environment.unwrapped.simulator.travel[0])
    assert speeds == pytest.approx([-0.4, 0.3, 0.8], abs=0.15)


@pytest.mark.parametrize("transform", [list, np.float32, torch.tensor])
def test_act_accepts_any_flat_array_type(transform):
    assert run_episode(Controller(), gymnasium.make(ENVIRONMENT_ID), 60, transform=transform) > 30


@pytest.mark.parametrize(
    ("corrupt", "expected_error"),
    [
        (lambda observation: observation[:-1], r"shape \(19,\).* 20 numbers .* 17 or 18"),
        (lambda observation: observation[None], r"shape \(1, 20\)"),
        (lambda observation: None, r"shape \(\)"),
        (lambda observation: (observation, {}), "first result"),
        (lambda observation: "state", "array of numbers"),
        (lambda observation: np.where(np.arange(20) == 4, np.nan, observation), "entry 4 .* nan"),
    ],
)
@pytest.mark.slow
def test_invalid_observation_raises_and_controller_recovers(corrupt, expected_error):
    controller = Controller()
    environment = gymnasium.make(ENVIRONMENT_ID)
    observation, _ = environment.reset(seed=0)
    for _ in range(20):
        observation, *_ = environment.step(controller.act(observation))
    with pytest.raises(MbmrlError, match=expected_error):
        controller.act(corrupt(observation))
    for _ in range(40):
        observation, reward, *_ = environment.step(controller.act(observation))
    assert (controller.diagnosis, controller.metrics["fallbacks"]) == ("", 0)
    assert reward > 1


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ({"horizen": 3}, "the nearest is 'horizon'"),
        ({"k": 2}, "k must be"),
        ({"cmd_vel": 1}, "task run takes no cmd_vel"),
        ({"config": "go2", "cmd_vel": [1, float("nan")]}, "cmd_vel must be"),
        ({"config": "go2", "cmd_vel": (1, 0, 0, 0)}, "forward,left,turn"),
    ],
)
def test_invalid_setting_raises_with_its_name(settings, expected_error):
    with pytest.raises(MbmrlError, match=expected_error):
        Controller(**settings)


def test_physics_mismatch_warns_in_simulation_and_raises_on_hardware():
    model = resolve_mjcf_path("gymnasium:half_cheetah.xml").read_text()
    Path("heavy.xml").write_text(model.replace('settotalmass="14"', 'settotalmass="20"'))
    Path("heavy.yaml").write_text("like: half_cheetah\nmjcf: heavy.xml")
    with pytest.warns(UserWarning, match="trained on other masses"):
        Controller(robot=Path("heavy.yaml"))
    with pytest.raises(MbmrlError, match="trust_checkpoint"):
        Controller(robot="heavy.yaml", mode="hardware")


@pytest.mark.parametrize("includes_positions", [False, True])
@pytest.mark.parametrize(
    ("config", "name", "options", "minimum_reward"),
    [
        ("default", "HalfCheetah-v5", {"frame_skip": 1}, 120),
        ("ant", "Ant-v5", {}, 300),
        ("ant", "Ant-v5", {"include_cfrc_ext_in_observation": False}, 300),
        ("walker2d", "Walker2d-v5", {"frame_skip": 5}, 140),
    ],
)
@pytest.mark.slow
def test_controller_runs_gymnasium_mujoco_environments(
    config, name, options, minimum_reward, includes_positions
):
    environment = gymnasium.make(
        name, exclude_current_positions_from_observation=not includes_positions, **options
    )
    controller = Controller(config=config)
    assert run_episode(controller, environment, 100) > minimum_reward
    assert "cannot tell" not in controller.diagnosis


@pytest.mark.parametrize(
    ("config", "name", "frame_skip"),
    [("default", "HalfCheetah-v5", 1), ("walker2d", "Walker2d-v5", 5)],
)
def test_wrong_step_duration_is_rejected(config, name, frame_skip):
    with pytest.raises(MbmrlError, match=f"frame_skip={frame_skip}"):
        run_episode(Controller(config=config), gymnasium.make(name), 100)


@pytest.mark.slow
def test_train_function_matches_train_command(mbmrl):
    curve = mbmrl_ros.train("output/model.npz", **TINY_SETTINGS)
    command_curve = mbmrl("train", *TINY_ARGUMENTS, "--json")["curve"]
    assert [point["model_error"] for point in curve] == [
        point["model_error"] for point in command_curve
    ]
    assert Path("output/model_curve.png").exists()
    assert Controller(checkpoint=Path("output/model.npz")).act(np.zeros(20)).shape == (6,)
    with pytest.raises(MbmrlError, match="exists already"):
        mbmrl_ros.train("output/model.npz", **TINY_SETTINGS)


def test_every_bag_field_is_documented(recorded):
    bag = mbmrl_ros.load_bag(recorded[0])
    assert [f.name for f in fields(bag) if f"`{f.name}`" not in PYTHON_DOCS] == []
