"""Drive types: torque control and PD position control."""

from mbmrl_ros.robot.drives.base import Drive, Setpoint
from mbmrl_ros.robot.drives.pd import PdDrive
from mbmrl_ros.robot.drives.torque import TorqueDrive

__all__ = ["Drive", "PdDrive", "Setpoint", "TorqueDrive"]
