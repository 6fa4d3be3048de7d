import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbmrl_ros.config import Settings, load_settings
from mbmrl_ros.config.keywords import convert_keywords
from mbmrl_ros.utils.errors import SettingError


@pytest.mark.parametrize(("value", "k"), [(0, 0.0), (1, 1.0), ("1e-2", 0.01), ("auto", "auto")])
def test_k_accepts_integers_floats_and_auto(value, k):
    parsed = load_settings({"k": value}).k
    assert (parsed, type(parsed)) == (k, type(k))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_is_read_in_common_encodings_and_styles(encoding):
    text = (
        "# réglages\r\nk: 1e-3  \r\nspread: 1\r\n\r\nsamples: '64'\r\nguide: Yes\r\nadapter: none"
    )
    Path("a.yaml").write_bytes(text.encode(encoding))
    expected = Settings(config="a.yaml", k=0.001, spread=1.0, samples=64, adapter="none")
    assert load_settings({"config": "a.yaml"}) == expected


def test_file_extends_a_config_and_resolves_relative_paths(tmp_path):
    Path("sub").mkdir()
    Path("sub/a.yaml").write_text("config: paper\ncheckpoint: custom.npz\nk: 0.5\nhorizon: 3")
    settings = load_settings({"config": "sub/a.yaml", "horizon": 4}, defaults={"k": 1, "steps": 5})
    assert (settings.guide, settings.k, settings.horizon, settings.steps) == (False, 0.5, 4, 5)
    assert settings.checkpoint == str(tmp_path / "sub/custom.npz")


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("horizn: 3", "nearest is 'horizon'"),
        ("samples: 1e12", "samples must be"),
        ("samples: 2.5", "an integer"),
        ("k: [0, 1]", "k must be .* not '0,1'"),
        ("horizon: {a: 1}", "horizon must be"),
        ("fault: dead", "nearest is 'faults'"),
        ("k: 1\nk: 0", "duplicate key"),
        ("k: {", "not valid YAML"),
        ("just words", "name: value"),
        ("config: a.yaml", "its own base"),
        pytest.param("#" * 2**21, "limit", id="huge"),
        pytest.param("k: " + "[" * 5000, "nests deeper", id="deep"),
        pytest.param(
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases",
            id="doubling",
        ),
        ("k: &k [*k]", "aliases"),
        ("controller: {ros_parameters: {k: 0}}", "two underscores"),
        ("controller: {ros__parameters: {horizn: 3}}", "nearest is 'horizon'"),
        ("/**: {ros__parameters: [k]}", "name: value"),
        ("amcl: {ros__parameters: {k: 0}}", "no section for /controller.*only for amcl"),
        (
            "controller: {ros__parameters: {task: run}}\nguard: {ros__parameters: {task: follow}}",
            "task is run for the controller and follow for the guard",
        ),
        ("params_file: b.yaml", "is an argument"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(text, expected_error):
    Path("a.yaml").write_text(text)
    with pytest.raises(SettingError, match=expected_error):
        load_settings({"config": "a.yaml"})


@pytest.mark.parametrize("command", [["eval"], ["run", "eval"]])
@pytest.mark.parametrize(
    ("argument", "expected_error"),
    [
        ("k:=2", "k must be"),
        ("k:=nan", "k must be"),
        ("joint:=bshim", "nearest is 'bshin'"),
        ("epsiodes:=2", "nearest is 'episodes'"),
        ("--epsiodes=2", "nearest is '--episodes'"),
        ("checkpoint:=nowhere.npz", "neither a file"),
        ("checkpoint:=paper", "no actor-critic"),
        ("robot:=walker2d", "made for robot half_cheetah"),
        ("faults:=payload=-1", "payload must be"),
    ],
)
def test_invalid_argument_prints_one_error_line(mbmrl, command, argument, expected_error):
    assert expected_error in mbmrl(*command, argument, fails=True)


def test_setting_unused_by_the_command_is_rejected(mbmrl):
    assert "eval has no use for torque_limit" in mbmrl("eval", "torque_limit:=0", fails=True)


def test_yaml_aliases_are_supported():
    Path("a.yaml").write_text("horizon: &n 12\nelites: *n")
    assert load_settings({"config": "a.yaml"}).elites == 12


@pytest.mark.parametrize("section", [None, "/**", "simulator"])
@given(
    cmd_vel=st.lists(st.integers(-40, 40).map(lambda value: value / 8), max_size=3),
    faults=st.dictionaries(st.sampled_from(["bshin", "bthigh.lock", "payload"]), st.integers(0, 1)),
)
def test_file_takes_the_lists_and_mappings_of_python_keywords(section, cmd_vel, faults):
    keywords = {"cmd_vel": cmd_vel, "faults": faults, "joint_names": {"bshin": "knee"}}
    content = {section: {"ros__parameters": keywords}} if section else keywords
    Path("a.yaml").write_text(json.dumps(content))
    expected = Settings(config="a.yaml", **convert_keywords(keywords))
    assert load_settings({"config": "a.yaml"}) == expected
    assert expected.joint_names == "bshin=knee"
