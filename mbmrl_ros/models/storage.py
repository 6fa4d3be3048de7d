"""Saves and loads checkpoint files: NumPy .npz archives with a JSON header and no pickled data."""

import hashlib
import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mbmrl_ros.config.groups import Control
from mbmrl_ros.config.plugins import TASKS
from mbmrl_ros.models.checkpoint import Checkpoint, compute_network_shapes
from mbmrl_ros.models.compatibility import find_mismatch
from mbmrl_ros.models.contacts import Contacts
from mbmrl_ros.models.context import Trait
from mbmrl_ros.models.dynamics import Dynamics, Scales
from mbmrl_ros.models.format_keys import CONTACT_KEYS, HEADER_KEYS, NETWORK_KEYS, SCALE_KEYS
from mbmrl_ros.models.migration import Arrays, migrate_version_1
from mbmrl_ros.models.network import Weights
from mbmrl_ros.robot.description import ROBOT_KEYS, Robot
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.robot_file import parse_robot
from mbmrl_ros.tasks import Task, load_task
from mbmrl_ros.utils.arrays import as_float32
from mbmrl_ros.utils.errors import CheckpointError, SettingError
from mbmrl_ros.utils.files import get_resource_path, write_atomically
from mbmrl_ros.utils.records import read_fields, to_record

FORMAT_VERSION = 3
"""Version 2 lacks the network `righting`, the header's `lag`, and the robot's
`plant`, `held` and `follow.history`."""
MAX_FILE_BYTES = 1 << 29
ARRAYS_PER_NETWORK = 6
"""A matrix and a bias for each of the three layers."""
REQUIRED_NETWORKS = ("meta", "error_model")


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Writes `checkpoint` to `path` atomically, in the current format version."""
    dynamics = checkpoint.dynamics
    header = {
        "format_version": FORMAT_VERSION,
        "robot": to_record(checkpoint.robot, ROBOT_KEYS),
        "traits": [
            (trait.fault_name, trait.joints, trait.low, trait.high)
            for trait in dynamics.context_space.traits
        ],
        "huber": dynamics.huber,
        "lag": dynamics.has_lag,
        **to_record(checkpoint, HEADER_KEYS),
    }
    arrays = to_record(dynamics.scales, SCALE_KEYS) | to_record(dynamics.contacts, CONTACT_KEYS)
    for key, name in NETWORK_KEYS.items():
        weights = checkpoint.networks.get(name, ())
        arrays |= {f"{key}.{index}": array for index, array in enumerate(weights)}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, header=np.array(json.dumps(header).encode()), **arrays)


def load_checkpoint(name: str, robot: Robot, allows_other_robot: bool = False) -> Checkpoint:
    """Loads and validates a checkpoint.

    Args:
        name: The name of a bundled checkpoint, or a file path.
        robot: The robot to load it for.
        allows_other_robot: Whether a checkpoint with another robot's name is loaded for that one.

    Raises:
        CheckpointError: If the file is missing, too large, corrupt, of a newer format version,
            or incompatible with `robot`.
    """
    try:
        path = get_resource_path("checkpoint", name)
    except SettingError as error:
        raise CheckpointError(f"{error}; `mbmrl train` writes a checkpoint") from None
    if path.stat().st_size > MAX_FILE_BYTES:
        raise CheckpointError(f"checkpoint {path} is larger than the limit of 512 MiB")
    content = path.read_bytes()
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
            header = json.loads(archive["header"].item())
            _check_version(header, path)
            stored_robot = parse_robot(header["robot"])
            if allows_other_robot and stored_robot.name != robot.name:
                robot = stored_robot
            if mismatch := find_mismatch(stored_robot, robot, header.get("task", "")):
                raise CheckpointError(f"checkpoint {path} was made for {mismatch}")
            arrays = {key: archive[key] for key in archive.files if key != "header"}
            checkpoint = _build_checkpoint(header, arrays, robot)
    except (CheckpointError, SettingError):
        raise
    except Exception as error:  # Corruption can raise any error of zipfile, zlib, json or NumPy.
        raise CheckpointError(
            f"checkpoint {path} is damaged or is no checkpoint: {error}"
        ) from None
    return replace(checkpoint, digest=hashlib.sha256(content).hexdigest())


def apply_trained_gait(robot: Robot, checkpoint: Checkpoint, task_name: str) -> Robot:
    """Returns `robot` with the reach of `checkpoint`, and its `follow` values for its own task.

    They define the actions that the networks read, and the objective that the critic has learned.
    """
    is_trained_task = task_name == checkpoint.task != "run"
    follow = checkpoint.robot.follow if is_trained_task else robot.follow
    return replace(robot, pd=checkpoint.robot.pd, follow=follow)


def load_checkpoint_task(checkpoint: Checkpoint, settings: Control, robot: Robot) -> Task:
    """Loads `settings.task` for `robot` with the trained gait, and checks that both fit together.

    The dynamics model supports any task, but the actor-critic only its training task.

    Raises:
        CheckpointError: If `settings.guide` is set and the actor-critic does not match the task.
    """
    if settings.guide and settings.task != checkpoint.task:
        raise CheckpointError(
            f"the checkpoint was trained for task:={checkpoint.task}, not {settings.task}"
        )
    robot = apply_trained_gait(robot, checkpoint, settings.task)
    task = load_task(settings.task, robot, Kinematics(robot))
    if settings.guide:
        check_policy_inputs(checkpoint, task)
    return task


def check_policy_inputs(checkpoint: Checkpoint, task: Task) -> None:
    """Raises `CheckpointError` if `task` gives the policy another input count than in training.

    A user's task may have been edited or replaced since the training.
    """
    actual_count, _ = compute_network_shapes(checkpoint.dynamics, task)["policy"]
    if not checkpoint.has_actor_critic:
        return
    expected_count = len(checkpoint.get_network("policy").first.matrix)
    if actual_count != expected_count:
        raise CheckpointError(
            f"the checkpoint's policy reads {expected_count} inputs, but with "
            f"{type(task).__name__} it would get {actual_count}; train from random weights"
        )


def _check_version(header: dict[str, Any], path: Path) -> None:
    if header["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise CheckpointError(
            f"checkpoint {path} has format version {header['format_version']}, "
            f"but this release reads versions up to {FORMAT_VERSION}"
        )


def _build_checkpoint(header: dict[str, Any], arrays: Arrays, robot: Robot) -> Checkpoint:
    """Builds a checkpoint from a file's contents. Raises `ValueError` if they are invalid."""
    for key, array in arrays.items():
        if array.dtype != np.float32 or not np.isfinite(array).all():
            raise ValueError(f"array {key!r} has values that are not finite float32")
    if header["format_version"] == 1:
        header, arrays = migrate_version_1(header, arrays)

    stored_robot = parse_robot(header["robot"])
    # The stored task parameters apply, with the MJCF model and the torque limits of `robot`.
    merged_robot = replace(
        stored_robot, mjcf=robot.mjcf, feet=robot.feet, joints=robot.joints, held=robot.held
    )
    contacts = Contacts(**read_fields(arrays, CONTACT_KEYS))
    scales = Scales(**read_fields(arrays, SCALE_KEYS))
    torque_scale = as_float32(scales.torque_scale * robot.limits / stored_robot.limits)
    scales = replace(scales, torque_scale=torque_scale)
    _check_scales(scales, robot, contacts.point_count)
    traits = tuple(Trait(name, tuple(joints), *span) for name, joints, *span in header["traits"])
    has_lag = header.get("lag", False)
    dynamics = Dynamics(merged_robot, contacts, traits, scales, header["huber"], has_lag)

    kinematics = Kinematics(merged_robot)
    _check_feet(contacts, kinematics, header["robot"]["feet"])
    task_name = header["task"]
    if not isinstance(task_name, str):
        raise ValueError("the header's task is not a string")
    networks = _read_networks(arrays, dynamics, kinematics, task_name)
    checkpoint = Checkpoint(
        robot=replace(stored_robot, joints=robot.joints),
        task=task_name,
        discount=float(header["discount"]),
        window=int(header["window"]),
        dynamics=dynamics,
        networks=networks,
        training=header["training"],
        physics=header.get("physics", ""),
    )
    if not (
        checkpoint.training_error > 0 and checkpoint.window > 0 and 0 < checkpoint.discount < 1
    ):
        raise ValueError(
            f"a header value is out of range: model_error={checkpoint.training_error}, "
            f"window={checkpoint.window}, discount={checkpoint.discount}"
        )
    return checkpoint


def _read_networks(
    arrays: Arrays, dynamics: Dynamics, kinematics: Kinematics, task_name: str
) -> dict[str, Weights]:
    """Returns the stored networks by name, after checking their shapes."""
    is_bundled_task = task_name in TASKS
    task = load_task(task_name if is_bundled_task else "run", kinematics.robot, kinematics)
    shapes = compute_network_shapes(dynamics, task)
    if not is_bundled_task and "policy.0" in arrays:
        # A file must not cause a user's module to be imported, so the stored count is accepted.
        input_count = len(arrays["policy.0"])
        shapes |= {name: (input_count, shapes[name][1]) for name in ("policy", "critic")}
    networks = {
        name: Weights.from_arrays(arrays[f"{key}.{index}"] for index in range(ARRAYS_PER_NETWORK))
        for key, name in NETWORK_KEYS.items()
        if name in shapes and (f"{key}.0" in arrays or name in REQUIRED_NETWORKS)
    }
    for name, weights in networks.items():
        _check_layers(name, weights, *shapes[name])
    return networks


def _check_scales(scales: Scales, robot: Robot, point_count: int) -> None:
    """Raises `ValueError` if a statistic has the wrong shape, or a divisor is not positive."""
    coordinate_count = robot.body.size + len(robot.joints)
    expected_shapes = Scales.get_shapes(coordinate_count, robot.body.height_index, point_count)
    actual_shapes = [array.shape for array in scales.statistics]
    if actual_shapes != expected_shapes:
        raise ValueError(f"the scales have shapes {actual_shapes}, expected {expected_shapes}")
    divisors = (scales.state_scale, scales.speed_scale, scales.target_scale)
    if not all((divisor > 0).all() for divisor in divisors):
        raise ValueError("the scales state_scale, speed_scale and target_scale must be positive")


def _check_feet(contacts: Contacts, kinematics: Kinematics, trained_feet: list[str]) -> None:
    """Raises `CheckpointError` unless the same joints move each foot as in training.

    The names of the feet may differ.
    """
    robot = kinematics.robot
    joint_frequencies = abs(contacts.frequencies[robot.body.joints])
    joint_moves_point = joint_frequencies @ abs(contacts.height_amplitudes) > 1e-4
    for index, limb in enumerate(kinematics.limbs):
        trained_joints = np.flatnonzero(joint_moves_point[:, 2 * index])
        if not set(trained_joints) <= set(limb):
            raise CheckpointError(
                f"the checkpoint was made for the feet {', '.join(trained_feet)}, "
                f"but {robot.feet[index]} is on another leg than {trained_feet[index]}; "
                "list `feet` in the checkpoint's order"
            )


def _check_layers(name: str, weights: Weights, input_count: int, output_count: int) -> None:
    """Raises `ValueError` if an array of the network `name` has the wrong shape."""
    width = len(weights.second.matrix)
    layer_shapes = ((input_count, width), (width, width), (width, output_count))
    for (matrix, bias), (fan_in, fan_out) in zip(weights.layers, layer_shapes, strict=True):
        actual_shapes = (matrix.shape, bias.shape)
        expected_shapes = ((fan_in, fan_out), (1, fan_out))
        if actual_shapes != expected_shapes:
            raise ValueError(
                f"the layers of network {name} do not fit together: a matrix and its bias have "
                f"shapes {actual_shapes}, expected {expected_shapes}"
            )
