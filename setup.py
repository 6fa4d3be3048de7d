"""The files that an ament_python package installs, and the metadata that colcon constrains.

All other metadata is in pyproject.toml.
"""

from pathlib import Path

from setuptools import setup


def list_files(directory: str) -> list[str]:
    return sorted(str(path) for path in Path(directory).iterdir() if path.is_file())


setup(
    # Ubuntu 24.04's setuptools 68, which colcon uses, rejects an SPDX string in pyproject.toml.
    license="Apache-2.0",
    # colcon cannot parse the SpecifierSet that setuptools makes of this in pyproject.toml.
    python_requires=">=3.12",
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/mbmrl_ros"]),
        # `colcon build --symlink-install` finds the metadata only if its files are listed here.
        ("share/mbmrl_ros", ["package.xml", "pyproject.toml", "README.md"]),
        ("share/mbmrl_ros/launch", list_files("launch")),
        ("share/mbmrl_ros/config", list_files("config")),
        ("lib/mbmrl_ros", list_files("scripts")),
    ],
)
