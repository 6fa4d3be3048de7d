"""The contact points' Fourier series, compared with MuJoCo's kinematics and collision geometry."""

import mujoco
import numpy as np
import pytest
from support.simulation import ROBOTS, load_kinematics, sample_state

from mbmrl_ros.models.contacts import fit_contacts
from mbmrl_ros.visualization.shapes import BOX_FACES, compute_shapes

FLOOR_GEOM = 0
MAX_DISTANCE = 9
"""Upper bound (m) on a distance query."""

pytestmark = pytest.mark.parametrize("robot_name", ROBOTS)


def compute_floor_distance(model, data, geoms):
    """Returns MuJoCo's distance (m) from the floor to the nearest of `geoms`."""
    return min(
        mujoco.mj_geomDistance(model, data, FLOOR_GEOM, geom, MAX_DISTANCE, None) for geom in geoms
    )


def test_heights_and_velocities_match_mujoco_kinematics(robot_name):
    kinematics = load_kinematics(robot_name)
    robot = kinematics.robot
    contacts = fit_contacts(kinematics)

    def compute_spheres(positions):
        data = kinematics.forward_kinematics(robot.to_measured(positions, 0 * positions))
        return map(np.array, zip(*kinematics.compute_contact_points(data), strict=True))

    for seed in range(20):
        positions, velocities = sample_state(robot, seed)
        heights, point_velocities, _ = contacts.compute_kinematics(positions, velocities)
        centres, radii = compute_spheres(positions)
        np.testing.assert_allclose(heights, centres[:, 2] - radii, atol=1e-4)

        positions[robot.body.travel] = 0  # The level frame then equals the world frame.
        centres, _ = compute_spheres(positions)
        next_centres, _ = compute_spheres(positions + 1e-6 * velocities)
        expected_velocities = 1e6 * (next_centres - centres).T.ravel()
        np.testing.assert_allclose(point_velocities, expected_velocities, atol=1e-3)


def test_lowest_heights_match_mujoco_floor_distances(robot_name):
    kinematics = load_kinematics(robot_name)
    robot = kinematics.robot
    model = kinematics.model
    contacts = fit_contacts(kinematics)
    for seed in range(10):
        positions, velocities = sample_state(robot, seed)
        positions[robot.body.height_index] += 3
        positions[robot.body.joints] = robot.stance_angles + positions[robot.body.joints] / 5
        positions[robot.body.tilts] /= 10
        data = kinematics.forward_kinematics(robot.to_measured(positions, velocities))
        point_heights, _, trunk_heights = contacts.compute_kinematics(positions, velocities)

        foot_distances = [compute_floor_distance(model, data, [foot]) for foot in kinematics.feet]
        np.testing.assert_allclose(point_heights.reshape(-1, 2).min(1), foot_distances, atol=1e-4)
        assert bool(len(trunk_heights)) == bool(robot.fall["trunk"])
        if len(trunk_heights):
            trunk_distance = compute_floor_distance(model, data, kinematics.trunk_geoms)
            assert trunk_heights.min() == pytest.approx(trunk_distance, abs=1e-4)


def test_shapes_match_floor_distances_and_box_normals_point_outwards(robot_name):
    kinematics = load_kinematics(robot_name)
    robot = kinematics.robot
    positions, velocities = sample_state(robot, 0)
    positions[robot.body.height_index] += 3
    for shape in compute_shapes(kinematics, robot.to_measured(positions, velocities)):
        expected = compute_floor_distance(kinematics.model, kinematics.data, [shape.geom])
        assert shape.ends[:, 2].min() - shape.radius == pytest.approx(expected)
        box_faces = () if shape.radius else shape.ends[BOX_FACES]
        for first, second, third, _ in box_faces:
            normal = np.cross(second - first, third - second)
            assert normal @ (first - shape.ends.mean(0)) > 0
