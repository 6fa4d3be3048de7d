"""A Pillow renderer for a robot's collision shapes, using the painter's algorithm.

`mbmrl render` must work on a machine without a display, a GPU or graphics libraries, so it cannot
use MuJoCo 4.2's renderers, whose wheels include no software rasteriser. The classic renderer needs
the system's EGL or OSMesa. Filament needs an X display or a system Vulkan driver, even with
`software_rendering` set.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.stairs import STEP_COUNT, STEP_DEPTH, Stairs
from mbmrl_ros.visualization.colours import FAULT_COLOUR, TEXT_COLOUR
from mbmrl_ros.visualization.shapes import (
    BOX_FACES,
    FAULTY_COLOUR,
    TREAD_COLOURS,
    Shape,
    compute_shapes,
    compute_treads,
)

BACKGROUND_COLOUR = "#f7f9fa"
SHADOW_COLOUR = "#a9b3bc"
TILE_COLOURS = ("#e6ebef", "#d6dde3")
HEALTHY_COLOUR = (0.42, 0.5, 0.6)
EXTENT_WEIGHTS = (1, 1, 1.2)
"""A robot's height needs more room than its length, since the floor takes part of the image."""


@dataclass(frozen=True)
class RendererConfig:
    """Camera and shading parameters.

    Attributes:
        azimuth: Angle (rad) from a floating robot's right side towards its front.
        elevation: Angle (rad) above the floor, for a floating robot.
        view_scale: The image height as a multiple of the robot's largest extent.
        heading_time_constant: Seconds in which the camera follows the robot's heading.
        tile_radius: Floor tiles on each side of the robot.
        light_direction: Unit vector towards the light, in the world frame.
        overlay_opacity: Opacity of the fault overlay where other shapes occlude it.
        outline_brightness: Brightness factor of a shape's edge.
        inner_layers: The (radius fraction, brightness factor) of the layers that shade a capsule
            inside its outline. Smaller layers are offset towards the light.
    """

    azimuth: float = math.radians(25)
    elevation: float = math.radians(18)
    view_scale: float = 1.25
    heading_time_constant: float = 1.0
    tile_radius: int = 12
    light_direction: tuple[float, float, float] = (0.2, -0.3, 0.93)
    overlay_opacity: float = 0.6
    outline_brightness: float = 0.6
    inner_layers: tuple[tuple[float, float], ...] = (
        (0.88, 0.82),
        (0.7, 0.97),
        (0.48, 1.12),
        (0.24, 1.27),
    )


CONFIG = RendererConfig()


class Renderer:
    """Renders a robot with an orthographic tracking camera; a planar robot from the side."""

    def __init__(
        self, kinematics: Kinematics, width: int, height: int, frame_interval: float
    ) -> None:
        """Sets up images of `width` × `height` px that are `frame_interval` seconds apart."""
        self._kinematics = kinematics
        self._size = (width, height)
        self._is_planar = bool(kinematics.robot.base)
        self._heading_gain = frame_interval / CONFIG.heading_time_constant
        rest_shapes = compute_shapes(kinematics, kinematics.robot.make_rest_state())
        points = np.concatenate([shape.ends for shape in rest_shapes])
        self._view_height = CONFIG.view_scale * (np.ptp(points, axis=0) * EXTENT_WEIGHTS).max()
        self._pixels_per_metre = height / self._view_height
        self._image_origin = np.array([width / 2, height * (0.87 if self._is_planar else 0.76)])
        self._font = ImageFont.load_default(height / 20)
        self._heading: float | None = None

    def render_frame(
        self, state: np.ndarray, faulty_joints: Collection[str], stairs: Stairs | None = None
    ) -> Image.Image:
        """Renders the next frame as an RGB image.

        Args:
            state: (values,) measured state.
            faulty_joints: The joints to circle. The shapes that they move are red, and remain
                visible behind other shapes.
            stairs: The flight that replaces the floor, if any.
        """
        self._stairs = stairs
        self._update_camera(state)
        image = Image.new("RGB", self._size, BACKGROUND_COLOUR)
        self._draw = ImageDraw.Draw(image)
        shapes = compute_shapes(self._kinematics, state)
        shapes += _make_connectors(shapes)
        if stairs:
            self._draw_stairs(stairs)
        elif self._is_planar:
            self._draw_distance_scale()
        else:
            self._draw_floor_tiles()
        for shape in () if self._is_planar else shapes:
            self._draw_shadow(shape)
        shapes.sort(key=lambda shape: shape.ends.mean(0) @ self._camera_axes[2])
        for shape in shapes:
            colour = FAULTY_COLOUR if shape.joint in faulty_joints else HEALTHY_COLOUR
            self._draw_shape(shape, colour)
        base_image = image.copy()
        for shape in shapes:
            if shape.joint in faulty_joints:
                self._draw_shape(shape, FAULTY_COLOUR)
        for joint in faulty_joints:
            self._draw_joint_marker(joint)
        return Image.blend(base_image, image, CONFIG.overlay_opacity)

    def _update_camera(self, state: np.ndarray) -> None:
        robot = self._kinematics.robot
        positions = robot.to_centred(state)[0]
        self._target = np.array([positions[0], 0 if self._is_planar else positions[1], 0])
        if self._stairs:  # The camera follows the mean slope.
            step_count = self._stairs.compute_distances(self._target) / STEP_DEPTH + 0.5
            self._target[2] = self._stairs.step_height * step_count.clip(0, STEP_COUNT)
        azimuth = 0.0
        elevation = 0.0
        if not self._is_planar:
            heading = positions[robot.body.HEADING_INDEX]
            previous_heading = heading if self._heading is None else self._heading
            heading_error = math.remainder(heading - previous_heading, math.tau)
            self._heading = previous_heading + self._heading_gain * heading_error
            azimuth = self._heading + CONFIG.azimuth
            elevation = CONFIG.elevation
        right = np.array([math.cos(azimuth), math.sin(azimuth), 0])
        backward = np.array([right[1], -right[0], math.tan(elevation)]) * math.cos(elevation)
        down = np.cross(right, backward)
        self._camera_axes = np.array([right, down, backward])

    def _project_points(self, points: np.ndarray) -> list[tuple[float, float]]:
        """Converts (points, 3) world positions in m to pixel coordinates."""
        offsets = self._pixels_per_metre * (points - self._target) @ self._camera_axes[:2].T
        return list(map(tuple, (self._image_origin + offsets).tolist()))

    def _draw_distance_scale(self) -> None:
        centre = round(self._target[0])
        half_width = math.ceil(self._view_height)
        for metre in range(centre - half_width - 1, centre + half_width + 1):
            ((x, y),) = self._project_points(np.array([[metre, 0, 0]]))
            box = (x, y, x + self._pixels_per_metre, self._size[1])
            self._draw.rectangle(box, TILE_COLOURS[metre % 2])
            self._draw.text((x + 8, y + 8), f"{metre} m", TEXT_COLOUR, self._font)

    def _draw_floor_tiles(self) -> None:
        tile_size = 2.0 ** round(math.log2(self._view_height / 4))
        centre_tile = (self._target[:2] / tile_size).round().astype(int)
        unit_square = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])
        offsets = product(range(-CONFIG.tile_radius, CONFIG.tile_radius), repeat=2)
        for x, y in centre_tile + np.array(list(offsets)):
            corners = tile_size * np.add(unit_square, (x, y, 0))
            self._draw.polygon(self._project_points(corners), TILE_COLOURS[(x + y) % 2])

    def _draw_stairs(self, stairs: Stairs) -> None:
        margin = math.ceil(self._view_height / STEP_DEPTH) + 1
        treads = compute_treads(stairs, self._target, self._view_height, margin)
        for tread in sorted(
            treads, key=lambda box: box.ends.mean(0)[:2] @ self._camera_axes[2, :2]
        ):
            self._draw_box(tread, TREAD_COLOURS[tread.geom % 2])

    def _draw_shadow(self, shape: Shape) -> None:
        """Projects `shape` vertically, so that a foot touches its shadow at ground contact."""
        points = shape.ends * (1, 1, 0)
        if self._stairs:
            heights = self._stairs.compute_heights(points)
            if np.ptp(heights):  # It would be cut by an edge.
                return
            points[:, 2] = heights
        if not shape.radius:
            for face in BOX_FACES:
                self._draw.polygon(self._project_points(points[face]), SHADOW_COLOUR)
            return
        axis = points[0] - points[1]
        angles = math.atan2(axis[1], axis[0]) + np.linspace(-1, 1, 9) * math.pi / 2
        arc = shape.radius * np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1)
        outline = np.vstack([points[0] + arc, points[1] - arc])
        self._draw.polygon(self._project_points(outline), SHADOW_COLOUR)

    def _draw_joint_marker(self, joint: str) -> None:
        (centre,) = self._project_points(self._kinematics.data.joint(joint).xanchor[None])
        height = self._size[1]
        self._draw.circle(centre, height / 20, outline=FAULT_COLOUR, width=max(1, height // 120))

    def _draw_shape(self, shape: Shape, colour: tuple[float, ...]) -> None:
        if shape.radius:
            self._draw_capsule(shape, colour)
        else:
            self._draw_box(shape, colour)

    def _draw_capsule(self, shape: Shape, colour: tuple[float, ...]) -> None:
        centres = np.array(self._project_points(shape.ends))
        radius = shape.radius * self._pixels_per_metre
        for fraction, brightness in ((1, CONFIG.outline_brightness), *CONFIG.inner_layers):
            light_offset = radius * (1 - fraction) * np.array([0.2, 0.45])
            endpoints = list(map(tuple, centres - light_offset))
            fill = _shade_colour(colour, brightness)
            self._draw.line(endpoints, fill, round(2 * fraction * radius))
            for endpoint in endpoints:
                self._draw.circle(endpoint, fraction * radius, fill)

    def _draw_box(self, shape: Shape, colour: tuple[float, ...]) -> None:
        outline = _shade_colour(colour, CONFIG.outline_brightness)
        for corners in shape.ends[BOX_FACES]:
            normal = np.cross(corners[1] - corners[0], corners[2] - corners[1])
            if normal @ self._camera_axes[2] > 0:  # Back-face culling.
                brightness = 1 + 0.3 * normal @ CONFIG.light_direction / np.linalg.norm(normal)
                fill = _shade_colour(colour, float(brightness))
                self._draw.polygon(self._project_points(corners), fill, outline, 2)


def move_to_floor(
    kinematics: Kinematics, state: np.ndarray, stairs: Stairs | None = None, tolerance: float = 0
) -> np.ndarray:
    """Returns the (values,) measured `state`, within `tolerance` (m) of touching the floor."""
    robot = kinematics.robot
    clearance = min(
        (shape.ends[:, 2] - (stairs.compute_heights(shape.ends) if stairs else 0)).min()
        - shape.radius
        for shape in compute_shapes(kinematics, state)
    )
    positions, velocities = robot.to_centred(state)
    positions[robot.body.height_index] -= clearance - np.clip(clearance, -tolerance, tolerance)
    return robot.to_measured(positions, velocities)


def _shade_colour(colour: tuple[float, ...], brightness: float) -> tuple[int, ...]:
    """Scales an RGB `colour` from 0 to 1 by `brightness`, and converts it to 8 bits."""
    return tuple(min(255, round(255 * brightness * channel)) for channel in colour)


def _make_connectors(shapes: list[Shape]) -> list[Shape]:
    """Returns capsules that connect each sphere to a nearby capsule of the same link.

    They fill gaps in the collision geometry, such as between a foot and its calf.
    """
    round_shapes = [shape for shape in shapes if shape.radius]
    spheres = [shape for shape in round_shapes if (shape.ends[0] == shape.ends[1]).all()]
    capsules = {
        shape.joint: shape for shape in round_shapes if (shape.ends[0] != shape.ends[1]).any()
    }
    connectors = []
    for sphere in spheres:
        capsule = capsules.get(sphere.joint)
        if capsule and capsule.radius < sphere.radius:
            nearest_end = capsule.ends[np.linalg.norm(capsule.ends - sphere.ends, axis=1).argmin()]
            if math.dist(nearest_end, sphere.ends[0]) < 3 * sphere.radius:
                connectors.append(capsule._replace(ends=np.array([nearest_end, sphere.ends[0]])))
    return connectors
