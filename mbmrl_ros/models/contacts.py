"""Batched forward kinematics of the contact points, for planar and floating bases.

Rotating a hinge moves a point on a circle. A point's position is therefore a finite Fourier series
in the angles of its kinematic chain, with frequencies -1, 0 and 1 in each angle. Three samples per
angle determine the series exactly, by a discrete Fourier transform. A rollout then needs only one
sine, one cosine and a few matrix products. A long chain has thousands of terms, so it gets the few
that approximate it best in the poses of a gait.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import mujoco
import numpy as np

from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.utils.arrays import Array, ArrayContainer, as_float32, library

MIN_AMPLITUDE = 1e-6
"""Amplitude (m) up to which a Fourier coefficient is taken as 0."""
UNLIMITED_JOINT_BOUND = 1e6
"""Finite bound (rad) that replaces the infinite range of a joint without limits."""

MAX_CHAIN_TERMS = 120
"""Terms of one chain. A leg of three hinges, with the base's two tilts, has fewer."""
POSE_STD = 0.3
"""Std (rad) around the stance of the joint angles in which a longer series is approximated."""

type FourierTerm = tuple[tuple[int, ...], float]
"""The term sin(frequency · positions + phase): a frequency per coordinate, and the phase (rad)."""


@dataclass(frozen=True)
class Contacts(ArrayContainer):
    """The Fourier series of the contact points, of which each foot has two.

    The height arrays also cover the trunk's corners, after the contact points. An axis of size
    3 * points holds all forward components, then all left ones, then all upward ones.

    Attributes:
        frequencies: Each term's frequency in each coordinate, shape (coordinates, terms).
        phases: Each term's phase (rad), shape (terms,).
        height_amplitudes: Amplitudes (m) of the height of the bottom of each point's sphere,
            shape (terms, points + corners).
        height_jacobian: Derivative of those heights with respect to the base's height
            coordinate, shape (coordinates, points + corners).
        position_amplitudes: Amplitudes (m) of the points' positions in the level frame, shape
            (terms, 3 * points).
        translation_jacobian: Derivative of the points' velocities with respect to the base's
            linear velocity, shape (coordinates, 3 * points).
        yaw_amplitudes: Amplitudes (m/s) of the points' velocities at a yaw rate of 1 rad/s,
            shape (terms, 3 * points).
        yaw_rate_selector: One-hot selector of the yaw rate, shape (coordinates, 1). It is zero
            for a planar base.
        joint_ranges: Lower and upper joint limits (rad), shape (2, joints).
    """

    frequencies: Array
    phases: Array
    height_amplitudes: Array
    height_jacobian: Array
    position_amplitudes: Array
    translation_jacobian: Array
    yaw_amplitudes: Array
    yaw_rate_selector: Array
    joint_ranges: Array

    @property
    def point_count(self) -> int:
        """The number of contact points, without the trunk's corners."""
        return self.position_amplitudes.shape[1] // 3

    def compute_heights(self, positions: Array) -> Array:
        """Returns the contact points' heights (..., points) in m, as `compute_kinematics` does."""
        return self.compute_kinematics(positions, positions)[0]

    def compute_kinematics(self, positions: Array, velocities: Array) -> tuple[Array, Array, Array]:
        """Evaluates the series and its time derivative.

        Args:
            positions: Centred positions (m, rad), shape (..., coordinates).
            velocities: Centred velocities (m/s, rad/s), shape (..., coordinates).

        Returns:
            The contact points' heights (m), shape (..., points); their velocities (m/s) in the
            level frame, shape (..., 3 * points); and the heights (m) of the trunk's corners,
            shape (..., corners).
        """
        array_library = library(positions)
        angles = positions @ self.frequencies + self.phases
        sines = array_library.sin(angles)
        heights = sines @ self.height_amplitudes + positions @ self.height_jacobian

        sine_rates = array_library.cos(angles) * (velocities @ self.frequencies)
        # Three sources add up: the joints and tilts, the base's translation, and its yaw.
        point_velocities = sine_rates @ self.position_amplitudes
        point_velocities = point_velocities + velocities @ self.translation_jacobian
        velocities_per_yaw_rate = sines @ self.yaw_amplitudes
        yaw_rate = velocities @ self.yaw_rate_selector
        point_velocities = point_velocities + velocities_per_yaw_rate * yaw_rate

        point_count = self.point_count
        return heights[..., :point_count], point_velocities, heights[..., point_count:]


def fit_contacts(kinematics: Kinematics) -> Contacts:
    """Fits the Fourier series of a robot's contact points to MuJoCo's forward kinematics."""
    robot = kinematics.robot
    base = robot.body
    coordinate_count = base.size + len(robot.joints)
    point_count = 2 * len(robot.feet)
    rest_data = kinematics.forward_kinematics(robot.make_rest_state())
    radii = np.array([radius for _, radius in _list_spheres(kinematics, rest_data)])

    constant_term: FourierTerm = ((0,) * coordinate_count, math.pi / 2)
    amplitudes = _fit_sphere_centres(kinematics, constant_term, len(radii))
    # The bottom of a sphere is a constant radius below its centre.
    height_amplitudes = [
        z - radii * (term == constant_term) for term, (_, _, z) in amplitudes.items()
    ]
    point_amplitudes = np.array(list(amplitudes.values()))[..., :point_count]
    x, y, z = point_amplitudes.swapaxes(0, 1)  # Each has shape (terms, points).

    # One-hot columns. An index of None, for a motion that the base lacks, gives a zero column.
    coordinate_indices = np.arange(coordinate_count)[:, None]
    translation_selectors = [coordinate_indices == index for index in base.TRANSLATION_INDICES]
    height_selector = translation_selectors[-1]
    yaw_rate_selector = coordinate_indices == base.HEADING_INDEX

    joint_ranges = kinematics.ranges.clip(-UNLIMITED_JOINT_BOUND, UNLIMITED_JOINT_BOUND)
    return Contacts(
        frequencies=as_float32([frequency for frequency, _ in amplitudes]).T.copy(),
        phases=as_float32([phase for _, phase in amplitudes]),
        height_amplitudes=as_float32(height_amplitudes),
        height_jacobian=as_float32(height_selector.repeat(len(radii), 1)),
        position_amplitudes=as_float32(np.hstack([x, y, z])),
        translation_jacobian=as_float32(np.hstack(translation_selectors).repeat(point_count, 1)),
        yaw_amplitudes=as_float32(np.hstack([-y, x, 0 * z])),  # The cross product ẑ × position.
        yaw_rate_selector=as_float32(yaw_rate_selector),
        joint_ranges=as_float32(joint_ranges),
    )


def _list_spheres(kinematics: Kinematics, data: mujoco.MjData) -> list[tuple[np.ndarray, float]]:
    """Returns the centre (m) and radius (m) of each contact point, then of each trunk corner.

    The trunk is included only if its contact with the floor counts as a fall.
    """
    trunk_geoms = kinematics.trunk_geoms if kinematics.robot.fall["trunk"] else ()
    hulls = [kinematics.compute_hull(data, geom) for geom in trunk_geoms]
    corners = [(centre, radius) for centres, radius in hulls for centre in centres]
    return kinematics.compute_contact_points(data) + corners


def _fit_sphere_centres(
    kinematics: Kinematics, constant_term: FourierTerm, sphere_count: int
) -> dict[FourierTerm, np.ndarray]:
    """Fits the series of the centres of `_list_spheres`, one kinematic chain at a time.

    Returns:
        Each term's amplitudes (m), shape (3, sphere_count). `constant_term` is always the first.
    """
    robot = kinematics.robot
    base = robot.body
    coordinate_count = base.size + len(robot.joints)
    tilt_indices = range(coordinate_count)[base.tilts]

    def compute_centres(positions: np.ndarray) -> np.ndarray:
        data = kinematics.forward_kinematics(robot.to_measured(positions, 0 * positions))
        return np.array([centre for centre, _ in _list_spheres(kinematics, data)])

    # A chain is a list of joints, and the slice of the spheres that those joints move.
    foot_chains = [(limb, slice(2 * i, 2 * i + 2)) for i, limb in enumerate(kinematics.limbs)]
    trunk_spheres = slice(2 * len(robot.feet), None)

    amplitudes: dict[FourierTerm, np.ndarray] = defaultdict(lambda: np.zeros((3, sphere_count)))
    amplitudes[constant_term] = np.zeros((3, sphere_count))  # The radii need it even if it is 0.
    for joints, spheres in [*foot_chains, ([], trunk_spheres)]:
        angle_indices = [*tilt_indices, *(base.size + joint for joint in joints)]
        series = _fit_fourier_series(compute_centres, angle_indices, coordinate_count)
        # Exact zeros cost nothing in a traced program.
        series = {
            term: (values * (abs(values) > MIN_AMPLITUDE))[spheres]
            for term, values in series.items()
        }
        series = {term: values for term, values in series.items() if values.any()}
        if len(series) > MAX_CHAIN_TERMS:
            series = _truncate_series(series, _sample_positions(kinematics))
        for term, values in series.items():
            amplitudes[term][:, spheres] = values.T
    return amplitudes


def _sample_positions(kinematics: Kinematics) -> np.ndarray:
    """Returns centred positions (samples, coordinates) around the stance, a third of them far."""
    robot = kinematics.robot
    stance = np.r_[np.zeros(robot.body.size), robot.stance_angles]
    rng = np.random.default_rng(0)
    stds = POSE_STD * rng.choice([0.5, 1, 1.6], (25 * MAX_CHAIN_TERMS, 1))
    offsets = stds * rng.standard_normal((len(stds), len(stance)))
    offsets[:, robot.body.tilts] /= 2
    positions = stance + offsets
    positions[:, robot.body.joints] = positions[:, robot.body.joints].clip(*kinematics.ranges)
    return positions


def _truncate_series(
    series: dict[FourierTerm, np.ndarray], positions: np.ndarray
) -> dict[FourierTerm, np.ndarray]:
    """Approximates `series` at `positions` with `MAX_CHAIN_TERMS` of its terms.

    It selects them by orthogonal least squares: each is the one that reduces the error most.
    """
    terms = list(series)
    frequencies, phases = map(np.array, zip(*terms, strict=True))
    basis = np.sin(positions @ frequencies.T + phases)
    values = np.array(list(series.values()))
    targets = basis @ values.reshape(len(terms), -1)
    # The inner products of the terms, and of terms and targets, without the selected terms' parts.
    gram = basis.T @ basis
    correlations = basis.T @ targets
    selection = []
    for _ in range(MAX_CHAIN_TERMS):
        norms = gram.diagonal() + 1e-6 * len(basis)
        index = int((np.square(correlations).sum(1) / norms).argmax())
        selection.append(index)
        weights = gram[:, [index]] / gram[index, index]
        correlations = correlations - weights * correlations[index]
        gram = gram - weights * gram[index]
    fitted = np.linalg.lstsq(basis[:, selection], targets)[0].reshape(-1, *values.shape[1:])
    return {terms[index]: values for index, values in zip(selection, fitted, strict=True)}


def _fit_fourier_series(
    function: Callable[[np.ndarray], np.ndarray], angle_indices: list[int], coordinate_count: int
) -> dict[FourierTerm, np.ndarray]:
    """Computes the discrete Fourier transform of `function` in the coordinates `angle_indices`.

    Args:
        function: Maps positions, shape (coordinate_count,), to an array.
        angle_indices: The coordinates that vary. All others are 0.
        coordinate_count: The length of a position vector.

    Returns:
        Each term's amplitudes, with the shape of the result of `function`.
    """
    sample_count = 3 ** len(angle_indices)
    # The grid gives both the frequencies and, in thirds of a revolution, the sample positions.
    grid = np.zeros((sample_count, coordinate_count), int)
    grid[:, angle_indices] = list(product((-1, 0, 1), repeat=len(angle_indices)))
    sample_positions = grid * math.tau / 3
    samples = np.array([function(positions) for positions in sample_positions])

    amplitudes = {}
    for frequency in grid[sample_count // 2 :]:  # The first half holds their negations.
        multiplicity = 1 + frequency.any()  # A nonzero frequency also represents its negation.
        for phase in (0, math.pi / 2):
            basis = np.sin(sample_positions @ frequency + phase)
            weights = basis * multiplicity / sample_count
            amplitudes[tuple(frequency.tolist()), phase] = np.tensordot(weights, samples, 1)
    return amplitudes
