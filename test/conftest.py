import os

os.environ |= {
    "OMP_NUM_THREADS": "1",
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_NUM_THREADS": "1",
    "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
    "ROS_PYTHON_CHECK_FIELDS": "1",
}

import json
import signal

import pytest
import torch
from hypothesis import settings
from support.ros_harness import Graph

from mbmrl_ros.cli import main
from mbmrl_ros.models.storage import load_checkpoint
from mbmrl_ros.robot.robot_file import load_robot

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"graph", "recorded"} & set(item.fixturenames) or item.path.parent.name == "ros":
            item.add_marker("ros")


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def robot():
    return load_robot("half_cheetah")


@pytest.fixture(scope="session")
def go2():
    return load_robot("go2")


@pytest.fixture(scope="session")
def checkpoint(robot):
    return load_checkpoint("default", robot)


@pytest.fixture
def graph(tmp_path):
    with Graph(tmp_path) as graph:
        yield graph


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Records two short episodes over DDS. Returns the bag's path, the output and the arguments."""
    directory = tmp_path_factory.mktemp("recorded")
    arguments = ["episodes:=2", "steps:=300", "fault_step:=150", "seed:=7"]
    with Graph(directory) as graph:
        run = graph.start_mbmrl("run", "eval", "bag:=bag", "namespace:=lab/one", *arguments)
        assert run.wait_for_exit() == 0, run.output
    return directory / "bag", run.output, arguments


@pytest.fixture
def mbmrl(capsys):
    """A function that runs `mbmrl` in this process.

    It returns the standard output, parsed if `--json` is given, or the single error line if `fails`
    is true. Its `warnings` attribute holds the last call's standard error.
    """

    def call_main(*arguments, fails=False):
        exit_code = main([str(argument) for argument in arguments])
        stdout, call_main.warnings = capsys.readouterr()
        assert exit_code == int(fails), call_main.warnings
        if fails:
            (line,) = [
                error_line
                for error_line in call_main.warnings.splitlines()
                if not error_line.startswith("config=")
            ]
            return line
        return json.loads(stdout) if "--json" in arguments else stdout

    sigterm_handler = signal.getsignal(signal.SIGTERM)
    yield call_main
    signal.signal(signal.SIGTERM, sigterm_handler)
    torch.set_flush_denormal(False)
