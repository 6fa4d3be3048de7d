"""The combined inertia of bodies that move together."""

from typing import NamedTuple

import mujoco
import numpy as np


class Inertia(NamedTuple):
    """The inertia of a link, in its frame.

    Attributes:
        mass: (..., 1) in kg.
        centre: (..., 3) the centre of mass, in m.
        tensor: (..., 9) the flattened tensor about that centre, in kg·m².
    """

    mass: np.ndarray
    centre: np.ndarray
    tensor: np.ndarray


def sum_inertias(
    model: mujoco.MjModel, data: mujoco.MjData, bodies: np.ndarray, origin: np.ndarray
) -> Inertia:
    """Returns the inertia of `bodies`, posed as in `data`, in the world's axes at `origin` (3,)."""
    masses = model.body_mass[bodies]
    rotations = data.xmat[bodies].reshape(-1, 3, 3)
    centres = data.xpos[bodies] + np.matvec(rotations, model.body_ipos[bodies]) - origin
    centre = masses @ centres / (masses.sum() or 1)
    tensor = np.zeros((3, 3))
    principal_axes = np.empty((3, 3))
    for body, rotation, offset in zip(bodies, rotations, centres - centre, strict=True):
        mujoco.mju_quat2Mat(principal_axes.ravel(), model.body_iquat[body])
        axes = rotation @ principal_axes
        tensor += axes * model.body_inertia[body] @ axes.T
        tensor += model.body_mass[body] * (offset @ offset * np.eye(3) - np.outer(offset, offset))
    return Inertia(masses.sum(keepdims=True), centre, tensor.ravel())
