"""The simulator's services that inject and clear faults."""

from functools import partial

from mbmrl_ros.robot.faults import Faults, format_faults
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.sim.plant import Plant

FAULT_SERVICES: dict[str, tuple[str, float]] = {
    "disable_joint": ("{}", 0),
    "lock_joint": ("{}.lock", 1),
    "weaken_joint": ("{}", 0.3),
    "fade_joint": ("{}.fade", 5),
    "interrupt_joint": ("{}.intermittent", 0.5),
    "loosen_joint": ("{}.backlash", 0.1),
    "offset_encoder": ("{}.offset", 0.25),
    "freeze_encoder": ("{}.frozen", 1),
    "push": ("push", 1),
}
"""The name template and value of each service's fault. `{}` is the `joint` parameter."""
PER_JOINT_SERVICES = ("disable_joint", "lock_joint")
"""Services that are also offered as `<service>/<joint>`, for each joint."""


class FaultServices:
    """Adds Trigger services to `node` that change the faults of `plant`."""

    def __init__(self, node: BaseNode, plant: Plant) -> None:
        self._node = node
        self._plant = plant
        for service in FAULT_SERVICES:
            node.add_trigger(service, partial(self._inject_fault, service))
        for service in PER_JOINT_SERVICES:
            for joint in node.robot.joints:
                node.add_trigger(f"{service}/{joint}", partial(self._inject_fault, service, joint))
        node.add_trigger("enable_joints", partial(self._set_faults, {}))

    def _inject_fault(self, service: str, joint: str = "") -> str:
        joint = self._node.robot.resolve_joint_name(joint or self._node.settings.joint)
        name_template, value = FAULT_SERVICES[service]
        return self._set_faults(self._plant.faults | {name_template.format(joint): value})

    def _set_faults(self, faults: Faults) -> str:
        self._plant.set_faults(faults)
        return f"faults: {format_faults(faults) or 'none'}"
