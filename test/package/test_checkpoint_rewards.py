"""Performance of the bundled checkpoints. docs/results.md has the results of many more trials."""

import numpy as np
import pytest
from support.simulation import run_steps

from mbmrl_ros.config import load_settings
from mbmrl_ros.evaluation.protocol import evaluate_episodes
from mbmrl_ros.utils.files import list_resources


def run_episodes(**settings):
    return list(evaluate_episodes(load_settings(settings)))


@pytest.mark.parametrize(
    ("settings", "reward_threshold", "exceeds_threshold"),
    [({"config": "paper"}, 590, True), ({}, 8800, True), ({"adapter": "none"}, 8800, False)],
)
@pytest.mark.slow
def test_cheetah_reaches_its_reward_only_with_adaptation(
    settings, reward_threshold, exceeds_threshold
):
    assert (
        np.mean([episode.total for episode in run_episodes(**settings, episodes=2)])
        > reward_threshold
    ) == exceeds_threshold


@pytest.mark.parametrize("config", sorted(list_resources("checkpoint").keys() - {"paper"}))
@pytest.mark.slow
def test_each_policy_moves_forward_without_falling(config):
    history = [
        (simulator.fallen, simulator.positions[0]) for simulator, _ in run_steps(150, config=config)
    ]
    assert not any(fallen for fallen, _ in history)
    assert history[-1][1] > 0.5


@pytest.mark.parametrize("cmd_vel", ["1", "-0.4,0.3", "0.5,0,-0.8"])
@pytest.mark.slow
def test_go2_tracks_cmd_vel(cmd_vel):
    (episode,) = run_episodes(config="go2", cmd_vel=cmd_vel, noise=1, steps=200, fault_step=-1)
    assert not episode.fell
    assert max(episode.errors.values()) < 0.08


@pytest.mark.slow
def test_go2_stands_still_with_evenly_loaded_calves():
    history = [
        (simulator.positions[:3], simulator.plant.applied[2::3])
        for simulator, _ in run_steps(600, config="go2", cmd_vel="0", noise=1)
    ]
    poses, calf_torques = zip(*history[100:], strict=True)
    assert np.linalg.norm(poses[-1] - poses[0]) < 0.02
    mean_torques = np.mean(calf_torques, 0)
    assert mean_torques.min() > 0.55 * mean_torques.max()


@pytest.mark.slow
def test_adaptation_reduces_go2_speed_error_with_a_dead_joint():
    trial_settings = {"config": "go2", "cmd_vel": "0.5", "noise": 1, "steps": 200, "fault_step": 50}
    joints = ("FR_calf_joint", "RL_calf_joint", "FL_thigh_joint")
    adapted, unadapted = (
        [run_episodes(**trial_settings, joint=joint, **adapter_settings)[0] for joint in joints]
        for adapter_settings in ({}, {"adapter": "none"})
    )
    assert not any(episode.fell for episode in adapted)
    adapted_error, unadapted_error = (
        np.mean([episode.errors["speed_error"] for episode in group])
        for group in (adapted, unadapted)
    )
    assert adapted_error < min(0.12, 0.7 * unadapted_error)
