from pathlib import Path

import pytest

from mbmrl_ros.config import load_settings
from mbmrl_ros.ros.launch_plan import plan_launch
from mbmrl_ros.utils.errors import SettingError

MULTI_ROBOT_PARAMETERS = """
/**/controller:
  ros__parameters: {k: 0.1, qos_overrides: {/imu: {depth: 1}}}
/**:
  ros__parameters: {k: 5e-2, top_speed: off, use_sim_time: true, horizon: 3, wheel_radius: 1}
/*/simulator:
  ros__parameters: {seed: 1}
lab:
  b:
    controller:
      ros__parameters: {k: 0.2}
/a/controller:
  ros__parameters: {k: 0.3, config: paper}
guard:
  ros__parameters: {ramp: 2}
/amcl:
  ros__parameters: {timeout: 3, alpha1: 0.2}
"""


@pytest.mark.parametrize("argument", ["config", "params_file"])
@pytest.mark.parametrize(
    ("namespace", "k", "seed", "guide"),
    [("", 0.1, 0, True), ("a", 0.3, 1, False), ("/lab/b/", 0.2, 0, True), ("c", 0.1, 1, True)],
)
def test_namespace_selects_its_sections(argument, namespace, k, seed, guide):
    Path("fleet.yaml").write_text(MULTI_ROBOT_PARAMETERS)
    settings = load_settings({argument: "fleet.yaml", "namespace": namespace})
    assert (settings.k, settings.seed, settings.guide) == (k, seed, guide)
    assert (settings.top_speed, settings.use_sim_time, settings.horizon) == ("off", True, 3)
    assert (settings.ramp, settings.timeout) == (2, "auto")


def test_unknown_wildcard_parameter_logs_a_warning(caplog):
    Path("a.yaml").write_text("/**: {ros__parameters: {horizn: 3, k: 0}}")
    assert load_settings({"config": "a.yaml"}).k == 0
    assert "ignoring horizn" in caplog.text


def test_arguments_override_file_and_file_overrides_config(tmp_path):
    Path("sub").mkdir()
    Path("sub/a.yaml").write_text("/**: {ros__parameters: {k: 1, samples: 9, checkpoint: a.npz}}")
    settings = load_settings({"config": "go2", "params_file": "sub/a.yaml", "k": 0})
    assert (settings.robot, settings.samples, settings.k) == ("go2", 9, 0)
    assert settings.checkpoint == str(tmp_path / "sub/a.npz")


def test_single_namespace_file_applies_only_to_root_or_that_namespace():
    Path("a.yaml").write_text("/a/controller: {ros__parameters: {k: 0}}")
    assert load_settings({"config": "a.yaml"}).k == 0
    with pytest.raises(SettingError, match="no section for /b/controller"):
        load_settings({"config": "a.yaml", "namespace": "b"})


@pytest.mark.parametrize(
    "text",
    [
        "torque_limit: 0.05",
        "/guard: {ros__parameters: {ramp: 1}, torque_limit: 0.05}",
        "/guard: {ros_parameters: {torque_limit: 0.05}}",
        "/guard: {torque_limit: [0.05]}",
        "ros__parameters: {torque_limit: 0.05}",
        "lab: {torque_limit: 0.05, amcl: {ros__parameters: {alpha1: 1}}}",
    ],
)
def test_key_outside_ros_parameters_is_rejected(text):
    Path("a.yaml").write_text(f"/controller: {{ros__parameters: {{k: 0.1}}}}\n{text}")
    with pytest.raises(SettingError, match="torque_limit is outside"):
        load_settings({"params_file": "a.yaml"})


@pytest.mark.parametrize("argument", ["config", "params_file"])
@pytest.mark.parametrize("text", ["confirmed: true", "/**: {ros__parameters: {confirmed: true}}"])
def test_file_cannot_confirm_the_wiring_check(argument, text):
    Path("a.yaml").write_text(text)
    with pytest.raises(SettingError, match="cannot come from a file"):
        load_settings({argument: "a.yaml"})


def test_hardware_emulation_uses_the_robot_torque_limits():
    def get_limits(launch):
        _, nodes = plan_launch(launch, {"mode": "hardware", "bag": "none"})
        return [
            argument
            for node in nodes
            for argument in node.arguments
            if argument.startswith("torque_")
        ]

    assert get_limits("sim") == get_limits("eval") == get_limits("robot") != []


def test_robot_launch_reports_limits_changed_by_a_file():
    Path("a.yaml").write_text("/guard: {ros__parameters: {torque_limit: 1, torque_rate: auto}}")
    output, _ = plan_launch("robot", {"params_file": "a.yaml", "bag": "none"})
    assert "torque_limit to 1.0" in output
    assert "torque_rate" not in output


def test_empty_parameter_file_is_rejected():
    Path("a.yaml").touch()
    with pytest.raises(SettingError, match="is empty"):
        load_settings({"params_file": "a.yaml"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("/**: {ros__parameters: {guard: {ros__parameters: {torque_limit: 0.05}}}}", "top level"),
        (
            "/**: {ros__parameters: {k: 0}}\n/gaurd: {ros__parameters: {torque_limit: 0.05}}",
            "nearest is 'guard'",
        ),
    ],
)
def test_a_nested_or_misspelt_section_is_an_error(text, cause):
    Path("parameters.yaml").write_text(text)
    with pytest.raises(SettingError, match=cause):
        load_settings({"params_file": "parameters.yaml"})
