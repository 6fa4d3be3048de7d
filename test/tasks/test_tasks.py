import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.simulation import load_kinematics

from mbmrl_ros.models.contacts import fit_contacts
from mbmrl_ros.robot.state import Motion
from mbmrl_ros.tasks import Step, load_task, parse_command
from mbmrl_ros.utils.arrays import as_float32, to_tensor
from mbmrl_ros.utils.errors import SettingError

velocities = st.tuples(*3 * [st.floats(-0.5, 0.5)]).map(np.array)


def make_task(robot_name, task_name):
    kinematics = load_kinematics(robot_name)
    return load_task(task_name, kinematics.robot, kinematics)


def make_step(task, command=(0, 0, 0), phase=0.0, lifted=()):
    """Returns a Go2 step at the target height, with the `lifted` feet at the swing clearance."""
    kinematics = load_kinematics("go2")
    follow = task.robot.follow
    state = kinematics.to_centred(task.robot.make_rest_state())
    state.positions[0, 3] = follow["height"]
    state.velocities[0, :3] = command
    heights, speeds, trunk = fit_contacts(kinematics).compute_kinematics(*state[:2])
    heights[:, ::2] = follow["clearance"] * np.isin(range(4), lifted)
    memory = as_float32([[*command, phase, *12 * [0]]])
    zeros = as_float32(np.zeros((1, 12)))
    return Step(memory, zeros, zeros, Motion(*state, zeros, heights, 0 * speeds, trunk))


def test_run_rewards_world_x_velocity_at_any_yaw():
    task = make_task("ant", "run")
    positions = np.zeros(14)
    positions[2] = np.pi / 2
    reward = task.reward(positions, np.array([3, -2, 0]), np.full(8, 0.5), np.zeros(3))
    assert reward == pytest.approx(2 - 0.5 * 8 * 0.25 + 1)


@given(command=velocities, error=velocities)
def test_follow_reward_is_maximal_at_the_command(command, error):
    task = make_task("go2", "follow")
    exact, near, far = (
        task.reward(None, command + scale * error, None, command) for scale in range(3)
    )
    assert exact >= near >= far
    assert exact > far or abs(error).max() < 1e-3


@pytest.mark.slow
def test_optimal_gait_is_a_trot_when_moving_and_stance_at_rest():
    task = make_task("go2", "follow")
    no_faults = np.zeros((1, 12))

    def find_best_swing_feet(command, phase):
        candidates = [(), (0, 3), (1, 2), (0, 1), (0, 2)]
        return max(
            candidates,
            key=lambda feet: task.objective(make_step(task, command, phase, feet), no_faults),
        )

    forward_command = (0.5, 0, 0)
    assert {
        find_best_swing_feet(forward_command, np.pi / 2),
        find_best_swing_feet(forward_command, -np.pi / 2),
    } == {(0, 3), (1, 2)}
    assert find_best_swing_feet((0, 0, 0), np.pi / 2) == ()


@pytest.mark.slow
def test_failed_leg_has_no_gait_cost():
    task = make_task("go2", "follow")
    broken = np.eye(12)[[5]]
    none_lifted, failed_lifted, working_lifted = (
        task.objective(make_step(task, lifted=feet), broken) for feet in ((), (1,), (0,))
    )
    assert working_lifted < failed_lifted == none_lifted


def test_objective_matches_between_numpy_and_torch():
    task = make_task("go2", "follow")
    broken = as_float32(np.eye(12)[[5]])
    step = make_step(task, (0.5, 0.1, 0), 1.0, (2,))
    tensors = Step(*map(torch.tensor, step[:3]), Motion(*map(torch.tensor, step.motion)))
    torch_objective = task.map(lambda array: to_tensor(array, "cpu")).objective(
        tensors, torch.tensor(broken)
    )
    np.testing.assert_allclose(torch_objective, task.objective(step, broken), rtol=1e-5)


def test_gait_phase_advances_at_the_cadence():
    task = make_task("go2", "follow")
    memory = task.remember(np.r_[1, 0, 0, np.zeros(13)], np.ones(12))
    phase_increment = 2 * np.pi * task.robot.follow["cadence"] * 0.02
    np.testing.assert_allclose(memory, np.r_[1, 0, 0, phase_increment, np.ones(12)])


@pytest.mark.parametrize("name", ["go2", "walker2d"])
def test_training_commands_span_the_range_and_include_zero(name):
    task = make_task(name, "follow")
    commands = task.random_commands(3000, np.random.default_rng(0))
    np.testing.assert_allclose([commands.min(0), commands.max(0)], task.ranges, atol=0.03)
    assert 0.05 < (~commands.any(1)).mean() < 0.4


@pytest.mark.parametrize(
    ("height", "roll", "expected"), [(0.5, 0, 1), (0.19, 0, 0), (1.01, 0, 0), (0.5, 1.21, 0)]
)
def test_fall_margin_is_zero_beyond_any_threshold(height, roll, expected):
    assert (
        make_task("ant", "run").compute_fall_margin(np.array([0, 0, 2, height, roll, 0]))
        == expected
    )


def test_keeps_up_applies_each_tasks_recovery_criterion():
    speed = np.array([5, 4.6, 4.4])
    excess = np.array([[0, 0, 0], [0.1, 0.2, 0], [0.1, 0, 0.1]])
    assert make_task("ant", "run").keeps_up(speed, excess).tolist() == [True, True, False]
    assert make_task("go2", "follow").keeps_up(speed, excess).tolist() == [True, False, True]


def test_invalid_command_and_task_are_rejected():
    assert parse_command("0.5,-1").tolist() == [0.5, -1, 0]
    for text in ("1,2,3,4", "fast", "nan", "0.5,,0.3"):
        with pytest.raises(SettingError, match="cmd_vel must be"):
            parse_command(text)
    with pytest.raises(SettingError, match="no `follow` section"):
        make_task("ant", "follow")
