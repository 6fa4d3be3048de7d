"""Builds the launch descriptions, and isolates them from a parent file that includes them."""

import posixpath
import traceback
from functools import partial
from typing import Any

from launch.actions import (
    DeclareLaunchArgument,
    EmitEvent,
    GroupAction,
    IncludeLaunchDescription,
    LogInfo,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
)
from launch.event_handlers import OnProcessExit
from launch.events.process import ShutdownProcess
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions
from launch_ros.actions import Node

from launch import LaunchContext, LaunchDescription
from mbmrl_ros.config.parameter_file import drop_foreign_parameters
from mbmrl_ros.ros.launch_plan import NodeSpec, get_launch_arguments, plan_launch
from mbmrl_ros.utils.errors import MbmrlError
from mbmrl_ros.utils.log import log_warnings_to_stderr

VISITOR_FUNCTION_NAME = "visit_all_entities_and_collect_futures"
"""The recursive function of `launch` that executes each entity of a description."""


def make_launch_description(launch_name: str) -> LaunchDescription:
    """Builds the description of the launch file `launch_name`: "eval", "sim" or "robot".

    Only an argument that is passed explicitly overrides the config. The declared defaults serve
    only as documentation for `--show-args`.
    """
    declarations = [
        DeclareLaunchArgument(
            name,
            default_value=spec.default_text,
            description=f"{spec.description} ({spec.allowed_values_text})",
        )
        for name, spec in get_launch_arguments(launch_name).items()
    ]
    start_nodes = OpaqueFunction(function=partial(_make_node_actions, launch_name))
    return LaunchDescription([GroupAction([*declarations, start_nodes])])


@log_warnings_to_stderr()
def _make_node_actions(launch_name: str, context: LaunchContext) -> list[Any]:
    """Validates the passed arguments, and returns the actions that start and stop the nodes."""
    configurations = context.launch_configurations
    argument_names, is_top_level = _inspect_include_action(context)
    overrides = {name: value for name in argument_names if (value := configurations[name])}
    if not is_top_level:  # A parent may pass the same arguments to every file that it includes.
        overrides = drop_foreign_parameters(overrides)
    if parent_namespace := configurations.get("ros_namespace"):
        overrides["namespace"] = posixpath.join(parent_namespace, overrides.get("namespace", ""))
    startup_log, specs = plan_launch(launch_name, overrides)
    # Hides the parent's SetParameter values. The enclosing GroupAction restores them.
    configurations.pop("global_params", None)

    nodes = [
        Node(
            package="mbmrl_ros",
            executable=spec.name,
            arguments=spec.arguments,
            additional_env=spec.environment,
            output="screen",
        )
        for spec in specs
    ]
    actions: list[Any] = [LogInfo(msg=startup_log)]
    for spec, node in zip(specs, nodes, strict=True):
        if spec.is_essential:
            stop_own_nodes = EmitEvent(event=ShutdownProcess(process_matcher=nodes.__contains__))
            on_exit = partial(_end_launch, spec) if is_top_level else [stop_own_nodes]
            actions.append(RegisterEventHandler(OnProcessExit(target_action=node, on_exit=on_exit)))
    return actions + nodes


def _inspect_include_action(context: LaunchContext) -> tuple[list[str], bool]:
    """Finds the action that includes this launch file, by walking up launch's call stack.

    No public API of launch (Jazzy, Kilted) can replace the walk. IncludeLaunchDescription writes
    its arguments into `context.launch_configurations`, the dictionary that also holds the parent's
    arguments and those of earlier includes. It records no origin, opens no scope, and gives the
    included file no access to the context beforehand. So a parent's own `timeout` or `k` would be
    indistinguishable from one that it passes, and would reach the guard or the controller. Only
    the parent can prevent that, with `GroupAction(forwarding=False)`. The include action does list
    its arguments, but the included file can reach it only through the visitor's stack frames.

    Returns:
        The names of the arguments that the include action passes, and whether this file is the
        top-level one, given directly to `ros2 launch`.
    """
    entities = [
        frame.f_locals["entity"]
        for frame, _ in traceback.walk_stack(None)
        if frame.f_code.co_name == VISITOR_FUNCTION_NAME
    ]  # Innermost first.
    includes = [entity for entity in entities if isinstance(entity, IncludeLaunchDescription)]
    descriptions = [entity for entity in entities if isinstance(entity, LaunchDescription)]
    argument_names = [
        perform_substitutions(context, normalize_to_list_of_substitutions(name))
        for include in includes[:1]
        for name, _ in include.launch_arguments
    ]
    # `ros2 launch` wraps the top-level file in a description that has one include action.
    is_top_level = descriptions[-1].entities == includes
    return argument_names, is_top_level


def _end_launch(spec: NodeSpec, event: Any, context: LaunchContext) -> list[Any]:
    """Shuts down a top-level launch after an essential node exits."""
    failure = spec.describe_failure(event.returncode, context.is_shutdown)
    # A negative code during shutdown means that the signal reached a node that was still starting.
    if failure and not (context.is_shutdown and event.returncode < 0):
        raise MbmrlError(failure)  # Only an exception gives `ros2 launch` a nonzero exit code.
    return [] if context.is_shutdown else [Shutdown(reason=f"the {spec.name} has finished")]
