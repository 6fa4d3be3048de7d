"""Faults that change a MuJoCo model's parameters: masses, contacts, joint dynamics and gravity."""

import math

import mujoco
import numpy as np

from mbmrl_ros.robot.collision import set_self_collision
from mbmrl_ros.robot.faults import (
    JOINT_DYNAMICS_FIELDS,
    ROBOT_FAULTS,
    Faults,
    get_fault_value,
    get_joint_fault_values,
    get_joint_plant_values,
    get_plant_value,
)
from mbmrl_ros.robot.kinematics import Kinematics

MODIFIED_FIELDS = (
    *("body_mass", "body_inertia", "body_ipos", "body_iquat"),
    *("geom_friction", "pair_friction", "geom_solref", "pair_solref"),
    *("jnt_stiffnesspoly", "dof_dampingpoly"),
    *("jnt_stiffness", "dof_damping", "dof_armature", "dof_frictionloss"),
)
"""The `MjModel` arrays that faults modify."""


class ModelFaults:
    """Applies faults to a model's parameters, always starting from their nominal values.

    Args:
        model: The fault-free model, which is modified in place.
        kinematics: The robot's kinematics, which has its own unmodified model.
    """

    def __init__(self, model: mujoco.MjModel, kinematics: Kinematics) -> None:
        self._model = model
        self._kinematics = kinematics
        self._nominal_fields = {name: getattr(model, name).copy() for name in MODIFIED_FIELDS}
        self._balance_axes = _compute_balance_axes(model, kinematics.trunk)

    def apply_faults(self, faults: Faults) -> None:
        """Sets the model's parameters for `faults`, and recomputes MuJoCo's derived constants."""
        model = self._model
        kinematics = self._kinematics
        robot = kinematics.robot
        values = {name: get_fault_value(faults, name) for name in ROBOT_FAULTS}
        for name, nominal in self._nominal_fields.items():
            getattr(model, name)[:] = nominal

        model.body_mass *= values["mass"]
        model.body_inertia *= values["mass"]
        model.body_ipos += values["balance"] * self._balance_axes
        payload_position = np.array([values[f"payload_{axis}"] for axis in "xyz"])
        _add_point_mass(model, kinematics.trunk, values["payload"], payload_position)

        model.geom_friction *= (values["friction"], *2 * [values["rolling"]])
        model.pair_friction *= (*2 * [values["friction"]], *3 * [values["rolling"]])
        for solref in (model.geom_solref, model.pair_solref):
            # A negative `solref` is (-stiffness, -damping), instead of (time constant, ratio).
            solref *= values["softness"] ** np.where(solref[:, :1] > 0, (1.0, 0), (-2, -1))
        set_self_collision(model, get_plant_value(robot, faults, "self_collision") > 0)

        model.jnt_stiffness *= values["springs"]
        model.jnt_stiffnesspoly *= values["springs"]
        model.dof_damping *= values["dampers"]
        model.dof_dampingpoly *= values["dampers"]

        dofs = kinematics.dofs[-len(robot.joints) :]
        for kind, name in JOINT_DYNAMICS_FIELDS.items():
            field = getattr(model, name)
            field[dofs] = (field[dofs] + get_joint_plant_values(robot, faults, kind)).clip(0)
        model.dof_damping[dofs] += get_joint_fault_values(faults, robot.joints, "brake")

        x, y, z = kinematics.model.opt.gravity
        sin_slope = math.sin(values["slope"])
        cos_slope = math.cos(values["slope"])
        model.opt.gravity[:] = (z * sin_slope + x * cos_slope, y, z * cos_slope - x * sin_slope)
        mujoco.mj_setConst(model, mujoco.MjData(model))


def _add_point_mass(model: mujoco.MjModel, body: int, mass: float, position: np.ndarray) -> None:
    """Adds `mass` (kg) at `position` (3,), in m from the body's centre of mass, in its frame."""
    body_mass = model.body_mass[body]
    model.body_mass[body] += mass
    if not (mass and position.any()):
        return
    mass_fraction = mass / (body_mass + mass)
    model.body_ipos[body] += mass_fraction * position

    axes = np.empty((3, 3))
    mujoco.mju_quat2Mat(axes.ravel(), model.body_iquat[body])
    parallel_axis_term = position @ position * np.eye(3) - np.outer(position, position)
    inertia = axes * model.body_inertia[body] @ axes.T
    inertia += body_mass * mass_fraction * parallel_axis_term
    principal_inertia = model.body_inertia[body]
    mujoco.mju_eig3(principal_inertia, axes.ravel(), model.body_iquat[body], inertia.ravel())


def _compute_balance_axes(model: mujoco.MjModel, trunk: int) -> np.ndarray:
    """Returns (nbody, 3): the trunk's x axis in the frame of each body welded to it, else zero."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    rotations = data.xmat.reshape(-1, 3, 3)
    axes = rotations[trunk, :, 0] @ rotations
    axes[trunk] = (1, 0, 0)
    return axes * (model.body_weldid == trunk)[:, None]
