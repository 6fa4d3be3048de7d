"""Imports follow the layer table in docs/development.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def read_layer_indices():
    table = (ROOT / "docs/development.md").read_text().partition("| `mbmrl_ros/` |")[2]
    rows = re.findall(r"^\| (`.*?`) \|", table.partition("\n\n")[0], re.MULTILINE)
    return {name: index for index, row in enumerate(rows) for name in re.findall(r"\w+", row)}


def list_imports():
    for path in sorted((ROOT / "mbmrl_ros").glob("*/**/*.py")):
        relative_path = path.relative_to(ROOT / "mbmrl_ros")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield relative_path, node.module.split(".")
            elif isinstance(node, ast.Import):
                yield from ((relative_path, alias.name.split(".")) for alias in node.names)


def test_no_module_imports_from_a_higher_layer():
    layers = read_layer_indices()
    upward_imports = [
        (str(path), ".".join(module))
        for path, module in list_imports()
        if module[0] == "mbmrl_ros" and module[1:] and layers[module[1]] < layers[path.parts[0]]
    ]
    assert upward_imports == []


def test_only_the_ros_layer_imports_rclpy():
    assert {path.parts[0] for path, module in list_imports() if module[0] == "rclpy"} == {"ros"}
