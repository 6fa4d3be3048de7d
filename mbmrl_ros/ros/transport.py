"""Disables two Fast DDS defaults that are unsafe beside a robot.

Over shared memory, a hung subscriber blocks a publisher. Type propagation sends type objects on
which Cyclone DDS 0.10.2, the version in a Go2's SDK, crashes.
"""

import atexit
import os
import tempfile
from pathlib import Path
from xml.dom import minidom
from xml.parsers.expat import ExpatError
from xml.sax.saxutils import escape

from rclpy.utilities import get_rmw_implementation_identifier

from mbmrl_ros.utils.errors import MbmrlError

DISCOVERY_RANGE_VARIABLE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
FAST_DDS_2_PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
FAST_DDS_3_PROFILE_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
PEER_LOCATOR_TEMPLATE = "<locator><udpv4><address>{}</address></udpv4></locator>"
LOCALHOST_UDP_PROFILE_TEMPLATE = """<?xml version="1.0" encoding="UTF-8"?>
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
      <maxInitialPeersRange>32</maxInitialPeersRange>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="guard" is_default_profile="true">
    <rtps>
      <userTransports><transport_id>udp</transport_id></userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
      <builtin>
        <metatrafficUnicastLocatorList><locator><udpv4/></locator></metatrafficUnicastLocatorList>
        <initialPeersList>{}</initialPeersList>
      </builtin>
    </rtps>
  </participant>
</profiles>
"""
"""rmw_fastrtps's configuration for the range LOCALHOST, without the shared memory that it adds."""
EMPTY_PROFILES = '<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles"/>'
TYPE_PROPAGATION_PROPERTY = "fastdds.type_propagation"


def disable_shared_memory() -> None:
    """Restricts Fast DDS to UDP through environment variables, which the watchdog inherits.

    Call it before `rclpy.init`. It does not replace a profile that the user has configured.
    """
    environment = os.environ
    environment.setdefault("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")
    is_localhost_only = (
        environment.get(DISCOVERY_RANGE_VARIABLE) == "LOCALHOST"
        or environment.get("ROS_LOCALHOST_ONLY") == "1"
    )
    is_fast_dds = _is_fast_dds()
    profile_variables = _get_profile_variables()
    if is_localhost_only and is_fast_dds and not any(map(environment.get, profile_variables)):
        peers = filter(None, ["127.0.0.1", *environment.pop("ROS_STATIC_PEERS", "").split(";")])
        locators = "".join(PEER_LOCATOR_TEMPLATE.format(escape(peer)) for peer in peers)
        path = _write_temporary_profile(LOCALHOST_UDP_PROFILE_TEMPLATE.format(locators))
        environment.pop("ROS_LOCALHOST_ONLY", None)
        environment |= {DISCOVERY_RANGE_VARIABLE: "SYSTEM_DEFAULT", profile_variables[0]: path}


def disable_type_propagation() -> None:
    """Points Fast DDS at a copy of its XML profile, if any, that disables type propagation.

    Call it before `rclpy.init`, and after `disable_shared_memory`. A default participant that
    already sets `TYPE_PROPAGATION_PROPERTY` keeps its value. Fast DDS 2 ignores the property.

    Raises:
        MbmrlError: If the configured profile is unreadable. Fast DDS would use its defaults.
    """
    if not _is_fast_dds():
        return
    profile_variables = _get_profile_variables()
    variable = next(filter(os.environ.get, profile_variables), profile_variables[0])
    path = os.environ.get(variable)
    try:
        document = minidom.parse(path) if path else minidom.parseString(EMPTY_PROFILES)
    except (OSError, ExpatError) as error:
        raise MbmrlError(f"cannot read {variable}={path}: {error}") from error

    element = _ensure_default_participant(document)
    for tag in ("rtps", "propertiesPolicy", "properties"):
        element = _ensure_child(element, tag)
    if TYPE_PROPAGATION_PROPERTY in map(_get_text, element.getElementsByTagName("name")):
        return
    element = element.appendChild(document.createElement("property"))
    for tag, text in (("name", TYPE_PROPAGATION_PROPERTY), ("value", "disabled")):
        _ensure_child(element, tag).appendChild(document.createTextNode(text))
    os.environ[variable] = _write_temporary_profile(document.toxml())


def require_no_shared_memory() -> None:
    """Raises MbmrlError if Fast DDS uses shared memory, which a user's own profile may enable.

    Call it after the node has been created.
    """
    if _is_mapped(b"/dev/shm/fast"):
        raise MbmrlError(
            "Fast DDS uses shared memory, over which a frozen node can block the guard; unset "
            f"FASTDDS_BUILTIN_TRANSPORTS and {' and '.join(_get_profile_variables())}, or "
            "restrict them to UDP with the range SUBNET"
        )


def _ensure_default_participant(document: minidom.Document) -> minidom.Element:
    """Returns the participant profile that Fast DDS applies, which is added if there is none."""
    for participant in reversed(document.getElementsByTagName("participant")):
        if participant.getAttribute("is_default_profile") == "true":
            return participant
    participant = document.createElement("participant")
    participant.setAttribute("profile_name", "mbmrl_ros")
    participant.setAttribute("is_default_profile", "true")
    root = document.documentElement
    assert root is not None
    profiles = root if root.tagName == "profiles" else _ensure_child(root, "profiles")
    return profiles.appendChild(participant)


def _ensure_child(parent: minidom.Element, tag: str) -> minidom.Element:
    """Returns the first child element named `tag`, which is added if there is none."""
    for child in parent.childNodes:
        if isinstance(child, minidom.Element) and child.tagName == tag:
            return child
    assert parent.ownerDocument is not None
    return parent.appendChild(parent.ownerDocument.createElement(tag))


def _get_text(element: minidom.Element) -> str:
    return "".join(node.data for node in element.childNodes if isinstance(node, minidom.Text))


def _write_temporary_profile(xml: str) -> str:
    """Writes `xml` to a file that is deleted when the process exits, and returns its path."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".xml", delete=False) as file:
        file.write(xml)
    atexit.register(Path(file.name).unlink, missing_ok=True)
    return file.name


def _is_fast_dds() -> bool:
    """Returns whether the middleware is Fast DDS. This loads its library."""
    return "fastrtps" in get_rmw_implementation_identifier()


def _get_profile_variables() -> tuple[str, ...]:
    """Returns the variables from which the loaded Fast DDS reads its XML profile, by precedence.

    Version 2 (Jazzy), whose library is libfastrtps, ignores version 3's variable. With version 3,
    rmw_fastrtps still accepts version 2's.
    """
    if _is_mapped(b"/libfastrtps"):
        return (FAST_DDS_2_PROFILE_VARIABLE,)
    return FAST_DDS_3_PROFILE_VARIABLE, FAST_DDS_2_PROFILE_VARIABLE


def _is_mapped(path_fragment: bytes) -> bool:
    """Returns whether this process has mapped a file whose path contains `path_fragment`."""
    return path_fragment in Path("/proc/self/maps").read_bytes()
