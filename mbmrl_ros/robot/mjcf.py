"""Loads a robot's MuJoCo model from an MJCF or a URDF file."""

import importlib.util
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import mujoco
import numpy as np

from mbmrl_ros.robot.collision import find_colliding_geoms, find_terrain_geoms
from mbmrl_ros.robot.description import Robot
from mbmrl_ros.robot.urdf import convert_urdf, read_urdf
from mbmrl_ros.utils.errors import SettingError, make_unknown_name_error
from mbmrl_ros.utils.files import DATA_DIRECTORY

FREE = mujoco.mjtJoint.mjJNT_FREE
HINGE = mujoco.mjtJoint.mjJNT_HINGE
SLIDE = mujoco.mjtJoint.mjJNT_SLIDE
KEYFRAME_NAMES = ("home", "stand", "standing")
PLANAR_BASE_JOINTS = ((SLIDE, (1, 0, 0)), (SLIDE, (0, 0, 1)), (HINGE, (0, 1, 0)))
"""The required type and world-frame axis of each joint of a planar base."""


def resolve_mjcf_path(mjcf: str) -> Path:
    """Returns the file that `mjcf` refers to: a path, `mbmrl_ros:NAME` or `gymnasium:NAME`."""
    package, _, name = mjcf.partition(":")
    if package == "mbmrl_ros":
        return DATA_DIRECTORY / "models" / name
    if package != "gymnasium":
        return Path(mjcf)
    module_spec = importlib.util.find_spec(package)
    if module_spec is None or module_spec.origin is None:
        raise SettingError(f"{mjcf} needs the gymnasium package")
    return Path(module_spec.origin).parent / "envs/mujoco/assets" / name


def load_model(
    robot: Robot, extend_spec: Callable[[mujoco.MjSpec], None] = lambda spec: None
) -> mujoco.MjModel:
    """Compiles the model of the robot and its floor.

    Args:
        robot: The description, which the model is validated against.
        extend_spec: Called after validation, to add elements to the model.

    Raises:
        SettingError: If the file cannot be loaded, or does not match the description.
    """
    with _translate_load_errors(robot.mjcf):
        spec = _load_spec(robot.mjcf, not robot.base, robot.held)
        _validate_model(robot, _compile_spec(spec))
        extend_spec(spec)
        return _compile_spec(spec)


def compile_model(mjcf: str, base: tuple[str, ...], held: Mapping[str, float]) -> mujoco.MjModel:
    """Compiles a model without validating it. The arguments are those of a `Robot`."""
    with _translate_load_errors(mjcf):
        return _compile_spec(_load_spec(mjcf, not base, held))


def get_initial_pose(model: mujoco.MjModel) -> np.ndarray:
    """Returns a copy of the `qpos` of a keyframe in `KEYFRAME_NAMES`, of the first, or `qpos0`."""
    keyframes = [key for key in range(model.nkey) if model.key(key).name in KEYFRAME_NAMES]
    return np.array(model.key_qpos[min(keyframes, default=0)] if model.nkey else model.qpos0)


def find_torque_limits(model: mujoco.MjModel) -> dict[str, float]:
    """Returns each joint's limit in N·m, from the joint or its actuator; 0 if it has none."""
    limits = {
        model.joint(joint).name: model.jnt_actfrcrange[joint, 1]
        for joint in np.flatnonzero(model.jnt_type != FREE)
    }
    for actuator in np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT):
        is_torque_motor = model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE
        max_control = model.actuator_ctrlrange[actuator, 1]
        max_commanded_force = is_torque_motor * max_control * model.actuator_gainprm[actuator, 0]
        max_force = model.actuator_forcerange[actuator, 1] or max_commanded_force
        name = model.joint(model.actuator_trnid[actuator, 0]).name
        limits[name] = limits.get(name) or abs(max_force * model.actuator_gear[actuator, 0])
    return {name: float(limit) for name, limit in limits.items()}


def read_torque_limits(
    mjcf: str, base: tuple[str, ...], joints: tuple[str, ...], held: Mapping[str, float]
) -> dict[str, float]:
    """Reads the torque limits from a model's joints or actuators.

    Args:
        mjcf: The model, as in `resolve_mjcf_path`.
        base: The joints of a planar base; empty for a floating base.
        joints: The joints to read. If empty, all joints except those of `base` and `held`.
        held: The joints that are held at a constant angle.

    Returns:
        The limits in N·m, by joint name.

    Raises:
        SettingError: If a joint is unknown or has no limit.
    """
    limits = find_torque_limits(compile_model(mjcf, base, held))
    limits = {name: limit for name, limit in limits.items() if name not in base}
    if not limits:
        raise SettingError(f"{mjcf} has no joint to drive")
    for name in joints or limits:
        if name not in limits:
            raise make_unknown_name_error("joint", name, limits)
        if not limits[name]:
            raise SettingError(
                f"{mjcf} gives {name} no torque limit; map each joint to its limit in `joints` "
                "(joints without a motor are unsupported)"
            )
    return {name: limits[name] for name in joints or limits}


def find_foot_geoms(robot: Robot, model: mujoco.MjModel) -> list[int]:
    """Returns the geom id of each of `robot.feet`. A body name selects its last colliding geom."""
    colliding = find_colliding_geoms(model).tolist()
    geoms_by_name = {model.body(model.geom_bodyid[geom]).name: geom for geom in colliding}
    geoms_by_name |= {model.geom(geom).name: geom for geom in colliding}
    for foot in robot.feet:
        if foot not in geoms_by_name:
            raise make_unknown_name_error("foot geom", foot, filter(None, geoms_by_name))
    return [geoms_by_name[foot] for foot in robot.feet]


@contextmanager
def _translate_load_errors(mjcf: str) -> Iterator[None]:
    """Converts MuJoCo's ValueError to a single-line SettingError."""
    try:
        yield
    except ValueError as error:
        raise SettingError(f"cannot load {mjcf}: {' '.join(str(error).split())}") from None


def _parse_model(path: Path) -> mujoco.MjSpec:
    if (root := read_urdf(path)) is None:
        return mujoco.MjSpec.from_file(str(path))
    return mujoco.MjSpec.from_string(convert_urdf(root, path.parent))


def _weld_joints(spec: mujoco.MjSpec, angles: Mapping[str, float]) -> None:
    """Removes each joint in `angles` that `spec` has, leaving its body at that position."""
    names = [joint.name for joint in spec.joints if joint.name in angles]
    if not names:
        return
    model = _compile_spec(spec)
    for joint in map(model.joint, names):
        low, high = joint.range
        if joint.limited[0] and not low - 1e-3 <= angles[joint.name] <= high + 1e-3:
            raise ValueError(f"held: {joint.name} is outside its range, {low:g} to {high:g}")
    data = mujoco.MjData(model)
    indices = [model.joint(name).qposadr[0] for name in names]
    data.qpos[indices] = [angles[name] for name in names]
    mujoco.mj_kinematics(model, data)
    keyframes = {key.name: np.delete(key.qpos, indices) for key in spec.keys if len(key.qpos)}
    # The plant uses neither, and they may refer to the joints.
    for element in (*spec.keys, *spec.sensors, *spec.actuators):
        if not isinstance(element, mujoco.MjsActuator) or element.target in names:
            spec.delete(element)
    for name in names:
        body = spec.joint(name).parent
        child = data.body(model.joint(name).bodyid[0])
        parent = data.body(model.body_parentid[child.id])
        body.pos = (child.xpos - parent.xpos) @ parent.xmat.reshape(3, 3)
        mujoco.mju_mulQuat(body.quat, parent.xquat * (1, -1, -1, -1), child.xquat)
        body.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    for name in names:
        spec.delete(spec.joint(name))
    for name, qpos in keyframes.items():
        spec.add_key(name=name, qpos=qpos)


def _load_spec(mjcf: str, is_floating: bool, held: Mapping[str, float]) -> mujoco.MjSpec:
    """Parses a model, and adds the floor and the free joint that vendors' files often omit."""
    spec = _parse_model(resolve_mjcf_path(mjcf))
    spec.compiler.fusestatic = False  # A URDF's feet are links on fixed joints.
    if is_floating and spec.joints and spec.joints[0].type != FREE:
        root = spec.joints[0].parent
        while root.parent.parent is not None:
            root = root.parent
        if not root.joints:
            root.add_freejoint()
            for keyframe in spec.keys:
                if len(keyframe.qpos):
                    keyframe.qpos = [*root.pos, *root.quat, *keyframe.qpos]
    _weld_joints(spec, held)
    if not any(map(_is_static, spec.geoms)):
        plane = mujoco.mjtGeom.mjGEOM_PLANE
        spec.worldbody.add_geom(type=plane, size=(0, 0, 1), contype=1, conaffinity=1)
    # The plant applies the torques itself, and MuJoCo's automatic reset would hide divergence.
    flags = mujoco.mjtDisableBit
    spec.option.disableflags |= int(flags.mjDSBL_ACTUATION) | int(flags.mjDSBL_AUTORESET)
    return spec


def _is_static(geom: mujoco.MjsGeom) -> bool:
    """Whether `geom` belongs to the environment: no joint moves its body or an ancestor."""
    body = geom.parent
    while body is not None and not body.joints:
        body = body.parent
    return body is None


def _compile_spec(spec: mujoco.MjSpec) -> mujoco.MjModel:
    # MuJoCo warns about `settotalmass` and logs to the working directory, so scale the masses here.
    total_mass = spec.compiler.settotalmass
    spec.compiler.settotalmass = -1
    model = spec.compile()
    spec.compiler.settotalmass = total_mass
    if total_mass > 0:
        mujoco.mj_setTotalmass(model, total_mass)
        mujoco.mj_setConst(model, mujoco.MjData(model))
        model.stat.meaninertia = model.dof_M0.mean()
    return model


def _validate_model(robot: Robot, model: mujoco.MjModel) -> None:
    """Raises SettingError unless the model's joints, floor and time step match the description."""
    joints = {joint.name: joint for joint in map(model.joint, range(model.njnt))}
    if not robot.base and not (joints and model.jnt_type[0] == FREE):
        raise SettingError(f"{robot.mjcf} has no free joint; list a planar robot's `base`")
    names = [model.joint(joint).name for joint in range(0 if robot.base else 1, model.njnt)]
    if sorted(names) != sorted(robot.coordinates):
        raise SettingError(
            f"{robot.mjcf} has the joints {', '.join(names)}, but the description has "
            f"{', '.join(robot.coordinates)}; map a joint that stays still to its angle in `held` "
            "(joints without a motor are unsupported)"
        )
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    for name, (joint_type, axis) in zip(robot.base, PLANAR_BASE_JOINTS, strict=False):
        joint = joints[name]
        if joint.type != joint_type or not np.allclose(data.xaxis[joint.id], axis, atol=1e-6):
            raise SettingError(
                f"{name} is unsupported in a planar base, "
                "which slides along x, slides along z and turns about y, in the world frame"
            )
    for name in robot.joints:
        if joints[name].type != HINGE:
            raise SettingError(f"{name} is not a hinge; other actuated joint types are unsupported")
    for name, angle in robot.lying.items():
        low, high = joints[name].range
        margin = robot.envelope["overtravel"]
        if joints[name].limited[0] and not low - margin <= angle <= high + margin:
            raise SettingError(f"lying: {name} is {angle:g} rad, far outside {low:g} to {high:g}")
    for name, foot in zip(robot.feet, find_foot_geoms(robot, model), strict=True):
        if not find_terrain_geoms(model, [foot]).size:
            raise SettingError(f"{robot.mjcf} has no floor that {name} collides with")
    substep_count = robot.dt / model.opt.timestep
    if abs(substep_count - round(substep_count)) > 1e-6:
        raise SettingError(
            f"dt is not a multiple of the timestep, {model.opt.timestep:g} s in {robot.mjcf}"
        )
