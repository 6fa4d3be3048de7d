"""Base types: planar and floating."""

from mbmrl_ros.robot.bases.base import Base, Spatial
from mbmrl_ros.robot.bases.floating import FloatingBase
from mbmrl_ros.robot.bases.planar import PlanarBase

__all__ = ["Base", "FloatingBase", "PlanarBase", "Spatial"]
