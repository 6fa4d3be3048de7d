"""The bundled Go2 gets up, climbs stairs and walks with several faults."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from support.simulation import load_kinematics, run_steps

import mbmrl_ros
from mbmrl_ros.control.righting import CONFIG, load_righting
from mbmrl_ros.models.righting import TORQUE_LIMIT
from mbmrl_ros.models.storage import load_checkpoint

ROBOT = load_kinematics("go2").robot
SETTINGS = {"config": "go2", "noise": 1, "cmd_vel": "0.5"}


def make_state(roll):
    positions = np.r_[0, 0, 0, 0, roll, 0, ROBOT.stance_angles]
    return ROBOT.to_measured(positions, 0 * positions)


@pytest.fixture
def righting():
    return load_righting(load_checkpoint("go2", ROBOT), ROBOT)


def test_it_takes_over_beyond_the_fall_limit_until_the_robot_stays_upright(righting):
    assert righting.compute_action(make_state(0.9)) is None
    assert righting.compute_action(make_state(1.1)) is not None
    assert righting.compute_action(make_state(0.9)) is not None
    actions = [righting.compute_action(make_state(0.1)) for _ in range(60)]
    assert sum(action is not None for action in actions) == ROBOT.count_steps(0.5) - 1


def test_torques_are_limited_and_end_after_the_last_attempt(righting):
    state = make_state(np.pi)
    duration = CONFIG.attempt_count * (CONFIG.attempt_duration + CONFIG.pause_duration)
    actions = []
    for _ in range(ROBOT.count_steps(duration)):
        assert not righting.error
        actions.append(righting.compute_action(state))
    setpoint = ROBOT.drive.to_setpoint(np.array(actions))
    torques = setpoint.compute_torques(ROBOT.stance_angles, 0) / ROBOT.limits
    assert abs(torques).max() == pytest.approx(TORQUE_LIMIT, abs=1e-4)
    assert abs(np.array(actions)).max() <= 1
    assert "could not get up in 3 attempts" in righting.error
    assert righting.compute_action(state) == pytest.approx(np.zeros(12), abs=1e-6)
    for _ in range(60):
        righting.compute_action(make_state(0))
    assert not righting.error


def test_a_robot_file_with_a_narrower_reach_cannot_get_up():
    robot = replace(ROBOT, pd=ROBOT.pd | {"reach": dict.fromkeys(ROBOT.joints, 1.2)})
    assert load_righting(load_checkpoint("go2", robot), robot) is None
    checkpoint = load_checkpoint("go2", ROBOT)
    assert load_righting(replace(checkpoint, networks={}), ROBOT) is None


@pytest.mark.parametrize(("seed", "faults"), [(0, ""), (1, ""), (2, "RL_thigh_joint=0")])
@pytest.mark.slow
def test_a_fallen_robot_gets_up_and_walks_on_with_the_right_diagnosis(seed, faults):
    settings = {"config": "go2", "scenario": "fallen", "faults": faults}
    environment = gymnasium.make("mbmrl/DisabledJoint-v0", **settings)
    controller = mbmrl_ros.Controller(**settings)
    observation, info = environment.reset(seed=seed)
    assert info["fallen"]
    for _ in range(350):
        observation, *_, info = environment.step(controller.act(observation))
    assert not (info["fallen"] or controller.fallen)
    assert environment.unwrapped.simulator.travel[0] > 0.3
    assert controller.faults == ({"RL_thigh_joint": "dead"} if faults else {})


@pytest.mark.slow
def test_the_diagnosis_is_kept_during_a_fall():
    schedule = {0: {"FR_calf_joint": 0}, 100: {"overturn": 1}}
    steps = [
        (loop.is_getting_up, dict(loop.controller.diagnosis.faults_by_joint))
        for _, loop in run_steps(350, schedule, **SETTINGS)
    ]
    assert steps[105][0]
    assert not steps[-1][0]
    assert all(faults == {"FR_calf_joint": "dead"} for _, faults in steps[50:])


@pytest.mark.parametrize(("height", "faults"), [(0.12, ""), (-0.15, ""), (0.06, "FL_hip_joint=0")])
@pytest.mark.slow
def test_the_robot_takes_stairs_and_its_odometry_follows_the_height(height, faults):
    *_, (simulator, loop) = run_steps(450, faults=f"stairs={height},{faults}", **SETTINGS)
    assert simulator.positions[0] > 2.8
    assert not simulator.fallen
    assert loop.estimate[2] == pytest.approx(simulator.plant.data.qpos[2], abs=0.2)
    assert list(loop.controller.diagnosis.faults_by_joint) == [faults[:-2]] * bool(faults)


@pytest.mark.parametrize("joints", [(2, 11), (2, 8), (6, 7, 8)])
@pytest.mark.slow
def test_the_robot_walks_on_with_several_dead_joints_and_names_them(joints):
    names = [list(ROBOT.joints)[index] for index in joints]
    *_, (simulator, loop) = run_steps(350, {0: {}, 50: dict.fromkeys(names, 0)}, **SETTINGS)
    assert np.hypot(*simulator.positions[:2]) > 2
    assert not simulator.fallen
    assert list(loop.controller.diagnosis.faults_by_joint) == names
