"""A rosbag2 writer whose output stays readable if the process is killed.

rosbags' `Writer` has no method to commit before `close`, and no option for the storage file's
name. `BagWriter` therefore accesses its SQLite storage object for these two operations only.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Final

from rosbags.interfaces import (
    Connection,
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import Writer, WriterError
from rosbags.typesys import Stores, get_typestore

from mbmrl_ros.config import topics
from mbmrl_ros.utils.errors import BagError

METADATA_VERSION: Final = 8
"""The newest metadata version that ROS 2 Humble can read."""
UNSET_DURATION = QosTime(0, 0)
VOLATILE_QOS = Qos(
    history=QosHistory.KEEP_LAST,
    depth=10,
    reliability=QosReliability.RELIABLE,
    durability=QosDurability.VOLATILE,
    deadline=UNSET_DURATION,
    lifespan=UNSET_DURATION,
    liveliness=QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=UNSET_DURATION,
    avoid_ros_namespace_conventions=False,
)
"""The playback QoS. A reliable publisher matches both reliable and best-effort subscribers."""
LATCHED_QOS = VOLATILE_QOS._replace(depth=1, durability=QosDurability.TRANSIENT_LOCAL)


def resolve_bag_path(bag: str) -> Path:
    """Returns the output directory for the `bag` setting, which is a path or `auto`.

    Raises:
        BagError: If the path exists, cannot be created, or has characters that SQLite misparses.
    """
    if bag == "auto":
        stem = time.strftime("bags/%Y-%m-%d_%H-%M-%S")
        candidates = (Path(f"{stem}-{index}" if index else stem) for index in count())
        path = next(candidate for candidate in candidates if not candidate.exists())
    else:
        path = Path(bag).expanduser()
    if path.exists():
        raise BagError(f"bag {path} exists already, and is never overwritten")
    if set(bag) & set("?#%"):
        raise BagError(f"bag {bag!r} contains ?, # or %, which SQLite parses as URI syntax")
    parent = next(parent for parent in path.absolute().parents if parent.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise BagError(f"bag {path} cannot be created: {parent} is not a writable directory")
    return path


class BagWriter:
    """Writes an SQLite bag, in which all flushed messages are readable without `close`.

    All methods raise `BagError` on a storage error.

    Attributes:
        path: The bag's directory.
    """

    def __init__(self, bag: str) -> None:
        """Creates the directory that the `bag` setting specifies."""
        self._typestore = get_typestore(Stores.ROS2_JAZZY)
        self._connections: dict[str, Connection] = {}
        while True:
            self.path = resolve_bag_path(bag)
            # A WriterError means that another process created the directory first, so retry.
            with self._translate_errors(), suppress(WriterError):
                self._writer: Any = Writer(self.path, version=METADATA_VERSION)
                self._writer.open()
                self._rename_storage_file()
                return

    def write(self, topic: str, message_type: str, receive_time: int, payload: bytes) -> None:
        """Appends a CDR-encoded `payload`, with its `receive_time` in ns."""
        with self._translate_errors():
            if topic not in self._connections:
                qos = LATCHED_QOS if topic.endswith(topics.INFO_TOPICS) else VOLATILE_QOS
                self._connections[topic] = self._writer.add_connection(
                    topic, message_type, typestore=self._typestore, offered_qos_profiles=[qos]
                )
            self._writer.write(self._connections[topic], receive_time, payload)

    def flush(self) -> None:
        """Commits the messages written so far."""
        with self._translate_errors():
            self._writer.storage.conn.commit()

    def close(self) -> None:
        """Closes the storage file and writes metadata.yaml."""
        with self._translate_errors():
            self._writer.close()

    def _rename_storage_file(self) -> None:
        """Renames rosbags' NAME.db3 to NAME_0.db3, the pattern that `ros2 bag reindex` requires."""
        storage = self._writer.storage
        storage.conn.close()
        storage.path = storage.path.rename(self.path / f"{self.path.name}_0.db3")
        storage.conn = sqlite3.connect(storage.path)
        storage.cursor = storage.conn.cursor()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, WriterError) as error:
            raise BagError(f"recording to {self.path} has stopped: {error}") from None
