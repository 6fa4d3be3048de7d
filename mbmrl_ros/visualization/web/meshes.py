"""Triangle meshes of MuJoCo's geoms."""

import mujoco
import numpy as np
from trimesh import Trimesh, creation

GEOM = mujoco.mjtGeom
SMOOTH_GEOM_TYPES = (GEOM.mjGEOM_SPHERE, GEOM.mjGEOM_CAPSULE, GEOM.mjGEOM_ELLIPSOID)
"""The types without edges, whose normals are interpolated."""
INFINITE_PLANE_HALF_SIZE = 50.0
"""In m."""


def make_geom_mesh(model: mujoco.MjModel, geom: int) -> Trimesh:
    """Returns the surface of the geom with the id `geom`, in its own frame, in m."""
    size = model.geom_size[geom]
    asset = model.geom_dataid[geom]
    match GEOM(model.geom_type[geom]):
        case GEOM.mjGEOM_SPHERE:
            return creation.icosphere(2, size[0])
        case GEOM.mjGEOM_ELLIPSOID:
            return creation.icosphere(3).apply_scale(size)
        case GEOM.mjGEOM_CAPSULE:
            return creation.capsule(2 * size[1], size[0], count=(16, 16))
        case GEOM.mjGEOM_CYLINDER:
            return creation.cylinder(size[0], 2 * size[1])
        case GEOM.mjGEOM_BOX:
            return creation.box(2 * size)
        case GEOM.mjGEOM_PLANE:
            half_sizes = np.where(size[:2], size[:2], INFINITE_PLANE_HALF_SIZE)
            return _make_height_mesh(np.zeros((2, 2)), half_sizes)
        case GEOM.mjGEOM_HFIELD:
            field = model.hfield(asset)
            return _make_height_mesh(field.size[2] * field.data, field.size[:2])
        case _:  # A mesh, or a signed distance field, for which MuJoCo generates one.
            vertices = model.mesh_vert[model.mesh_vertadr[asset] :][: model.mesh_vertnum[asset]]
            faces = model.mesh_face[model.mesh_faceadr[asset] :][: model.mesh_facenum[asset]]
            return Trimesh(vertices, faces, process=False)


def _make_height_mesh(heights: np.ndarray, half_sizes: np.ndarray) -> Trimesh:
    """Triangulates `heights` (rows along y, columns along x) over ± `half_sizes` (2,), in m."""
    row_count, column_count = heights.shape
    x, y = np.meshgrid(np.linspace(-1, 1, column_count), np.linspace(-1, 1, row_count))
    vertices = np.stack([x * half_sizes[0], y * half_sizes[1], heights], -1)
    cell_corners = np.arange(heights.size).reshape(heights.shape)[:-1, :-1]
    offsets = [(0, 1, column_count + 1), (0, column_count + 1, column_count)]
    faces = cell_corners.reshape(-1, 1, 1) + offsets
    return Trimesh(vertices.reshape(-1, 3), faces.reshape(-1, 3), process=False)
