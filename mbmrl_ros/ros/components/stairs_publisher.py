"""Publishes the simulated stairs for the viewers, RViz and Foxglove."""

import numpy as np
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from mbmrl_ros.config import topics
from mbmrl_ros.robot.bases.floating import euler_to_quaternion, quaternion_to_euler
from mbmrl_ros.robot.stairs import Stairs
from mbmrl_ros.ros import messages
from mbmrl_ros.ros.messages import LATCHED_QOS, ODOMETRY_FRAME
from mbmrl_ros.ros.nodes.base import BaseNode
from mbmrl_ros.sensors.state_assembly import read_vector
from mbmrl_ros.visualization.shapes import TREAD_COLOURS, TREAD_HALF_SIZES


class StairsPublisher:
    """Publishes a latched box for each tread, whenever the flight changes."""

    def __init__(self, node: BaseNode) -> None:
        self._publisher = node.create_publisher(MarkerArray, topics.STAIRS, LATCHED_QOS)
        self._stairs: Stairs | None = None

    def publish_change(self, stairs: Stairs | None) -> None:
        """Publishes `stairs` if it is a new flight, or deletes the markers if it has gone."""
        if stairs is not self._stairs:
            self._stairs = stairs
            markers = _make_markers(stairs) if stairs else [Marker(action=Marker.DELETEALL)]
            self._publisher.publish(MarkerArray(markers=markers))


def read_stairs(message: MarkerArray) -> Stairs | None:
    """Returns the flight in a message of `StairsPublisher`, or None if it has gone."""
    if len(message.markers) < len(TREAD_HALF_SIZES):
        return None
    landing, first_tread, *_ = (marker.pose for marker in message.markers)
    rotation = landing.orientation
    heading = quaternion_to_euler(np.array([rotation.w, rotation.x, rotation.y, rotation.z]))[2]
    step_height = first_tread.position.z - landing.position.z
    at_origin = Stairs(step_height, np.zeros(2), heading)
    offset = read_vector(landing.position) - at_origin.compute_centres(TREAD_HALF_SIZES)[0]
    return at_origin._replace(origin=offset[:2])


def _make_markers(stairs: Stairs) -> list[Marker]:
    orientation = np.array(euler_to_quaternion(0, 0, stairs.heading))
    markers = []
    for index, centre in enumerate(stairs.compute_centres(TREAD_HALF_SIZES)):
        red, green, blue = TREAD_COLOURS[index % 2]
        marker = Marker(
            header=messages.make_header(0, ODOMETRY_FRAME),
            id=index,
            type=Marker.CUBE,
            scale=messages.make_vector(2 * TREAD_HALF_SIZES[index]),
            color=ColorRGBA(r=red, g=green, b=blue, a=1.0),
        )
        marker.pose.position = messages.make_point(centre)
        marker.pose.orientation = messages.make_quaternion(orientation)
        markers.append(marker)
    return markers
