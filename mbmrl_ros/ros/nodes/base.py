"""The base class of all nodes: parameters, Trigger services and waiting for subscribers."""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.parameter import Parameter
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile
from std_msgs.msg import String
from std_srvs.srv import Trigger

from mbmrl_ros import __version__
from mbmrl_ros.config import Settings, load_settings, topics
from mbmrl_ros.config.declaration import Group
from mbmrl_ros.config.loading import reject_stored_confirmation, resolve_relative_paths
from mbmrl_ros.config.parameter_file import ROS_BUILTIN_PARAMETERS, drop_foreign_parameters
from mbmrl_ros.robot.robot_file import load_robot
from mbmrl_ros.ros.launch_plan import LAUNCH_GENERATED_SETTINGS
from mbmrl_ros.ros.messages import LATCHED_QOS, RELIABLE_QOS, make_diagnostics
from mbmrl_ros.ros.nodes.wait_set import WaitSetNode
from mbmrl_ros.utils.errors import MbmrlError, SettingError
from mbmrl_ros.utils.process import LAUNCHER_PID_VARIABLE

IDLE_TIMEOUT = 0.05
"""Time (s) for which an idle node blocks for a message."""
STARTUP_TIMEOUT = 60.0
"""Time (s) to wait for another node before raising an error."""
USE_SIM_TIME = "use_sim_time"


class BaseNode(WaitSetNode):
    """A node whose parameters are a group of settings.

    The main loop alternates `process_pending` and `wait_for_events`, and finally calls `close`.

    Attributes:
        is_launched: Whether a launch file or `mbmrl run` started this node.
        settings: The current settings.
        robot: The robot that the settings name.
        message_names: The names in `joint_states` of a planar base's coordinates and the joints.
        is_finished: Set it to end the main loop.
    """

    SETTINGS_GROUP: ClassVar[type[Group]]
    """The settings that are this node's parameters."""
    DYNAMIC_PARAMETERS: ClassVar[tuple[str, ...]] = ()
    """The parameters that can be changed at run time."""
    INFO_TOPIC: ClassVar[str]
    """The topic of `publish_info`. Only nodes that call it define one."""

    def __init__(self, name: str) -> None:
        super().__init__(name, automatically_declare_parameters_from_overrides=True)
        self.is_launched = LAUNCHER_PID_VARIABLE in os.environ
        self.settings = self._read_parameters()
        self.robot = load_robot(self.settings.robot)
        self.message_names = self.robot.resolve_message_names(self.settings.joint_names)
        self.is_finished = False
        self._start_time = time.monotonic()
        self._declare_parameters()

    @cached_property
    def info_publisher(self) -> Publisher:
        """The latched publisher of `INFO_TOPIC`."""
        return self.create_publisher(String, self.INFO_TOPIC, LATCHED_QOS)

    @cached_property
    def _diagnostics_publisher(self) -> Publisher:
        return self.create_publisher(DiagnosticArray, topics.DIAGNOSTICS, 10)

    def resolve_route(self, name: str) -> str:
        """Returns the name by which this run's nodes use the topic or service `name`."""
        return topics.resolve_route(name, self.settings)

    def get_defaults(self, overrides: Mapping[str, Any]) -> Mapping[str, Any]:
        """Returns this node's default settings, which take precedence over a bundled config."""
        return {}

    def apply_settings(self, settings: Settings, changed_names: set[str]) -> None:
        """Applies changed `DYNAMIC_PARAMETERS`, or raises MbmrlError to reject them."""

    def process_pending(self) -> float:
        """Runs the work that is due, and returns the maximum time (s) until the next call."""
        return IDLE_TIMEOUT

    def close(self) -> None:
        """Cleans up when the main loop ends, also after an exception."""

    def publish_info(self, settings: Settings, **extra_fields: object) -> None:
        """Publishes this node's settings, `extra_fields` and the version, as JSON."""
        info = {
            "settings": self.SETTINGS_GROUP.extract_values(settings),
            **extra_fields,
            "version": __version__,
        }
        self.info_publisher.publish(String(data=json.dumps(info)))

    def publish_status(self, values: Mapping[str, object], level: bytes, text: str) -> None:
        """Publishes one status on /diagnostics, with a DiagnosticStatus `level`."""
        stamp = self.get_clock().now().nanoseconds
        name = self.get_fully_qualified_name()
        self._diagnostics_publisher.publish(make_diagnostics(stamp, name, values, level, text))

    def add_trigger(self, name: str, callback: Callable[[], str]) -> None:
        """Adds a Trigger service.

        Args:
            name: The service's name.
            callback: Returns the response's message, or raises MbmrlError to report a failure.
        """

        def handle_request(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            try:
                response.message = callback()
                response.success = True
            except MbmrlError as error:
                response.message = str(error)
            return response

        self.create_service(Trigger, name, handle_request)

    def has_subscribers(self, publishers_by_node: Mapping[str, list[Any]]) -> bool:
        """Returns whether each node in the `wait_for` setting has matched its publishers.

        A message that is published before the match is lost.

        Args:
            publishers_by_node: For each node name, the publishers to which it must subscribe.

        Raises:
            MbmrlError: If a subscriber is still missing after `STARTUP_TIMEOUT`.
        """
        node_names = [name.strip() for name in self.settings.wait_for.split(",")]
        required = {name: publishers_by_node.get(name, ()) for name in node_names}
        for publisher in set().union(*required.values()):
            expected = {name for name, publishers in required.items() if publisher in publishers}
            discovered = self.get_subscriptions_info_by_topic(publisher.topic_name)
            missing = expected - {info.node_name for info in discovered}
            if missing or publisher.get_subscription_count() < len(expected):
                if time.monotonic() - self._start_time > STARTUP_TIMEOUT:
                    names = ", ".join(missing or expected)
                    raise MbmrlError(f"{names} has not subscribed to {publisher.topic_name}")
                return False
        return True

    def _read_parameters(self) -> Settings:
        """Loads the settings from the parameter overrides, and undeclares those parameters."""
        parameters: Any = self.get_parameters_by_prefix("")
        overrides = {
            name: parameter.value
            for name, parameter in parameters.items()
            if not name.startswith(ROS_BUILTIN_PARAMETERS)
        }
        for name in overrides.keys() - {USE_SIM_TIME}:
            self.undeclare_parameter(name)
        command_line_names = [argument.partition(":=")[0] for argument in sys.argv]
        if not (overrides[USE_SIM_TIME] or USE_SIM_TIME in command_line_names):
            del overrides[USE_SIM_TIME]  # A config takes precedence over rclpy's default.
        if "confirmed" not in command_line_names:
            reject_stored_confirmation(overrides)
        overrides = drop_foreign_parameters(overrides, command_line_names)
        overrides = overrides | {"namespace": self.get_namespace()}
        settings = load_settings(overrides, self.get_defaults(overrides), override_bundled=True)
        self.set_parameters([Parameter(USE_SIM_TIME, value=settings.use_sim_time)])
        return settings

    def _get_run_only_settings(self) -> set[str]:
        """Returns the settings that stay undeclared, so that no dump applies them to a robot."""
        settings = self.settings
        names = {"confirmed", "arm", "emulate_robot"}
        if self.is_launched or settings.is_simulated:
            names.update(LAUNCH_GENERATED_SETTINGS)
        if not settings.is_on_robot:
            names.add("interface")
        if settings.mode != "hardware":
            names.add("mode")
        return names

    def _declare_parameters(self) -> None:
        """Declares the settings as parameters.

        Paths are made absolute, so that a parameter dump can be loaded again, or start another run
        from any directory.
        """
        run_only_settings = self._get_run_only_settings()
        specs = self.SETTINGS_GROUP.get_specs()
        values = self.SETTINGS_GROUP.extract_values(self.settings)
        for name, value in resolve_relative_paths(values, Path.cwd()).items():
            if name in run_only_settings:
                continue
            is_dynamic = name in self.DYNAMIC_PARAMETERS
            descriptor = ParameterDescriptor(
                description=specs[name].help_text,
                additional_constraints="" if is_dynamic else "fixed once it has started",
                dynamic_typing=True,  # Accepts `k:=1` as well as `k:=1.0`.
            )
            self.declare_parameter(name, value, descriptor, ignore_override=True)
        self.add_on_set_parameters_callback(self._on_parameters)

    def _on_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        """Applies dynamic parameters. Any other parameter may be set only to its current value."""
        specs = self.SETTINGS_GROUP.get_specs()
        requested = {entry.name: entry.value for entry in parameters if entry.name in specs}
        changes = {
            name: value for name, value in requested.items() if name in self.DYNAMIC_PARAMETERS
        }
        try:
            for name in requested.keys() - changes.keys():
                new_value = specs[name].parse(name, requested[name])
                current_value = specs[name].parse(name, self.get_parameter(name).value)
                if new_value != current_value:
                    raise SettingError(
                        f"{name} stays {current_value!r} until the {self.get_name()} restarts"
                    )
            settings = replace(self.settings, **changes)
            if changes:
                self.apply_settings(settings, set(changes))
        except MbmrlError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.settings = settings
        return SetParametersResult(successful=True)


class RoutedPublisher:
    """Publishes a topic of the control loop on both its private route and its public name.

    Attributes:
        public: The publisher for passive subscribers, such as plots and the recorder.
        routed: The publisher for the nodes of this run. It is `public` if the names are equal.
    """

    def __init__(
        self, node: BaseNode, message_type: type, topic: str, qos: QoSProfile = RELIABLE_QOS
    ) -> None:
        self.public: Publisher = node.create_publisher(message_type, topic, qos)
        self.routed = self.public
        if (route := node.resolve_route(topic)) != topic:
            self.routed = node.create_publisher(message_type, route, qos)

    def publish(self, message: Any) -> None:
        """Publishes `message` on the route, and then on the public name."""
        self.routed.publish(message)
        self.publish_public(message)

    def publish_public(self, message: Any) -> None:
        """Publishes on the public name a `message` that `routed` has already published."""
        if self.public is not self.routed:
            self.public.publish(message)
