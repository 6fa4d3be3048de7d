"""A robot's kinematic tree, inertias and collision shapes, read from its MuJoCo model.

Link 0 is the base, and joint i moves link i + 1. Each link's frame has its origin at its joint,
and is parallel to the base's frame in the model's `qpos0`.
"""

from typing import NamedTuple

import mujoco
import numpy as np

from mbmrl_ros.robot.inertia import Inertia, sum_inertias
from mbmrl_ros.robot.kinematics import BOX_CORNERS, ROD_GEOM_TYPES, Kinematics

MERGE_DISTANCE = 0.01
"""A sphere is omitted if its centre is within this distance (m) of a larger sphere's surface."""
DECIMALS = 9
"""Constants are rounded, since exact zeros cost nothing in a traced program."""


class Shape(NamedTuple):
    """A sphere, or the part of a rod between its spheres, which only a step's edge can touch.

    Attributes:
        link: The link's index.
        points: (1 or 2, 3) the centre, or the ends of the axis, in m in the link's frame.
        radius: In m.
        is_foot: Whether it is part of a foot.
    """

    link: int
    points: np.ndarray
    radius: float
    is_foot: bool


class KinematicTree:
    """The constants of a robot with a floating base.

    Attributes:
        origins: (links, 3) each link's origin in the base's frame in `qpos0`, in m.
        order: The joints' indices, each after that of its parent.
        parents: (joints,) the link that each joint is attached to.
        offsets: (joints, 3) each joint's position in that link's frame, in m.
        axes: (joints, 3) unit vectors.
        reference_angles: (joints,) the angles in `qpos0`, in rad.
        inertias: The inertia of each link.
        shapes: The collision shapes.
        contact_points: The link of each contact point of `Kinematics`, and its position in there.
    """

    def __init__(self, kinematics: Kinematics) -> None:
        model = kinematics.model
        data = mujoco.MjData(model)
        data.qpos[:7] = (0, 0, 0, 1, 0, 0, 0)
        mujoco.mj_kinematics(model, data)
        self._data = data
        dofs = model.jnt_dofadr[kinematics.joints]
        dof_links = np.zeros(model.nv, int)
        dof_links[dofs] = 1 + np.arange(len(dofs))
        welds = model.body_weldid
        last_dofs = model.body_dofadr[welds] + model.body_dofnum[welds] - 1
        self._body_links = np.where(model.body_dofnum[welds], dof_links[last_dofs], -1)
        self.origins = np.vstack([np.zeros(3), data.xanchor[kinematics.joints]])

        self.order = np.argsort(dofs).tolist()
        self.parents = dof_links[model.dof_parentid[dofs]]
        self.offsets = (self.origins[1:] - self.origins[self.parents]).round(DECIMALS)
        self.axes = data.xaxis[kinematics.joints].round(DECIMALS)
        self.reference_angles = model.qpos0[model.jnt_qposadr[kinematics.joints]]
        self.inertias = [self.compute_inertia(model, link) for link in range(1 + len(dofs))]
        self.shapes = self._list_shapes(kinematics)
        point_links = self._body_links[model.geom_bodyid[kinematics.feet]].repeat(2).tolist()
        points = kinematics.compute_contact_points(data)
        self.contact_points = [
            (link, (point - self.origins[link]).round(DECIMALS))
            for link, (point, _) in zip(point_links, points, strict=True)
        ]

    def compute_inertia(self, model: mujoco.MjModel, link: int) -> Inertia:
        """Sums the inertias of the bodies of `link`, in a `model` that may have other masses."""
        bodies = np.flatnonzero(self._body_links == link)
        fields = sum_inertias(model, self._data, bodies, self.origins[link])
        return Inertia(*(values.round(DECIMALS) for values in fields))

    def _list_shapes(self, kinematics: Kinematics) -> list[Shape]:
        model = kinematics.model
        spheres = []
        rods = []
        for geom in kinematics.solid_geoms:
            link = int(self._body_links[model.geom_bodyid[geom]])
            if not link and kinematics.robot.is_biped:  # Its episode ends before it lands.
                continue
            centres, radius = kinematics.compute_hull(self._data, geom)
            is_foot = any(geom in geoms for geoms in kinematics.foot_geoms)
            if is_foot and len(centres) == len(BOX_CORNERS):
                centres = centres[centres[:, 2].argsort()[:4]]  # The sole's corners.
            points = (centres - self.origins[link]).round(DECIMALS)
            spheres += [Shape(link, point[None], radius, is_foot) for point in points]
            if mujoco.mjtGeom(model.geom_type[geom]) in ROD_GEOM_TYPES:
                rods.append(Shape(link, points, radius, is_foot))

        def is_covered(sphere: Shape, other: Shape) -> bool:
            offset = sphere.points + self.origins[sphere.link] - self.origins[other.link]
            is_near = np.linalg.norm(offset - other.points) < other.radius + MERGE_DISTANCE
            return bool(is_near and sphere.radius < other.radius and not sphere.is_foot)

        return [
            sphere for sphere in spheres if not any(is_covered(sphere, other) for other in spheres)
        ] + rods
