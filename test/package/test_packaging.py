"""The package's metadata, and its behaviour without the optional dependencies."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

import mbmrl_ros

ROOT = Path(__file__).parents[2]
WITHOUT_TORCH_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["torch", "pytorch_mppi", "torchrl", "ray"]))
from mbmrl_ros.cli import main
sys.exit(main())
"""


def run_without_torch(*arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH_SCRIPT, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def parse_distribution_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].replace(".", "-")


def test_package_xml_and_changelog_have_the_package_version():
    assert ElementTree.parse(ROOT / "package.xml").findtext("version") == mbmrl_ros.__version__
    assert re.search(r"## (.*)", (ROOT / "CHANGELOG.md").read_text())[1] == mbmrl_ros.__version__


def test_every_dependency_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    required = {parse_distribution_name(requirement) for group in groups for requirement in group}
    pinned = re.findall(r"^([\w-]+)==", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert required - set(pinned) == set()


@pytest.mark.parametrize(
    "arguments", [("eval", "steps:=5"), ("bench", "config:=default", "--repeats", "2")]
)
@pytest.mark.slow
def test_command_runs_without_torch(arguments):
    process = run_without_torch(*arguments)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    "arguments", [("train",), ("eval", "device:=cuda"), ("run", "eval", "device:=cuda")]
)
@pytest.mark.slow
def test_missing_torch_error_names_the_extra(arguments):
    process = run_without_torch(*arguments)
    assert process.returncode == 1
    assert "`train` extra" in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr
