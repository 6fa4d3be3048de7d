"""Converts a checkpoint from format version 1 to version 2, with the same predictions and actions.

The inputs and outputs of version 1 are a prefix of those of version 2, so the added ones get zero
weights.
"""

import math
from typing import Any

import numpy as np

from mbmrl_ros.models.dynamics import FLOOR_PENETRATION_SCALE, LIMIT_PENETRATION_SCALE
from mbmrl_ros.models.inference import NOMINAL_ERROR_STD
from mbmrl_ros.robot.digest import compute_physics_digest
from mbmrl_ros.robot.mjcf import load_model
from mbmrl_ros.robot.robot_file import parse_robot
from mbmrl_ros.utils.arrays import as_float32
from mbmrl_ros.utils.errors import SettingError

PLANAR_BASE_SIZE = 3
"""Number of base coordinates in version 1, which supported only planar bases."""

type Arrays = dict[str, np.ndarray]
"""A checkpoint's arrays by stored key."""


def migrate_version_1(header: dict[str, Any], old_arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Returns the version 2 header and arrays of a version 1 checkpoint."""
    joint_count = len(header["robot"]["joints"])
    point_count = 2 * len(header["robot"]["feet"])
    coordinate_count = PLANAR_BASE_SIZE + joint_count

    arrays = old_arrays | _convert_contacts(old_arrays, point_count, joint_count)
    arrays["speed_scale"] = np.ones(3 * point_count)
    arrays["correction_scale"] = np.zeros(coordinate_count)
    arrays["lead"] = np.ones(1)

    added_policy_inputs = point_count + 1 + joint_count  # Point heights, slope tilt and locks.
    added_dynamics_inputs = added_policy_inputs + 3 * point_count  # Also point velocities.
    for network_key, added_inputs, added_outputs in (
        ("meta", added_dynamics_inputs, coordinate_count),
        ("step_sizes", added_dynamics_inputs, coordinate_count),
        ("policy", added_policy_inputs, 0),
        ("critic", added_policy_inputs, 0),
    ):
        first_matrix_key = f"{network_key}.0"
        if first_matrix_key not in arrays:
            continue
        arrays[first_matrix_key] = np.pad(arrays[first_matrix_key], ((0, added_inputs), (0, 0)))
        for last_layer_key in (f"{network_key}.4", f"{network_key}.5"):
            arrays[last_layer_key] = np.pad(arrays[last_layer_key], ((0, 0), (0, added_outputs)))

    training_error = header["training"]["curve"][-1]["model_error"]
    arrays |= _make_constant_error_model(len(arrays["meta.0"]), coordinate_count, training_error)
    added_header = {
        "format_version": 2,
        "task": "run",
        "discount": 0.99,
        "traits": [],
        "physics": _compute_missing_digest(header["robot"]),
    }
    return header | added_header, {key: as_float32(array) for key, array in arrays.items()}


def _make_constant_error_model(
    dynamics_input_count: int, coordinate_count: int, training_error: float
) -> Arrays:
    """Returns an error model with a constant std: `training_error`, plus twice that for noise."""
    input_count = dynamics_input_count + coordinate_count
    output_count = (2 + coordinate_count) * coordinate_count
    shapes = ((input_count, 1), (1, 1), (1, 1), (1, 1), (1, output_count), (1, output_count))
    arrays = [np.zeros(shape) for shape in shapes]
    output_bias = arrays[-1]
    std_outputs = slice(coordinate_count, 2 * coordinate_count)
    output_bias[0, std_outputs] = math.log(3 * training_error / NOMINAL_ERROR_STD)
    return {f"doubt.{index}": array for index, array in enumerate(arrays)}


def _compute_missing_digest(robot_description: dict[str, Any]) -> str:
    """Returns the physics digest of the MJCF file, of which version 1 stored only the name.

    The result is empty if that file cannot be loaded.
    """
    try:
        return compute_physics_digest(load_model(parse_robot(robot_description)))
    except SettingError:
        return ""


def _convert_contacts(old_arrays: Arrays, point_count: int, joint_count: int) -> Arrays:
    """Returns the arrays of `Contacts` by stored key.

    The version 1 arrays `linear` and `offsets` have one row per link (a Fourier term), then one
    per contact point (its floor penetration), then two per joint (its limit penetrations).
    """
    coordinate_count = PLANAR_BASE_SIZE + joint_count
    link_count = old_arrays["lengths"].shape[1]
    linear = old_arrays["linear"]
    offsets = old_arrays["offsets"][:, 0]
    point_rows = slice(link_count, link_count + point_count)

    limit_offsets = offsets[point_rows.stop :].reshape(2, joint_count)
    negated_upper_limits, lower_limits = LIMIT_PENETRATION_SCALE * limit_offsets
    penetration_amplitudes = np.vstack([old_arrays["lengths"][:point_count].T, offsets[point_rows]])
    zero_amplitudes = np.zeros((link_count + 1, 3 * point_count))  # It had no point velocities.
    return {
        "frequencies": np.c_[linear[:link_count].T, np.zeros(coordinate_count)],
        "phases": np.r_[offsets[:link_count], math.pi / 2],
        "heights": -FLOOR_PENETRATION_SCALE * penetration_amplitudes,
        "rises": -FLOOR_PENETRATION_SCALE * linear[point_rows].T,
        "places": zero_amplitudes,
        "slides": np.zeros((coordinate_count, 3 * point_count)),
        "circles": zero_amplitudes,
        "turn": np.zeros((coordinate_count, 1)),
        "stops": np.array([lower_limits, -negated_upper_limits]),
    }
