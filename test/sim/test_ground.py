import mujoco
import numpy as np
import pytest
from support.simulation import load_kinematics

from mbmrl_ros.sim.plant import Plant


def create_bumpy_plant(seed, height=0.04):
    plant = Plant(load_kinematics("go2").robot)
    plant.reset(np.random.default_rng(seed), {0: {"bumps": height}})
    plant.set_faults({"bumps": height})
    return plant


@pytest.mark.parametrize("centre", [(0, 0), (41.3, -17.9)])
def test_interpolated_heights_match_mujoco_ray_casts(centre):
    plant = create_bumpy_plant(0)
    ground = plant.ground
    positions = centre + np.random.default_rng(0).uniform(-1, 1, (50, 2))
    ground.recentre_bumps(np.array(centre))
    mujoco.mj_kinematics(plant.model, plant.data)
    down = np.array([0.0, 0, -1])
    hfield_geom = plant.model.ngeom - 1
    depths = [
        mujoco.mj_rayHfield(plant.model, plant.data, hfield_geom, np.r_[xy, 1], down)
        for xy in positions
    ]
    np.testing.assert_allclose(
        ground.mean_height + ground.get_heights(positions), 1 - np.array(depths), atol=1e-5
    )
    assert 0.02 < np.ptp(depths) <= 0.04


def test_feet_rest_on_the_bumps():
    plant = create_bumpy_plant(1)
    for _ in range(50):
        plant.step(plant.robot.drive.to_setpoint(np.zeros(12)))
    feet = plant.kinematics.feet
    sole_heights = plant.data.geom_xpos[feet, 2] - plant.model.geom_size[feet, 0]
    ground_heights = plant.ground.mean_height + plant.get_centred_state().ground[0, ::2]
    np.testing.assert_allclose(sole_heights, ground_heights, atol=0.015)
    assert sole_heights.mean() < -0.015


def test_bump_pattern_is_determined_by_the_seed():
    first, same_seed, other_seed = (
        create_bumpy_plant(seed).ground.get_heights(np.eye(2)) for seed in (0, 0, 1)
    )
    assert (first == same_seed).all()
    assert (first != other_seed).all()
