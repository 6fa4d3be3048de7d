"""The 3-D scene: the robot, its terrain, the plan and the diagnosed joints."""

from collections.abc import Collection

import mujoco
import numpy as np
import viser
from trimesh import creation
from viser.transforms import SO3

from mbmrl_ros.robot.collision import get_static_mask
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.stairs import Stairs
from mbmrl_ros.visualization.renderer import HEALTHY_COLOUR, _make_connectors
from mbmrl_ros.visualization.shapes import (
    FAULTY_COLOUR,
    TREAD_COLOURS,
    TREAD_HALF_SIZES,
    Shape,
    compute_shapes,
)
from mbmrl_ros.visualization.web.meshes import SMOOTH_GEOM_TYPES, make_geom_mesh

PLAN_COLOUR = (0.05, 0.65, 0.4)
FLOOR_COLOUR = (0.93, 0.945, 0.96)
GRID_COLOURS = ((0.8, 0.83, 0.86), (0.62, 0.67, 0.72))
"""Of the minor and the major lines."""
MAX_VISIBLE_GROUP = 2
"""The last geom group that MuJoCo's own viewer shows by default."""
FLOATING_CAMERA_POSITION = (1.7, -3.3, 1.6)
PLANAR_CAMERA_POSITION = (0.3, -3.6, 0.8)
"""Relative to the base, in multiples of the robot's radius."""
CAMERA_FIELD_OF_VIEW = 0.8
"""Vertical, in rad."""
CAMERA_HEIGHT_RATE = 0.1
"""The fraction of its distance from the base's height that the camera moves in a frame."""
PLAN_CLEARANCE = 0.15
"""The height of the plan above the top of the robot, in multiples of the robot's radius."""


class Scene:
    """Draws one robot. The world moves around it, so each browser's camera orbits the robot.

    Scene nodes are named by MuJoCo's ids, because a model's own names may contain slashes.
    """

    def __init__(self, server: viser.ViserServer, kinematics: Kinematics) -> None:
        self._scene = server.scene
        self._kinematics = kinematics
        model = kinematics.model
        radius = kinematics.radius
        position = PLANAR_CAMERA_POSITION if kinematics.robot.base else FLOATING_CAMERA_POSITION
        server.initial_camera.position = radius * np.array(position)
        server.initial_camera.look_at = (0, 0, 0)
        server.initial_camera.fov = CAMERA_FIELD_OF_VIEW
        self._scene.configure_environment_map(None)
        self._scene.add_light_hemisphere(
            "/sky", ground_color=(110, 110, 110), intensity=2.2, position=(0.3, -0.5, 1)
        )
        self._world = self._scene.add_frame("/world", show_axes=False)
        self._camera_height: float | None = None

        is_static = get_static_mask(model)
        is_visible = (model.geom_group <= MAX_VISIBLE_GROUP) & (model.geom_rgba[:, 3] > 0)
        is_visible[kinematics.terrain.geoms] = True
        # A link whose geoms are all hidden is drawn from those that collide.
        geom_links = model.body_weldid[model.geom_bodyid]
        solid_geoms = kinematics.solid_geoms
        is_visible[solid_geoms] |= ~np.isin(geom_links[solid_geoms], geom_links[is_visible])
        self._robot_geoms = np.flatnonzero(is_visible & ~is_static)

        shapes = compute_shapes(kinematics, kinematics.robot.make_rest_state())
        data = kinematics.data  # In the same pose.
        self._links = {
            body: self._scene.add_frame(f"/world/link{body}", show_axes=False)
            for body in np.unique(model.geom_bodyid[self._robot_geoms]).tolist()
        }
        self._link_meshes: list[tuple[int, viser.MeshHandle]] = []
        """Each of the robot's meshes, after the id of its body."""
        for geom in self._robot_geoms.tolist():
            body = model.geom_bodyid[geom]
            pose = model.geom_pos[geom], model.geom_quat[geom]
            mesh = self._add_geom(f"/world/link{body}", geom, *pose, HEALTHY_COLOUR)
            self._link_meshes.append((body, mesh))
        self._add_connectors(shapes)
        planes = kinematics.terrain.horizontal_planes
        for geom in np.setdiff1d(np.flatnonzero(is_visible & is_static), planes).tolist():
            orientation = SO3.from_matrix(data.geom_xmat[geom].reshape(3, 3)).wxyz
            self._add_geom("/world", geom, data.geom_xpos[geom], orientation, TREAD_COLOURS[1])
        self._floor = self._add_floor() if planes.size else None
        self._stairs: Stairs | None = None
        self._stairs_frame: viser.FrameHandle | None = None
        self._labels: dict[str, viser.LabelHandle] = {}
        top = max(shape.ends[:, 2].max() + shape.radius for shape in shapes)
        self._plan_height = top - data.xpos[kinematics.trunk, 2] + PLAN_CLEARANCE * radius
        self._plan = self._scene.add_line_segments(
            "/world/plan", np.zeros((1, 2, 3)), PLAN_COLOUR, thickness=0.03 * radius, visible=False
        )

    def show_robot(self, state: np.ndarray, faulty_joints: Collection[str]) -> None:
        """Poses the robot, and colours and labels the links of `faulty_joints`.

        Args:
            state: (layout.size,) measured state, in the world frame.
            faulty_joints: Joint names. One that the robot does not have is ignored.
        """
        kinematics = self._kinematics
        model = kinematics.model
        data = kinematics.forward_kinematics(state)
        for body, link in self._links.items():
            link.position = data.xpos[body].copy()
            link.wxyz = data.xquat[body].copy()
        x, y, height = data.xpos[kinematics.trunk].tolist()
        previous_height = height if self._camera_height is None else self._camera_height
        self._camera_height = previous_height + CAMERA_HEIGHT_RATE * (height - previous_height)
        self._world.position = (-x, -y, -self._camera_height)
        self._plan.position = (x, y, height + self._plan_height)

        joints = {name for name in kinematics.robot.joints if name in faulty_joints}
        if joints != self._labels.keys():
            self._mark_joints(joints)
        for name, label in self._labels.items():
            label.position = data.xanchor[model.joint(name).id].copy()

    def show_plan(self, positions: np.ndarray) -> None:
        """Draws the base's planned `positions` (steps, 3), in m, as a path above the robot."""
        self._plan.visible = len(positions) > 1
        if len(positions) > 1:
            offsets = (positions - positions[0]).astype(np.float32)
            self._plan.points = np.stack([offsets[:-1], offsets[1:]], 1)

    def show_stairs(self, stairs: Stairs | None) -> None:
        """Draws `stairs` instead of the floor, or restores the floor if it is None."""
        if stairs is self._stairs:
            return
        self._stairs = stairs
        if self._floor:
            self._floor.visible = not stairs
        if self._stairs_frame:
            self._stairs_frame.remove()
            self._stairs_frame = None
        if stairs:
            position = (0, 0, self._kinematics.terrain.plane_height)
            self._stairs_frame = self._scene.add_frame("/world/stairs", False, position=position)
            for index, centre in enumerate(stairs.compute_centres(TREAD_HALF_SIZES)):
                self._scene.add_box(
                    f"/world/stairs/{index}",
                    TREAD_COLOURS[index % 2],
                    2 * TREAD_HALF_SIZES[index],
                    wxyz=SO3.from_matrix(stairs.rotation).wxyz,
                    position=centre,
                )

    def _add_geom(
        self,
        parent: str,
        geom: int,
        position: np.ndarray,
        orientation: np.ndarray,
        colour: tuple[float, float, float],
    ) -> viser.MeshHandle:
        """Adds a geom at `position` (3,) and `orientation` (4,) in the frame named `parent`."""
        model = self._kinematics.model
        mesh = make_geom_mesh(model, geom)
        return self._scene.add_mesh_simple(
            f"{parent}/geom{geom}",
            mesh.vertices,
            mesh.faces,
            color=colour,
            flat_shading=mujoco.mjtGeom(model.geom_type[geom]) not in SMOOTH_GEOM_TYPES,
            wxyz=orientation.copy(),
            position=position.copy(),
        )

    def _add_connectors(self, shapes: list[Shape]) -> None:
        """Fills the gaps between a link's visible collision shapes, such as a calf and its foot."""
        kinematics = self._kinematics
        visible_shapes = [shape for shape in shapes if shape.geom in self._robot_geoms]
        for index, connector in enumerate(_make_connectors(visible_shapes)):
            body = kinematics.model.geom_bodyid[connector.geom]
            frame = kinematics.data.body(body)
            ends = (connector.ends - frame.xpos) @ frame.xmat.reshape(3, 3)
            rod = creation.cylinder(connector.radius, segment=ends)
            mesh = self._scene.add_mesh_simple(
                f"/world/link{body}/connector{index}", rod.vertices, rod.faces, color=HEALTHY_COLOUR
            )
            self._link_meshes.append((body, mesh))

    def _add_floor(self) -> viser.GridHandle:
        return self._scene.add_grid(
            "/world/floor",
            cell_color=GRID_COLOURS[0],
            cell_size=0.25,
            section_color=GRID_COLOURS[1],
            infinite_grid=True,
            fade_distance=40 * self._kinematics.radius,
            shadow_opacity=0.25,
            plane_color=FLOOR_COLOUR,
            plane_opacity=1.0,
            position=(0, 0, self._kinematics.terrain.plane_height),
        )

    def _mark_joints(self, joints: set[str]) -> None:
        """Colours and labels `joints`, and no others."""
        model = self._kinematics.model
        for label in self._labels.values():
            label.remove()
        self._labels = {
            name: self._scene.add_label(
                f"/world/joint{model.joint(name).id}", name, anchor="bottom-center"
            )
            for name in joints
        }
        faulty_links = {model.joint(name).bodyid[0] for name in joints}
        for body, mesh in self._link_meshes:
            is_faulty = model.body_weldid[body] in faulty_links
            red, green, blue = FAULTY_COLOUR if is_faulty else HEALTHY_COLOUR
            mesh.color = int(255 * red), int(255 * green), int(255 * blue)  # Only `add_*` scales.
