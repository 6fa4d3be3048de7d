"""Finds the legs, the feet and the other joints of a maker's model."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import mujoco
import numpy as np

from mbmrl_ros.robot.collision import find_colliding_geoms
from mbmrl_ros.robot.kinematics import BOX_CORNERS, ROD_GEOM_TYPES
from mbmrl_ros.robot.mjcf import FREE, HINGE, compile_model, get_initial_pose
from mbmrl_ros.robot.urdf import read_urdf
from mbmrl_ros.utils.errors import SettingError

MIN_FOOT_DEPTH = 0.7
"""A limb is a leg if it reaches this fraction of the lowest limb's depth below the base."""
MIN_FLAT_FOOT_JOINTS = 5
"""A leg with at least this many joints has an ankle."""
MAX_FRAME_MASS_FRACTION = 0.01
"""A link without geoms is only a frame if it has less than this fraction of the mass."""
POINT_FOOT_RADIUS = 0.05
"""The radius of a foot that the model gives no sphere, in leg lengths."""
SOLE_THICKNESS = 0.03
"""In leg lengths."""
SPHERE_DIRECTIONS = np.array(
    [np.divide(v, np.linalg.norm(v)) for v in product((-1, 0, 1), repeat=3) if any(v)]
)


@dataclass(frozen=True)
class Leg:
    """A chain of hinges that ends in a foot.

    Attributes:
        joints: The joints' ids, from the base outward.
        link: The id of the body that the last joint moves.
        foot_centre: (3,) in that body's frame, in m.
        foot_size: A sphere's radius (1,), or the half-sizes (3,) of a flat foot's box, in m.
        foot_rotation: (3, 3) the box's axes in that body's frame.
    """

    joints: list[int]
    link: int
    foot_centre: np.ndarray
    foot_size: np.ndarray
    foot_rotation: np.ndarray

    @property
    def has_flat_foot(self) -> bool:
        """Whether the foot is a box."""
        return len(self.foot_size) > 1

    def locate_foot(self, data: mujoco.MjData) -> np.ndarray:
        """Returns the foot's centre (3,) in the pose of `data`, in m."""
        return data.xpos[self.link] + data.xmat[self.link].reshape(3, 3) @ self.foot_centre


class Skeleton:
    """A maker's model with its base at the origin, so that world axes are the base's.

    Attributes:
        path: The model's file.
        model: The compiled model.
        data: The pose of the last call of `set_pose`.
        base: The id of the floating base's body.
        initial_pose: (nq,) the keyframe, or else the model's own pose, within the joints' ranges.
        ranges: (2, njnt) the joints' limits in rad; infinite for an unlimited joint.
        legs: From front to back, and left before right.
        joints: The ids of the legs' joints, in that order.
        held_joints: The ids of all other joints but the base's.
        mass: In kg.
        leg_length: The mean distance in m from hip to sole, along the links.

    Raises:
        SettingError: If the model cannot be loaded, or its structure is unsupported.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        model = self.model = compile_model(str(path), (), {})
        self.data = mujoco.MjData(model)
        self._check_joints()
        self.base = int(model.jnt_bodyid[0])
        self.mass = float(model.body_subtreemass[self.base])
        self.ranges = np.where(model.jnt_limited, model.jnt_range.T, [[-np.inf], [np.inf]])
        pose = get_initial_pose(model)
        self._check_orientation(pose[3:7])
        self._centre_base()
        self.initial_pose = np.r_[0, 0, 0, 1, 0, 0, 0, pose[7:].clip(*self.ranges[:, 1:])]
        self.set_pose(self.initial_pose)
        chains = self._find_leg_chains()
        self.leg_length = float(np.mean(list(map(self._measure_chain, chains))))
        legs = [self._make_leg(chain) for chain in chains]
        self.legs = sorted(legs, key=self._get_leg_order)
        self.joints = [joint for leg in self.legs for joint in leg.joints]
        self.held_joints = [joint for joint in range(1, model.njnt) if joint not in self.joints]
        self._check_legs()

    @property
    def is_biped(self) -> bool:
        """Whether the robot has two legs."""
        return len(self.legs) == 2

    def set_pose(self, qpos: np.ndarray) -> mujoco.MjData:
        """Computes the kinematics and the centres of mass for `qpos` (nq,), and returns `data`."""
        self.data.qpos[:] = qpos
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)
        return self.data

    def get_names(self, joints: list[int]) -> list[str]:
        """Returns the names of the joints with the given ids."""
        return [self.model.joint(joint).name for joint in joints]

    def list_geoms(self, link: int) -> np.ndarray:
        """Returns the ids of the colliding geoms of the body `link`, and of those fixed to it."""
        geoms = find_colliding_geoms(self.model)
        return geoms[self.model.body_weldid[self.model.geom_bodyid[geoms]] == link]

    def sample_surface(self, link: int) -> np.ndarray:
        """Returns points (count, 3) in m whose convex hull is about that of `list_geoms`."""
        model = self.model
        points = [np.zeros((0, 3))]
        for geom in self.list_geoms(link):
            geom_type = mujoco.mjtGeom(model.geom_type[geom])
            size = model.geom_size[geom]
            if geom_type == mujoco.mjtGeom.mjGEOM_MESH:
                mesh = model.mesh(model.geom_dataid[geom])
                vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
            elif geom_type == mujoco.mjtGeom.mjGEOM_BOX:
                vertices = size * BOX_CORNERS
            elif geom_type in ROD_GEOM_TYPES:
                is_round = geom_type == mujoco.mjtGeom.mjGEOM_CAPSULE
                cap = size[0] * SPHERE_DIRECTIONS * (1, 1, is_round)
                vertices = np.vstack([cap + (0, 0, size[1]), cap - (0, 0, size[1])])  # noqa: RUF005
            else:
                vertices = model.geom_aabb[geom, 3:] * SPHERE_DIRECTIONS
            rotation = self.data.geom_xmat[geom].reshape(3, 3)
            points.append(self.data.geom_xpos[geom] + vertices @ rotation.T)
        return np.vstack(points)

    def _check_joints(self) -> None:
        model = self.model
        if model.njnt < 2 or model.jnt_type[0] != FREE:
            raise SettingError(
                f"{self.path} has no floating base with joints; describe a planar robot by hand"
            )
        for joint in map(model.joint, range(1, model.njnt)):
            body = model.body(joint.bodyid[0])
            if body.rootid[0] != model.jnt_bodyid[0]:
                raise SettingError(f"{self.path} has a second moving object, {body.name}")
            if not joint.name or joint.qposadr[0] != joint.id + 6 or joint.type[0] < 2:
                raise SettingError(f"{self.path}: {body.name} has a ball or an unnamed joint")
            if body.jntnum[0] > 1:
                raise SettingError(f"{self.path}: {body.name} has several joints; give each a body")

    def _check_orientation(self, quaternion: np.ndarray) -> None:
        if np.square(quaternion[1:3]).sum() > 0.1 * np.square(quaternion).sum():
            raise SettingError(f"{self.path}: the z axis of the base must point up")

    def _centre_base(self) -> None:
        """Moves the base's origin to its first link, if the root is only a `base_footprint`."""
        model = self.model
        if not model.body_geomnum[self.base]:
            data = self.set_pose(np.r_[0, 0, 0, 1, 0, 0, 0, model.qpos0[7:]])
            links = np.flatnonzero((model.body_weldid == self.base) & (model.body_geomnum > 0))
            if links.size and model.body_mass[self.base] < MAX_FRAME_MASS_FRACTION * self.mass:
                model.body_pos[model.body_parentid == self.base] -= data.xpos[links[0]]

    def _find_leg_chains(self) -> list[list[int]]:
        """Returns the joints of each limb that reaches down, without those that two share."""
        model = self.model
        parents = model.dof_jntid[model.dof_parentid[model.jnt_dofadr[1:]]]
        depths = {}
        for leaf in sorted(set(range(1, model.njnt)) - set(parents)):
            points = self.sample_surface(model.jnt_bodyid[leaf])
            depths[leaf] = -np.vstack([points, self.data.xanchor[leaf]])[:, 2].min()
        chains = []
        for leaf, depth in depths.items():
            if depth >= MIN_FOOT_DEPTH * max(depths.values()):
                chain = [leaf]
                while parent := int(parents[chain[0] - 1]):
                    chain.insert(0, parent)
                chains.append(chain)
                if not self.list_geoms(model.jnt_bodyid[leaf]).size:
                    name = model.body(model.jnt_bodyid[leaf]).name
                    raise SettingError(f"{self.path}: the foot {name} has no collision geometry")
        counts = Counter(joint for chain in chains for joint in chain)
        return [[joint for joint in chain if counts[joint] == 1] for chain in chains]

    def _measure_chain(self, chain: list[int]) -> float:
        """Returns a leg's length from its first joint, ignoring lateral offsets."""
        anchors = self.data.xanchor[chain]
        points = self.sample_surface(self.model.jnt_bodyid[chain[-1]])
        if len(chain) >= MIN_FLAT_FOOT_JOINTS:
            return float(
                np.linalg.norm(np.diff(anchors[:, ::2], axis=0), axis=1).sum()
                + anchors[-1, 2]
                - points[:, 2].min()
            )
        shank_length = np.linalg.norm((points - anchors[-1])[:, ::2], axis=1).max()
        bones = np.diff(anchors[len(chain) > 2 :, ::2], axis=0)
        return float(shank_length + np.linalg.norm(bones, axis=1).sum())

    def _make_leg(self, chain: list[int]) -> Leg:
        model = self.model
        data = self.data
        link = int(model.jnt_bodyid[chain[-1]])
        points = self.sample_surface(link)
        if len(chain) >= MIN_FLAT_FOOT_JOINTS:
            thickness = SOLE_THICKNESS * self.leg_length
            sole = points[points[:, 2] < points[:, 2].min() + thickness]
            low = sole.min(0)
            high = np.r_[sole.max(0)[:2], low[2] + thickness]
            centre = (low + high) / 2
            size = (high - low) / 2
        else:
            knee = data.xanchor[chain[-1]]
            tip = points[np.linalg.norm(points - knee, axis=1).argmax()]
            size = np.array([POINT_FOOT_RADIUS * self.leg_length])
            centre = tip + size * (knee - tip) / math.dist(knee, tip)
            for geom in self.list_geoms(link):
                is_sphere = model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_SPHERE
                if (
                    is_sphere
                    and math.dist(data.geom_xpos[geom], tip) < 3 * model.geom_size[geom, 0]
                ):
                    centre = data.geom_xpos[geom]
                    size = model.geom_size[geom, :1]
        rotation = data.xmat[link].reshape(3, 3)
        return Leg(chain, link, (centre - data.xpos[link]) @ rotation, size, rotation.T.copy())

    def _get_leg_order(self, leg: Leg) -> tuple[float, float]:
        x, y, _ = self.data.xanchor[leg.joints[0]]
        return -round(10 * x / self.leg_length), -y

    def _check_legs(self) -> None:
        model = self.model
        sides = [self.data.xanchor[leg.joints[0], 1] > 0 for leg in self.legs]
        if len(sides) < 2 or sides != len(sides) // 2 * [True, False]:
            feet = ", ".join(model.body(leg.link).name for leg in self.legs)
            raise SettingError(
                f"{self.path} needs pairs of a left and a right leg, with the base's x axis "
                f"forward, but the limbs that reach down end in: {feet}; add a keyframe `home` in "
                "which the robot stands"
            )
        for leg in self.legs:
            names = ", ".join(self.get_names(leg.joints))
            if len(leg.joints) < 2 or (model.jnt_type[leg.joints] != HINGE).any():
                raise SettingError(f"{self.path}: the leg of {names} needs two or more hinges only")
            if self.is_biped and not leg.has_flat_foot:
                raise SettingError(f"{self.path}: a biped needs ankles, but a leg has only {names}")
            points = (self.sample_surface(leg.link) - self.data.xanchor[leg.joints[-1]])[:, ::2]
            if not leg.has_flat_foot and np.allclose(points.max(0), -points.min(0), rtol=0.1):
                raise SettingError(f"{self.path}: the leg of {names} ends in a wheel, not a foot")
        urdf = read_urdf(self.path)
        coupled = model.eq_obj1id[(model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0]
        mimics = [] if urdf is None else urdf.findall("joint[mimic]")
        for name in (*self.get_names(coupled.tolist()), *(joint.get("name") for joint in mimics)):
            if name in self.get_names(self.joints):
                raise SettingError(f"{self.path}: {name} follows another joint, but needs a motor")
        closes_loop = model.eq_type == mujoco.mjtEq.mjEQ_CONNECT
        if (closes_loop & model.eq_active0).any():
            raise SettingError(f"{self.path} has a closed kinematic chain, which is unsupported")
