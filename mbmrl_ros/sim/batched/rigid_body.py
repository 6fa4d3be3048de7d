"""Forward dynamics by the articulated-body algorithm, with implicit penalty contacts.

A spring or a damper is integrated implicitly by adding its derivative, times the time step, to the
inertia. So stiff contacts are stable at the time step of the robot's MuJoCo model.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mbmrl_ros.robot.inertia import Inertia
from mbmrl_ros.sim.batched.ground import Ground
from mbmrl_ros.sim.batched.spatial import (
    cross,
    cross_force,
    cross_motion,
    dot,
    make_cross_matrix,
    make_spatial_inertia,
    make_wrench,
    outer,
    quaternion_to_matrix,
    rotate_quaternion,
    solve_symmetric,
    symmetrize,
    transform,
)
from mbmrl_ros.sim.batched.tree import KinematicTree, Shape
from mbmrl_ros.utils.arrays import Array, concatenate


@dataclass(frozen=True)
class ContactConfig:
    """Constants of a contact at a `softness` of 1.

    Attributes:
        stiffness: In N/m for each kg of the robot.
        damping: In N·s/m for each kg of the robot.
        stiction_speed: Sliding speed (m/s) below which friction is viscous.
        stiction_rate: The same for rolling, in rad/s.
    """

    stiffness: float = 1300.0
    damping: float = 13.0
    stiction_speed: float = 0.02
    stiction_rate: float = 0.5


CONFIG = ContactConfig()


class BodyState(NamedTuple):
    """The generalized positions and velocities.

    Attributes:
        position: The base's origin in the world frame, in m.
        orientation: The base's quaternion (w, x, y, z).
        angles: The joint angles, in rad.
        twist: The base's angular (rad/s) and linear (m/s) velocity, in the world frame.
        rates: The joint velocities, in rad/s.
    """

    position: Array
    orientation: Array
    angles: Array
    twist: Array
    rates: Array


class BodyParameters(NamedTuple):
    """The physical parameters that differ between the robots.

    Attributes:
        base_inertia: The base's inertia, with any payload.
        mass_scale: Factor on the inertia of the other links.
        gravity: In m/s², in the world frame.
        friction: Coefficient of sliding friction.
        rolling_friction: The feet's coefficient of rolling friction, in m.
        softness: Factor on the contacts' time constant.
        ground: The terrain.
    """

    base_inertia: Inertia
    mass_scale: Array
    gravity: Array
    friction: Array
    rolling_friction: Array
    softness: Array
    ground: Ground


class LinkMotion(NamedTuple):
    """The pose and the velocity of a link.

    Attributes:
        rotation: (robots, 3, 3) from its frame to the world's.
        origin: Its origin relative to the base's, in m.
        axis: The spatial axis of its joint.
        velocity: Its spatial velocity.
    """

    rotation: Array
    origin: Array
    axis: Array
    velocity: Array

    def locate_point(self, point: Array) -> Array:
        """Returns a `point` (..., 3) in the link's frame relative to the base's origin."""
        return self.origin + transform(self.rotation, point)


def compute_link_motions(tree: KinematicTree, state: BodyState) -> list[LinkMotion]:
    """Returns the motion of each link."""
    base_rotation = quaternion_to_matrix(state.orientation)
    motions = (1 + len(tree.order)) * [LinkMotion(base_rotation, np.zeros(3), None, state.twist)]
    for joint in tree.order:
        parent = motions[tree.parents[joint]]
        local_axis = tree.axes[joint]
        angle = state.angles[..., joint, None, None] - tree.reference_angles[joint]
        projection = outer(local_axis, local_axis)
        local_rotation = projection + np.cos(angle) * (np.eye(3) - projection)
        local_rotation = local_rotation + np.sin(angle) * make_cross_matrix(local_axis)
        origin = parent.locate_point(tree.offsets[joint])
        direction = transform(parent.rotation, local_axis)
        axis = concatenate([direction, cross(origin, direction)])
        velocity = parent.velocity + axis * state.rates[..., joint, None]
        motions[joint + 1] = LinkMotion(parent.rotation @ local_rotation, origin, axis, velocity)
    return motions


def step_bodies(
    tree: KinematicTree,
    parameters: BodyParameters,
    state: BodyState,
    torques: Array,
    joint_inertias: Array,
    dt: float,
) -> tuple[BodyState, Array]:
    """Advances `state` by one semi-implicit Euler step.

    Args:
        tree: The robot's constants.
        parameters: Each robot's parameters.
        state: The state before the step.
        torques: (robots, joints) all torques on the joints, in N·m.
        joint_inertias: (robots, joints) the inertia added to each joint, in kg·m².
        dt: The time step, in s.

    Returns:
        The next state, and the normal force (robots, shapes) on each of `tree.shapes`, in N.
    """
    motions = compute_link_motions(tree, state)
    link_inertias = [parameters.base_inertia] + [
        Inertia(parameters.mass_scale * mass, centre, parameters.mass_scale * tensor)
        for mass, centre, tensor in tree.inertias[1:]
    ]
    total_mass = sum(float(inertia.mass[0]) for inertia in tree.inertias)
    normal_forces = {}
    # A link's net force is `forces` minus `inertias` times its acceleration.
    inertias: list[Array] = len(motions) * [0]
    forces: list[Array] = len(motions) * [0]

    def add_link(link: int) -> None:
        inertia, force = _compute_free_terms(link_inertias[link], motions[link], parameters.gravity)
        inertias[link] = inertias[link] + inertia
        forces[link] = forces[link] + force
        for index, shape in enumerate(tree.shapes):
            if shape.link == link:
                damping, force, normal_forces[index] = _compute_contact_terms(
                    shape, motions[link], state.position, parameters, total_mass, dt
                )
                inertias[link] = inertias[link] + damping
                forces[link] = forces[link] + force

    # From the leaves to the base: each joint's acceleration as a function of its parent's.
    joint_terms = {}
    for joint in reversed(tree.order):
        add_link(joint + 1)
        _, _, axis, velocity = motions[joint + 1]
        parent = tree.parents[joint]
        inertia = symmetrize(inertias[joint + 1])
        bias = cross_motion(velocity, axis * state.rates[..., joint, None])
        force = forces[joint + 1] + transform(inertia, -bias)
        coupling = transform(inertia, axis)
        compliance = -1 / (dot(axis, coupling) + joint_inertias[..., joint, None])
        gains = coupling * compliance
        net_torque = torques[..., joint, None] + dot(axis, force)
        inertias[parent] = inertias[parent] + (inertia + outer(coupling, gains))
        forces[parent] = forces[parent] + (force + gains * net_torque)
        joint_terms[joint] = (bias, gains, -net_torque * compliance)
    add_link(0)

    base_acceleration = solve_symmetric(symmetrize(inertias[0]), forces[0])
    accelerations = len(motions) * [base_acceleration]
    joint_accelerations: list[Array] = len(tree.order) * [0]
    for joint in tree.order:
        bias, gains, offset = joint_terms[joint]
        parent_acceleration = accelerations[tree.parents[joint]]
        joint_accelerations[joint] = offset + dot(gains, parent_acceleration)
        relative_acceleration = bias + motions[joint + 1].axis * joint_accelerations[joint]
        accelerations[joint + 1] = parent_acceleration + relative_acceleration

    next_state = _integrate_state(state, base_acceleration, concatenate(joint_accelerations), dt)
    return next_state, concatenate([normal_forces[index] for index in sorted(normal_forces)])


def _integrate_state(
    state: BodyState, base_acceleration: Array, joint_accelerations: Array, dt: float
) -> BodyState:
    angular = state.twist[..., :3]
    convection = concatenate([0 * angular, cross(angular, state.twist[..., 3:])])
    twist = state.twist + dt * (base_acceleration + convection)
    rates = state.rates + dt * joint_accelerations
    orientation = rotate_quaternion(state.orientation, dt * twist[..., :3])
    position = state.position + dt * twist[..., 3:]
    return BodyState(position, orientation, state.angles + dt * rates, twist, rates)


def _compute_free_terms(link: Inertia, motion: LinkMotion, gravity: Array) -> tuple[Array, Array]:
    """Returns a link's spatial inertia, and its weight plus its gyroscopic force."""
    centre = motion.locate_point(link.centre)
    tensor = link.tensor.reshape(*link.tensor.shape[:-1], 3, 3)
    central_inertia = motion.rotation @ tensor @ motion.rotation.swapaxes(-1, -2)
    inertia = make_spatial_inertia(link.mass, centre, central_inertia)
    gyroscopic_force = cross_force(-motion.velocity, transform(inertia, motion.velocity))
    return inertia, make_wrench(centre, link.mass * gravity) + gyroscopic_force


def _compute_contact_terms(
    shape: Shape,
    motion: LinkMotion,
    base_position: Array,
    parameters: BodyParameters,
    total_mass: float,
    dt: float,
) -> tuple[Array, Array, Array]:
    """Returns a contact's spatial damping times `dt`, its spatial force, and its normal force.

    Coulomb friction is a damper whose force at the current sliding speed is on the friction cone.
    """
    ground = parameters.ground
    points = [base_position + motion.locate_point(point) for point in shape.points]
    centre = points[0] if len(points) == 1 else ground.find_nearest_point(*points)
    penetration = ground.compute_penetration(centre, shape.radius)
    depth = dot(penetration, penetration) ** 0.5
    normal = penetration * (1 / (depth + 1e-9))
    position = centre - base_position - shape.radius * normal
    angular = motion.velocity[..., :3]
    velocity = motion.velocity[..., 3:] + cross(angular, position)
    normal_speed = dot(velocity, normal)
    sliding_speed = (dot(velocity, velocity) - normal_speed * normal_speed).clip(0) ** 0.5

    stiffness = CONFIG.stiffness * total_mass / parameters.softness**2
    normal_damping = CONFIG.damping * total_mass / parameters.softness + dt * stiffness
    spring_force = stiffness * depth
    damper_force = normal_damping * normal_speed
    is_active = spring_force > damper_force
    # The damper stops a light link within the step, so its mean force is about half.
    normal_force = is_active * (spring_force - damper_force / 2)
    sliding_damping = parameters.friction * normal_force / sliding_speed.clip(CONFIG.stiction_speed)
    excess_damping = is_active * normal_damping - sliding_damping

    magnitude = is_active * spring_force - excess_damping * normal_speed
    force = make_wrench(position, magnitude * normal + -sliding_damping * velocity)
    normal_wrench = make_wrench(position, normal)
    damping = make_spatial_inertia(dt * sliding_damping, position)
    damping = damping + outer(normal_wrench, dt * excess_damping * normal_wrench)
    if shape.is_foot:
        rolling_rate = (dot(angular, angular) ** 0.5).clip(CONFIG.stiction_rate)
        rolling_damping = parameters.rolling_friction * normal_force / rolling_rate
        angular_mask = np.repeat([1.0, 0.0], 3)
        force = force + -rolling_damping * (angular_mask * motion.velocity)
        damping = damping + dt * rolling_damping[..., None] * np.diag(angular_mask)
    return damping, force, normal_force
