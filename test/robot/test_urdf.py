"""Meshes and models behind `package://` and `file://` URIs."""

import re
from itertools import product
from pathlib import Path

import pytest
from support.go2_variants import write_urdf

from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.utils.errors import SettingError

URI = "package://dog_description/meshes/trunk.obj"


@pytest.fixture(autouse=True)
def without_workspace(monkeypatch):
    for variable in ("AMENT_PREFIX_PATH", "ROS_PACKAGE_PATH"):
        monkeypatch.delenv(variable, raising=False)


def write_mesh(path, half_length=0.2):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    corners = product((-half_length, half_length), (-0.05, 0.05), (-0.04, 0.04))
    Path(path).write_text("".join(f"v {x} {y} {z}\n" for x, y, z in corners))


def load_trunk_half_length(urdf_path, mesh_uri, mjcf=None, extra_xml=""):
    path = Path(urdf_path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_urdf(path)
    urdf = re.sub("<box [^>]*>", f'<mesh filename="{mesh_uri}"/>', path.read_text())
    path.write_text(urdf.replace("</robot>", f"{extra_xml}</robot>"))
    feet = "[FL_foot, FR_foot, RL_foot, RR_foot]"
    Path("dog.yaml").write_text(f"like: go2\nmjcf: {mjcf or path}\nfeet: {feet}")
    kinematics = Kinematics(load_robot("dog.yaml"))
    return round(kinematics.model.geom_size[kinematics.trunk_geoms].max(), 3)


@pytest.mark.parametrize(
    "urdf_directory", ["src/dog_description/urdf", "src/dog_bringup/urdf", "src"]
)
def test_a_package_is_found_without_a_workspace(urdf_directory):
    write_mesh("src/dog_description/meshes/trunk.obj")
    assert load_trunk_half_length(f"{urdf_directory}/dog.urdf", URI) == 0.2


def test_a_package_is_found_by_its_manifest():
    write_mesh("dog-main/meshes/trunk.obj")
    Path("dog-main/package.xml").write_text("<package><name>dog_description</name></package>")
    assert load_trunk_half_length("dog-main/urdf/dog.urdf", URI) == 0.2


def test_a_sourced_workspace_has_precedence_and_can_hold_the_model(monkeypatch, tmp_path):
    write_mesh("dog_description/meshes/trunk.obj")
    write_mesh("install/share/dog_description/meshes/trunk.obj", half_length=0.15)
    monkeypatch.setenv("AMENT_PREFIX_PATH", f"/missing:{tmp_path}/install")
    path = "install/share/dog_description/dog.urdf"
    assert load_trunk_half_length(path, URI, "package://dog_description/dog.urdf") == 0.15


def test_a_file_uri_may_be_percent_encoded(tmp_path):
    write_mesh("my meshes/trunk.obj")
    assert load_trunk_half_length("a/dog.urdf", (tmp_path / "my meshes/trunk.obj").as_uri()) == 0.2


@pytest.mark.parametrize("filename", ["meshes/trunk.obj", "trunk.obj"])
def test_a_relative_path_may_include_mujocos_mesh_directory(filename):
    write_mesh("a/meshes/trunk.obj")
    compiler = '<mujoco><compiler meshdir="meshes" discardvisual="false"/></mujoco>'
    assert load_trunk_half_length("a/dog.urdf", filename, extra_xml=compiler) == 0.2


def test_a_missing_package_and_unexpanded_macros_are_named():
    with pytest.raises(SettingError, match="dog_description has that file, source its workspace"):
        load_trunk_half_length("dog.urdf", URI)
    macro = '<xacro:leg xmlns:xacro="http://www.ros.org/wiki/xacro"/>'
    with pytest.raises(SettingError, match="xacro macros"):
        load_trunk_half_length("dog.urdf", URI, extra_xml=macro)
