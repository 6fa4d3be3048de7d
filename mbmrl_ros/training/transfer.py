"""Converts a checkpoint into the starting point of another robot with the same joint layout."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mbmrl_ros.models.checkpoint import Checkpoint, compute_network_shapes
from mbmrl_ros.models.contacts import Contacts, fit_contacts
from mbmrl_ros.models.context import find_traits
from mbmrl_ros.models.dynamics import Dynamics
from mbmrl_ros.models.network import Layer, Weights
from mbmrl_ros.models.storage import check_policy_inputs
from mbmrl_ros.robot.description import Robot, compute_action_scale
from mbmrl_ros.robot.digest import compute_physics_digest
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.tasks import load_task
from mbmrl_ros.training.ppo.policy_inputs import convert_network, extract_network
from mbmrl_ros.utils.arrays import as_float32
from mbmrl_ros.utils.errors import CheckpointError

LAYOUT_PROPERTIES: dict[str, Callable[[Robot], object]] = {
    "number of joints": lambda robot: len(robot.joints),
    "number of feet": lambda robot: len(robot.feet),
    "base": lambda robot: "planar" if robot.base else "floating",
    "drive": lambda robot: "pd" if robot.pd else "torque",
    "dt": lambda robot: robot.dt,
    "use of follow.history": lambda robot: bool(robot.follow.get("history")),
}
MIN_MOTION_COSINE = 0.6
"""Two joints correspond if the directions in which they move the feet have at least this cosine."""


def transfer_checkpoint(checkpoint: Checkpoint, robot: Robot, task_name: str) -> Checkpoint:
    """Returns the networks of `checkpoint` with the kinematics, drives and traits of `robot`.

    A network whose inputs differ in number is left out, and so starts from random weights.

    Raises:
        CheckpointError: If the two robots differ in their layout.
    """
    source = checkpoint.robot
    kinematics = Kinematics(robot)
    contacts = fit_contacts(kinematics)
    if mismatch := _find_layout_mismatch(checkpoint, robot, contacts):
        raise CheckpointError(
            f"the checkpoint of {source.name} cannot be the starting point of {robot.name}: "
            f"{mismatch}; train without `checkpoint`"
        )
    old_dynamics = checkpoint.dynamics
    state_mean = old_dynamics.scales.state_mean.copy()
    joints_start = robot.body.size - robot.body.height_index
    state_mean[joints_start:][: len(robot.joints)] += robot.stance_angles - source.stance_angles
    state_mean[0] += robot.follow.get("height", 0) - source.follow.get("height", 0)
    scales = replace(old_dynamics.scales, state_mean=state_mean, torque_scale=as_float32([1]))
    traits = find_traits(kinematics) if checkpoint.has_actor_critic else ()
    dynamics = Dynamics(robot, contacts, traits, scales, old_dynamics.huber, robot.has_lag)
    task = load_task(task_name, robot, kinematics)

    networks = dict(checkpoint.networks)
    if checkpoint.has_ppo_policy:
        source_task = load_task(task_name, source)
        check_policy_inputs(checkpoint, source_task)
        for name in ("policy", "critic"):
            weights = extract_network(networks[name], old_dynamics, source_task)
            networks[name] = convert_network(weights, dynamics, task)
    for name in networks.keys() & ("policy", "righting"):
        networks[name] = _scale_outputs(networks[name], compute_action_scale(source, robot))
    shapes = compute_network_shapes(dynamics, task)
    networks = {
        name: weights
        for name, weights in networks.items()
        if shapes.get(name) == (len(weights.first.matrix), weights.last.bias.size)
    }
    physics = compute_physics_digest(kinematics.model)
    return replace(checkpoint, robot=robot, dynamics=dynamics, networks=networks, physics=physics)


def _scale_outputs(weights: Weights, scales: np.ndarray) -> Weights:
    return replace(weights, last=Layer(*(array * scales for array in weights.last)))


def _find_layout_mismatch(checkpoint: Checkpoint, robot: Robot, contacts: Contacts) -> str:
    """Returns the first difference that gives an input or an output another meaning, if any."""
    source = checkpoint.robot
    for label, get_value in LAYOUT_PROPERTIES.items():
        if get_value(source) != get_value(robot):
            return f"its {label} is {get_value(source)}, not {get_value(robot)}"
    expected = _compute_foot_motions(checkpoint.dynamics.contacts, source)
    cosines = (expected * _compute_foot_motions(contacts, robot)).sum(1)
    for source_joint, joint, cosine in zip(source.joints, robot.joints, cosines, strict=True):
        if cosine < MIN_MOTION_COSINE:
            return (
                f"its {source_joint} moves another foot than {joint} does, or in another direction"
            )
    return ""


def _compute_foot_motions(contacts: Contacts, robot: Robot) -> np.ndarray:
    """Returns for each joint a unit vector of the feet's velocities when it turns in the stance."""
    velocities = np.eye(len(contacts.frequencies))[robot.body.joints]
    positions = 0 * velocities + robot.stance_angles @ velocities
    motions = contacts.compute_kinematics(positions, velocities)[1]
    return motions / np.linalg.norm(motions, axis=1, keepdims=True).clip(1e-9)
