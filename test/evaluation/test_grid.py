from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mbmrl_ros.config.keywords import convert_keywords
from mbmrl_ros.evaluation.grid import Grid
from mbmrl_ros.robot.faults import FAULT_KINDS, parse_fault_names
from mbmrl_ros.utils.errors import SettingError


def make_grid(**keywords):
    return Grid(convert_keywords(keywords), {})


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, (6, 50, 400, 800)),
        ({"config": "paper", "joint": "ffoot"}, (6, 50, 400, 800)),
        ({"config": "go2", "joint": "all", "fault": "dead,weak,locked"}, (36, 3, 100, 350)),
        ({"config": "ant", "fault": "weak", "adapter": "blend,none"}, (2, 3, 40, 140)),
        ({"joint": [0, 1], "fault_step": 50, "episodes": 7}, (2, 7, 50, 550)),
        ({"joint": "all", "scenario": ["locked", "payload"]}, (7, 3, 400, 800)),
        ({"joint": [0, 1], "scenario": "locked"}, (2, 3, 400, 800)),
    ],
)
def test_defaults_suit_the_axes(keywords, expected):
    grid = make_grid(**keywords)
    sizes = (len(grid.cells), len(grid.seeds), grid.settings.fault_step, grid.settings.steps)
    assert sizes == expected


@settings(max_examples=15)
@given(
    joints=st.lists(st.sampled_from([0, 5, "bthigh", "bshin"]), min_size=1),
    faults=st.lists(st.sampled_from(list(FAULT_KINDS)), min_size=1),
)
def test_each_joint_and_fault_has_one_cell_with_its_own_schedule(robot, joints, faults):
    grid = make_grid(joint=joints, fault=faults, adapter="none", k=[0, 1])
    names = {robot.resolve_joint_name(str(joint)) for joint in joints}
    assert len(grid.cells) == len(names) * len(set(faults))
    assert len({str(schedule) for _, schedule in grid.cells.values()}) == len(grid.cells)
    for cell, (_, schedule) in grid.cells.items():
        assert parse_fault_names(*schedule[200]) == {cell.joint}


def test_file_gives_axes_as_lists_and_arguments_override_them(tmp_path):
    Path("lab").mkdir()
    Path("lab/custom.yaml").write_text("5: {$joint: 0.5}")
    Path("lab/study.yaml").write_text(
        "joint: all\nfault: [weak, locked]\nadapter: blend, none\nk: [0.5]\n"
        "scenario: ['', custom.yaml]\nsteps: 500"
    )
    grid = make_grid(config="lab/study.yaml")
    assert len(grid.cells) == 6 * 3 * 2
    assert {cell.scenario for cell in grid.cells} == {"", str(tmp_path / "lab/custom.yaml")}
    assert {cell.k for cell in grid.cells} == {0.5, None}
    assert len(make_grid(config="lab/study.yaml", joint="bshin", scenario="").cells) == 4


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"fault": "lock"}, "unknown fault 'lock'; the nearest is 'locked'"),
        ({"fault": []}, "unknown fault ''"),
        ({"joint": "bshin,bshim"}, "nearest is 'bshin'"),
        ({"fault": "weak", "scenario": "locked"}, "fault has no effect"),
        ({"fault": "weak", "fault_step": -1}, "fault has no effect"),
        ({"joint": "all", "scenario": "payload"}, "joint has no effect"),
        ({"joint": "all", "steps": 100}, "fault_step=200 is never reached"),
        ({"k": range(20_000)}, "20000 combinations are more than the limit of 10000"),
        ({"episodes": 100_000, "joint": "all", "k": "0,1"}, "episodes are more than the limit"),
    ],
)
def test_invalid_axes_are_rejected(keywords, message):
    with pytest.raises(SettingError, match=message):
        make_grid(**keywords)
