import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mbmrl_ros  # noqa: F401
from mbmrl_ros.utils.errors import SettingError, SimulationError


@pytest.mark.parametrize("name", ["mbmrl/DisabledJoint-v0", "mbmrl/DisabledJointTraining-v0"])
@pytest.mark.parametrize(
    ("config", "size"), [("default", 20), ("walker2d", 21), ("ant", 30), ("go2", 41), ("g1", 41)]
)
def test_environment_passes_gymnasiums_checker(name, config, size):
    environment = gymnasium.make(name, config=config, render_mode="rgb_array").unwrapped
    check_env(environment)
    assert environment.observation_space.shape == (size,)
    assert environment.metadata["render_fps"] == pytest.approx(1 / environment.plant.robot.dt)


@pytest.mark.parametrize("config", ["default", "go2"])
def test_rendered_frames_show_a_faulty_joint_in_red(config):
    environment = gymnasium.make(
        "mbmrl/DisabledJoint-v0", config=config, fault_step=1, render_mode="rgb_array_list"
    )
    environment.reset(seed=0)
    for _ in range(2):
        environment.step(np.zeros(environment.action_space.shape))
    frames = np.array(environment.render())
    assert (frames.shape, frames.dtype) == ((3, 320, 480, 3), np.uint8)
    red_counts = ((frames[..., 0] > 180) & (frames[..., 1] < 100)).sum((1, 2))
    assert (red_counts[1], red_counts[2] > 100) == (0, True)


def test_rendering_needs_a_valid_render_mode():
    environment_type = type(gymnasium.make("mbmrl/DisabledJoint-v0").unwrapped)
    with pytest.warns(UserWarning, match="render_mode="):
        assert environment_type().render() is None
    with pytest.raises(SettingError, match="nearest is 'rgb_array'"):
        environment_type(render_mode="rgb")


def test_half_cheetah_observation_and_reward_match_the_docs():
    environment = gymnasium.make("mbmrl/DisabledJoint-v0", joint="ffoot", fault_step=1)
    previous, _ = environment.reset(seed=0)
    for faults, working_motor_count in (({}, 6), ({"ffoot": 0}, 5)):
        observation, reward, *_, info = environment.step(np.full(6, 2.0))
        assert (observation[:17] == environment.unwrapped.plant.state[1:]).all()
        assert reward == pytest.approx(
            (observation[17] - previous[17]) / 0.01 - 0.05 * working_motor_count
        )
        assert info == {"faults": faults, "fallen": False}
        previous = observation


def test_observed_command_is_limited_to_its_range():
    environment = gymnasium.make("mbmrl/DisabledJoint-v0", config="go2", cmd_vel="0.5,0,9")
    max_yaw_rate = environment.unwrapped.plant.robot.follow["turn"][1]
    assert environment.reset()[0][-3:].tolist() == pytest.approx(
        [0.5 * max_yaw_rate / 9, 0, max_yaw_rate]
    )


def test_observation_includes_encoder_faults():
    environment = gymnasium.make("mbmrl/DisabledJoint-v0", faults={"bshin.offset": 0.25}, loss=0.5)
    environment.reset(seed=0)
    for _ in range(5):
        observation, *_ = environment.step(np.zeros(6))
        error = observation[:17] - environment.unwrapped.plant.state[1:]
        assert error == pytest.approx(0.25 * np.eye(17)[3])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([0, np.nan, 0, 0, 0, 0], r"action\[1\], for bshin, is nan"),
        ([0, 0, 0, 0, 0, -np.inf], "for ffoot, is -inf"),
        (0.5, r"shape \(\); it must be \(6,\)"),
        (np.zeros((1, 6)), r"shape \(1, 6\)"),
    ],
)
def test_invalid_action_raises(action, message):
    environment = gymnasium.make("mbmrl/DisabledJoint-v0").unwrapped
    environment.reset(seed=0)
    with pytest.raises(SimulationError, match=message):
        environment.step(action)


def test_info_reports_a_fall():
    environment = gymnasium.make("mbmrl/DisabledJoint-v0", config="go2", faults="motors=0")
    assert environment.reset(seed=0)[1] == {"fallen": False}
    assert any(environment.step(np.zeros(12))[-1]["fallen"] for _ in range(60))
