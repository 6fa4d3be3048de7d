"""The manual matches the code's declarations. A failure prints the expected table."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mbmrl_ros.config import Settings, topics
from mbmrl_ros.config.declaration import Group
from mbmrl_ros.robot.faults import JOINT_FAULTS, ROBOT_FAULTS
from mbmrl_ros.robot.robot_file import ROBOT_FILE_KEYS, load_robot
from mbmrl_ros.ros.components.fault_services import FAULT_SERVICES
from mbmrl_ros.utils.files import list_resources, read_yaml

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GROUPS = [
    group
    for group in Settings.__mro__
    if issubclass(group, Group) and group not in (Settings, Group)
]


def read_page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def format_settings_table(specs):
    """Returns the Markdown table of docs/interface.md for `specs`, a `Spec` by name."""
    rows = [("Name", "Default", "Values", "Meaning"), ("---",) * 4]
    for name, spec in specs.items():
        default = spec.default_text and f"`{spec.default_text}`"
        rows.append((f"`{name}`", default, spec.allowed_values_text, spec.description))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


@pytest.mark.parametrize(
    "specs", [*(group.get_own_specs() for group in GROUPS), ROBOT_FAULTS, JOINT_FAULTS]
)
def test_reference_tables_match_the_declarations(specs):
    assert f"\n{format_settings_table(specs)}\n" in read_page("interface.md"), (
        format_settings_table(specs)
    )


def test_every_scenario_service_and_robot_key_is_documented():
    names = [*list_resources("scenario"), *list_resources("config"), *FAULT_SERVICES]
    assert [name for name in names if f"`{name}`" not in read_page("interface.md")] == []
    assert [key for key in ROBOT_FILE_KEYS if f"`{key}`" not in read_page("robots.md")] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_and_anchors_resolve(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        linked_path = path.parent / target if target else path
        assert linked_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize(("stem", "name"), [("", "half_cheetah"), ("_go2", "go2"), ("_g1", "g1")])
def test_ros2_control_examples_cover_every_state_and_command_interface(stem, name):
    robot = load_robot(name)
    path = ROOT / f"config/ros2_control{stem}.yaml"
    controllers = read_yaml(path)
    urdf = ElementTree.parse(path.with_suffix(".xacro")).getroot()
    system = urdf.find("ros2_control")
    joints = [
        element.get("name") for element in system if element.tag.endswith(("sensed", "driven"))
    ]
    assert tuple(joints) == robot.coordinates
    assert tuple(joint.get("name") for joint in urdf.findall("joint")) == robot.base
    assert len(system.findall("sensor/state_interface")) == 10 * (robot.senses == "imu")
    manager = controllers["controller_manager"]["ros__parameters"]
    assert manager["enforce_command_limits"] == "false"
    assert path.read_text().count(" spawner ") == path.read_text().count(f"-file {path.name}") > 0
    commands = topics.get_forward_topics(bool(robot.pd))
    interfaces = urdf.findall("*[@name='driven']//command_interface")
    assert [element.get("name") for element in interfaces] == list(commands)
    held_joints = [element.get("name") for element in system if element.tag.endswith("held")]
    assert held_joints == list(robot.held)
    for field, topic in commands.items():
        parameters = controllers[topic.removesuffix("/commands")]["ros__parameters"]
        assert parameters == {"interface_name": field, "joints": list(robot.joints)}
