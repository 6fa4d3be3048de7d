"""Loads the runs in one or more bags."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from mbmrl_ros.analysis.bag_arrays import BagArrays
from mbmrl_ros.analysis.run import Run
from mbmrl_ros.analysis.run_analysis import Analysis
from mbmrl_ros.bags.reader import BagReader
from mbmrl_ros.bags.streams import RELATIVE_TOPICS, Stream, read_streams
from mbmrl_ros.config import topics
from mbmrl_ros.config.keywords import convert_keywords
from mbmrl_ros.utils.errors import BagError
from mbmrl_ros.utils.text import escape_control_characters


def load_bag(path: str | Path, **settings: Any) -> BagArrays:
    """Loads the run in a rosbag2 as NumPy arrays. Unreadable data is logged as a warning.

    Args:
        path: A bag directory or file, in MCAP or sqlite3 format.
        **settings: The settings that `mbmrl analyze` takes, such as `config="go2"` or
            `joint_names="bthigh=rear_hip"`. They are needed if the bag lacks `controller/info`,
            which names the robot. If the bag contains several robots, `namespace` selects one.

    Raises:
        BagError: If no state is readable, or if `namespace` does not select exactly one run.
    """
    overrides = convert_keywords(settings)
    namespace = overrides.pop("namespace", None)
    runs = {run.namespace: run for run in read_runs([Path(path).expanduser()], overrides)}
    selected_runs = [
        run for name, run in runs.items() if namespace is None or name == str(namespace).strip("/")
    ]
    if len(selected_runs) != 1:
        raise BagError(f"give one of the namespaces in {path}: {', '.join(map(repr, runs))}")
    return BagArrays.from_analysis(Analysis(selected_runs[0]))


def read_runs(
    paths: Iterable[Path], overrides: Mapping[str, Any], allow_repeats: bool = False
) -> Iterator[Run]:
    """Yields a run for each namespace with robot states in each bag, and logs its warnings.

    Args:
        paths: Bag directories or files.
        overrides: Settings that take precedence over the recorded ones.
        allow_repeats: Whether to read a bag whose files an earlier path included.

    Raises:
        BagError: If none of the bags has a robot state.
    """
    read_files: set[Path] = set()
    name_counts: Counter[str] = Counter()
    empty_bag_errors = []
    for path in paths:
        with closing(BagReader(path)) as bag:
            if bag.files <= read_files and not allow_repeats:
                _log_warning(f"{path} is given more than once, and is read once")
                continue
            read_files |= bag.files
            all_runs = _read_bag_runs(bag, overrides)
        runs = [run for run in all_runs if len(run.states.stamps)]
        if not runs:
            empty_bag_errors.append(_describe_empty_bag(bag, all_runs))
        for run in runs:
            name_counts[run.name] += 1
            if name_counts[run.name] > 1:
                run.name += f" ({name_counts[run.name]})"
            for warning in run.warnings:
                _log_warning(f"{run.name}: {warning}")
            yield run
    if not name_counts:
        raise BagError("; ".join(empty_bag_errors))
    for error in empty_bag_errors:
        _log_warning(error)


def _log_warning(warning: str) -> None:
    logging.getLogger(__name__).warning("%s", escape_control_characters(warning))


def _read_bag_runs(bag: BagReader, overrides: Mapping[str, Any]) -> list[Run]:
    """Returns a run, possibly without states, for each namespace that has `joint_states`."""
    bag_streams = read_streams(bag)
    state_topics = [name for name in bag.topic_types if name.endswith(f"/{topics.JOINT_STATES}")]
    runs = []
    for state_topic in state_topics:
        prefix = state_topic.removesuffix(topics.JOINT_STATES)
        streams = {topic: bag_streams.get(prefix + topic, Stream()) for topic in RELATIVE_TOPICS}
        try:
            infos = [info for topic in topics.INFO_TOPICS for info in _parse_infos(streams[topic])]
            run = Run(bag.path.resolve().name, prefix.strip("/"), infos, overrides)
        except (ValueError, AttributeError, TypeError, LookupError) as error:
            raise BagError(f"{bag.path}: a node's info is unreadable: {error!r}") from None
        run.read_streams(streams)
        run.warnings[:0] = bag.warnings
        runs.append(run)
    return runs


def _parse_infos(stream: Stream) -> list[dict[str, Any]]:
    """Parses the JSON messages of an info topic. Raises `ValueError` if one is invalid."""
    if stream.errors:
        raise ValueError(next(iter(stream.errors.values())))
    table = stream.read_rows(lambda message: message.data[:, None].astype(object), 1)
    return [json.loads(text) for text in table.values[:, 0]]


def _describe_empty_bag(bag: BagReader, runs: list[Run]) -> str:
    run_errors = (error for run in runs for error in (*run.warnings, run.state_error))
    reasons = dict.fromkeys([*bag.warnings, *run_errors])
    topic_list = f"its topics are: {', '.join(bag.topic_types) or 'none'}"
    return "; ".join([f"{bag.path} holds no robot states", *reasons, topic_list])
