"""The faults `stairs` and `overturn`."""

import math

import numpy as np
import pytest
from support.simulation import load_kinematics

from mbmrl_ros.config import load_settings
from mbmrl_ros.robot.faults import format_faults
from mbmrl_ros.robot.stairs import StairsTracker, add_stairs_height
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.sim.simulator import Simulator
from mbmrl_ros.utils.errors import SettingError


def make_plant(name="go2"):
    return Plant(load_kinematics(name).robot)


def hold_stance(plant, step_count=50):
    for _ in range(step_count):
        plant.step(plant.robot.drive.to_setpoint(np.zeros(len(plant.robot.joints))))


@pytest.mark.parametrize("name", ["go2", "half_cheetah"])
@pytest.mark.parametrize("height", [0.15, -0.1])
def test_the_far_landing_is_five_steps_higher_and_the_state_is_relative_to_it(name, height):
    plant = make_plant(name)
    hold_stance(plant)
    height_index = 1 if plant.robot.base else 2
    floor_height = plant.state[height_index]
    plant.set_faults({"stairs": height})
    hold_stance(plant)
    assert plant.state[height_index] == pytest.approx(floor_height, abs=0.02)

    state = plant.state
    state[0] += 5
    plant.set_state(state)
    hold_stance(plant)
    assert plant.state[height_index] == pytest.approx(floor_height, abs=0.02)
    absolute_state = add_stairs_height(plant.kinematics, plant.state, plant.ground.stairs)
    assert absolute_state[height_index] == pytest.approx(plant.data.qpos[height_index])
    assert absolute_state[height_index] == pytest.approx(floor_height + 5 * height, abs=0.02)

    plant.set_faults({})
    hold_stance(plant)
    assert plant.data.qpos[height_index] == pytest.approx(floor_height, abs=0.02)


@pytest.mark.parametrize("heading", [0, 0.7, math.pi])
def test_the_first_step_is_one_metre_away_in_its_heading_and_a_viewer_finds_it(heading):
    plant = make_plant()
    plant.data.qpos[:2] = (3, -2)
    plant.data.qpos[3:7] = (math.cos(0.5), 0, 0, math.sin(0.5))
    plant.set_faults({"stairs": 0.1, "stairs_heading": heading})
    direction = np.array([math.cos(1 + heading), math.sin(1 + heading)])
    points = np.outer([0.99, 1.01, 1.29, 1.31, 2.19, 2.21, 50], direction) + np.array([3, -2])
    tracked = StairsTracker(plant.robot).find_stairs(format_faults(plant.faults), plant.state)
    for stairs in (plant.ground.stairs, tracked):
        assert stairs.compute_heights(points) == pytest.approx([0, 0.1, 0.1, 0.2, 0.4, 0.5, 0.5])


def test_another_fault_does_not_move_the_stairs_and_a_reset_removes_them():
    plant = make_plant()
    plant.set_faults({"stairs": 0.1})
    stairs = plant.ground.stairs
    plant.data.qpos[0] += 0.3
    plant.set_faults(plant.faults | {"payload": 1})
    assert plant.ground.stairs is stairs
    plant.reset(np.random.default_rng(0), {})
    assert plant.ground.stairs is None


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"stairs": 0.1, "bumps": 0.02}, "set bumps=0"),
        ({"stairs_heading": 1}, "there are no stairs"),
        ({"overturn": 1, "hanging": 0.2}, "set hanging=0"),
    ],
)
def test_a_fault_that_cannot_act_is_refused(faults, message):
    with pytest.raises(SettingError, match=message):
        make_plant().set_faults(faults)


@pytest.mark.parametrize("config", ["go2", "default"])
def test_scenario_fallen_starts_every_episode_overturned_above_the_floor(config):
    settings = load_settings({"config": config, "scenario": "fallen"})
    simulator = Simulator(load_kinematics(settings.robot).robot, settings)
    tilts = []
    for seed in range(8):
        simulator.reset(seed)
        tilts.append(simulator.robot.body.compute_tilt(simulator.positions))
        assert simulator.fallen
        assert 0 < simulator.plant.kinematics.compute_lowest_height(simulator.plant.state) < 0.3
        simulator.step()
        assert simulator.plant.faults == {}
    assert max(tilts) > 2.7
    assert (min(tilts) < 2) == (config == "go2")
