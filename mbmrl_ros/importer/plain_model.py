"""Builds an MJCF model with the maker's inertias and joints, and at most two shapes on each link.

It needs no mesh files, and simulates several times as fast. Each link's frame is at its joint, and
parallel to the base's frame in the maker's `qpos0`.
"""

import math
from dataclasses import dataclass
from xml.etree.ElementTree import Comment, Element, SubElement, indent, tostring

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from mbmrl_ros.importer.skeleton import Leg, Skeleton
from mbmrl_ros.robot.collision import set_self_collision
from mbmrl_ros.robot.inertia import sum_inertias


@dataclass(frozen=True)
class ShapeConfig:
    """Lengths are in leg lengths.

    Attributes:
        min_bone_length: A leg's link gets a capsule if its next joint is at least this far away.
        min_size: Any other link gets a shape if its largest half-size is at least this.
        bone_radii: The range of such a capsule's radius.
        box_mass_fraction: A link outside the legs is a box if it has this fraction of the mass.
        clearance: Links that are closer in a given pose never collide with each other.
    """

    min_bone_length: float = 0.16
    min_size: float = 0.07
    bone_radii: tuple[float, float] = (0.04, 0.075)
    box_mass_fraction: float = 0.15
    clearance: float = 0.02


CONFIG = ShapeConfig()


def get_foot_name(skeleton: Skeleton, leg: Leg) -> str:
    """Returns the name of the foot's geom, such as `FL_foot`, or `left_foot` for a biped."""
    row, side = divmod(list(map(id, skeleton.legs)).index(id(leg)), 2)
    if skeleton.is_biped:
        return f"{('left', 'right')[side]}_foot"
    row_name = "FR"[row] if len(skeleton.legs) == 4 else row + 1
    return f"{row_name}{'LR'[side]}_foot"


def format_plain_model(
    skeleton: Skeleton, limits: dict[str, float], timestep: float, poses: list[np.ndarray]
) -> str:
    """Returns the text of the model.

    Args:
        skeleton: The maker's model.
        limits: The torque limit of each joint that has one, in N·m.
        timestep: In s.
        poses: The `qpos` of each pose that must be free of self-collisions.
    """
    model = skeleton.model
    root = Element("mujoco")
    source = skeleton.path.name.replace("--", "-")
    root.append(Comment(f" The links, inertias and joints of {source}, with plain shapes. "))
    _add_element(root, "compiler", angle="radian")
    _add_element(root, "option", timestep=timestep, cone="elliptic", impratio=100)
    defaults = _add_element(root, "default")
    _add_element(
        defaults, "geom", contype=1, conaffinity=0, friction=(0.8, 0.02, 0.01), margin=1e-3
    )
    assets = _add_element(root, "asset")
    tiles: dict[str, ArrayLike] = {
        "builtin": "checker",
        "rgb1": (0.3, 0.35, 0.4),
        "rgb2": (0.4, 0.45, 0.5),
    }
    _add_element(assets, "texture", name="tiles", type="2d", width=64, height=64, **tiles)
    _add_element(assets, "material", name="tiles", texture="tiles", texuniform="true")
    world = _add_element(root, "worldbody")
    _add_element(world, "light", directional="true", dir=(0.2, 0.3, -1))
    _add_element(world, "geom", type="plane", size=(0, 0, 1), conaffinity=1, material="tiles")

    data = skeleton.set_pose(np.r_[skeleton.initial_pose[:7], model.qpos0[7:]])
    elements = {0: world}
    origins = {0: np.array([0, 0, -1.5 * skeleton.leg_length])}
    for joint, link in enumerate(model.jnt_bodyid.tolist()):
        parent = model.body_weldid[model.body_parentid[link]]
        origin = origins[link] = data.xanchor[joint]
        name = model.body(link).name or f"link_{joint}"
        body = _add_element(elements[parent], "body", name=name, pos=origin - origins[parent])
        elements[link] = body
        bodies = np.flatnonzero(model.body_weldid == link)
        mass, centre, tensor = sum_inertias(model, data, bodies, origin)
        _add_element(
            body, "inertial", pos=centre, mass=mass, fullinertia=tensor[[0, 4, 8, 1, 2, 5]]
        )
        if joint:
            _add_joint(body, skeleton, joint, limits)
        else:
            _add_element(body, "freejoint")
        _add_shapes(body, skeleton, joint, float(mass[0]))

    contacts = _add_element(root, "contact")
    for first, second in _find_overlaps(skeleton, tostring(root, encoding="unicode"), poses):
        _add_element(contacts, "exclude", body1=first, body2=second)
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _add_element(parent: Element, tag: str, **attributes: ArrayLike) -> Element:
    def format_value(value: ArrayLike) -> str:
        if isinstance(value, str):
            return value
        return " ".join(f"{number:.6g}" for number in np.ravel(value).round(7) + 0.0)

    return SubElement(parent, tag, {key: format_value(value) for key, value in attributes.items()})


def _add_joint(body: Element, skeleton: Skeleton, index: int, limits: dict[str, float]) -> None:
    joint = skeleton.model.joint(index)
    is_slide = joint.type[0] == mujoco.mjtJoint.mjJNT_SLIDE
    attributes = {
        "type": "slide" if is_slide else "",
        "axis": skeleton.data.xaxis[index].round(5),
        "ref": joint.qpos0,
        "range": joint.range * joint.limited,
        "armature": joint.armature,
        "damping": joint.damping,
        "frictionloss": joint.frictionloss,
        "stiffness": joint.stiffness,
        "springref": joint.qpos_spring * joint.stiffness.any(),
        "actuatorfrcrange": limits.get(joint.name, 0) * np.array([-1, 1]),
    }
    nonzero = {key: value for key, value in attributes.items() if np.any(value)}
    _add_element(body, "joint", name=joint.name, **nonzero)


def _add_shapes(body: Element, skeleton: Skeleton, joint: int, mass: float) -> None:
    data = skeleton.data
    length = skeleton.leg_length
    origin = data.xanchor[joint]
    points = skeleton.sample_surface(skeleton.model.jnt_bodyid[joint]) - origin
    if not joint and not len(points):  # A trunk without geoms gets a box between the hips.
        hips = data.xanchor[[leg.joints[0] for leg in skeleton.legs]]
        points = np.vstack([hips - CONFIG.min_size * length, hips + CONFIG.min_size * length])
    leg = next((leg for leg in skeleton.legs if joint in leg.joints), None)
    if leg and joint == leg.joints[-1]:
        _add_foot(body, skeleton, leg)
        return
    if leg:
        end = data.xanchor[leg.joints[leg.joints.index(joint) + 1]] - origin
        if np.linalg.norm(end[::2]) > CONFIG.min_bone_length * length:
            distances = np.linalg.norm(np.cross(points, end / np.linalg.norm(end)), axis=1)
            radius = np.median(distances) / math.sqrt(2) if len(points) else 0
            radius = np.clip(radius, *length * np.array(CONFIG.bone_radii))
            _add_element(
                body, "geom", type="capsule", size=radius, fromto=np.r_[end / 10, 0.93 * end]
            )
            return
    if not len(points) or (leg and leg.has_flat_foot):
        return
    centre = (points.max(0) + points.min(0)) / 2
    half_sizes = np.ptp(points, axis=0) / 2
    if not joint or (not leg and mass > CONFIG.box_mass_fraction * skeleton.mass):
        _add_element(body, "geom", type="box", pos=centre, size=half_sizes)
    elif half_sizes.max() > CONFIG.min_size * length:
        radius = np.sort(half_sizes)[:2].mean()
        half_axis = np.eye(3)[half_sizes.argmax()] * (half_sizes.max() - radius)
        if leg or half_axis.max() < radius / 4:
            _add_element(body, "geom", type="sphere", pos=centre, size=radius)
        else:
            ends = np.r_[centre - half_axis, centre + half_axis]
            _add_element(body, "geom", type="capsule", size=radius, fromto=ends)


def _add_foot(body: Element, skeleton: Skeleton, leg: Leg) -> None:
    data = skeleton.data
    name = get_foot_name(skeleton, leg)
    centre = leg.locate_foot(data) - data.xanchor[leg.joints[-1]]
    if leg.has_flat_foot:
        axes = (data.xmat[leg.link].reshape(3, 3) @ leg.foot_rotation).T[:2].round(5)
        _add_element(
            body, "geom", name=name, type="box", pos=centre, size=leg.foot_size, xyaxes=axes
        )
        return
    shank = np.r_[centre / 20, 0.8 * centre]
    _add_element(body, "geom", type="capsule", size=0.55 * leg.foot_size, fromto=shank)
    _add_element(body, "geom", name=name, type="sphere", pos=centre, size=leg.foot_size, condim=6)


def _find_overlaps(skeleton: Skeleton, text: str, poses: list[np.ndarray]) -> list[tuple[str, str]]:
    """Returns the pairs of bodies in the model `text` whose shapes would collide falsely.

    They are those that touch in any of `poses`, and a quadruped's thighs with its trunk, whose
    bounding box covers the recesses that they move in.
    """
    model = mujoco.MjModel.from_xml_string(text)
    data = mujoco.MjData(model)
    set_self_collision(model, True)
    model.geom_margin = CONFIG.clearance * skeleton.leg_length / 2
    thighs = [] if skeleton.is_biped else [leg.joints[-2] for leg in skeleton.legs]
    pairs = {(1, int(model.jnt_bodyid[joint])) for joint in thighs}
    for pose in poses:
        data.qpos[7:] = pose[7:]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        pairs |= {(min(pair), max(pair)) for pair in model.geom_bodyid[data.contact.geom].tolist()}
    return [(model.body(a).name, model.body(b).name) for a, b in sorted(pairs) if a]
