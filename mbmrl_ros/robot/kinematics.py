"""Forward kinematics and geometry of the fault-free robot, computed with MuJoCo."""

from functools import cached_property
from itertools import product

import mujoco
import numpy as np

from mbmrl_ros.robot.collision import find_colliding_geoms
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.faults import JOINT_DYNAMICS_FIELDS, get_joint_plant_values
from mbmrl_ros.robot.mjcf import find_foot_geoms, load_model
from mbmrl_ros.robot.state import State
from mbmrl_ros.robot.terrain import Terrain
from mbmrl_ros.utils.arrays import as_float32

ROD_GEOM_TYPES = (mujoco.mjtGeom.mjGEOM_CAPSULE, mujoco.mjtGeom.mjGEOM_CYLINDER)
BOX_CORNERS = np.array(list(product((-1, 1), repeat=3)))
"""(8, 3) corners of a box with unit half-sizes."""


class Kinematics:
    """Computes the robot's geometry. Each `state` argument is a measured state.

    Attributes:
        robot: The robot's description.
        model: The fault-free MuJoCo model.
        data: MuJoCo's data, which `forward_kinematics` overwrites.
        joints: (joints,) MuJoCo ids of the actuated joints.
        qpos: (nq,) index into MuJoCo's `qpos` of each measured position.
        dofs: (nv,) index into MuJoCo's `qvel` of each measured velocity.
        base_joint: Id of the joint about whose anchor the base rotates.
        trunk: Id of the base's body.
        feet: Id of each foot's geom.
    """

    def __init__(self, robot: Robot) -> None:
        model = load_model(robot)
        self.robot = robot
        self.model = model
        self.data = mujoco.MjData(model)
        self.joints = np.array([model.joint(name).id for name in robot.joints])
        coordinate_joints = [model.joint(name).id for name in robot.coordinates]
        free_joint_count = 0 if robot.base else 1
        self.qpos = np.r_[: 7 * free_joint_count, model.jnt_qposadr[coordinate_joints]]
        self.dofs = np.r_[: 6 * free_joint_count, model.jnt_dofadr[coordinate_joints]]
        self.base_joint = coordinate_joints[2] if robot.base else 0
        self.trunk = int(model.jnt_bodyid[self.base_joint])
        self.feet = find_foot_geoms(robot, model)
        self._root_body = int(model.body_rootid[self.trunk])

    @cached_property
    def limbs(self) -> list[list[int]]:
        """For each foot, the indices of the joints in its kinematic chain, from the trunk out."""
        model = self.model
        limbs = []
        for foot in self.feet:
            bodies = [model.geom_bodyid[foot]]
            while bodies[-1]:
                bodies.append(model.body_parentid[bodies[-1]])
            chain = np.flatnonzero(np.isin(model.jnt_bodyid[self.joints], bodies))
            limbs.append(sorted(chain.tolist(), key=lambda index: self.joints[index]))
        return limbs

    @cached_property
    def foot_geoms(self) -> list[list[int]]:
        """For each foot, its geom's id; or the ids of all spheres, for a sole of three or more."""
        model = self.model
        spheres = find_colliding_geoms(model)
        spheres = spheres[model.geom_type[spheres] == mujoco.mjtGeom.mjGEOM_SPHERE]
        soles = []
        for foot in self.feet:
            is_sibling = model.geom_bodyid[spheres] == model.geom_bodyid[foot]
            is_equal = model.geom_rbound[spheres] == model.geom_rbound[foot]
            sole = spheres[is_sibling & is_equal].tolist()
            is_only_foot = set(sole) & set(self.feet) == {foot}
            soles.append(sole if len(sole) > 2 and is_only_foot else [foot])
        return soles

    @cached_property
    def soles(self) -> list[tuple[np.ndarray, float]]:
        """For each foot, its (1 or 2, 3) points in its geom's frame, and their radius, in m.

        They are a sphere's centre, a rod's ends, or the heel and the toe of a flat foot: the middle
        of its sole's rear and front edges, in the stance.
        """
        data = mujoco.MjData(self.model)
        data.qpos[self.qpos] = self.robot.make_rest_state()[: len(self.qpos)]
        mujoco.mj_kinematics(self.model, data)
        soles = []
        for foot, geoms in zip(self.feet, self.foot_geoms, strict=True):
            hulls = [self.compute_hull(data, geom) for geom in geoms]
            points = np.vstack([centres for centres, _ in hulls])
            if len(points) == len(BOX_CORNERS) and len(geoms) == 1:
                points = points[points[:, 2].argsort()[:4]]
            if len(points) > 2:
                is_front = points[:, 0] > points[:, 0].mean()
                points = np.array([points[~is_front].mean(0), points[is_front].mean(0)])
            rotation = data.geom_xmat[foot].reshape(3, 3)
            soles.append(((points - data.geom_xpos[foot]) @ rotation, hulls[0][1]))
        return soles

    @cached_property
    def trunk_geoms(self) -> list[int]:
        """Ids of the trunk's colliding geoms.

        If it has none, as when only the feet have contact pairs, the ids of its primitive geoms.
        """
        model = self.model
        geoms = np.flatnonzero(model.body_weldid[model.geom_bodyid] == self.trunk)
        colliding = np.intersect1d(geoms, find_colliding_geoms(model))
        primitives = geoms[model.geom_type[geoms] != mujoco.mjtGeom.mjGEOM_MESH]
        return (colliding if colliding.size else primitives).tolist()

    @cached_property
    def solid_geoms(self) -> list[int]:
        """Ids of the robot's colliding geoms and of `trunk_geoms`."""
        return sorted({*find_colliding_geoms(self.model).tolist(), *self.trunk_geoms})

    @cached_property
    def terrain(self) -> Terrain:
        """The static geoms that the feet collide with."""
        return Terrain(self.model, self.feet)

    @cached_property
    def radius(self) -> float:
        """Radius in m of the robot's bounding sphere around the base, in the model's `qpos0`."""
        data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, data)
        distances = np.linalg.norm(data.geom_xpos - data.xpos[self.trunk], axis=1)
        return float((distances + self.model.geom_rbound)[self.solid_geoms].max())

    @cached_property
    def ranges(self) -> np.ndarray:
        """(2, joints) lower and upper joint limits in rad; infinite for an unlimited joint."""
        is_limited = self.model.jnt_limited[self.joints]
        ranges = self.model.jnt_range[self.joints]
        return np.where(is_limited, ranges.T, [[-np.inf], [np.inf]])

    def get_joint_parameters(self, kind: str) -> np.ndarray:
        """Returns the nominal values (joints,) of a `kind` in `JOINT_DYNAMICS_FIELDS`."""
        dofs = self.model.jnt_dofadr[self.joints]
        model_values = getattr(self.model, JOINT_DYNAMICS_FIELDS[kind])[dofs]
        return np.asarray(model_values + get_joint_plant_values(self.robot, {}, kind))

    def forward_kinematics(self, state: np.ndarray) -> mujoco.MjData:
        """Computes the body and geom poses for the positions, the first nq values of `state`.

        Returns:
            `self.data`, which the next call overwrites.
        """
        self.data.qpos[self.qpos] = state[: len(self.qpos)]
        mujoco.mj_kinematics(self.model, self.data)
        return self.data

    def compute_hull(self, data: mujoco.MjData, geom: int) -> tuple[np.ndarray, float]:
        """Approximates a geom by the convex hull of spheres of equal radius.

        Args:
            data: The result of `forward_kinematics`.
            geom: The geom's id.

        Returns:
            The sphere centres (count, 3) in the world frame, and their radius, in m.
        """
        geom_type = mujoco.mjtGeom(self.model.geom_type[geom])
        size = self.model.geom_size[geom]
        if geom_type in ROD_GEOM_TYPES:
            centres = np.outer([1, -1], [0, 0, size[1]])
            radius = size[0]
        elif geom_type == mujoco.mjtGeom.mjGEOM_BOX:
            centres = BOX_CORNERS * size
            radius = 0
        else:
            centres = np.zeros((1, 3))
            radius = self.model.geom_rbound[geom]
        rotation = data.geom_xmat[geom].reshape(3, 3)
        return data.geom_xpos[geom] + centres @ rotation.T, float(radius)

    def compute_lowest_height(self, state: np.ndarray) -> float:
        """Returns the height of the robot's lowest point in the world frame, in m."""
        data = self.forward_kinematics(state)
        hulls = (self.compute_hull(data, geom) for geom in self.solid_geoms)
        return float(min(centres[:, 2].min() - radius for centres, radius in hulls))

    def compute_contact_points(self, data: mujoco.MjData) -> list[tuple[np.ndarray, float]]:
        """Computes two contact points for each foot.

        They are those of `soles`. A spherical foot's second is the anchor of its limb's last joint.

        Args:
            data: The result of `forward_kinematics`.

        Returns:
            Each point's position (3,) in the world frame and its radius, in m.
        """
        points = []
        for foot, limb, (sole, radius) in zip(self.feet, self.limbs, self.soles, strict=True):
            centres = data.geom_xpos[foot] + sole @ data.geom_xmat[foot].reshape(3, 3).T
            if len(centres) > 1 or not limb:
                second_point = centres[-1]
            else:
                second_point = data.xanchor[self.joints[limb[-1]]]
            points += [(centres[0], radius), (second_point.copy(), radius)]
        return points

    def compute_centre_of_mass(self, state: np.ndarray) -> np.ndarray:
        """Returns the robot's centre of mass (3,) in the world frame, in m."""
        mujoco.mj_comPos(self.model, self.forward_kinematics(state))
        return self.data.subtree_com[self._root_body].copy()

    def to_centred(self, state: np.ndarray, slope_tilt: np.ndarray | None = None) -> State:
        """Converts a measured state to a `State` on a flat floor, at the horizontal origin.

        Its `action` is zero.

        A planar robot's forward velocity is replaced by that of its centre of mass, which only
        contact forces change. It is the mean over the preceding step, as in the reward.

        Args:
            state: (layout.size,) measured state.
            slope_tilt: (tilts,) the value of `State.lean`, in rad. Zero by default.

        Returns:
            A float32 batch of one state.
        """
        robot = self.robot
        positions, velocities = robot.to_centred(state, slope_tilt)
        if robot.base:
            previous_x = self.compute_centre_of_mass(positions - robot.dt * velocities)[0]
            velocities[0] = (self.compute_centre_of_mass(positions)[0] - previous_x) / robot.dt
        positions[: min(2, robot.body.TRAVEL_SIZE)] = 0
        if slope_tilt is None:
            slope_tilt = np.zeros(len(robot.body.TILT_AXES))
        ground_heights = np.zeros(2 * len(self.feet))
        fields = (positions, velocities, slope_tilt, ground_heights, np.zeros(len(robot.joints)))
        return State(*(as_float32(field)[None] for field in fields))
