"""Makes a long bag by repeating a short one, and times `mbmrl analyze` on it.

mbmrl run eval bag:=runs/short
python benchmarks/long_bag.py runs/short runs/hour
"""

import argparse
import math
import os
import struct
import subprocess
import sys
import time
from pathlib import Path

from rosbags.rosbag2 import Reader, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from mbmrl_ros.config import topics
from mbmrl_ros.robot.description import NANOSECONDS

HEADER_STAMP = struct.Struct("<4xiI")
"""The CDR encapsulation header and the stamp that begin a serialised message with a header."""


def read_stamp(data):
    seconds, nanoseconds = HEADER_STAMP.unpack_from(data)
    return seconds * NANOSECONDS + nanoseconds


def shift_stamp(data, offset_ns):
    stamp = HEADER_STAMP.pack(*divmod(read_stamp(data) + offset_ns, NANOSECONDS))
    return data[:4] + stamp[4:] + data[HEADER_STAMP.size :]


def repeat_bag(input_path, output_path, seconds, storage):
    """Concatenates copies of a bag without gaps, so that the fault recurs in every copy."""
    with Reader(input_path) as reader:
        messages = [
            (connection.topic, connection.msgtype, arrival_time, bytes(data))
            for connection, arrival_time, data in reader.messages()
        ]
    stamps = [
        read_stamp(data) for topic, _, _, data in messages if topic.endswith(topics.JOINT_STATES)
    ]
    stamp_period = stamps[-1] + stamps[1] - 2 * stamps[0]
    arrival_period = messages[-1][2] - messages[0][2] + 1
    typestore = get_typestore(Stores.ROS2_JAZZY)
    with Writer(output_path, version=9, storage_plugin=storage) as writer:
        message_types = {topic: message_type for topic, message_type, *_ in messages}
        connections = {
            topic: writer.add_connection(topic, message_type, typestore=typestore)
            for topic, message_type in message_types.items()
        }
        for index in range(math.ceil(seconds * NANOSECONDS / stamp_period)):
            for topic, message_type, arrival_time, data in messages:
                if typestore.fielddefs[message_type][1][0][0] == "header":
                    data = shift_stamp(data, index * stamp_period)
                elif index and topic.endswith(topics.INFO_TOPICS):
                    continue
                writer.write(connections[topic], arrival_time + index * arrival_period, data)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("short", type=Path, help="a bag of one episode")
    parser.add_argument(
        "long", type=Path, help="the output bag, reused if it exists; holds the report"
    )
    parser.add_argument("--seconds", type=float, default=3600)
    parser.add_argument("--storage", choices=["sqlite3", "mcap"], default="sqlite3")
    args = parser.parse_args()
    if not args.long.exists():
        repeat_bag(args.short, args.long, args.seconds, StoragePlugin[args.storage.upper()])

    report = args.long / "report.html"
    analyze_arguments = ["analyze", args.long, "--out", report]
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "mbmrl_ros", *analyze_arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit("mbmrl analyze failed")
    wall_time = time.perf_counter() - start_time
    print(f"{wall_time:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s on the CPU")
    print(f"memory: {usage.ru_maxrss / 1024:.0f} MiB; report: {report.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
