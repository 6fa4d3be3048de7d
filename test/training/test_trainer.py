from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support.training import TINY_ARGUMENTS, TINY_SETTINGS
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mbmrl_ros.config import Settings, load_settings
from mbmrl_ros.models.context import ContextSpace
from mbmrl_ros.models.storage import load_checkpoint, save_checkpoint
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.training.collection import TrainingEpisode, collect_episodes
from mbmrl_ros.training.collection_policies import ActorPolicy, CollectionPolicy
from mbmrl_ros.training.learner import Learner
from mbmrl_ros.training.replay_buffer import ReplayBuffer
from mbmrl_ros.training.trainer import Trainer
from mbmrl_ros.utils.errors import CheckpointError


@pytest.mark.slow
def test_short_training_with_paper_config_learns_to_move_forward(mbmrl):
    arguments = ("rounds:=3", "round_episodes:=4", "meta_updates:=400")
    curve = mbmrl("train", "config:=paper", "samples:=128", *arguments, "--json")["curve"]
    trained = mbmrl("eval", "config:=paper", "checkpoint:=runs/model.npz", "steps:=400", "--json")
    assert curve[0]["reward"] < 0
    assert trained["total"]["mean"] > 50
    assert Path("runs/model_curve.png").exists()


@pytest.mark.slow
def test_policy_trained_in_model_improves_reward_in_simulator(robot, checkpoint):
    """It takes several rounds, since the first policy exploits poses outside the model's data."""
    settings = Settings(fit_updates=150, meta_updates=0, guide_updates=200, guide_width=64)
    rng = np.random.default_rng(0)
    simulator = Simulator(robot, settings)
    networks = {
        name: weights
        for name, weights in checkpoint.networks.items()
        if name not in ("policy", "critic")
    }
    learner = Learner(robot, settings, replace(checkpoint, networks=networks))
    torch.manual_seed(0)

    def run_episode(policy):
        episode = TrainingEpisode(simulator, checkpoint.dynamics.context_space, dict, True, rng)
        rows = collect_episodes([episode], policy, np.array([settings.exploration]), rng)
        return rows, episode.reward

    buffer, random_reward = run_episode(CollectionPolicy())
    for _ in range(3):
        learner.train_round(buffer, 0.5)
        learner.set_actor_critic(*learner.make_actor_critic_trainer(buffer, 1, rng).train_round())
        policy = ActorPolicy(learner.make_checkpoint(checkpoint.training), rng)
        new_rows, trained_reward = run_episode(policy)
        buffer = ReplayBuffer.from_parts([buffer, new_rows])
    assert trained_reward > random_reward + 300


@pytest.mark.parametrize("config", ["paper", "go2"])
@pytest.mark.slow
def test_resumed_training_gives_identical_weights(config):
    overrides = TINY_SETTINGS | {"config": config, "samples": 8, "horizon": 2}
    settings = load_settings(overrides | {"guide_updates": 2 * (config != "paper")})
    robot = load_robot(settings.robot)
    list(Trainer(robot, settings, Path("uninterrupted.npz")).run())
    next(Trainer(robot, settings, Path("resumed.npz")).run())
    with pytest.raises(CheckpointError, match="other settings"):
        Trainer(robot, replace(settings, seed=1), Path("resumed.npz"))
    assert len(list(Trainer(robot, settings, Path("resumed.npz")).run())) == 1

    uninterrupted, resumed = (
        load_checkpoint(name, robot) for name in ("uninterrupted.npz", "resumed.npz")
    )
    for name, weights in uninterrupted.networks.items():
        assert all(map(np.array_equal, weights, resumed.networks[name]))
    assert uninterrupted.training["curve"][-1]["steps"] == 1000


def test_training_never_overwrites_a_checkpoint(mbmrl):
    Path("mine.npz").write_text("existing content")
    assert "exists already" in mbmrl("train", "--out", "mine.npz", fails=True)


def test_training_never_overwrites_a_file_with_its_latest_checkpoint(mbmrl):
    Path("mine_latest.npz").write_text("existing content")
    assert "mine_latest.npz exists already" in mbmrl("train", "--out", "mine.npz", fails=True)


@pytest.mark.slow
def test_latest_checkpoint_runs_until_the_training_ends(mbmrl, robot):
    rounds = Trainer(robot, load_settings(TINY_SETTINGS), Path("model.npz")).run()
    next(rounds)
    result = mbmrl("eval", "checkpoint:=model_latest.npz", "steps:=30", "--json")
    assert result["episodes"][0]["steps"] == 30
    output = mbmrl("render", "checkpoint:=model_latest.npz", "steps:=21", "--height", 64)
    assert output == "wrote run.mp4: 0.2 s of the 0.2 s simulated\n"
    assert not Path("model.npz").exists()
    list(rounds)
    assert [path.name for path in Path().glob("model*")] == ["model.npz"]


@pytest.mark.slow
def test_tensorboard_has_each_round_of_the_curve(mbmrl):
    curve = mbmrl("train", "config:=walker2d", *TINY_ARGUMENTS, "--json")["curve"]
    events = EventAccumulator("runs/model_logs").Reload()
    for key in ("reward", "tracking_error", "falls", "model_error"):
        actual = {event.step: event.value for event in events.Scalars(key)}
        assert actual == pytest.approx({1: curve[0][key], 2: curve[1][key]})
    assert curve[0]["falls"] > 1  # The first round's actions are random.
    assert curve[0]["tracking_error"] > 0.1


def test_constant_data_gives_finite_model_error(robot):
    zeros = (np.zeros((50, size), np.float32) for size in (9, 9, 1, 4, 6))
    learner = Learner(robot, Settings(**TINY_SETTINGS), None)
    memory = np.zeros((50, 1), np.float32)
    contexts = np.tile(ContextSpace(robot, learner.traits).nominal, (50, 1))
    age = np.arange(50, dtype=np.float32)
    buffer = ReplayBuffer(*zeros, contexts, memory, age, is_hanging=0 * age)
    assert np.isfinite(learner.train_round(buffer, 1))


@pytest.mark.parametrize("config", ["config:=walker2d", "config:=ant"])
@pytest.mark.slow
def test_other_robots_train_and_run(mbmrl, config):
    mbmrl("train", config, *TINY_ARGUMENTS, "rounds:=1")
    result = mbmrl("eval", config, "checkpoint:=runs/model.npz", "steps:=30", "--json")
    assert result["episodes"][0]["steps"] == 30


@pytest.mark.parametrize("has_lag", [False, True])
def test_fine_tuning_keeps_the_inputs_of_its_checkpoint(go2, has_lag):
    robots = {False: replace(go2, plant={}, variation={}), True: go2}
    settings = Settings(**TINY_SETTINGS | {"task": "follow"})
    metadata = {"curve": [{"model_error": 1}]}
    initial = Learner(robots[has_lag], settings, None).make_checkpoint(metadata)
    tuned = Learner(robots[not has_lag], settings, initial).make_checkpoint(metadata)
    save_checkpoint(tuned, Path("tuned.npz"))
    assert load_checkpoint("tuned.npz", go2).dynamics.has_lag == has_lag
