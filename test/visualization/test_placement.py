"""A live view's robot stands on the terrain, at the height that it has in the simulator."""

import numpy as np
import pytest
from support.go2_variants import append_xml, write_variant

from mbmrl_ros.robot.description import NANOSECONDS
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.robot.stairs import Stairs
from mbmrl_ros.sim.plant import Plant
from mbmrl_ros.visualization.placement import TerrainPlacer

PLATFORM = '<geom type="box" size="1 1 .25" pos="4 0 .25" conaffinity="1"/>'


@pytest.mark.parametrize("senses", ["imu", "odometry"])
@pytest.mark.parametrize(
    ("x", "stairs", "expected_height"),
    [(0, None, 0), (4, None, 0.5), (8, Stairs(-0.1, np.array([6, 0]), 0), -0.5)],
)
def test_lowest_point_is_on_the_terrain(senses, x, stairs, expected_height):
    variant = write_variant(
        append_xml(f"<worldbody>{PLATFORM}</worldbody>"), description=f"like: go2\nsenses: {senses}"
    )
    plant = Plant(load_robot(variant))
    plant.reset(np.random.default_rng(0), {})
    state = plant.state
    state[0] = x
    state[2] += 0.1 * (senses == "imu")  # The estimate's error.
    placer = TerrainPlacer(plant.kinematics)
    for stamp in (NANOSECONDS, NANOSECONDS + plant.robot.period):
        placed = placer.place_state(stamp, state, stairs)
        height = plant.kinematics.compute_lowest_height(placed)
        assert height == pytest.approx(expected_height, abs=0.01)
