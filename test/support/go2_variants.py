"""Variants of the bundled Go2 model, which imitate vendors' MJCF and URDF files."""

import re
import xml.etree.ElementTree as ET
from pathlib import Path

import mujoco
import numpy as np

from mbmrl_ros.robot.mjcf import resolve_mjcf_path

GO2 = resolve_mjcf_path("mbmrl_ros:go2.xml")
FEET = ("FL", "FR", "RL", "RR")
FLOOR = '<geom name="floor"[^>]*>'


def write_variant(*replacements, description=""):
    """Writes the Go2 with (pattern, text) `replacements`, and returns its robot file's name."""
    model = GO2.read_text()
    for pattern, replacement in replacements:
        model, count = re.subn(pattern, replacement, model)
        assert count
    Path("variant.xml").write_text(model)
    Path("variant.yaml").write_text(f"mjcf: variant.xml\n{description or 'like: go2'}")
    return "variant.yaml"


def append_xml(xml):
    """Returns the replacement that appends `xml` to the model."""
    return "</mujoco>", f"{xml}</mujoco>"


def pair_with_floor(*geoms, attributes=""):
    """Returns the replacements after which only `geoms` collide, through pairs with the floor."""
    pairs = "".join(f'<pair geom1="floor" geom2="{geom}" {attributes}/>' for geom in geoms)
    return ('(contype|conaffinity)="1"', r'\1="0"'), append_xml(f"<contact>{pairs}</contact>")


def write_reordered_model(path, source=GO2):
    """Writes `source` as an MJCF file without a floor, and with its legs in reverse order."""
    tree = ET.parse(source)
    worldbody = tree.find("worldbody")
    trunk = worldbody.find("body")
    for floor in worldbody.findall("geom"):
        worldbody.remove(floor)
    for leg in trunk.findall("body")[::-1]:
        trunk.remove(leg)
        trunk.append(leg)
    tree.write(path)


def write_urdf(path, source=GO2):
    """Writes `source` as a URDF with an empty root link, missing visual meshes and foot links."""
    model = mujoco.MjModel.from_xml_path(str(source))
    elements = ['<link name="root"/>', format_joint("fixed", "root", "base_link", (0, 0, 0))]
    for body in map(model.body, range(1, model.nbody)):
        shapes = '<visual><geometry><mesh filename="package://go2/a.dae"/></geometry></visual>'
        for geom in map(model.geom, range(body.geomadr[0], body.geomadr[0] + body.geomnum[0])):
            if geom.type == mujoco.mjtGeom.mjGEOM_BOX:
                box = f'<box size="{format_vector(2 * geom.size)}"/>'
                shapes += format_collision(box, geom.pos)
            elif geom.name in FEET:
                sphere = format_collision(f'<sphere radius="{geom.size[0]}"/>', (0, 0, 0))
                elements.append(f'<link name="{geom.name}_foot">{sphere}</link>')
                elements.append(format_joint("fixed", body.name, f"{geom.name}_foot", geom.pos))
        elements.append(f'<link name="{body.name}">{shapes}{format_inertial(body)}</link>')
        if body.parentid:
            hinge = model.joint(body.jntadr[0])
            lower, upper = hinge.range
            effort = model.jnt_actfrcrange[hinge.id, 1]
            extra_xml = (
                f'<axis xyz="{format_vector(hinge.axis)}"/>'
                f'<limit lower="{lower}" upper="{upper}" effort="{effort}" velocity="30"/>'
            )
            parent = model.body(body.parentid[0]).name
            elements.append(format_joint("revolute", parent, body.name, body.pos, extra_xml))
    Path(path).write_text(f'<robot name="go2">{"".join(elements)}</robot>')


def format_inertial(body):
    """Returns a URDF `<inertial>` with the diagonal of the inertia tensor in the body frame."""
    principal_axes = np.empty(9)
    mujoco.mju_quat2Mat(principal_axes, body.iquat)
    ixx, iyy, izz = principal_axes.reshape(3, 3) ** 2 @ body.inertia
    return (
        f'<inertial><origin xyz="{format_vector(body.ipos)}"/><mass value="{body.mass[0]}"/>'
        f'<inertia ixy="0" ixz="0" iyz="0" ixx="{ixx}" iyy="{iyy}" izz="{izz}"/></inertial>'
    )


def format_joint(joint_type, parent, child, position, extra_xml=""):
    return (
        f'<joint name="{child}_joint" type="{joint_type}"><origin xyz="{format_vector(position)}"/>'
        f'<parent link="{parent}"/><child link="{child}"/>{extra_xml}</joint>'
    )


def format_collision(shape, position):
    origin = f'<origin xyz="{format_vector(position)}"/>'
    return f"<collision>{origin}<geometry>{shape}</geometry></collision>"


def format_vector(values):
    return " ".join(map(str, values))
