"""The simulated ground: the model's terrain, whose plane bumps or stairs can replace."""

import mujoco
import numpy as np

from mbmrl_ros.robot.bases.floating import euler_to_quaternion
from mbmrl_ros.robot.collision import get_pairs
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.stairs import Stairs, compute_half_sizes

HFIELD_NAME = "mbmrl_bumps"
CELL_SIZE = 0.1
"""The grid spacing of the height field, in m."""
TILE_CELLS = 64
"""The period of the bump pattern, in cells. A field of 3 × 3 tiles moves with the robot."""
MAX_DEPTH = 0.2
"""The maximum depth of the height field below the plane, in m."""
TREAD_HALF_SIZES = compute_half_sizes(landing_length=200, width=200, thickness=3)
DISABLED_HEIGHT = -100.0
"""The vertical offset of the height field and the treads while they are not in use, in m."""
DISABLED_MARGIN = -1e3
"""A contact pair with this margin, in m, generates no contacts."""
GEOM_CONTACT_ATTRIBUTES = (
    *("contype", "conaffinity", "condim", "priority"),
    *("friction", "solref", "solimp", "margin", "gap"),
)
PAIR_CONTACT_ATTRIBUTES = ("friction", "solref", "solreffriction", "solimp", "margin", "gap")


def add_ground_geoms(spec: mujoco.MjSpec, kinematics: Kinematics) -> None:
    """Adds the stairs' treads and then a height field to `spec`, each on a mocap body."""
    for index, half_size in enumerate(TREAD_HALF_SIZES):
        box = mujoco.mjtGeom.mjGEOM_BOX
        _add_floor_geom(spec, kinematics, f"mbmrl_tread_{index}", type=box, size=half_size)
    grid_size = 3 * TILE_CELLS + 1
    half_extent = 1.5 * TILE_CELLS * CELL_SIZE
    spec.add_hfield(
        name=HFIELD_NAME,
        nrow=grid_size,
        ncol=grid_size,
        size=(half_extent, half_extent, MAX_DEPTH, 1),
        userdata=[0] * grid_size**2,
    )
    hfield = mujoco.mjtGeom.mjGEOM_HFIELD
    _add_floor_geom(spec, kinematics, HFIELD_NAME, type=hfield, hfieldname=HFIELD_NAME)


def _add_floor_geom(
    spec: mujoco.MjSpec, kinematics: Kinematics, geom_name: str, **attributes: object
) -> None:
    """Adds a movable geom with the contact parameters and the pairs of the highest plane."""
    body = spec.worldbody.add_body(name=geom_name, mocap=True, pos=(0, 0, DISABLED_HEIGHT))
    geom = body.add_geom(name=geom_name, mass=0, **attributes)
    geom.contype = 0
    geom.conaffinity = 0
    model = kinematics.model
    plane = kinematics.terrain.highest_plane
    if plane is None:
        return
    for name in GEOM_CONTACT_ATTRIBUTES:
        setattr(geom, name, getattr(model, f"geom_{name}")[plane].tolist())
    pairs = get_pairs(model)
    for pair in np.flatnonzero((pairs == plane).any(1)):
        robot_geom = pairs[pair].sum() - plane
        spec.add_pair(
            geomname1=geom_name,
            geomname2=model.geom(robot_geom).name,
            condim=model.pair_dim[pair],
            **{name: getattr(model, f"pair_{name}")[pair] for name in PAIR_CONTACT_ATTRIBUTES},
        )


class Ground:
    """Controls the random bumps and the stairs, and tracks the ground height under the robot.

    Args:
        model: The model of `kinematics`, extended by `add_ground_geoms`.
        data: The simulation's data.
        kinematics: The robot's kinematics.

    Attributes:
        bump_height: The peak-to-peak height of the bumps in m; 0 while they are disabled.
        stairs: The flight that replaces the plane, if any.
        terrain_height: The mean terrain height under the contact points, in m. It keeps its last
            value while no point is above terrain.
        terrain_offsets: (points,) terrain height under each contact point, relative to
            `terrain_height`, in m.
    """

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, kinematics: Kinematics) -> None:
        self._model = model
        self._data = data
        self._kinematics = kinematics
        self._terrain = kinematics.terrain
        self._planes = self._terrain.horizontal_planes
        self._plane_masks = [masks[self._planes] for masks in self._get_geom_masks()]
        self._plane_pair_mask = np.isin(get_pairs(model), self._planes).any(1)
        self._plane_pair_margins = model.pair_margin[self._plane_pair_mask]
        # The depth at each grid point of one tile, as a fraction of `bump_height`.
        self._pattern = np.zeros((TILE_CELLS, TILE_CELLS))
        self._tread_geoms = np.arange(-1 - len(TREAD_HALF_SIZES), -1)
        self._tread_masks = [masks[self._tread_geoms] for masks in self._get_geom_masks()]
        self.stairs: Stairs | None = None
        self.bump_height = 0.0
        self.terrain_height = self._terrain.plane_height
        self.terrain_offsets = np.zeros(2 * len(kinematics.feet))

    @property
    def mean_height(self) -> float:
        """The mean ground height, in m.

        The bumps extend downward from the plane, so that enabling them cannot penetrate a foot.
        """
        return self.terrain_height - self.bump_height / 2

    @property
    def is_uneven(self) -> bool:
        """Whether there is terrain other than planes and bumps, which `measure_terrain` tracks."""
        return bool(self.stairs or not self._terrain.is_flat)

    def measure_terrain(self) -> None:
        """Updates `terrain_height` and `terrain_offsets` for the robot's pose."""
        kinematics = self._kinematics
        data = kinematics.forward_kinematics(self._data.qpos[kinematics.qpos])
        points = np.array([point for point, _ in kinematics.compute_contact_points(data)])
        max_height = max(data.xpos[kinematics.trunk, 2], points[:, 2].max())
        if self.stairs:
            heights = self._terrain.plane_height + self.stairs.compute_heights(points)
        else:
            heights = self._terrain.find_heights(points, max_height)
        has_ground = np.isfinite(heights)
        if has_ground.any():
            self.terrain_height = float(heights[has_ground].mean())
        self.terrain_offsets = np.where(has_ground, heights - self.terrain_height, 0)

    def randomize_bumps(self, rng: np.random.Generator) -> None:
        """Samples a new bump pattern, which the next `set_bumps` applies to the model."""
        self._pattern = rng.random((TILE_CELLS, TILE_CELLS))

    def set_bumps(self, height: float) -> None:
        """Replaces the horizontal planes by bumps of `height` m, or restores them if it is 0."""
        model = self._model
        self.bump_height = height
        is_flat = not height
        self._update_collisions()
        if not is_flat:
            depths = np.pad(height * self._pattern, (0, 2 * TILE_CELLS + 1), "wrap")
            model.hfield(HFIELD_NAME).data[:] = 1 - depths / MAX_DEPTH
        if self._planes.size:
            offset = DISABLED_HEIGHT if is_flat else -MAX_DEPTH
            self._data.mocap_pos[-1, 2] = self._terrain.plane_height + offset

    def set_stairs(self, stairs: Stairs | None) -> None:
        """Replaces the horizontal planes by `stairs`, or restores them if it is None."""
        self.stairs = stairs
        self._update_collisions()
        mocap_ids = self._model.body_mocapid[self._model.geom_bodyid[self._tread_geoms]]
        self._data.mocap_pos[mocap_ids] = (0, 0, DISABLED_HEIGHT)
        if stairs:
            centres = stairs.compute_centres(TREAD_HALF_SIZES)
            self._data.mocap_pos[mocap_ids] = centres + np.array([0, 0, self._terrain.plane_height])
            self._data.mocap_quat[mocap_ids] = euler_to_quaternion(0, 0, stairs.heading)
        if self._terrain.is_flat:
            self.terrain_height = self._terrain.plane_height
            self.terrain_offsets = 0 * self.terrain_offsets

    def recentre_bumps(self, position: np.ndarray) -> None:
        """Moves the height field by whole tiles, to keep it under `position` (2,), in m."""
        tile_index = (position / (TILE_CELLS * CELL_SIZE)).round()
        self._data.mocap_pos[-1, :2] = tile_index * TILE_CELLS * CELL_SIZE

    def get_heights(self, positions: np.ndarray) -> np.ndarray:
        """Interpolates the bumps on the triangles that MuJoCo uses for collisions.

        Args:
            positions: (count, 2) x and y in the world frame, in m.

        Returns:
            (count,) heights relative to `mean_height`, in m.
        """
        cells, fractions = np.divmod(positions / CELL_SIZE + TILE_CELLS / 2, 1)
        column, row = cells.astype(int).T
        x_fraction, y_fraction = fractions.T

        def get_corner_depth(column_offset: object, row_offset: object) -> np.ndarray:
            return self._pattern[
                (row + row_offset) % TILE_CELLS, (column + column_offset) % TILE_CELLS
            ]

        # Barycentric interpolation. Each cell is split along its diagonal from (0, 0) to (1, 1).
        max_fraction = np.maximum(x_fraction, y_fraction)
        min_fraction = np.minimum(x_fraction, y_fraction)
        off_diagonal_depth = get_corner_depth(x_fraction > y_fraction, x_fraction <= y_fraction)
        depth = (
            (1 - max_fraction) * get_corner_depth(0, 0)
            + (max_fraction - min_fraction) * off_diagonal_depth
            + min_fraction * get_corner_depth(1, 1)
        )
        return self.bump_height * (0.5 - depth)

    def _get_geom_masks(self) -> tuple[np.ndarray, np.ndarray]:
        return self._model.geom_contype, self._model.geom_conaffinity

    def _update_collisions(self) -> None:
        """Enables the contacts of the planes, or those of the geoms that replace them."""
        model = self._model
        has_planes = not (self.bump_height or self.stairs)
        tread_bodies = model.geom_bodyid[self._tread_geoms]
        for geom_masks, body_masks, plane_masks, tread_masks in zip(
            self._get_geom_masks(),
            (model.body_contype, model.body_conaffinity),
            self._plane_masks,
            self._tread_masks,
            strict=True,
        ):
            geom_masks[self._planes] = plane_masks * has_planes
            geom_masks[self._tread_geoms] = tread_masks * bool(self.stairs)
            body_masks[tread_bodies] = geom_masks[self._tread_geoms]
        margins = self._plane_pair_margins if has_planes else DISABLED_MARGIN
        model.pair_margin[self._plane_pair_mask] = margins
