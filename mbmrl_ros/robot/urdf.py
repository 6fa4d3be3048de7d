"""Prepares a URDF for MuJoCo, and resolves the `package://` and `file://` URIs of ROS."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.parsers import expat

from mbmrl_ros.utils.errors import SettingError


def resolve_uri(uri: str, directory: Path) -> Path:
    """Returns the file that a `package://` URI, a `file://` URI or a plain path refers to.

    Args:
        uri: The reference.
        directory: The directory of the file that contains it.

    Raises:
        SettingError: If no directory of the package contains the file.
    """
    if uri.startswith("file://"):
        return directory / unquote(uri.removeprefix("file://"))
    if not uri.startswith("package://"):
        return directory / uri
    package, _, relative_path = uri.removeprefix("package://").partition("/")
    for package_directory in _list_package_directories(package, directory.absolute()):
        if (path := package_directory / relative_path).is_file():
            return path
    raise SettingError(
        f"cannot find {uri}; if the package {package} has that file, source its workspace, "
        f"or put the package in or above {directory}"
    )


def read_urdf(path: Path) -> ElementTree.Element | None:
    """Returns the root element of a URDF; None for any other file, which MuJoCo then parses."""
    # As in ROS's parser, a namespace prefix needs no declaration. Gazebo's tags often have none.
    parser = expat.ParserCreate()
    builder = ElementTree.TreeBuilder()
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    try:
        parser.Parse(path.read_bytes().lstrip(), True)
    except (OSError, expat.ExpatError):
        return None
    root = builder.close()
    if any(element.tag.startswith("xacro:") for element in root.iter()):
        raise SettingError(f"{path} has xacro macros; expand them: xacro {path.name} > robot.urdf")
    return root if root.tag == "robot" else None


def convert_urdf(root: ElementTree.Element, directory: Path) -> str:
    """Returns the URDF `root` as text, with absolute mesh paths and without visuals.

    Visuals do not affect the physics, and MuJoCo rejects many: COLLADA, or several materials.
    """
    for link in root.findall("link"):
        for visual in link.findall("visual"):
            link.remove(visual)
    compiler = root.find("mujoco/compiler")
    options = compiler.attrib if compiler is not None else {}
    mesh_directory = directory / options.pop("meshdir", "")
    strips_path = options.pop("strippath", "") == "true"
    for mesh in root.findall("link/collision/geometry/mesh"):
        uri = mesh.get("filename", "")
        if uri.lower().endswith(".dae"):
            raise SettingError(f"convert the collision mesh {uri} to binary STL or to OBJ")
        path = mesh_directory / (Path(uri).name if strips_path else uri)
        mesh.set(
            "filename", str((path if path.is_file() else resolve_uri(uri, directory)).absolute())
        )
    return ElementTree.tostring(root, encoding="unicode")


def _list_package_directories(package: str, directory: Path) -> Iterator[Path]:
    """Yields the candidates: those of sourced workspaces first, then those around `directory`."""
    for variable, subdirectory in (("AMENT_PREFIX_PATH", "share"), ("ROS_PACKAGE_PATH", "")):
        for prefix in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            yield Path(prefix, subdirectory, package)
    for ancestor in (directory, *directory.parents):
        manifest = ancestor / "package.xml"
        if manifest.is_file() and f"<name>{package}</name>".encode() in manifest.read_bytes():
            yield ancestor
        yield ancestor / package
