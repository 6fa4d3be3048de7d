"""Vector, quaternion and spatial algebra on arrays with leading batch axes.

A spatial vector has 6 values, the angular part first, as in Featherstone's "Rigid Body Dynamics
Algorithms". All are in the world's axes, about the base's origin.
"""

import numpy as np

from mbmrl_ros.utils.arrays import Array, concatenate


def dot(a: Array, b: Array) -> Array:
    """Returns the inner product, shape (..., 1)."""
    return (a * b).sum(-1, keepdims=True)


def cross(a: Array, b: Array) -> Array:
    """Returns the cross product, shape (..., 3)."""
    following = [1, 2, 0]
    preceding = [2, 0, 1]
    return a[..., following] * b[..., preceding] + (-a)[..., preceding] * b[..., following]


def outer(a: Array, b: Array) -> Array:
    """Returns the outer product, shape (..., n, m)."""
    return a[..., :, None] * b[..., None, :]


def transform(matrix: Array, vector: Array) -> Array:
    """Returns the product of `matrix` (..., n, m) and `vector` (..., m)."""
    return (matrix * vector[..., None, :]).sum(-1)


def symmetrize(matrix: Array) -> Array:
    """Mirrors the upper triangle of `matrix`. A traced program then omits the lower one."""
    rows, columns = np.indices(matrix.shape[-2:])
    return matrix[..., np.minimum(rows, columns), np.maximum(rows, columns)]


def make_cross_matrix(vector: Array) -> Array:
    """Returns the matrix (..., 3, 3) that maps x to `cross(vector, x)`."""
    signs = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])
    return vector[..., [[0, 2, 1], [2, 0, 0], [1, 0, 0]]] * signs


def make_spatial_inertia(mass: Array, position: Array, central_inertia: Array = 0) -> Array:
    """Returns the inertia (..., 6, 6) of a body.

    Args:
        mass: (..., 1) in kg.
        position: (..., 3) its centre of mass, in m.
        central_inertia: (..., 3, 3) about that centre, in kg·m².
    """
    moment = mass * position
    moment_matrix = make_cross_matrix(moment)
    rotational = central_inertia + moment_matrix @ make_cross_matrix(-position)
    translational = mass[..., None] * np.eye(3)
    rows = [concatenate([rotational, moment_matrix]), concatenate([moment_matrix, translational])]
    return symmetrize(np.concatenate(rows, -2))


def make_wrench(position: Array, force: Array) -> Array:
    """Returns the spatial vector (..., 6) of `force` (..., 3) at `position` (..., 3)."""
    return concatenate([cross(position, force), force])


def cross_motion(velocity: Array, motion: Array) -> Array:
    """Returns the rate of change (..., 6) of a spatial `motion` that moves with `velocity`."""
    angular = velocity[..., :3]
    linear = cross(angular, motion[..., 3:]) + cross(velocity[..., 3:], motion[..., :3])
    return concatenate([cross(angular, motion[..., :3]), linear])


def cross_force(velocity: Array, force: Array) -> Array:
    """Returns the rate of change (..., 6) of a spatial `force` that moves with `velocity`."""
    angular = velocity[..., :3]
    moment = cross(angular, force[..., :3]) + cross(velocity[..., 3:], force[..., 3:])
    return concatenate([moment, cross(angular, force[..., 3:])])


def solve_symmetric(matrix: Array, vector: Array) -> Array:
    """Solves a positive definite system (..., n, n) by Gaussian elimination."""
    pivot_inverse = 1 / matrix[..., 0, :1]
    first = vector[..., :1] * pivot_inverse
    if vector.shape[-1] == 1:
        return first
    column = matrix[..., 0, 1:]
    factors = column * -pivot_inverse
    complement = symmetrize(matrix[..., 1:, 1:] + outer(column, factors))
    rest = solve_symmetric(complement, vector[..., 1:] + factors * vector[..., :1])
    return concatenate([first + dot(factors, rest), rest])


def quaternion_to_matrix(quaternion: Array) -> Array:
    """Returns the rotation (..., 3, 3) of a unit `quaternion` (w, x, y, z)."""
    matrix = make_cross_matrix(quaternion[..., 1:])
    return np.eye(3) + 2 * (quaternion[..., :1, None] * matrix + matrix @ matrix)


def rotate_quaternion(quaternion: Array, rotation: Array) -> Array:
    """Applies a small `rotation` vector (..., 3), in rad in the world frame, to `quaternion`."""
    scalar = quaternion[..., :1]
    vector = quaternion[..., 1:]
    change = concatenate([-dot(rotation, vector), scalar * rotation + cross(rotation, vector)])
    result = quaternion + change / 2
    return result * (1 / dot(result, result) ** 0.5)
