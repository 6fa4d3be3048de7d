"""Stored keys match those of release 0.2.0, independently of the field names."""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from mbmrl_ros.analysis.statistics import EPISODE_KEYS, Episode
from mbmrl_ros.evaluation.response import RESPONSE_KEYS, FaultResponse
from mbmrl_ros.evaluation.store import SweepStore
from mbmrl_ros.models.contacts import Contacts
from mbmrl_ros.models.dynamics import Scales
from mbmrl_ros.models.format_keys import CONTACT_KEYS, SCALE_KEYS
from mbmrl_ros.models.storage import load_checkpoint, save_checkpoint
from mbmrl_ros.robot.description import ROBOT_KEYS, Robot

RELEASE_DIRECTORY = Path(__file__).parents[1] / "data/release_0_2_0"


@pytest.mark.parametrize(
    ("record_type", "key_map"),
    [
        (Robot, ROBOT_KEYS),
        (Contacts, CONTACT_KEYS),
        (Scales, SCALE_KEYS),
        (Episode, EPISODE_KEYS),
        (FaultResponse, RESPONSE_KEYS),
    ],
)
def test_key_map_covers_every_field(record_type, key_map):
    assert list(key_map.values()) == [field.name for field in fields(record_type)]


def test_saved_checkpoint_has_the_released_keys_and_values(robot):
    released_path = RELEASE_DIRECTORY / "checkpoint.npz"
    save_checkpoint(load_checkpoint(str(released_path), robot), Path("saved.npz"))
    with np.load(released_path) as released, np.load("saved.npz") as saved:
        assert set(saved) == {*released, "torque_scale"}
        expected_header = json.loads(released["header"].item()) | {
            "format_version": 3,
            "lag": False,
        }
        expected_header["robot"] |= {"plant": {}, "held": {}}
        assert json.loads(saved["header"].item()) == expected_header
        for key in set(released) - {"header"}:
            np.testing.assert_array_equal(saved[key], released[key], key)


def test_stored_episode_extends_the_released_line():
    released = SweepStore(RELEASE_DIRECTORY / "sweep")
    store = SweepStore(Path("sweep"))
    store.write_header({})
    for (cell, _), episode in released.episodes.items():
        store.add_episode(cell, episode, FaultResponse(True, False, None, 0.5, 1.5, 20.0))
    released_lines = (RELEASE_DIRECTORY / "sweep/episodes.jsonl").read_text().splitlines()
    lines = Path("sweep/episodes.jsonl").read_text().splitlines()
    for line, released_line in zip(lines, released_lines, strict=True):
        expected = json.loads(released_line)
        expected["cell"] |= {"joint": "bshin", "fault": "dead"}
        expected["response"] = {
            "has_change": True,
            "has_joint_change": False,
            "noticed_after": None,
            "recovered_after": 0.5,
            "speed": 1.5,
            "energy": 20.0,
        }
        assert json.loads(line) == expected
