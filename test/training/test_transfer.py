"""Training from the files of `mbmrl init`, and from another robot's checkpoint."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.go2_variants import write_urdf, write_variant
from support.training import TINY_ARGUMENTS

from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.training.transfer import transfer_checkpoint
from mbmrl_ros.utils.errors import CheckpointError


@pytest.fixture(scope="module")
def go2_checkpoint(go2):
    return load_checkpoint("go2", go2)


def test_a_twin_gets_the_same_networks(go2_checkpoint, go2):
    twin = transfer_checkpoint(go2_checkpoint, replace(go2, name="twin"), "follow")
    assert twin.robot.name == "twin"
    assert twin.networks.keys() == go2_checkpoint.networks.keys()
    for name, weights in go2_checkpoint.networks.items():
        for actual, expected in zip(twin.networks[name], weights, strict=True):
            assert np.allclose(actual, expected, atol=1e-4)


def test_other_traits_keep_the_policy_but_not_the_model(go2_checkpoint, go2):
    robot = replace(go2, name="dog", variation={"payload": (0, 2)})
    networks = transfer_checkpoint(go2_checkpoint, robot, "follow").networks
    assert {"policy", "critic", "estimator", "righting"} == networks.keys()


def test_another_layout_is_refused_with_the_first_difference(go2_checkpoint, go2):
    with pytest.raises(CheckpointError, match="number of feet is 4, not 2"):
        transfer_checkpoint(go2_checkpoint, load_robot("g1"), "follow")
    reversed_hips = load_robot(write_variant(('axis="1 0 0"', 'axis="-1 0 0"')))
    with pytest.raises(CheckpointError, match=r"FL_hip_joint moves another foot .* direction"):
        transfer_checkpoint(go2_checkpoint, reversed_hips, "follow")


@pytest.mark.slow
def test_training_writes_the_configs_checkpoint_and_the_robot_walks(mbmrl):
    write_urdf("dog.urdf")
    mbmrl("init", "dog.urdf", "--out", "dog")
    config = "config:=dog/config.yaml"
    assert "mbmrl train" in mbmrl("eval", config, fails=True)
    mbmrl("train", config, "checkpoint:=go2", *TINY_ARGUMENTS, "rounds:=1")
    Path("dog").rename("moved")
    results = mbmrl("eval", "config:=moved/config.yaml", "steps:=200", "fault_step:=-1", "--json")
    assert results["errors"]["speed_error"]["mean"] < 0.15
