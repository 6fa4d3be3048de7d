"""Rejects faults that would have no effect, or only a partial one, on a robot's model."""

import mujoco
import numpy as np

from mbmrl_ros.robot.collision import find_terrain_geoms, has_friction
from mbmrl_ros.robot.faults import (
    IMPULSE_KEYS,
    JOINT_DYNAMICS_FIELDS,
    PLANT_KEYS,
    ROBOT_FAULTS,
    SPEED_KEYS,
    Faults,
    Schedule,
    filter_active_faults,
    find_speed_error,
    get_fault_value,
    get_joint_fault_values,
    get_plant_value,
)
from mbmrl_ros.robot.kinematics import Kinematics
from mbmrl_ros.utils.errors import SettingError

DISABLE_BITS = mujoco.mjtDisableBit
REQUIRED_FLAGS = {
    "lock": ("constraint", "equality"),
    "hanging": ("constraint", "equality"),
    "stiction": ("constraint", "frictionloss"),
    "friction": ("constraint", "contact"),
    "rolling": ("constraint", "contact"),
    "softness": ("constraint", "contact"),
    "self_collision": ("constraint", "contact"),
    "bumps": ("constraint", "contact"),
    "stairs": ("constraint", "contact"),
    "springs": ("spring",),
    "dampers": ("damper",),
    "damping": ("damper",),
    "brake": ("damper",),
    "slope": ("gravity",),
}
"""For each kind of fault, the attributes of MJCF's `<flag>` that must be enabled."""


def count_substeps(kinematics: Kinematics, timestep_scale: float) -> int:
    """Returns the number of physics steps per control period, with the time step scaled."""
    return max(1, round(kinematics.robot.dt / kinematics.model.opt.timestep / timestep_scale))


class FaultValidator:
    """Checks that faults can act on a robot's model.

    Args:
        kinematics: The robot's kinematics.
        ground_height: The height of the surface on which an episode starts, in m.
    """

    def __init__(self, kinematics: Kinematics, ground_height: float) -> None:
        self._kinematics = kinematics
        self._unsupported_faults = _find_unsupported_faults(kinematics, ground_height)

    def validate_faults(self, faults: Faults) -> None:
        """Raises SettingError unless all of `faults` can be active together."""
        if message := self.find_fault_error(faults):
            raise SettingError(message)

    def validate_schedule(self, schedule: Schedule) -> None:
        """Raises SettingError unless the active faults at each step are valid."""
        faults: Faults = {}
        for step in sorted(schedule):
            faults = faults | dict.fromkeys(IMPULSE_KEYS, 0.0) | schedule[step]
            self.validate_faults(faults)

    def find_fault_error(self, faults: Faults) -> str:
        """Returns an error message for the first fault that cannot act, or an empty string."""
        faults = filter_active_faults(faults)
        for name, value in faults.items():
            if cause := self._find_cause(name.rpartition(".")[2], value, faults):
                return f"{name}={value:g} cannot act on {self._kinematics.robot.mjcf}: {cause}"
        return ""

    def _find_cause(self, kind: str, value: float, faults: Faults) -> str:
        """Returns why the fault `kind` cannot act at `value` with the fix, or an empty string."""
        kinematics = self._kinematics
        robot = kinematics.robot
        if kind in self._unsupported_faults:
            return self._unsupported_faults[kind]
        if kind in IMPULSE_KEYS and "hanging" in faults:
            return "`hanging` holds the base; set hanging=0 first"
        if kind == "stairs" and "bumps" in faults:
            return "`bumps` replace the floor too; set bumps=0 first"
        if kind == "stairs_heading" and "stairs" not in faults:
            return "there are no stairs; give their height with `stairs`"
        if kind == "timestep":
            nominal_count = count_substeps(kinematics, 1)
            if count_substeps(kinematics, value) == nominal_count:
                return (
                    f"it rounds to the same {nominal_count} physics steps in a control period; "
                    "give a factor that changes their number"
                )
        if kind == "softness" and value < 1:
            timestep = robot.dt / count_substeps(kinematics, get_fault_value(faults, "timestep"))
            time_constants = kinematics.model.geom_solref[kinematics.feet, 0]
            if ((time_constants > 0) & (value * time_constants < 2 * timestep - 1e-9)).any():
                return "MuJoCo keeps a contact's time constant above two steps; lower `timestep`"
        if kind.startswith("payload_") and "payload" not in faults:
            return "there is no payload; give its mass with `payload`"
        if kind in SPEED_KEYS:
            return find_speed_error(robot, faults)
        if kind in JOINT_DYNAMICS_FIELDS and value < 0:
            return self._find_negative_joint_parameter(kind, faults)
        if kind in PLANT_KEYS and kind not in JOINT_DYNAMICS_FIELDS:
            nominal = get_plant_value(robot, {}, kind)
            maximum = ROBOT_FAULTS[kind].bounds[1]
            if nominal + value < -1e-12:
                return f"the robot's {kind} is {nominal:g}; subtract at most that"
            if nominal + value > maximum:
                return f"the robot's {kind} is {nominal:g}; add at most {maximum - nominal:g}"
        return ""

    def _find_negative_joint_parameter(self, kind: str, faults: Faults) -> str:
        """Returns a cause if `faults` take more from a joint than it has, or an empty string."""
        robot = self._kinematics.robot
        nominal = self._kinematics.get_joint_parameters(kind)
        totals = nominal * (get_fault_value(faults, "dampers") if kind == "damping" else 1)
        totals = totals + get_joint_fault_values(faults, robot.joints, kind)
        index = int(np.argmin(totals))
        if totals[index] >= -1e-12:
            return ""
        attribute = JOINT_DYNAMICS_FIELDS[kind].removeprefix("dof_")
        return (
            f"the {attribute} of {list(robot.joints)[index]} is {nominal[index]:g}, and would "
            f"become {totals[index]:g}; subtract at most {nominal[index]:g}"
        )


def _find_unsupported_faults(kinematics: Kinematics, ground_height: float) -> dict[str, str]:
    """Returns the cause and the fix for each kind of fault that cannot act at any value."""
    model = kinematics.model
    causes = {}
    if not (model.jnt_stiffness.any() or model.jnt_stiffnesspoly.any()):
        causes["springs"] = "no joint has a stiffness to scale; give the joints one"
    if not (model.dof_damping.any() or model.dof_dampingpoly.any()):
        causes["dampers"] = "no joint has a damping to scale; give the joints one"
    if not model.opt.gravity[[0, 2]].any():
        causes["slope"] = "it has no gravity to rotate; set `gravity` in its <option>"
    if not any(
        has_friction(model, foot, geom)
        for foot in kinematics.feet
        for geom in find_terrain_geoms(model, [foot]).tolist()
    ):
        causes["friction"] = "the feet's contacts have no friction; give them a condim of 3"
    if kinematics.robot.base:
        causes["payload_y"] = "a planar base cannot roll; give payload_x or payload_z"
        causes["stairs_heading"] = "a planar base cannot turn; remove it"
    if not kinematics.terrain.is_flat:
        causes["stairs"] = "stairs replace a flat floor, and it has terrain; model them in that"
    if max(model.geom_condim.max(), model.pair_dim.max(initial=0)) <= 3:
        causes["rolling"] = "no contact has rolling or torsional friction; give the feet condim 6"
    if abs(ground_height - kinematics.terrain.plane_height) > 1e-6:
        causes["bumps"] = (
            "bumps replace a horizontal plane, and the robot does not start on one; "
            "model them in the terrain"
        )
    for kind, flags in REQUIRED_FLAGS.items():
        for flag in flags:
            if model.opt.disableflags & int(getattr(DISABLE_BITS, f"mjDSBL_{flag.upper()}")):
                causes[kind] = f'it has <flag {flag}="disable"/>; remove that'
    return causes
