"""The robot's collision geometry and the stairs as drawable primitives."""

from typing import NamedTuple

import mujoco
import numpy as np

from mbmrl_ros.robot.kinematics import BOX_CORNERS, ROD_GEOM_TYPES, Kinematics
from mbmrl_ros.robot.stairs import STEP_COUNT, STEP_DEPTH, Stairs, compute_half_sizes

HEALTHY_COLOUR = (0.82, 0.62, 0.36)
FAULTY_COLOUR = (0.86, 0.1, 0.1)
TREAD_COLOURS = ((0.78, 0.8, 0.82), (0.72, 0.745, 0.77))
"""Of alternate treads."""
TREAD_HALF_SIZES = compute_half_sizes(landing_length=4, width=3, thickness=0.6)
"""The part of the stairs that a live view shows."""
BOX_FACES = np.array(
    [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
)
"""(6, 4) corner indices of a box's faces, anticlockwise when viewed from outside."""


class Shape(NamedTuple):
    """A capsule, sphere or box. A cylinder becomes a capsule, and a mesh its bounding box.

    Attributes:
        geom: The MuJoCo geom ID.
        ends: World positions in m: a capsule's (2, 3) endpoints, which coincide for a sphere, or
            a box's (8, 3) corners.
        radius: The radius in m; 0 for a box.
        joint: The name of the nearest joint that moves the shape.
    """

    geom: int
    ends: np.ndarray
    radius: float
    joint: str


def compute_shapes(kinematics: Kinematics, state: np.ndarray) -> list[Shape]:
    """Returns the robot's collision shapes in the (values,) measured `state`."""
    model = kinematics.model
    data = kinematics.forward_kinematics(state)
    shapes = []
    for geom in kinematics.solid_geoms:
        if mujoco.mjtGeom(model.geom_type[geom]) in (*ROD_GEOM_TYPES, mujoco.mjtGeom.mjGEOM_SPHERE):
            points, radius = kinematics.compute_hull(data, geom)
            vertices = points[[0, -1]]
        else:
            centre, half_size = model.geom_aabb[geom].reshape(2, 3)
            rotation = data.geom_xmat[geom].reshape(3, 3)
            vertices = data.geom_xpos[geom] + (centre + BOX_CORNERS * half_size) @ rotation.T
            radius = 0.0
        joint_id = model.body_jntadr[model.body_weldid[model.geom_bodyid[geom]]]
        shapes.append(Shape(geom, vertices, radius, model.joint(joint_id).name))
    return shapes


def compute_treads(stairs: Stairs, centre: np.ndarray, width: float, margin: int) -> list[Shape]:
    """Returns a part of `stairs` as boxes of one step's depth, whose `geom` counts along it.

    Args:
        stairs: The flight.
        centre: (2 or 3,) the world position around which the part lies, in m.
        width: The part's width, in m.
        margin: The number of boxes on each side of the one at `centre`.
    """
    along, across = (centre[:2] - stairs.origin) @ stairs.rotation[:2, :2]
    bottom = min(0, STEP_COUNT * stairs.step_height) - STEP_DEPTH
    shapes = []
    for index in int(along // STEP_DEPTH) + np.arange(-margin, margin + 1):
        top = stairs.step_height * np.clip(index + 1, 0, STEP_COUNT)
        low = (index * STEP_DEPTH, across - width / 2, bottom)
        high = ((index + 1) * STEP_DEPTH, across + width / 2, top)
        corners = np.where(BOX_CORNERS > 0, high, low) @ stairs.rotation.T + (*stairs.origin, 0)
        shapes.append(Shape(int(index), corners, 0.0, ""))
    return shapes
