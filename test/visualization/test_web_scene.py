"""What a client of the web viewer receives for a robot, its terrain and its diagnosis."""

import mujoco
import numpy as np
import pytest
from support.go2_variants import append_xml, write_variant
from support.web_clients import ProtocolClient, wait_until

from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.robot.stairs import Stairs
from mbmrl_ros.utils.files import list_resources
from mbmrl_ros.visualization.web.meshes import make_geom_mesh
from mbmrl_ros.visualization.web.scene import Scene
from mbmrl_ros.visualization.web.server import LoopbackServer
from mbmrl_ros.visualization.web.status import StatusDisplay

ASSETS = """<asset>
  <mesh name="unused" vertex="0 0 0  1 0 0  0 1 0  0 0 1"/>
  <mesh name="wedge" vertex="0 0 0  .2 0 0  0 .1 0  0 0 .05"/>
  <hfield name="hill" nrow="2" ncol="3" size="1 2 .3 .1" elevation="0 0 0 0 0 1"/>
</asset>"""


@pytest.fixture
def server():
    server = LoopbackServer("test", port=0)
    yield server
    server.stop()


@pytest.fixture
def client(server):
    with ProtocolClient(server.url) as client:
        yield client


def list_red_meshes(client):
    meshes = client.find_elements(type="MeshMessage")
    return [mesh["name"] for mesh in meshes if mesh["color"][0] > mesh["color"][1] + 100]


@pytest.mark.parametrize(
    "attributes",
    [
        'type="sphere" size=".1"',
        *(f'type="{name}" size=".1 .2"' for name in ("capsule", "cylinder")),
        *(f'type="{name}" size=".1 .2 .3"' for name in ("box", "ellipsoid")),
        'type="mesh" mesh="wedge"',
        'type="hfield" hfield="hill"',
    ],
)
def test_mesh_lies_on_the_geom(attributes):
    model = mujoco.MjModel.from_xml_string(
        f"<mujoco>{ASSETS}<worldbody><geom {attributes}/></worldbody></mujoco>"
    )
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    mesh = make_geom_mesh(model, 0)
    rotation = data.geom_xmat[0].reshape(3, 3)
    centres = data.geom_xpos[0] + mesh.triangles_center @ rotation.T
    distances = [
        mujoco.mj_ray(model, data, centre + 0.01 * normal, -normal, None, 1, -1, None)
        for centre, normal in zip(centres, mesh.face_normals @ rotation.T, strict=True)
    ]
    assert distances == pytest.approx(len(distances) * [0.01], abs=0.004)


@pytest.mark.parametrize("name", list_resources("robot"))
def test_faulty_joint_is_red_and_labelled_until_it_recovers(server, client, name):
    robot = load_robot(name)
    kinematics = Kinematics(robot)
    joint = list(robot.joints)[-1]
    body = kinematics.model.joint(joint).bodyid[0]
    state = robot.make_rest_state()
    state[0] = 5
    scene = Scene(server, kinematics)
    scene.show_robot(state, [joint, "a joint of another robot"])
    wait_until(lambda: list_red_meshes(client) and client.find_elements(text=joint))
    for mesh_name in list_red_meshes(client):
        link = int(mesh_name.split("/")[2].removeprefix("link"))
        assert kinematics.model.body_weldid[link] == body
    (world,) = client.find_elements(name="/world")
    assert world["position"][0] == pytest.approx(-5, abs=0.2)

    scene.show_robot(state, [])
    wait_until(lambda: not (list_red_meshes(client) or client.find_elements(text=joint)))


def test_scene_has_the_visible_geoms_and_the_terrain(server, client):
    skin = '<geom name="skin" type="mesh" mesh="wedge" contype="0" group="2"/>'
    crate = '<geom name="crate" type="box" size=".1 .1 .1" pos="2 0 0" conaffinity="1" group="3"/>'
    variant = write_variant(
        ('<geom name="trunk"', f'{skin}<geom name="trunk" group="3"'),
        ('<geom class="thigh"', '<geom group="3" class="thigh"'),
        append_xml(f"{ASSETS}<worldbody>{crate}</worldbody>"),
    )
    kinematics = Kinematics(load_robot(variant))
    model = kinematics.model
    scene = Scene(server, kinematics)
    scene.show_stairs(Stairs(0.1, np.zeros(2), 0))
    wait_until(lambda: len(client.find_elements(type="BoxMessage")) == 6)
    assert client.find_elements(name="/world/floor", visible=False)
    names = {mesh["name"].split("/")[-1] for mesh in client.find_elements(type="MeshMessage")}
    hidden_geoms = {
        model.geom(geom).name for geom in range(model.ngeom) if f"geom{geom}" not in names
    }
    assert hidden_geoms == {"floor", "trunk"}

    scene.show_stairs(None)
    wait_until(lambda: not client.find_elements(type="BoxMessage"))
    assert client.find_elements(name="/world/floor", visible=True)


def test_status_escapes_markup(server, client):
    StatusDisplay(server).show_status("<i>knee</i>: dead", True, ["<u>hip</u>"])
    html = wait_until(lambda: client.status_html)
    assert "&lt;i&gt;knee" in html
    assert "&lt;u&gt;hip" in html
