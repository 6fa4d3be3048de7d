"""Saving, loading and validating checkpoint files."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mbmrl_ros.config import load_settings
from mbmrl_ros.models.storage import load_checkpoint, save_checkpoint
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.utils.errors import CheckpointError
from mbmrl_ros.utils.files import get_resource_path, list_resources


def load_bundled_checkpoint(config):
    return load_checkpoint(config, load_robot(load_settings({"config": config}).robot))


def modify_header(arrays, **changes):
    """Returns the `header` entry of `arrays`, with `changes` applied to its JSON."""
    header = json.loads(arrays["header"].item()) | changes
    return {"header": json.dumps(header).encode()}


@pytest.mark.parametrize("config", ["paper", "go2"])
def test_save_and_load_round_trip(config):
    original = load_bundled_checkpoint(config)
    save_checkpoint(original, Path("copy.npz"))
    reloaded = load_checkpoint("copy.npz", original.robot)
    for name, weights in original.networks.items():
        assert all(map(np.array_equal, reloaded.networks[name], weights))
    assert reloaded.dynamics.context_space.traits == original.dynamics.context_space.traits
    comparable = replace(
        reloaded, dynamics=original.dynamics, networks=original.networks, digest=original.digest
    )
    assert vars(comparable) == vars(original)
    assert [path.name for path in Path().iterdir()] == ["copy.npz"]


@pytest.mark.parametrize("config", list_resources("checkpoint"))
def test_bundled_checkpoints_are_within_their_step_and_size_limits(config):
    max_steps = {"paper": 250_000, "default": 250_000, "ant": 300_000}.get(config, 1_500_000)
    max_bytes = 2e6 if config == "paper" else 5e6
    assert load_bundled_checkpoint(config).training["curve"][-1]["steps"] <= max_steps
    assert get_resource_path("checkpoint", config).stat().st_size < max_bytes


@pytest.mark.parametrize(
    ("make_invalid_entry", "expected_message"),
    [
        (lambda arrays: modify_header(arrays, format_version=99), "format version 99"),
        (lambda arrays: modify_header(arrays, window=0), "out of range"),
        (lambda arrays: {"meta.2": arrays["meta.2"] * np.float32("nan")}, "not finite"),
        (lambda arrays: {"meta.2": arrays["meta.2"][1:]}, "do not fit"),
        (lambda arrays: {"state_scale": arrays["state_scale"][:1]}, "damaged.*scales"),
        (lambda arrays: {"state_mean": arrays["state_mean"][:-1]}, "damaged.*scales"),
        (lambda arrays: {"target_scale": 0 * arrays["target_scale"]}, "damaged.*scales"),
        (lambda arrays: {"meta.2": np.array([print], dtype=object)}, "allow_pickle"),
    ],
)
def test_checkpoint_with_an_invalid_entry_is_rejected(robot, make_invalid_entry, expected_message):
    with np.load(get_resource_path("checkpoint", "paper")) as archive:
        np.savez("invalid.npz", **(dict(archive) | make_invalid_entry(archive)))
    with pytest.raises(CheckpointError, match=expected_message):
        load_checkpoint("invalid.npz", robot)


@pytest.mark.parametrize(
    "corrupt_content",
    [lambda content: content[:9999], lambda content: content[:9999] + bytes(9) + content[10008:]],
    ids=["truncated", "overwritten"],
)
def test_corrupt_file_is_rejected(robot, corrupt_content):
    content = get_resource_path("checkpoint", "paper").read_bytes()
    Path("corrupt.npz").write_bytes(corrupt_content(content))
    with pytest.raises(CheckpointError, match="damaged"):
        load_checkpoint("corrupt.npz", robot)
