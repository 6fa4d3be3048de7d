"""Estimates which feet touch the floor, from their heights. A bag has no contact sensors."""

import numpy as np

from mbmrl_ros.robot.kinematics import Kinematics

CONTACT_HEIGHTS = {"odometry": 0.005, "imu": 0.01}
"""The height (m) below which a foot is in contact, by the robot's `senses`."""


def estimate_foot_contacts(kinematics: Kinematics, states: np.ndarray) -> np.ndarray:
    """Returns whether each foot is on a level floor, as (states, feet) booleans.

    With only an IMU the base's height drifts, so the lowest foot of an upright robot defines the
    floor.

    Args:
        kinematics: The robot's kinematics.
        states: (states, values) measured states.
    """
    robot = kinematics.robot
    feet = np.array(kinematics.feet)
    heights = np.empty((len(states), len(feet)))
    up_vectors = np.empty((len(states), len(feet), 3))  # The world's z axis in each geom's frame.
    trunk_cosines = np.empty(len(states))
    for row, state in enumerate(states):
        data = kinematics.forward_kinematics(state)
        heights[row] = data.geom_xpos[feet, 2]
        up_vectors[row] = data.geom_xmat[feet, 6:]
        trunk_cosines[row] = data.xmat[kinematics.trunk, 8]
    for index, foot in enumerate(kinematics.feet):
        centres, radius = kinematics.compute_hull(data, foot)
        local_centres = (centres - data.geom_xpos[foot]) @ data.geom_xmat[foot].reshape(3, 3)
        heights[:, index] += (up_vectors[:, index] @ local_centres.T).min(1) - radius
    if robot.senses == "imu":
        heights -= heights.min(1, keepdims=True)
        heights[trunk_cosines < np.cos(robot.fall["pitch"])] = np.inf
    return heights < CONTACT_HEIGHTS[robot.senses]
