"""SHA-256 digests of a MuJoCo model's physical parameters."""

import hashlib

import mujoco
import numpy as np

from mbmrl_ros.robot.collision import find_colliding_geoms, get_static_mask


def compute_physics_digest(model: mujoco.MjModel) -> str:
    """Returns a digest of gravity and of the robot's masses, joints and colliding geoms.

    It is independent of the terrain, a floating base's pose, the time step, the solver and the
    visual properties.
    """
    qpos = model.qpos0.copy()
    is_floating = model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE
    if is_floating:
        qpos[:7] = (0, 0, 0, 1, 0, 0, 0)
    body_mask = model.body_dofnum[model.body_weldid] > 0
    coordinates = slice(7 * is_floating, None)
    return _hash_model(model, qpos, coordinates, body_mask, find_colliding_geoms(model))


def compute_legacy_digests(model: mujoco.MjModel) -> set[str]:
    """Returns the digests that older checkpoints may store for `model`, which include the floor.

    One covers all colliding geoms. Each of the others covers the robot and a single plane, so that
    it still matches after terrain is added.
    """
    colliding = np.flatnonzero(model.geom_contype | model.geom_conaffinity)
    is_static = get_static_mask(model)[colliding]
    planes = colliding[model.geom_type[colliding] == mujoco.mjtGeom.mjGEOM_PLANE]
    selections = [colliding, *(colliding[~is_static | (colliding == plane)] for plane in planes)]
    body_mask = model.body_weldid > 0
    return {_hash_model(model, model.qpos0, slice(None), body_mask, geoms) for geoms in selections}


def _hash_model(
    model: mujoco.MjModel,
    qpos: np.ndarray,
    coordinates: slice,
    body_mask: np.ndarray,
    geoms: np.ndarray,
) -> str:
    """Hashes the parameters of the selected `coordinates`, bodies and `geoms` in the pose `qpos`.

    Values are in the world frame and rounded, so that the digest is stable across MuJoCo versions.
    """
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)

    has_mass = (model.body_mass > 0) & body_mask
    principal_axes = data.ximat.reshape(-1, 3, 3)
    inertias = principal_axes * model.body_inertia[:, None] @ principal_axes.swapaxes(1, 2)
    body_arrays = (model.body_mass, data.xipos, inertias)

    joint_ranges = model.jnt_range * model.jnt_limited[:, None]

    # A plane's size affects only rendering.
    is_bounded = model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE
    geom_sizes = model.geom_size * is_bounded[:, None]
    geom_arrays = (model.geom_type, geom_sizes, data.geom_xpos, data.geom_xmat, model.geom_friction)

    arrays = (
        *(model.opt.gravity, model.qpos0[coordinates], model.qpos_spring[coordinates]),
        *(array[has_mass] for array in body_arrays),
        *(model.jnt_type, data.xanchor, data.xaxis, joint_ranges, model.jnt_stiffness),
        *(model.dof_parentid, model.dof_armature, model.dof_damping, model.dof_frictionloss),
        *(array[geoms] for array in geom_arrays),
    )
    # Adding 0.0 converts -0.0 to 0.0.
    values = np.concatenate([np.ravel(array) for array in arrays]).round(9) + 0.0
    return hashlib.sha256(" ".join(map("{:.4g}".format, values)).encode()).hexdigest()
