"""Reads and writes test bags with rosbags, independently of the code under test."""

from pathlib import Path

from rosbags.rosbag2 import CompressionFormat, CompressionMode, Reader, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

TYPES = get_typestore(Stores.ROS2_JAZZY)
MCAP = StoragePlugin.MCAP
SQLITE = StoragePlugin.SQLITE3


def read_bag(bag):
    """Returns (topic, message type, receive time in ns, payload) for each message."""
    with Reader(bag) as reader:
        return [
            (connection.topic, connection.msgtype, receive_time, bytes(payload))
            for connection, receive_time, payload in reader.messages()
        ]


def write_bag(name, messages, storage=MCAP, compression=CompressionMode.NONE):
    """Writes `messages` in the format of `read_bag`, and returns the bag's path."""
    connections = {}
    writer = Writer(name, version=9, storage_plugin=storage)
    writer.set_compression(compression, CompressionFormat.ZSTD)
    with writer:
        for topic, message_type, receive_time, payload in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, typestore=TYPES)
            writer.write(connections[topic], receive_time, payload)
    return Path(name)


def analyze_bag(mbmrl, bag):
    """Returns the JSON summary of the bag's only run, without its name."""
    (run,) = mbmrl("analyze", bag, "--json")["runs"]
    return {key: value for key, value in run.items() if key != "bag"}
