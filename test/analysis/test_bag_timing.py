"""Duplicates, clock steps and gaps leave each statistic unchanged, or mark it as unknown."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from support.bag_files import analyze_bag, read_bag, write_bag

from mbmrl_ros.analysis.loading import load_bag, read_runs
from mbmrl_ros.analysis.run_analysis import Analysis
from mbmrl_ros.visualization.clip import Clip
from mbmrl_ros.visualization.video import render_frames

SECOND_NS = 10**9
GO2_BAG = Path(__file__).parents[1] / "data/release_0_2_0/bag"
STATISTIC_KEYS = (
    "before",
    "after",
    "total",
    "errors",
    "falls",
    "flips",
    "mean_speed",
    "fall_times",
    "false_alarms",
    "missed_deadlines",
)


@pytest.fixture(params=["half_cheetah", "go2"])
def source(request):
    if request.param == "go2":
        return read_bag(GO2_BAG)
    return read_bag(request.getfixturevalue("recorded")[0])


@pytest.fixture(params=["simulator", "robot"])
def messages(request, source):
    """The source messages, without the simulator's topics to emulate a real robot's bag."""
    return [m for m in source if request.param == "simulator" or "simulator" not in m[0]]


def get_stamp(message):
    """Returns the header stamp in ns; 0 for a message without a header."""
    seconds, nanoseconds = struct.unpack_from("<iI", message[3], 4)
    return 0 if message[0].endswith("/info") else seconds * SECOND_NS + nanoseconds


def shift_message(message, stamp_shift, receive_shift):
    topic, message_type, receive_time, payload = message
    if stamp := get_stamp(message):
        payload = (
            payload[:4] + struct.pack("<iI", *divmod(stamp + stamp_shift, SECOND_NS)) + payload[12:]
        )
    return topic, message_type, receive_time + receive_shift, payload


def compute_summary(name, messages):
    (run,) = read_runs([write_bag(name, messages)], {})
    summary = Analysis(run).make_summary()
    return {key: value for key, value in summary.items() if key not in ("bag", "notes")}


def assert_equal_or_unknown(actual, expected):
    for key in STATISTIC_KEYS:
        assert key in actual["unknown"] or actual[key] == expected[key], key
    if "events" not in actual["unknown"]:
        assert len(actual["events"]) == len(expected["events"])
    for event in actual["events"]:
        keys = ("faults", "time", "noticed_after", "recovered_after")
        known_keys = [key for key in keys if key not in event["unknown"]]
        assert any(
            all(event[key] == clean[key] for key in known_keys) for clean in expected["events"]
        )
    assert len(actual["episodes"]) <= len(expected["episodes"])


@pytest.mark.slow
def test_duplicates_do_not_change_the_summary(messages):
    expected = compute_summary("clean", messages)
    for seed, (fraction, max_lag) in enumerate([(1, 1), (0.3, 400), (1, 20)]):
        rng = np.random.default_rng(seed)
        topics = sorted({message[0] for message in messages})
        repeated_topics = rng.choice(topics, 3) if seed == 2 else topics
        indexed = list(enumerate(messages))
        for index, message in enumerate(messages):
            if message[0] in repeated_topics and rng.random() < fraction:
                duplicate_index = min(index + int(rng.integers(max_lag)), len(messages) - 1)
                indexed.append(
                    (duplicate_index, (*message[:2], messages[duplicate_index][2], message[3]))
                )
        indexed.sort(key=lambda pair: pair[0])
        assert compute_summary(f"bag{seed}", [message for _, message in indexed]) == expected


def test_a_repeated_file_counts_once(mbmrl):
    expected = analyze_bag(mbmrl, GO2_BAG)
    shutil.copytree(GO2_BAG, "copy")
    file = next(Path("copy").glob("*.mcap"))
    assert len(mbmrl("analyze", "copy", file, "copy", "--json")["runs"]) == 1
    assert "more than once" in mbmrl.warnings
    shutil.copy(file, "copy/second.mcap")
    assert analyze_bag(mbmrl, "copy") == expected


@pytest.mark.parametrize(("in_stamps", "in_receive_times"), [(1, 0), (0, 1), (1, 1)])
@pytest.mark.slow
def test_clock_steps_are_removed(messages, in_stamps, in_receive_times):
    messages = [shift_message(message, 10_000 * SECOND_NS, 0) for message in messages]
    expected = compute_summary("clean", messages)
    has_simulator = any("simulator" in message[0] for message in messages)
    rng = np.random.default_rng(in_stamps + 2 * in_receive_times)
    for seconds in (-3600, -0.313, 0.5, 3600):
        onset = (10_001.2 + rng.uniform(0, 1.5)) * SECOND_NS
        step = round(seconds * SECOND_NS)
        stepped = [
            shift_message(m, step * in_stamps, step * in_receive_times)
            if get_stamp(m) > onset
            else m
            for m in messages
        ]
        actual = compute_summary(f"bag{seconds}", stepped)
        if has_simulator or seconds < 0 or not in_stamps:
            assert actual == expected, seconds
        else:  # Without a step counter, a forward step is ambiguous with a gap.
            assert_equal_or_unknown(actual, expected)


@pytest.mark.slow
def test_a_bag_sorted_across_a_clock_step_gives_equal_or_unknown_statistics(messages):
    """`ros2 bag convert` sorts by receive time, which interleaves both sides of the step."""
    step = -SECOND_NS // 2
    expected = compute_summary("clean", messages)
    start, *_, end = (message[2] for message in messages if get_stamp(message))
    # In lockstep the receive times, and so the extent of the overlap, depend on the computer.
    for seconds in (2, 4, 8):
        scale = seconds * SECOND_NS / (end - start)
        scaled = [(*m[:2], start + int(scale * (m[2] - start)), m[3]) for m in messages]
        stepped = [
            shift_message(m, step, step) if get_stamp(m) > 2.5 * SECOND_NS else m for m in scaled
        ]
        actual = compute_summary(f"bag{seconds}", sorted(stepped, key=lambda message: message[2]))
        assert_equal_or_unknown(actual, expected)


@pytest.mark.slow
def test_gaps_give_equal_or_unknown_statistics(messages):
    expected = compute_summary("clean", messages)
    rng = np.random.default_rng(0)
    last_stamp = max(map(get_stamp, messages))
    for index, topic in enumerate(["", "", *sorted({m[0] for m in messages if get_stamp(m)})]):
        duration = rng.uniform(0.15, 1.6) * SECOND_NS
        start = rng.uniform(1.05 * SECOND_NS, last_stamp - duration - 0.05 * SECOND_NS)
        kept_messages = [
            m for m in messages if not (topic in m[0] and 0 < get_stamp(m) - start < duration)
        ]
        assert_equal_or_unknown(compute_summary(f"bag{index}", kept_messages), expected)


def test_every_output_marks_unknown_statistics(mbmrl):
    bag = write_bag(
        "gap", [m for m in read_bag(GO2_BAG) if not 1.7 < get_stamp(m) / SECOND_NS < 2.6]
    )
    assert "unknown" not in mbmrl("analyze", GO2_BAG)
    assert "unknown" in mbmrl("analyze", bag)
    assert "<td>unknown</td>" in Path("report.html").read_text("utf-8")
    run = analyze_bag(mbmrl, bag)
    json.dumps(run, allow_nan=False)
    assert (run["total"]["mean"], run["falls"]) == (None, 0)
    assert run["events"][0]["unknown"] == ["time", "noticed_after", "recovered_after"]
    arrays = load_bag(bag)
    assert np.isnan(arrays.episodes[0].total)
    assert "total" in arrays.unknown
    analysis = Analysis(next(read_runs([bag], {})))
    recorded_frame, gap_frame = render_frames(
        Clip.from_analysis(analysis, ""), np.array([0.5, 1.0]), (150, 100)
    )
    assert gap_frame[30:, 10:].std((0, 1)).max() == 0 < recorded_frame[30:, 10:].std()
