import csv
import shutil
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence
from rosbags.rosbag2 import CompressionMode, Reader, Writer
from support.bag_files import MCAP, SQLITE, TYPES, analyze_bag, read_bag, write_bag

from mbmrl_ros.analysis.events import compute_recovery_time, parse_faulty_joints
from mbmrl_ros.analysis.loading import load_bag, read_runs
from mbmrl_ros.analysis.motion import compute_base_motion
from mbmrl_ros.analysis.series import compute_moving_mean
from mbmrl_ros.bags.writer import BagWriter
from mbmrl_ros.config import Settings
from mbmrl_ros.utils.errors import BagError


@pytest.fixture(scope="module")
def messages(recorded):
    return read_bag(recorded[0])


@pytest.fixture
def expected(mbmrl, recorded):
    return analyze_bag(mbmrl, recorded[0])


def make_chatter_message(receive_time):
    message_type = "std_msgs/msg/String"
    return (
        "/chatter",
        message_type,
        receive_time,
        TYPES.serialize_cdr(TYPES.types[message_type]("hello"), message_type),
    )


@pytest.mark.slow
def test_rewards_are_equal_in_process_over_ros_and_from_the_bag(mbmrl, recorded, expected):
    _, stdout, arguments = recorded
    assert expected["episodes"] == mbmrl("eval", *arguments, "--json")["episodes"]
    header, table = mbmrl("eval", *arguments).split("\n", 1)
    assert stdout.startswith(header)
    assert table in stdout
    assert (expected["states"], expected["notes"]) == (602, [])
    assert all("bshin" in line for line in stdout.splitlines() if "WARN" in line.upper())


def test_a_bag_loads_as_arrays(recorded, robot, expected):
    bag = load_bag(str(recorded[0]))
    assert (bag.joints, bag.states.shape) == (tuple(robot.joints), (602, 18))
    assert bag.angles.shape == bag.rates.shape == bag.commands.shape == (602, 6)
    assert (abs(bag.commands).max(0) <= robot.limits).all() and abs(bag.commands).max() > 30
    assert np.nansum(bag.rewards) == pytest.approx(2 * expected["total"]["mean"])
    assert (bag.times[151], bag.faults[150], bag.faults[151]) == (1.51, "", "bshin=0")
    assert bag.diagnoses[-1].startswith("bshin: dead")
    assert bag.metrics["effectiveness/bshin"][-1] < 0.3
    assert [event.time for event in bag.events] == [1.5, 5.5]


def test_one_of_several_robots_is_loaded_by_its_namespace(messages):
    two_robot_bag = write_bag(
        "both", messages + [(m[0].replace("one", "two"), *m[1:]) for m in messages[:500]]
    )
    with pytest.raises(BagError, match="'lab/one', 'lab/two'"):
        load_bag(two_robot_bag)
    assert len(load_bag(two_robot_bag, namespace="/lab/one").times) == 602
    assert len(load_bag(two_robot_bag, namespace="lab/two").times) < 200


def test_a_planar_base_is_read_from_odometry(messages, recorded):
    def remove_base_joints(topic, message_type, receive_time, payload):
        if topic.endswith("joint_states"):
            message = TYPES.deserialize_cdr(payload, message_type)
            for field in ("name", "position", "velocity"):
                setattr(message, field, getattr(message, field)[3:])
            payload = TYPES.serialize_cdr(message, message_type)
        return topic.replace("controller/odom", "odom"), message_type, receive_time, payload

    states = load_bag(
        write_bag("odom", [remove_base_joints(*message) for message in messages])
    ).states
    np.testing.assert_allclose(states, load_bag(recorded[0]).states, atol=1e-4)


def test_a_recorded_task_plugin_is_not_imported(mbmrl, messages, expected, monkeypatch):
    Path("m.py").write_text("open('loaded', 'w').close()")
    monkeypatch.syspath_prepend(".")
    plugin_messages = [(*m[:3], m[3].replace(b'"task": "run"', b'"task": "m:T"')) for m in messages]
    assert (
        analyze_bag(mbmrl, write_bag("named", plugin_messages))["episodes"] == expected["episodes"]
    )
    assert "its task m:T" in mbmrl.warnings
    assert not Path("loaded").exists()


def test_base_motion_matches_the_controllers_kinematics(recorded):
    (run,) = read_runs([recorded[0]], {})
    positions, velocities, *_ = zip(*map(run.kinematics.to_centred, run.states.values), strict=True)
    actual = compute_base_motion(run, run.states.values)
    np.testing.assert_array_equal(actual[0], np.concatenate(positions))
    np.testing.assert_array_equal(actual[1], np.concatenate(velocities)[:, :1])


def test_faults_are_found_and_timed(expected):
    assert [(event["time"], event["faults"]) for event in expected["events"]] == [
        (1.5, "bshin=0"),
        (5.5, "bshin=0"),
    ]
    assert all(0 < event["noticed_after"] <= 0.3 for event in expected["events"])


def test_faults_reset_at_the_episode_start_despite_missing_first_steps(messages):
    steps = [message for message in messages if "simulator/metrics" in message[0]]
    bag = load_bag(write_bag("late", [m for m in messages if m not in steps[300:350]]))
    assert (bag.faults[300], set(bag.faults[301:452])) == ("bshin=0", {""})
    assert [event.time for event in bag.events] == [1.5, 5.5]


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        (MCAP, CompressionMode.STORAGE),
        (MCAP, CompressionMode.FILE),
        (SQLITE, CompressionMode.FILE),
        (SQLITE, CompressionMode.MESSAGE),
    ],
)
@pytest.mark.slow
def test_a_single_file_in_any_storage_format_gives_the_same_summary(
    mbmrl, messages, expected, storage, compression
):
    root_messages = [(topic.removeprefix("/lab/one"), *rest) for topic, *rest in messages]
    bag = write_bag("copy", [make_chatter_message(0), *root_messages], storage, compression)
    assert analyze_bag(mbmrl, next(bag.glob("copy.*"))) == expected


@pytest.mark.parametrize("name", ["run_{}.mcap", "{}_run_2026_01_02-03_04_05.mcap"])
def test_split_files_without_metadata_give_the_same_summary(mbmrl, messages, expected, name):
    Path("split").mkdir()
    for index, part in enumerate(np.array_split(np.array(messages, object), 12)):
        shutil.move(
            write_bag(f"run_{index}", part) / f"run_{index}.mcap", f"split/{name.format(index)}"
        )
    assert analyze_bag(mbmrl, "split") == expected


def test_a_restarted_simulation_keeps_both_runs(mbmrl, messages, expected):
    repeated = [
        (topic, message_type, receive_time + 10**11, payload)
        for topic, message_type, receive_time, payload in messages
    ]
    assert (
        analyze_bag(mbmrl, write_bag("twice", messages + repeated))["episodes"]
        == 2 * expected["episodes"]
    )


@pytest.mark.parametrize("bag_format", [(MCAP,), (MCAP, CompressionMode.STORAGE), (SQLITE,)])
def test_a_truncated_bag_is_partially_read_with_a_warning(mbmrl, messages, bag_format):
    file = next(write_bag("partial", messages, *bag_format).glob("partial.*"))
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    assert 300 < analyze_bag(mbmrl, "partial")["states"] < 602
    assert "truncated" in mbmrl.warnings
    assert "metadata.yaml lists" in mbmrl.warnings


def test_unreadable_messages_are_counted(mbmrl, messages):
    steps = [index for index, message in enumerate(messages) if "simulator/metrics" in message[0]][
        5:8
    ]
    corrupted = [(*m[:3], b"\0\1\0\0") if index in steps else m for index, m in enumerate(messages)]
    analyze_bag(mbmrl, write_bag("corrupted", corrupted))
    assert "skipped 3 unusable messages" in mbmrl.warnings
    assert "lacks 3 of the simulator's steps" in mbmrl.warnings


def test_a_robots_bag_gets_derived_rewards_and_diagnosed_faults(mbmrl, messages, expected):
    run = analyze_bag(mbmrl, write_bag("robot", [m for m in messages if "simulator" not in m[0]]))
    assert run["total"]["mean"] == pytest.approx(expected["total"]["mean"], rel=0.01)
    assert [event["faults"] for event in run["events"]] == ["bshin", "bshin"]


@pytest.mark.parametrize("state_index", [0, 200])
def test_a_state_with_stamp_zero_does_not_start_an_episode(mbmrl, messages, state_index):
    robot_messages = [m for m in messages if "simulator" not in m[0]]
    *metadata, payload = [m for m in robot_messages if m[0].endswith("joint_states")][state_index]
    corrupted = [
        (*metadata[:2], metadata[2] - 1, payload[:4] + bytes(8) + payload[12:]),
        *robot_messages,
    ]
    actual = analyze_bag(mbmrl, write_bag("corrupted", corrupted))
    assert "its stamp is 0" in mbmrl.warnings
    assert actual["episodes"] == analyze_bag(mbmrl, write_bag("clean", robot_messages))["episodes"]


@pytest.mark.parametrize("command", [["analyze"], ["render"], ["train", "--bags"]])
@pytest.mark.slow
def test_a_bag_without_states_lists_its_topics(mbmrl, command):
    assert "topics are: /chatter" in mbmrl(
        *command, write_bag("chatter_only", [make_chatter_message(0)]), fails=True
    )


def test_a_bag_without_states_is_skipped_with_a_warning(mbmrl, recorded):
    empty_bag = write_bag("chatter_only", [make_chatter_message(0)])
    assert len(mbmrl("analyze", empty_bag, recorded[0], "--json")["runs"]) == 1
    assert "chatter_only holds no robot states" in mbmrl.warnings


def test_a_bag_that_ends_soon_after_a_fault_shows_no_recovery(mbmrl, messages):
    fault_index = next(index for index, message in enumerate(messages) if b"bshin=0" in message[3])
    (event,) = analyze_bag(mbmrl, write_bag("short", messages[: fault_index + 40]))["events"]
    assert event["recovered_after"] is None


@pytest.mark.parametrize(("name", "new_value"), [("horizon", 20), ("delay", 3)])
def test_bags_are_grouped_by_their_settings(mbmrl, messages, name, new_value):
    old_value = getattr(Settings, name)
    replacement = [f'"{name}": {value}'.encode() for value in (old_value, new_value)]
    modified = [(*m[:3], m[3].replace(*replacement)) for m in messages]
    bags = write_bag("a", messages), write_bag("b", modified), write_bag("c", messages)
    groups = mbmrl("analyze", *bags, "--json")["groups"]
    assert [(g["group"], len(g["episodes"])) for g in groups] == [
        (f"{name}={old_value}", 4),
        (f"{name}={new_value}", 2),
    ]


def test_text_from_a_bag_is_escaped(mbmrl, messages):
    bag = write_bag("=1+<i>", [(*m[:3], m[3].replace(b"bshin=0", b"=<b>$\x1b$")) for m in messages])
    assert "\x1b" not in mbmrl("analyze", bag, "--csv", "steps.csv")
    html = Path("report.html").read_text("utf-8")
    assert "=1+&lt;i&gt;" in html
    with Path("steps.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[-1]["bag"][:2], rows[-1]["faults"][:2]) == (602, "'=", "'=")


def test_a_video_shows_the_faulty_limb_in_red(mbmrl, recorded):
    mbmrl("render", recorded[0], "--start", 1, "--duration", 1, "--out", "a.gif")
    with Image.open("a.gif") as video:
        frames = [np.array(frame.convert("RGB"))[100:] for frame in ImageSequence.Iterator(video)]
    red_counts = [((frame[..., 0] > 180) & (frame[..., 1] < 70)).sum() for frame in frames]
    assert (len(red_counts), red_counts[0]) == (25, 0)
    assert red_counts[-1] > 100


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_two_runs_render_side_by_side(mbmrl, recorded):
    mbmrl("render", recorded[0], recorded[0], "--duration", 0.2, "--height", 100)
    assert next(imageio_ffmpeg.read_frames("run.mp4"))["size"] == (300, 100)


def test_a_bag_is_never_overwritten(mbmrl):
    Path("existing").mkdir()
    assert "never overwritten" in mbmrl("run", "eval", "bag:=existing", fails=True)
    assert "not a writable directory" in mbmrl("run", "eval", f"bag:={__file__}/bag", fails=True)
    with pytest.raises(BagError, match="exists already"):
        BagWriter("existing")


def test_the_writer_retries_after_a_name_collision(monkeypatch):
    collisions = []
    original_open = Writer.open

    def open_after_collision(writer):
        if not collisions:
            collisions.append(writer.path)
            writer.path.mkdir(parents=True)
        original_open(writer)

    monkeypatch.setattr(Writer, "open", open_after_collision)
    writer = BagWriter("auto")
    writer.close()
    assert sorted(Path("bags").iterdir()) == [*collisions, writer.path]


def test_the_info_topics_replay_latched(recorded):
    with Reader(recorded[0]) as reader:
        qos_by_topic = {c.topic: c.ext.offered_qos_profiles[0] for c in reader.connections}
    latched = {
        topic for topic, qos in qos_by_topic.items() if qos.durability.name == "TRANSIENT_LOCAL"
    }
    assert latched == {"/lab/one/controller/info", "/lab/one/simulator/info"}


@pytest.mark.parametrize(
    ("seconds", "expected"), [((5, 0, 0), 0), ((2, 3, 0), None), ((2, 1, 2), 3), ((4, 1, 2), 0)]
)
def test_coasting_does_not_count_as_recovery(seconds, expected):
    speed = np.repeat([10, 5, 10], 100 * np.array(seconds))
    assert compute_recovery_time(speed > 9, speed < 0, 0.01) == expected


@pytest.mark.parametrize(
    ("fallen_range", "expected"), [((0, 800), None), ((400, 800), None), ((50, 100), 1)]
)
def test_a_fallen_robot_has_not_recovered(fallen_range, expected):
    fallen = np.isin(np.arange(800), np.arange(*fallen_range))
    assert compute_recovery_time(np.ones(800, bool), fallen, 0.01) == expected


def test_only_joint_faults_count_as_faulty_joints():
    assert parse_faulty_joints("a=0,b.lock=1,c.rotor=0.1,rotor=1,payload=3,push=1") == {"a", "b"}


def test_moving_mean_skips_missing_values():
    np.testing.assert_allclose(
        compute_moving_mean(np.array([np.nan, 2, 4, np.nan, 8]), 2), [np.nan, 2, 3, 4, 8]
    )
