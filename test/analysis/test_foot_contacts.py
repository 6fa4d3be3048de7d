import numpy as np
import pytest
from support.simulation import load_kinematics

from mbmrl_ros.analysis.foot_contacts import estimate_foot_contacts
from mbmrl_ros.config import load_settings
from mbmrl_ros.control.loop import load_loop
from mbmrl_ros.evaluation.protocol import step_controller
from mbmrl_ros.sim.simulator import Simulator


@pytest.mark.slow
@pytest.mark.parametrize("config", ["go2", "walker2d"])
def test_estimate_from_sensors_matches_the_simulators_contacts(config):
    settings = load_settings({"config": config, "iterations": 0, "adapter": "none"})
    loop = load_loop(settings)
    simulator = Simulator(loop.controller.robot, settings)
    simulator.reset(0)
    plant = simulator.plant
    states = []
    expected = []
    for _ in range(120):
        step_controller(simulator, loop)
        simulator.step()
        states.append(simulator.read_sensors())
        foot_geoms = [plant.model.geom(foot).id for foot in plant.robot.feet]
        expected.append(np.isin(foot_geoms, plant.data.contact.geom))
    assert 0.3 < np.mean(expected) < 0.7
    contacts = estimate_foot_contacts(plant.kinematics, np.array(states))
    assert (contacts == expected).mean() > 0.8


def test_overturned_robot_with_only_an_imu_has_no_contact():
    kinematics = load_kinematics("go2")
    states = np.tile(kinematics.robot.make_rest_state(), (2, 1))
    states[1, 3:7] = 0, 1, 0, 0
    assert estimate_foot_contacts(kinematics, states).tolist() == [4 * [True], 4 * [False]]
