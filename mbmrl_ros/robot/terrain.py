"""Height queries on the static geoms that the robot's feet collide with."""

import mujoco
import numpy as np

from mbmrl_ros.robot.collision import find_terrain_geoms

GEOM = mujoco.mjtGeom
DOWN = np.array([0.0, 0.0, -1.0])
MIN_NORMAL_Z = 1e-6
"""A face whose normal has a smaller vertical component is treated as vertical."""


class Terrain:
    """The static geoms that the `feet` collide with. Positions are in the world frame, in m.

    Attributes:
        geoms: Ids of the terrain's geoms.
        horizontal_planes: Ids of the horizontal planes among `geoms`.
        highest_plane: Id of the highest horizontal plane, or None.
        plane_height: Height of `highest_plane`, or -inf if there is none.
        is_flat: Whether the terrain consists only of horizontal planes.
    """

    def __init__(self, model: mujoco.MjModel, feet: list[int]) -> None:
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        geoms = find_terrain_geoms(model, feet)
        self._model = model
        self._data = data
        self.geoms = geoms
        is_plane = model.geom_type[geoms] == GEOM.mjGEOM_PLANE
        is_horizontal = data.geom_xmat[geoms, 8] > 1 - 1e-12
        self.horizontal_planes = geoms[is_plane & is_horizontal]
        self.highest_plane = max(
            self.horizontal_planes.tolist(), key=lambda geom: data.geom_xpos[geom, 2], default=None
        )
        self.plane_height = float(data.geom_xpos[self.horizontal_planes, 2].max(initial=-np.inf))
        self.is_flat = len(self.horizontal_planes) == len(geoms)
        self._centres = data.geom_xpos[geoms, :2]
        self._radii = np.where(is_plane, np.inf, model.geom_rbound[geoms])
        self._hulls = {
            geom: self._compute_hull(geom)
            for geom in geoms[model.geom_type[geoms] == GEOM.mjGEOM_MESH].tolist()
        }

    def find_surfaces(self, point: np.ndarray) -> list[float]:
        """Returns the height of each geom's top over the (x, y) of `point`, in ascending order."""
        is_nearby = np.hypot(*(self._centres - point[:2]).T) <= self._radii
        heights = (self._find_top_height(geom, point) for geom in self.geoms[is_nearby].tolist())
        return sorted(height for height in heights if height > -np.inf)

    def find_heights(self, points: np.ndarray, max_height: float) -> np.ndarray:
        """Finds the ground height at each point.

        Args:
            points: (count, 2 or 3), of which x and y are read.
            max_height: Surfaces above this height are obstacles, and are skipped.

        Returns:
            (count,) heights; -inf where there is no ground.
        """
        heights = [
            max((height for height in surfaces if height <= max_height), default=-np.inf)
            for surfaces in map(self.find_surfaces, points)
        ]
        return np.array(heights)

    def _find_top_height(self, geom: int, point: np.ndarray) -> float:
        """Returns the height of the top of `geom` over the (x, y) of `point`, or -inf."""
        model = self._model
        data = self._data
        geom_type = model.geom_type[geom]
        centre = data.geom_xpos[geom]
        if geom_type == GEOM.mjGEOM_PLANE:
            # A plane is infinite in collisions, but a ray cast is limited to its size.
            normal = data.geom_xmat[geom, 2::3]
            return _intersect_hull(normal[None], np.array([normal @ centre]), point)
        if geom in self._hulls:
            return _intersect_hull(*self._hulls[geom], point)
        origin = np.array([point[0], point[1], centre[2] + model.geom_rbound[geom] + 1])
        if geom_type == GEOM.mjGEOM_HFIELD:
            distance = mujoco.mj_rayHfield(model, data, geom, origin, DOWN)
        else:
            size = model.geom_size[geom]
            distance = mujoco.mju_rayGeom(
                centre, data.geom_xmat[geom], size, origin, DOWN, geom_type
            )
        return float(origin[2] - distance) if distance >= 0 else -np.inf

    def _compute_hull(self, geom: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the face normals (faces, 3) and offsets (faces,) of a mesh's convex hull.

        MuJoCo uses the hull for collisions, whereas a ray cast would hit the mesh's triangles.
        """
        model = self._model
        data = self._data
        mesh = model.geom_dataid[geom]
        faces = model.mesh_polyadr[mesh] + np.arange(model.mesh_polynum[mesh])
        rotation = data.geom_xmat[geom].reshape(3, 3)
        normals = model.mesh_polynormal[faces] @ rotation.T
        indices = model.mesh_vertadr[mesh] + model.mesh_polyvert[model.mesh_polyvertadr[faces]]
        vertices = data.geom_xpos[geom] + model.mesh_vert[indices] @ rotation.T
        return normals, (normals * vertices).sum(1)


def _intersect_hull(normals: np.ndarray, offsets: np.ndarray, point: np.ndarray) -> float:
    """Returns the maximum z over `point` for which `normals @ (x, y, z) <= offsets`, or -inf."""
    slack = offsets - normals[:, :2] @ point[:2]
    is_upward = normals[:, 2] > MIN_NORMAL_Z
    if not is_upward.any():
        return -np.inf
    top = float((slack[is_upward] / normals[is_upward, 2]).min())
    return top if (normals[:, 2] * top <= slack + 1e-6).all() else -np.inf
